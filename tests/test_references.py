import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import jaxctrl as jc
from jaxctrl.core.signal import value_at
from parts import through


def test_sums_and_their_derivatives():
    signal = sum([jc.Sine([1, 2], 3), jc.Sine(0.5, [4, 5], 1)]) + jnp.exp + 2
    w = np.array([4, 5])
    waves = np.array([1, 2]) * np.sin(0.9), 0.5 * np.sin(0.3 * w + 1)
    assert_allclose(signal(0.3), sum(waves) + np.exp(0.3) + 2)
    assert_allclose(value_at(signal, 0.3, 2), -9 * waves[0] - w**2 * waves[1] + np.exp(0.3))
    assert "terms.1.omega" in jc.parameters(signal)


def test_differences_and_products():
    signal = 1 - np.array([2, 3]) * jc.Sine(1, 2) * jnp.exp - jc.Step(4, at=0.1) * jnp.ones(2)
    assert_allclose(signal(0.3), 1 - np.array([2, 3]) * np.sin(0.6) * np.exp(0.3) - 4)


def test_a_list_gives_its_signals_side_by_side():
    plant = jc.plants.Linear(-np.eye(4), np.ones(4))
    loop = jc.Loop(plant, jc.OpenLoop(), [jc.Sine([1, 2], 3), 0.5, jnp.exp], 0.1)
    run = jc.simulate(jc.replace(loop, {"reference.1": 7}), 1.0)
    wave = np.sin(3 * run.t)
    assert_allclose(run.reference, np.c_[wave, 2 * wave, np.full(11, 7), np.exp(run.t)])
    assert_allclose(value_at(loop.reference, 0.0, 1), [3, 6, 0, 1])
    with pytest.raises(TypeError, match="not 'up'"):
        jc.replace(loop, {"reference.1": "up"})


@pytest.mark.parametrize("x64", [True, False])
def test_a_step_falls_on_its_own_sample(x64):
    with jax.enable_x64(x64):
        for k in range(1, 100):
            assert through([], jc.Step(2, at=k * 3 / 100), 3.0, dt=0.03).u.argmax() == k


@jax.jit
def derivatives(spline, times):
    return [jax.vmap(lambda t, n=n: value_at(spline, t, n))(times) for n in range(3)]


@given(count=st.sampled_from([2, 3, 4, 30]), seed=st.integers(0, 1000))
def test_spline_matches_scipy(count, seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.uniform(0.1, 1, count))
    values = rng.normal(size=(count, 2))
    at, expected = np.linspace(times[0], times[-1], 50), CubicSpline(times, values)
    for order, result in enumerate(derivatives(jc.Spline(times, values), at)):
        assert_allclose(result, expected(at, order), atol=1e-9)


def test_spline_in_a_loop_holds_its_ends():
    times, values = [0.2, 0.4, 0.5, 0.8], [1, 3, 2, 5]
    run = through([], jc.Spline(times, values))
    assert_allclose(run.u[:, 0], CubicSpline(times, values)(np.clip(run.t, 0.2, 0.8)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jc.Spline([0, 1, 1], [1, 2, 3]), "entry 2 does not"),
        (lambda: jc.Spline([0, 1], [1, 2, 3]), "a row of values for each"),
        (lambda: jc.Spline([0, 1], [1, np.nan]), "row 1 is not"),
        (lambda: jc.Sine([1, 2], [1, 2, 3]), r"amplitude has shape \(2,\)"),
    ],
)
def test_bad_references_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
