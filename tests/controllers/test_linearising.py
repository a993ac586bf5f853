import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import companion, expm

import jaxctrl as jc
from jaxctrl.studies import arm
from parts import Chain

FOURTH = Chain(lambda x: x[0] * x[3] - jnp.sin(x[1]), lambda x: 2 + jnp.cos(x[0]), [1, 0, 0, 0])


@pytest.mark.parametrize(("Lambda", "polynomial"), [(2, [1, 6, 12, 8]), ([3, 5, 4], [1, 3, 5, 4])])
def test_a_fourth_order_chain_gets_exactly_the_poles_it_is_given(Lambda, polynomial):
    loop = jc.Loop(FOURTH, jc.FeedbackLinearisation(FOURTH, 1.5, Lambda), 0, 0.1)
    A = companion(np.polymul(polynomial, [1, 1.5]))[::-1, ::-1]
    run = jc.simulate_continuous(loop, 3.0)
    assert_allclose(run.x, [expm(A * t)[:, 0] for t in np.array(run.t)], atol=1e-7)


def test_a_wide_g_gets_the_smallest_input():
    def gain(x):
        return jnp.array([[jnp.cos(x[0]), jnp.sin(x[0]), 0], [0, 0.3, 1]])

    plant = Chain(lambda x: x[::-1] ** 2, gain, [0, 0])
    loop = jc.Loop(plant, jc.FeedbackLinearisation(plant, [2, 3], 1), [4, 1], 1e-3)
    for run in (jc.simulate(loop, 2.0), jc.simulate_continuous(loop, 2.0)):
        assert_allclose(run.error, np.array([4, 1]) * np.exp(-np.outer(run.t, [2, 3])), atol=1e-2)
        x, e = run.x[700], run.error[700]
        assert_allclose(run.u[700], np.linalg.pinv(gain(x)) @ (np.array([2, 3]) * e - x[::-1] ** 2))


def test_the_arm_with_its_exact_model():
    run = jc.simulate(arm.loop(jc.FeedbackLinearisation(jc.plants.TwoLinkArm(), 30, [20, 20])), 8.0)
    assert_allclose(arm.rms_error(run), [9.98e-6, 3.04e-5], rtol=5e-3)


@pytest.mark.parametrize("gain", [lambda x: x[0] - 0.5, lambda x: (x[0] - 0.5) * jnp.array([1, 2])])
def test_a_g_that_turns_singular_between_samples_shows_in_ok(gain):
    plant, basis = Chain(lambda x: 0.0, gain, [0, 0]), jc.GaussianBasis([[0, 0]], 1)
    for law in (jc.FeedbackLinearisation(plant, 5, 5), jc.RBFAdaptive(plant, basis, 5, 5)):
        loop = jc.Loop(plant, law, jc.Sine(1, 1), 1e-3, actuator=[jc.Saturation(-90, 90)])
        assert jc.simulate(loop, 0.4).ok
        assert not jc.simulate(loop, 2.0).ok


@pytest.mark.parametrize(
    ("model", "Lambda", "message"),
    [
        (FOURTH, [1, 1, 2], "not Hurwitz"),
        (FOURTH, [1, 1, 1], "not Hurwitz"),
        (FOURTH, -1, "not Hurwitz"),
        (FOURTH, [1, 2], "3 coefficient"),
        (jc.plants.TwoLinkArm(), [20, 0], "not Hurwitz"),
        (Chain(lambda x: x, lambda x: jnp.ones((2, 1)), [0, 0]), 1, "too few inputs"),
    ],
)
def test_bad_designs_are_refused(model, Lambda, message):
    with pytest.raises(ValueError, match=message):
        jc.FeedbackLinearisation(model, 1, Lambda)
