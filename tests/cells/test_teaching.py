import diffrax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import distance_transform_edt

import jaxctrl as jc
from jaxctrl.cells.rotation import Rotation
from parts import Feedforward

PUBLISHED = {"blend": False, "outside": "zero", "radius": 5000}


def test_free_motion():
    plant = jc.plants.VanDerPol(x0=(0, 2))
    x = jc.simulate(jc.Loop(plant, Feedforward(), 0, 1e-3, solver=diffrax.Euler()), 10.0).x
    acceleration = np.diff(x[:, 1:], axis=0) / 1e-3
    cells = jc.RotationCells.empty((-2, -20), (2, 20), 32, **PUBLISHED).teach(x[:-1], acceleration)
    assert np.count_nonzero(cells.visits) == 549
    assert_allclose(np.sqrt(np.mean((cells(x[:-1]) - acceleration) ** 2)), 5.624164, atol=5e-7)


@given(alpha=st.floats(0, 0.99), seed=st.integers(0, 1000))
def test_merging_keeps_unit_vectors_and_averages_the_angle(alpha, seed):
    vectors = np.random.default_rng(seed).uniform(-1, 1, (4, 2))
    old = Rotation.between(*vectors[:2], 2.0)
    new = Rotation.between(*vectors[2:], 2.0)
    merged = old.merged(new, alpha)
    assert_allclose(merged.angle, alpha * old.angle + (1 - alpha) * new.angle)
    for result, before, sample in zip(merged[:2], old[:2], new[:2], strict=True):
        beta = (result - alpha * before) @ sample
        assert beta >= 0
        assert_allclose(result, alpha * before + beta * sample, atol=1e-14)
        assert_allclose(np.linalg.norm(result), 1)


def test_alpha_one_leaves_a_cell_alone_even_when_the_vectors_oppose():
    cells = jc.RotationCells.empty(0, 1, 1, **PUBLISHED).teach(0.5, 100.0)
    assert_allclose(cells.teach(0.5, -100.0)(0.5), 100)
    assert_allclose(cells.teach(0.5, -100.0, alpha=0)(0.5), -100)


def test_one_at_a_time_equals_in_bulk():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-0.2, 1.2, (40, 2)), rng.normal(size=(40, 3))
    bulk = single = jc.RotationCells.empty((0, 0), (1, 1), 4, outputs=3, radius=50)
    for sample in zip(x, y, strict=True):
        single = single.teach(*sample, alpha=0.7)
    assert_allclose(single.table, bulk.teach(x, y, alpha=0.7).table, atol=1e-12)
    assert_array_equal(single.visits, np.histogram2d(*x.T, 4, [(0, 1), (0, 1)])[0])


def test_an_untaught_cell_answers_as_the_nearest_taught_one():
    boxes = np.array([[1, 1], [7, 2], [3, 10], [8, 12]])
    cells = jc.RotationCells.empty((0, 0), (9, 13), (9, 13)).teach(
        boxes + 0.5, [1e3, 2e3, 3e3, 4e3]
    )
    everywhere = np.moveaxis(np.indices((9, 13)), 0, -1)
    source = boxes[np.rint(cells(everywhere + 0.5)[..., 0] / 1e3).astype(int) - 1]
    distance = distance_transform_edt(np.asarray(cells.visits) == 0)
    assert_allclose(np.linalg.norm(source - everywhere, axis=-1), distance)
    assert_allclose(cells.coverage([[1.5, 1.5], [2, 1.5], [5, 5], [-1, 1.5]]), [1, 0.5, 0, 0])


def test_the_published_cells_give_zero_where_they_are_untaught():
    assert jc.RotationCells.empty(0, 2, 2, **PUBLISHED).teach(0.5, 7.0)(1.5) == 0


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda cells: cells([0.5, 0.5]), "not been taught"),
        (lambda cells: cells.teach([0.5, 0.5, 0.5], 1.0), r"2 input\(s\)"),
        (lambda cells: cells.teach(np.ones((3, 2)), [1, 2]), r"3 sample\(s\) of the input and 2"),
        (
            lambda cells: cells.teach(np.ones((2, 2)), [1, np.nan]),
            "Sample 1 is not finite in output 0",
        ),
        (lambda cells: cells.teach([0.5, 0.5], 1.0, alpha=2), "between 0 and 1"),
        (lambda cells: cells.teach([0.5, 0.5], 1.0).teach([0.1, 0.1], 1e9), "larger `radius`"),
    ],
)
def test_bad_samples_name_the_cause(use, message):
    with pytest.raises(ValueError, match=message):
        use(jc.RotationCells.empty((0, 0), (1, 1), 4))
