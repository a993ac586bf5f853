import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import RegularGridInterpolator
from scipy.linalg import expm

import jaxctrl as jc
from jaxctrl.cells.rotation import Rotation


@given(n=st.integers(1, 3), m=st.integers(1, 3), seed=st.integers(0, 1000))
def test_a_rotation_takes_its_source_to_its_target_and_is_the_exponential_of_g(n, m, seed):
    rng = np.random.default_rng(seed)
    source, target, other = (jnp.array(rng.uniform(-1, 1, size)) for size in (n, m, n))
    rotation = Rotation.between(source, target, 2.0)
    assert_allclose(rotation(source, 2.0)[:m], target, atol=1e-13)
    generator = np.outer(rotation.e_a, rotation.e_b) - np.outer(rotation.e_b, rotation.e_a)
    lifted = np.append(np.pad(other, (0, max(m - n, 0))), np.sqrt(4 - other @ other))
    assert_allclose(
        rotation(other, 2.0), expm(np.array(rotation.angle) * generator) @ lifted, atol=1e-13
    )


def test_equal_vectors_store_the_identity():
    rotation = Rotation.between(jnp.array([1.0, 2.0]), jnp.array([1.0, 2.0]), 10.0)
    assert rotation.angle == 0
    assert_allclose(rotation(jnp.array([3.0, 4.0]), 10.0)[:2], [3, 4])


def surface(x):
    return jnp.array([jnp.sin(x[0]) * x[1], x[0] ** 2, 3.0])


@pytest.mark.parametrize("x64", [True, False])
def test_blended_cells_equal_multilinear_interpolation_and_extrapolation(x64):
    centres = np.linspace(-0.9, 0.9, 10), np.linspace(0.5, 4.5, 5)
    table = np.array([[surface((a, b)) for b in centres[1]] for a in centres[0]])
    points = np.random.default_rng(0).uniform((-2, -3), (2, 8), (200, 2))
    expected = RegularGridInterpolator(centres, table, bounds_error=False, fill_value=None)(points)
    with jax.enable_x64(x64):
        cells = jc.RotationCells.from_function(surface, (-1, 0), (1, 5), (10, 5))
        assert_allclose(cells(points), expected, atol=1e-6 if x64 else 2e-4)


def test_what_happens_outside_the_grid():
    def answer(outside, x):
        return jc.RotationCells.from_function(lambda x: 3 * x, 0, 4, 4, outside=outside)(x)

    assert_allclose(
        [answer("zero", 2.0), answer("zero", 4.0), answer("zero", -0.1)], [[6], [0], [0]], atol=1e-6
    )
    assert_allclose(answer("extrapolate", 6.0), 18, rtol=1e-6)
    assert_allclose(answer("nearest", 6.0), 10.5, rtol=1e-6)
    assert np.isfinite(answer("extrapolate", 1e9))


def test_an_axis_may_have_one_cell():
    cells = jc.RotationCells.from_function(lambda x: 2 * x[1], (0, 0), (1, 1), (1, 4))
    assert_allclose(cells([0.9, 0.3]), 0.6, rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"radius": 100}, "radius 100 must exceed"),
        ({"outside": "linear"}, "outside must be one of"),
        ({"high": (2, -20, 200)}, "low < high"),
        ({"shape": (4, 4)}, "one entry for each input"),
        ({"shape": (4, 0, 4)}, "at least 1"),
        ({"low": (-2, -20)}, "need 3 entries"),
        ({"shape": 10_000}, "1,000,000,000,000 cells needs"),
    ],
)
def test_bad_grids_are_refused(arguments, message):
    grid = {"low": (-2, -20, -200), "high": (2, 20, 200), "shape": 4}
    with pytest.raises(ValueError, match=message):
        jc.CellModel.from_plant(jc.plants.VanDerPol(), **grid | arguments)


def test_a_function_that_is_not_finite_is_refused():
    with pytest.raises(ValueError, match=r"not finite at the cell centre \[-0.5\]"):
        jc.RotationCells.from_function(jnp.log, -1, 1, 2)
