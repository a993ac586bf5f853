"""Controllers that hold controllers, against loops that are written out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import jaxctrl as jc

NAMES = jc.Channels(states={"angle": "rad", "speed": "rad/s"}, inputs={"torque": "N·m"})


def motor(**options):
    return jc.plants.Linear([[0, 1], [0, -1]], [0, 5], channels=NAMES, **options)


class Dithered(jc.Controller):
    def step(self, state, sample):
        return 3 * sample.errors(1)[0] + jax.random.normal(sample.key) + 1e-3 * sample.k, None


@pytest.mark.parametrize(
    "make",
    [lambda: jc.PID(4, 2, 0.5), lambda: jc.LQR(motor()), Dithered],
    ids=["PID", "LQR", "own"],
)
def test_every_is_the_controller_in_a_slower_loop(make):
    options, key = {"actuator": [jc.Saturation(-1, 1)]}, jax.random.key(0)
    slow = jc.simulate(jc.Loop(motor(), make(), jc.Sine(1, 2), 0.021, **options), 4.2, key=key)
    loop = jc.Loop(motor(), jc.Every(7, make()), jc.Sine(1, 2), 0.003, **options)
    assert_allclose(jc.simulate(loop, 4.2, key=key).u[::7], slow.u, atol=1e-10)
    assert jc.explain(loop).is_native


def test_every_has_the_poles_and_margins_of_the_slower_loop():
    slow = jc.Loop(motor(), jc.PID(4, 2, 0.5), 0, 0.05)
    fast = jc.Loop(motor(), jc.Every(10, slow.controller), 0, 0.005)
    found, expected = jc.linearise(fast), jc.linearise(slow)
    assert found.dt == 0.05
    assert_allclose(np.sort(found.poles[:3].real), np.sort(expected.poles[:3].real))
    assert_allclose(found.margins(), expected.margins(), rtol=1e-6)
    assert_allclose(found.margins().delay, expected.margins().delay, rtol=1e-6)
    assert 0 < found.disk_margins().size <= expected.disk_margins().size
    # One sample of the fast loop would call both of these stable.
    gains = 4, 80
    verdicts = jc.sweep(
        lambda x: jc.linearise(x).is_stable, fast, {"controller.controller.Kp": gains}
    )
    assert list(verdicts) == [True, False]


def test_a_cascade_at_two_rates_matches_one_written_by_hand():
    law = jc.Cascade(jc.Every(5, jc.PID(3, 1)), jc.PID(2, 4), tracks=["speed"])
    loop = jc.Loop(motor(), law, 1, 0.01, u0=0.7)
    run = jc.simulate(loop, 3.0, record=["command", "outer.controller.integral"])
    A, B, *_ = signal.cont2discrete((loop.plant.A, loop.plant.B, np.eye(2), 0), 0.01)
    x, outer, inner, inputs = np.zeros(2), 0, 0.7, []
    for k in range(301):
        if k % 5 == 0:
            command, outer = 3 * (1 - x[0]) + outer, outer + 0.05 * (1 - x[0])
        inputs.append(2 * (command - x[1]) + inner)
        inner += 0.04 * (command - x[1])
        x = A @ x + B[:, 0] * inputs[-1]
    assert_allclose(run.u[:, 0], inputs, atol=1e-10)
    assert_allclose(run.signals["command"][-1], command)

    # The gain margin is where the loop with that gain loses its stability.
    delayed = jc.replace(loop, {"actuator": [jc.Delay(1)]})
    margin = jc.linearise(delayed).margins().gain
    for factor, is_stable in ((0.999, True), (1.001, False)):
        changed = jc.replace(delayed, {"plant.B.1": 5 * margin * factor})
        assert jc.linearise(changed).is_stable == is_stable


def test_the_outer_loop_does_not_wind_up_behind_a_saturated_inner_one():
    law = jc.Cascade(jc.PID(3, 2), jc.PID(4, 4), tracks=1)
    loop = jc.Loop(motor(), law, 50, 0.01, actuator=[jc.Saturation(-1, 1)])
    run = jc.simulate(loop, 30.0)
    assert jc.metrics.overshoot(run) < 0.06
    assert abs(run.error[-1, 0]) < 1e-3
    assert_allclose(jc.simulate_continuous(loop, 30.0).x, run.x, atol=0.1)


def test_feedforward_is_not_counted_twice():
    plant = jc.plants.Linear(-1, 1, x0=2)
    law = jc.Parallel([jc.PID(1, 1), jc.OpenLoop(1.5), jc.PID(0, 1)])
    run = jc.simulate(jc.Loop(plant, law, 2, 0.1, u0=2), 1.0, record="terms")
    assert_allclose(run.signals["terms"][-1, :, 0], [0.5, 1.5, 0], atol=1e-12)


def test_scheduling_pids_interpolates_their_gains():
    class Interpolated(jc.Controller):
        def init(self, sample):
            return jnp.zeros(1)

        def step(self, state, sample):
            gains = (jnp.array([1.0, 3, 8]), jnp.array([0.5, 2, 1]))
            Kp, Ki = (jnp.interp(sample.y[0], jnp.array([0.2, 1, 1.5]), x) for x in gains)
            return Kp * sample.errors(1)[0] + state, state + sample.dt * Ki * sample.errors(1)[0]

    law = jc.Scheduled([jc.PID(1, 0.5), jc.PID(3, 2), jc.PID(8, 1)], [0.2, 1, 1.5], by="angle")
    ours, plain = (jc.simulate(jc.Loop(motor(), x, 2, 0.01), 3.0) for x in (law, Interpolated()))
    assert_allclose(ours.u, plain.u, atol=1e-10)


def test_nested_controllers_are_recorded_frozen_saved_and_continued(tmp_path):
    plant, reference = jc.plants.Pendulum(), jc.Sine(1, 2)
    learner = jc.RBFAdaptive(plant, jc.GaussianBasis.around(reference, 4, 8), 10, 10)
    law = jc.Parallel([jc.Every(2, jc.Observed(learner, jc.HighGain(200))), jc.OpenLoop(0.1)])
    loop = jc.Loop(plant, law, reference, 1e-3, sensor=[jc.Select("q")])
    run = jc.simulate(loop, 5.001, record=["weights", "observer.estimate"])
    assert_allclose(run.signals["observer.estimate"][2000::2], run.x[2000::2], atol=2e-3)
    weights = law.frozen(run).terms[0].controller.controller.weights
    assert_allclose(weights, run.signals["weights"][-1])
    with pytest.raises(ValueError, match="more than one signal 'estimate'"):
        jc.simulate(loop, 1.0, record="estimate")
    jc.save(tmp_path / "nested.jc", (loop, run))
    again, earlier = jc.load(tmp_path / "nested.jc")
    assert_allclose(jc.simulate(again, 1.0, after=earlier).x[-1], jc.simulate(loop, 6.001).x[-1])


def test_a_singular_gain_inside_is_still_named():
    class Fading(jc.ControlAffine):
        x0: jax.Array = (1.0,)

        def f(self, x):
            return 0 * x

        def g(self, x):
            return x[None]

    law = jc.Every(3, jc.FeedbackLinearisation(Fading(), 5, 1))
    loop = jc.Loop(jc.plants.Linear(0, 1, x0=1), law, -1, 0.01)
    assert jc.simulate(loop, 2.0).failure == jc.Failure.SINGULAR


def test_set_point_weights_keep_the_derivative_from_kicking():
    law = jc.PID(4, 2, 0.5, rate=50, b=0.5, c=0)
    run = jc.simulate(jc.Loop(motor(), law, jc.Step(1, at=0.5), 1e-4), 4.0)
    filtered, plant = [1 / 50, 1], [1, 1, 0]
    feedback = np.polyadd(np.polymul([4, 2], filtered), [0.5, 0, 0])
    closed = np.polyadd(np.polymul(np.polymul(plant, filtered), [1, 0]), 5 * feedback)
    expected = signal.step((5 * np.polymul([2, 2], filtered), closed), T=np.arange(351) / 100)[1]
    assert_allclose(run.x[5000::100, 0], expected, atol=2e-3)
    assert abs(run.u).max() < 2.1
