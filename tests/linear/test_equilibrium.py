import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxctrl as jc
from jaxctrl.linear.equilibrium import equilibrium


def quadrotor(t, x, u, p):
    lift = (u[0] + u[1]) / p["m"]
    accelerations = -lift * jnp.sin(x[2]), lift * jnp.cos(x[2]) - 9.81, 20 * (u[1] - u[0])
    return jnp.concatenate([x[3:], jnp.array(accelerations)])


def levitator(t, x, u, p):
    return jnp.array([x[1], 9.81 - p["k"] * (u[0] / x[0]) ** 2])


def drone():
    return jc.plants.FromFunction(quadrotor, {"m": 0.8}, np.zeros(6))


@pytest.mark.parametrize("k", [1e-9, 3e-3, 1e3])
def test_the_input_that_holds_a_state_and_its_derivative(k):
    def current(k):
        plant = jc.plants.FromFunction(levitator, {"k": k}, (0.01, 0))
        return equilibrium(plant, plant.x0, None).u[0]

    expected = 0.01 * np.sqrt(9.81 / k)
    assert_allclose(jax.value_and_grad(current)(k), (expected, -expected / (2 * k)), rtol=1e-10)


@pytest.mark.parametrize("x64", [True, False])
def test_a_plant_with_two_inputs_is_linearised_where_it_hovers(x64):
    with jax.enable_x64(x64):
        linear = jc.linearise(drone())
    assert linear.B.shape == (6, 2)
    assert_allclose(linear.A[3, 2], -9.81, rtol=1e-6)


def test_a_loop_that_starts_on_its_equilibrium_input_stays_there():
    for controller in (jc.LQR(drone()), jc.LaguerreMPC(drone(), horizon=20, u_rate=1)):
        lagging = [jc.LowPass(30), jc.Delay(2), jc.RateLimit(50)]
        loop = jc.Loop(drone(), controller, [0, 0], 0.02, actuator=lagging, u0=0.4 * 9.81)
        run = jc.simulate(loop, 1.0)
        assert_allclose(run.u, 0.4 * 9.81)
        assert abs(run.x).max() < 1e-9
    with pytest.raises(ValueError, match=r"u0 has shape \(3,\), but it acts on 2"):
        jc.simulate(jc.replace(loop, {"controller": jc.LQR(drone()), "u0": [1, 2, 3]}), 1.0)


def test_a_filter_added_to_a_continued_run_starts_on_the_last_input():
    loop = jc.Loop(jc.plants.Duffing(), jc.OpenLoop(3), 0, 0.01)
    lagging = jc.replace(loop, {"actuator": [jc.LowPass(1)]})
    assert_allclose(jc.simulate(lagging, 1.0, after=jc.simulate(loop, 1.0)).u, 3)


def coil(t, x, u, p):
    return jnp.array([x[1], 9.81 - p["k"] * (x[2] / x[0]) ** 2, (u[0] - 11 * x[2]) / 0.4])


@pytest.mark.parametrize("x64", [True, False])
def test_a_levitator_is_trimmed_and_then_follows_a_step(x64):
    with jax.enable_x64(x64):
        plant = jc.plants.FromFunction(coil, {"k": 4.8e-4}, (0.005, 0, 0))
        x, u = jc.trim(plant, 0.006)
        current = 0.006 * np.sqrt(9.81 / 4.8e-4)
        assert_allclose(np.append(x, u), [0.006, 0, current, 11 * current], rtol=1e-5, atol=1e-9)
        assert_allclose(jax.grad(lambda y: jc.trim(plant, y).u[0])(0.006), u / 0.006, rtol=1e-4)
        plant = jc.replace(plant, {"x0": x})
        run = jc.simulate(jc.Loop(plant, jc.LQR(plant, [1e6, 1, 1], x_eq=x), 0.007, 1e-3), 2.0)
        assert abs(run.error[-1, 0]) < 1e-6


@pytest.mark.parametrize("design", [jc.LQR, jc.LaguerreMPC])
def test_a_design_at_a_wrong_point_is_refused(design):
    levitating = jc.plants.FromFunction(coil, {"k": 4.8e-4}, (0.005, 0, 0))
    with pytest.raises(ValueError, match="x = 0, where its equations are not finite"):
        design(levitating)
    with pytest.raises(ValueError, match="x_eq, which is not an equilibrium"):
        design(levitating, x_eq=(0.006, 0, 1))

    def slack(t, x, u, p):
        return jnp.array([x[1] - jnp.clip(x[1], -1, 1), u[0]])

    with pytest.raises(ValueError, match="no input reaches"):
        design(jc.plants.FromFunction(slack, {}, (0, 0)))


def test_an_open_number_of_inputs_and_a_missing_equilibrium_are_errors():
    lags = jc.plants.FromFunction(lambda t, x, u, p: u - x, {}, (0, 0))
    with pytest.raises(ValueError, match="work with 1 and with 2 inputs"):
        jc.linearise(lags)
    assert_allclose(jc.trim(jc.replace(lags, {"inputs": 2}), [1, 2]).u, [1, 2])
    with pytest.raises(ValueError, match="No equilibrium"):
        jc.trim(jc.replace(lags, {"inputs": 1}), [1, 2])


def spring(t, x, u, p):
    q, speed = x[0] / p["y"], x[1] / p["y"] / p["rate"]
    return jnp.array([x[1], p["y"] * p["rate"] ** 2 * (u[0] / p["u"] - q - q**3 - speed)])


@pytest.mark.parametrize(
    ("rate", "y", "u"), [(1e4, 1, 1), (1e-3, 1e6, 1), (1, 1e-6, 1), (1, 1, 1e6), (1e3, 1e-6, 100)]
)
def test_trim_in_any_units(float32, rate, y, u):
    plant = jc.plants.FromFunction(spring, {"rate": rate, "y": y, "u": u}, (0, 0))
    assert_allclose(jc.trim(plant, y).u, 2 * u, rtol=1e-5)
    lags = jc.plants.Linear.from_transfer_function([rate**3 * y / u], np.poly([-rate] * 3))
    assert_allclose(jc.trim(lags, y).u, u, rtol=1e-5)
