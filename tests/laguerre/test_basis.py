import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, signal, special

import jaxctrl as jc
from jaxctrl import laguerre
from parts import Feedforward, integrator, through

SECOND, THIRD = ([1], np.poly([-1.1, -2.4])), ([1], np.poly([-1.1, -2.4, -1.3]))
BASIS = jc.Laguerre(4, 1.6)


@pytest.mark.parametrize(
    ("system", "coefficients", "error", "poles"),
    [
        (
            SECOND,
            [0.1656346650, -0.1631808181, 0.003717123621, -0.005988665506],
            5.134093675e-8,
            [1.561668, 1.593146, 1.603689],
        ),
        (
            THIRD,
            [0.05711540172, -0.1192931392, 0.06989168396, -0.01057699804],
            1.027995557e-5,
            [0.947489, 1.423245, 1.496539],
        ),
    ],
)
def test_the_table(system, coefficients, error, poles):
    assert_allclose(BASIS.coefficients(*system), coefficients, rtol=1e-9)
    assert_allclose(BASIS.coefficients(*signal.tf2ss(*system)[:3]), coefficients, rtol=1e-9)
    assert_allclose(laguerre.squared_error(BASIS, *system), error, rtol=1e-9)
    assert_allclose([laguerre.best_pole(n, *system).pole for n in (2, 4, 6)], poles, atol=1e-6)


@given(rate=st.floats(0.5, 3), ring=st.floats(0, 2), pole=st.floats(0.5, 3))
def test_coefficients_match_quadrature_for_repeated_and_complex_poles(rate, ring, pole):
    system = ([1, 2], np.polymul([1, rate], [1, 2 * rate, rate**2 + ring**2]))
    t = np.linspace(0, 40, 8001)
    basis = jc.Laguerre(6, pole)
    assert_allclose(
        basis.coefficients(*system),
        basis.from_impulse(t, signal.impulse(system, T=t)[1]),
        atol=1e-6,
    )


@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-13), (False, 1e-5)])
def test_a_hundred_functions_stay_accurate(x64, tolerance):
    x = np.concatenate([[0], np.geomspace(1e-6, 1e6, 2000), np.linspace(0, 600, 2000)]).astype(
        np.float32
    )
    near = np.minimum(x, 1400).astype(float)[:, None]
    exact = special.eval_laguerre(np.arange(100), near) * np.exp(-near / 2)
    with jax.enable_x64(x64):
        assert_allclose(jc.Laguerre(100, 0.5)(x), exact, atol=tolerance)


def test_the_functions_are_orthonormal_and_follow_their_state_space():
    t, (A, start) = np.linspace(0, 30, 30001), BASIS.state_space()
    values = np.array(BASIS(t))
    assert_allclose(
        integrate.simpson(values[:, None] * values[..., None], x=t, axis=0), np.eye(4), atol=1e-9
    )
    assert_allclose(jax.jacfwd(BASIS)(0.7), A @ BASIS(0.7))
    assert_allclose(values[0], start)


def test_step_and_impulse_responses_convert_without_differencing_noise():
    t, basis = np.arange(1001) / 100, jc.Laguerre(10, 1.6)
    step, impulse = signal.step(SECOND, T=t)[1], signal.impulse(SECOND, T=t)[1]
    assert_allclose(basis.impulse_to_step(t, impulse), step, atol=1e-5)
    assert_allclose(basis.step_to_impulse(t, step), impulse, atol=1e-6)
    noisy = step + 0.01 * step.max() * np.random.default_rng(0).normal(size=(300, 1001))
    assert np.mean((BASIS.from_step(t, noisy) - BASIS.coefficients(*SECOND)) ** 2) < 1e-6


def test_the_smallest_basis_for_a_tolerance_and_its_plot():
    energy = integrate.quad(
        lambda t: ((np.exp(-1.1 * t) - np.exp(-2.4 * t)) / 1.3) ** 2, 0, np.inf
    )[0]
    basis = laguerre.smallest_basis(1e-8, *SECOND)
    smaller = laguerre.best_pole(basis.order - 1, *SECOND)
    assert (
        laguerre.squared_error(basis, *SECOND)
        < 1e-8 * energy
        < laguerre.squared_error(smaller, *SECOND)
    )
    assert laguerre.plot_error([2, 4], *SECOND).get_xlabel() == "pole p (1/s)"


def test_the_filter_and_the_plant_give_the_step_response():
    c = BASIS.coefficients(*THIRD)
    run = through([jc.LaguerreFilter(BASIS, c)], [1, 2], channels=2)
    assert_allclose(run.u, np.outer(BASIS.step(c, run.t), [1, 2]), atol=1e-13)
    assert_allclose(
        jc.simulate(jc.Loop(BASIS.plant(c), Feedforward(), 1, 0.01), 1.0).y[:, 0],
        run.u[:, 0],
        atol=1e-8,
    )
    bank = jc.Loop(integrator(x0=2), Feedforward(), 0, 0.1, sensor=[jc.LaguerreFilter(BASIS)])
    assert_allclose(
        jc.simulate_continuous(bank, 1.0).y[-1], 2 * np.sqrt(2 / 1.6) * np.array([1, -1, 1, -1])
    )


@pytest.mark.parametrize("pole", [0.0, 0.7, -0.4])
def test_discrete_functions_match_their_transforms(pole):
    basis = jc.DiscreteLaguerre(5, pole)
    stage = signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], np.eye(1, 300)[0])
    run = through([jc.DiscreteLaguerreFilter(basis, np.eye(5)[4])], 1.0)
    for index, function in enumerate(basis(300).T):
        assert_allclose(function, stage, atol=1e-14)
        assert_allclose(basis.from_impulse(stage), np.eye(5)[index], atol=1e-13)
        stage = signal.lfilter([-pole, 1], [1, -pole], stage)
    assert_allclose(run.u[:, 0], np.cumsum(function)[:101], atol=1e-13)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: jc.Laguerre(0, 1), "at least 1"),
        (lambda: jc.Laguerre(3, 0), "pole must be positive"),
        (lambda: jc.DiscreteLaguerre(3, 1), "between −1 and 1"),
        (lambda: BASIS.coefficients([1], [1, -2]), "has a pole at 2"),
        (lambda: BASIS.coefficients([1], [1, 1, 0]), "Only a stable system"),
        (lambda: BASIS.coefficients([1, 1], [1, 2]), "strictly proper"),
        (lambda: BASIS.from_impulse([0, 1, 2], [1, 2]), "a value for each"),
        (lambda: BASIS.from_impulse([0, 2, 1], [1, 2, 3]), "increase"),
    ],
)
def test_bad_input_names_the_cause(use, message):
    with pytest.raises(ValueError, match=message):
        use()


def test_the_best_pole_of_a_fast_system_is_that_of_a_slow_one_scaled():
    slow, fast = (signal.butter(6, rate, analog=True) for rate in (1, 1e4))
    poles = [laguerre.best_pole(8, *system).pole for system in (slow, fast)]
    assert_allclose(poles[1], 1e4 * poles[0], rtol=1e-5)
