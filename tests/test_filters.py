import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxctrl as jc
from parts import Feedforward, integrator, through

WAVE = jc.Sine(2, 7, 0.4)


def test_low_pass_is_exact_and_passes_on_its_new_value():
    run = through([jc.LowPass([3, 500])], [1, 1], channels=2)
    assert_allclose(run.u, 1 - np.exp(-np.outer(run.t + 0.01, [3, 500])), rtol=1e-13)


@pytest.mark.parametrize("steps", [0, 1, 5, 70])
def test_delay_shifts_by_whole_samples(steps):
    run = through([jc.Delay(steps)], WAVE)
    assert_array_equal(run.u[steps:], run.reference[: 101 - steps])
    assert not run.u[:steps].any()


def test_sensor_filters_start_at_rest_on_the_first_output():
    sensor = [jc.Delay(3), jc.LowPass(5), jc.RateLimit(1)]
    run = jc.simulate(jc.Loop(integrator(x0=4), Feedforward(), 0.0, 0.1, sensor=sensor), 1.0)
    assert_array_equal(run.y, 4)


def test_noise_differs_by_sample_channel_filter_and_key():
    def noises(seed):
        chains = {"sensor": [jc.Noise([1, 3])], "actuator": [jc.Noise(1), jc.Noise(1)]}
        loop = jc.Loop(integrator(2), Feedforward(), [0, 0], 1e-3, **chains)
        run = jc.simulate(loop, 20.0, key=jax.random.key(seed))
        return np.hstack([run.y - run.x, run.u])

    first = noises(0)
    assert_array_equal(first, noises(0))
    assert_allclose(first.std(0), [1, 3, 2**0.5, 2**0.5], rtol=0.02)
    together = np.hstack([first[1:], first[:-1], noises(1)[1:]])
    assert_allclose(np.corrcoef(together.T), np.eye(12), atol=0.03)


def test_saturation_rate_limit_and_quantiser():
    run = through([jc.Saturation(-1, 0.5)], WAVE)
    assert_array_equal(run.u, np.clip(run.reference, -1, 0.5))
    assert_allclose(
        through([jc.RateLimit(2)], -1.0).u[:, 0], -np.minimum(0.02 * np.arange(1, 102), 1)
    )
    assert_allclose(through([jc.Quantiser(0.25)], WAVE).u, np.round(run.reference * 4) / 4)


def test_the_controller_sees_the_actuator_but_not_the_disturbance():
    chain = [jc.Disturbance(lambda t: 3 * t), jc.LowPass(5), jc.Saturation(-0.5, 9)]
    disturbed, calm = through(chain, WAVE), through(chain[1:], WAVE)
    assert_allclose(disturbed.u, through(chain[1:], WAVE + (lambda t: 3 * t)).u)
    assert_allclose(disturbed.signals["applied"][1:], calm.u[:-1])
    assert disturbed.signals["applied"][0] == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jc.LowPass(0), "rate must be positive"),
        (lambda: jc.Delay(1.5), "whole number"),
        (lambda: jc.Delay(-1), "at least 0"),
        (lambda: jc.Noise(-1), "must not be negative"),
        (lambda: jc.Saturation(1, -1), "must not be above"),
        (lambda: through([jc.Disturbance([1, 2])], WAVE), r"Disturbance has shape \(2,\)"),
    ],
)
def test_bad_filters_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
