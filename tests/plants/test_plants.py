import diffrax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, special
from scipy.integrate import simpson, solve_ivp

import jaxctrl as jc
from parts import Feedforward


def field(t, x, u, p):
    q, dq = x
    return jnp.array([dq, (-p["k"] * q + 2 * (0.64 - q**2) * dq - 0.1 * dq + u[0]) / 1.5])


def test_the_class_and_a_function_match_scipy():
    def rate(t, x):
        return [x[1], (-150 * x[0] + 2 * (0.64 - x[0] ** 2) * x[1] - 0.1 * x[1] + 7) / 1.5]

    exact = solve_ivp(
        rate, (0, 2), [0, 2], "DOP853", np.arange(2001) / 1000, rtol=1e-12, atol=1e-12
    )
    own = jc.replace(jc.plants.FromFunction(field, {"k": 1}, x0=(0, 2)), {"k": 150})
    for plant in (jc.plants.VanDerPol(x0=(0, 2)), own):
        assert_allclose(
            jc.simulate(jc.Loop(plant, Feedforward(), 7, 1e-3), 2.0).x, exact.y.T, atol=1e-7
        )


def test_f_g_and_inverse_dynamics_agree():
    plant, x = jc.plants.VanDerPol(), jnp.array([0.3, -2.0])
    force = plant.inverse_dynamics(0.3, -2.0, 5.0)
    assert_allclose(force, 7.5 + 45 + 4 * (0.64 - 0.09) - 0.2)
    assert_allclose(plant.f(x) + plant.g(x) @ force, 5)


def free(plant, duration=3.0, force=0.0, **options):
    return jc.simulate(jc.Loop(plant, Feedforward(), force, 1e-3, **options), duration)


def arm_energy(x, payload=0.0):
    q1, q2, w1, w2 = np.transpose(x)
    kinetic = (
        (3.82 + 2.12 * np.cos(q2)) * w1**2 / 2
        + (0.71 + 1.06 * np.cos(q2)) * w1 * w2
        + 0.355 * w2**2
    )
    tip_speed = 0.432 * abs(w1 * np.exp(1j * q1) + (w1 + w2) * np.exp(1j * (q1 + q2)))
    tip = tip_speed**2 / 2 + 9.81 * 0.432 * (np.sin(q1) + np.sin(q1 + q2))
    return kinetic + 81.82 * np.sin(q1) + 24.06 * np.sin(q1 + q2) + payload * tip


def test_the_arm_keeps_its_energy_before_and_after_it_takes_a_payload():
    x = free(jc.plants.TwoLinkArm(x0=(-1, 0.5, 0, 1), payload=jc.Step(5, at=1)), force=[0, 0]).x
    assert np.ptp(arm_energy(x[:1000])) < 1e-6
    assert np.ptp(arm_energy(x[1000:], 5)) < 1e-6
    assert np.ptp(arm_energy(x[1000:])) > 1


def test_the_pendulum_has_its_elliptic_period():
    q = free(jc.plants.Pendulum(m=3, length=0.5, x0=(2, 0))).x[:, 0]
    k, phase = np.sin(1), np.sqrt(9.81 / 0.5) * np.arange(3001) / 1000
    assert_allclose(
        q, 2 * np.arcsin(k * special.ellipj(special.ellipk(k**2) + phase, k**2)[0]), atol=1e-9
    )


def test_duffing_follows_its_elliptic_function_and_damping_takes_its_energy():
    run = free(jc.plants.Duffing(damping=0, x0=(1, 0)))
    assert_allclose(run.x[:, 0], special.ellipj(np.sqrt(2) * run.t, 0.25)[1], atol=1e-10)
    q, dq = free(jc.plants.Duffing(x0=(1, 0))).x.T
    assert_allclose(
        0.75 - (dq**2 / 2 + q**2 / 2 + q**4 / 4)[-1], simpson(0.2 * dq**2, dx=1e-3), rtol=1e-9
    )


def test_the_cart_pole_balances_work_and_momentum():
    run = free(jc.plants.CartPole(x0=(0, 0.4, 0, 0)), force=0.3)
    p, theta, dp, spin = run.x.T
    across, up = dp - 0.5 * spin * np.cos(theta), -0.5 * spin * np.sin(theta)
    energy = dp**2 / 2 + 0.05 * (across**2 + up**2 + spin**2 / 12) + 0.1 * 9.8 * 0.5 * np.cos(theta)
    assert np.ptp(energy - 0.3 * p) < 1e-9
    assert_allclose(dp + 0.1 * across, 0.3 * run.t, atol=1e-9)


def test_lugre_sticks_below_the_static_force_and_slides_on_the_stribeck_curve():
    plant = jc.plants.LuGreMass()
    assert abs(free(plant, force=lambda t: 0.4 * t).x[-1, 0]) < 5e-3
    speed = free(plant, 60.0, 1.6).x[-1, 1]
    assert_allclose([speed, plant.inverse_dynamics(0, speed, 0)], [1.5, 1.6], rtol=1e-6)


def test_stiff_lugre_under_an_implicit_solver_matches_scipy():
    def rate(t, x):
        dz = x[1] - 1e5 * abs(x[1]) * x[2] / (1 + 0.5 * np.exp(-((x[1] / 0.01) ** 2)))
        return [x[1], 2 - 1e5 * x[2] - 300 * dz - 0.4 * x[1], dz]

    run = free(jc.plants.LuGreMass(sigma0=1e5, sigma1=300), 1.0, 2.0, solver=diffrax.Kvaerno3())
    exact = solve_ivp(rate, (0, 1), [0, 0, 0], "Radau", rtol=1e-9, atol=1e-12).y[:, -1]
    assert_allclose(run.x[-1], exact, rtol=1e-3)


def test_a_transfer_function_matches_scipy():
    num, den = [0, 0, 2, -1], [3, 4, 20, 6]
    run = free(jc.plants.Linear.from_transfer_function(num, den), force=1.0)
    assert_allclose(run.y[:, 0], signal.step((num[2:], den), T=np.array(run.t))[1], atol=1e-10)
    with pytest.raises(ValueError, match="must be proper"):
        jc.plants.Linear.from_transfer_function([1, 1, 1], [1, 2])
    with pytest.raises(ValueError, match="agree on the number of states"):
        jc.plants.Linear(np.eye(2), [1, 2, 3])
