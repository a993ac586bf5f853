import control
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxctrl as jc
from jaxctrl.studies import oscillator as study
from parts import Proportional, finite_difference, integrator


def test_a_plant_and_its_exchange_with_python_control():
    upright = jc.linearise(jc.plants.Pendulum(), x=(np.pi, 0))
    assert_allclose(upright.poles, [9.81**0.5, -(9.81**0.5)])
    system = control.tf([2, 1], [1, 3, 5])
    assert_allclose(
        jc.linearise(jc.plants.Linear.from_control(system)).to_control()(2j), system(2j)
    )


@pytest.mark.parametrize("delay", [0, 3])
def test_poles_and_margins_of_a_linear_loop_match_python_control(delay):
    plant, law = control.tf([4], [1, 3, 2]), control.tf([3, 2], [1, 0])
    parts = jc.plants.Linear.from_control(plant), jc.LinearController.from_control(law)
    linear = jc.linearise(jc.Loop(*parts, 0, 0.05, sensor=[jc.Noise(1), jc.Delay(delay)]))
    gain = law.sample(0.05) * plant.sample(0.05) * control.tf([1], [1] + [0] * delay, 0.05)
    assert_allclose(linear.margins(), control.margin(gain), rtol=1e-4)
    expected = np.log(control.feedback(gain).poles()) / 0.05
    assert_allclose(np.sort(linear.poles[: len(expected)].real), np.sort(expected.real), rtol=1e-4)


def test_the_gain_margin_at_the_nyquist_frequency():
    assert_allclose(jc.linearise(jc.Loop(integrator(), Proportional(4), 0, 0.1)).margins().gain, 5)


def test_sliding_mode_rings_and_loses_stability_where_a_sweep_chatters():
    loop = study.loop(study.sliding_mode(jc.plants.VanDerPol()), 0.5, 1)
    at_rest = jc.replace(loop, {"plant.x0": 0, "reference": 0})
    gains = {"controller.Lambda": np.arange(10, 15, 0.05)}
    assert_allclose(abs(jc.linearise(at_rest).poles[:4].imag).max(), 159, rtol=0.01)
    stable = jc.sweep(lambda loop: jc.linearise(loop).is_stable, at_rest, gains)
    chatter = jc.sweep(lambda loop: jc.metrics.chattering(jc.simulate(loop, 60.0), 50), loop, gains)
    edges = [
        float(flags["controller.Lambda"][flags][0])
        for flags in (~stable, chatter > 1.2 * chatter[0])
    ]
    assert_allclose(edges, 12.4, atol=0.15)


def test_an_unstable_plant_has_a_lower_gain_margin_and_an_unused_integral_is_no_pole():
    plant = jc.plants.Linear.from_transfer_function([1], [1, 0, -9.81])
    linear = jc.linearise(jc.Loop(plant, jc.PID(12, 0, 3), 0, 1e-3))
    assert linear.is_stable
    assert_allclose(linear.margins().gain, 9.81 / 12, rtol=1e-6)


def test_a_saturated_loop_is_refused():
    loop = jc.Loop(integrator(), Proportional(4), 10, 0.1, actuator=[jc.Saturation(-1, 1)])
    with pytest.raises(ValueError, match="at a limit"):
        jc.linearise(loop)


def test_a_quantiser_does_not_open_the_loop_and_a_pole_at_rest_is_no_error():
    loop = jc.Loop(jc.plants.Pendulum(damping=1), jc.PID(100, 50, 20), 0, 0.01)
    rounded = jc.replace(loop, {"sensor": [jc.Quantiser(1e-4)]})
    assert_allclose(jc.linearise(rounded).margins(), jc.linearise(loop).margins())
    drifting = jc.plants.Linear([[0, 0], [0, 0]], [1, 0])
    assert_allclose(jc.linearise(jc.Loop(drifting, Proportional(4), 0, 0.1)).margins().gain, 5)


@pytest.mark.parametrize("delay", [0, 3])
def test_the_slowest_pole_has_a_gradient(delay):
    @jax.jit
    def slowest(Kp):
        controller = jc.PID(Kp, 5, 2)
        loop = jc.Loop(jc.plants.Pendulum(damping=1), controller, 0, 0.01, sensor=[jc.Delay(delay)])
        return jc.linearise(loop).poles[0].real

    assert_allclose(jax.grad(slowest)(10.0), finite_difference(slowest, 10.0, 1e-4), rtol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_the_gain_margin_is_the_edge_of_stability_at_the_lightest_resonances(seed):
    rng, plant = np.random.default_rng(seed), control.tf(1, [1, 1])
    for omega in rng.uniform(3, 60, 3):
        plant += control.tf([rng.normal() * 3e-3, 0], [1, 2e-5 * omega, omega**2])
    loop = jc.Loop(
        jc.plants.Linear.from_control(plant), jc.PID(0.01), 0, 0.01, sensor=[jc.Delay(9)]
    )
    margin = jc.linearise(loop).margins().gain
    edge = [
        jc.linearise(jc.replace(loop, {"controller.Kp": 0.01 * margin * x})) for x in (0.999, 1.001)
    ]
    assert [bool(system.is_stable) for system in edge] == [True, False]


@pytest.mark.parametrize(
    "is_due",
    [
        lambda count, sample: sample.k % 5000 == 0,
        lambda count, sample: count % 7 == 3,
        lambda count, sample: sample.t % 0.5 < sample.dt,
    ],
)
def test_a_law_that_changes_between_samples_is_never_called_stable(is_due):
    class Slow(jc.Controller):
        gain: float

        def init(self, sample):
            return jnp.zeros(1), jnp.int32(0)

        def step(self, state, sample):
            u = jnp.where(is_due(state[1], sample), self.gain * sample.errors(1)[0], state[0])
            return u, (u, state[1] + 1)

    loop = jc.Loop(jc.plants.Linear(-1, 1), Slow(500), 0, 0.01)
    with pytest.raises(ValueError, match="changes from one sample to the next"):
        jc.linearise(loop)
    assert not jc.sweep(lambda x: jc.linearise(x).is_stable, loop, {"controller.gain": [500]})[0]
