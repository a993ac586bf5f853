import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy import signal

import jaxctrl as jc
from jaxctrl import metrics
from parts import Proportional, finite_difference, integrator

ALL = (
    metrics.rms,
    metrics.iae,
    metrics.itae,
    metrics.effort,
    metrics.chattering,
    metrics.overshoot,
    metrics.settling_time,
)


def everything(loop):
    run = jc.simulate(loop, 10.0)
    return {metric.__name__: metric(run, since=1.0) for metric in ALL}


def test_a_first_order_response_has_its_closed_forms_alone_and_in_a_sweep():
    loop = jc.Loop(integrator(), Proportional(2), jc.Step(-3, at=1), 1e-4)
    expected = [0.5, 1.5, 0.75, 9, 2e-4, 0, np.log(50) / 2]
    assert_allclose(list(everything(loop).values()), expected, rtol=1e-3)
    swept = jc.sweep(everything, loop, {"controller.gain": [2, 1e5]})
    assert_allclose([swept[metric.__name__][0] for metric in ALL], expected, rtol=1e-3)
    assert np.isnan(list(everything(jc.replace(loop, {"controller.gain": 1e5})).values())).all()


def test_overshoot_and_settling_of_a_second_order_system_and_gradients():
    def loop(gain):
        return jc.Loop(
            jc.plants.Linear.from_transfer_function([4], [1, 1.6, 4]),
            jc.OpenLoop(jc.Step(gain, 1)),
            jc.Step(2, 1),
            1e-3,
        )

    t, y = signal.step(([4], [1, 1.6, 4]), T=np.arange(9000) / 1000)
    found = everything(loop(2))
    assert_allclose(found["overshoot"], np.exp(-np.pi * 0.4 / np.sqrt(0.84)), rtol=1e-5)
    assert_allclose(found["settling_time"], t[abs(y - 1) > 0.02][-1], atol=1.5e-3)
    assert everything(loop(1))["settling_time"] == np.inf
    smooth = jax.jit(lambda gain: jax.numpy.array(list(everything(loop(gain)).values())[:-1]))
    assert_allclose(jax.jacrev(smooth)(2.1), finite_difference(smooth, 2.1), rtol=1e-5)


def test_no_metric_calls_an_empty_stretch_perfect():
    run = jc.simulate(jc.Loop(integrator(), Proportional(2), 1, 0.01), 1.0)
    assert np.isnan([metric(run, since=2.0) for metric in ALL]).all()


def test_a_channel_without_a_step_settles_within_the_band_of_the_largest_step():
    coupled = jc.plants.FromFunction(lambda t, x, u, p: [u[0], u[1] + 1e-3 * u[0]], {}, (0, 0))
    run = jc.simulate(jc.Loop(coupled, Proportional(2), np.array([1.0, 0.0]), 1e-3), 5.0)
    assert_allclose(metrics.settling_time(run), np.log(50) / 2, rtol=2e-3)


def test_a_batch_of_runs_gets_a_number_for_each():
    def run(gain):
        return jc.simulate(jc.Loop(integrator(), Proportional(gain), 1, 0.01), 4.0)

    batch = jax.vmap(run)(np.array([2.0, 3.0]))
    for metric in ALL:
        assert_allclose(metric(batch, 0.5), [metric(run(2), 0.5), metric(run(3), 0.5)])
