"""The same plant on another time scale, whose companion form then spans many orders."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxctrl as jc


def plant(speed):
    poles = speed * np.array([-1, -2, -0.5 + 1j, -0.5 - 1j])
    return jc.plants.Linear.from_transfer_function([2 * speed**4], np.poly(poles).real)


def slowest_pole(speed):
    loop = jc.Loop(plant(speed), jc.PID(0.5, 0.2 * speed, 0), 1, 1e-4 / speed)
    return jc.linearise(loop).poles[0].real / speed


def optimal_gains(speed):
    controller = jc.LQR(plant(speed), Q=np.array([0, 0, 0, speed**8]), R=0.1)
    return np.array([controller.gain(), controller.gain(0.1 / speed)]) / speed ** np.arange(1, 5)


def predictive_gain(speed):
    gain = jc.LaguerreMPC(plant(speed)).gain(0.1 / speed)
    return gain / speed ** np.array([1, 2, 3, 4, 0])


@pytest.mark.slow
@pytest.mark.parametrize("result", [slowest_pole, optimal_gains, predictive_gain])
def test_the_time_scale_changes_nothing_in_float32(result):
    precise = np.array(result(1.0))
    with jax.enable_x64(False):
        for speed in (1e-3, 1e4):
            assert_allclose(result(speed), precise, rtol=2e-3)
