import numpy as np
from numpy.testing import assert_allclose

import jaxctrl as jc
from parts import Masses

REFERENCE = jc.Sine([0.3, 0.1], [2, 3], np.pi / 2)


def test_computed_torque_puts_three_poles_at_minus_lambda_for_each_joint():
    gains = np.array([3.0, 7.0])
    run = jc.simulate(jc.Loop(Masses(), jc.ComputedTorque(Masses(), gains), REFERENCE, 1e-4), 2.0)
    s = np.outer(run.t, gains)
    assert_allclose(run.error, np.array([0.1, 0.2]) * (1 + s - s**2) * np.exp(-s), atol=2e-4)


def test_sliding_mode_follows_its_reaching_law_for_each_joint():
    gain, width = np.array([1.0, 3.0]), np.array([0.3, 0.5])
    controller = jc.SlidingMode(Masses(), Lambda=2, K=gain, w=width)
    run = jc.simulate(jc.Loop(Masses(), controller, REFERENCE, 1e-4), 2.0, record="S")
    start = 4 * np.array([0.1, 0.2])
    exact = width * np.arcsinh(np.sinh(start / width) * np.exp(-np.outer(run.t, gain / width)))
    assert_allclose(run.signals["S"], exact, atol=5e-4)
