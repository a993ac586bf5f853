"""Fitting the values at the centres of blended cells to noisy samples.

It is least squares, with one penalty on second derivatives and one on mixed derivatives. The
penalties and the grid are chosen by predicting regions of the input space that were left out.
Folds in time would not do: they leak when a motion repeats.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import combinations, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import linalg, sparse

from ..machine import require_memory
from .grid import Grid

Rows = Float[np.ndarray, "samples columns"]
Penalties = tuple[float, float]

_FOLDS = 5
_FEWEST_SAMPLES = 20
# Choices are made on this many samples, and on grids whose solve takes at most this many steps.
_SAMPLES_FOR_CHOOSING = 25_000
_WORK_FOR_CHOOSING = 1.5e9
_MOST_NODES_ON_AN_AXIS = 257
_WORTHWHILE_GAIN = 0.01


class Fit(NamedTuple):
    box: tuple[np.ndarray, np.ndarray, tuple[int, ...]]
    """The grid's `low`, `high` and `shape`."""
    values: Float[np.ndarray, "cells outputs"]
    visits: Float[np.ndarray, " cells"]


def fit(x: Rows, y: Rows, shape: Any) -> Fit:
    if len(x) < _FEWEST_SAMPLES:
        raise ValueError(f"A fit needs at least {_FEWEST_SAMPLES} samples, but there are {len(x)}.")
    low, span = x.min(0), np.ptp(x, axis=0)
    if not span.all():
        raise ValueError(f"Input {span.argmin()} is constant, so the data cannot show its effect.")
    if shape is not None:
        shape = Grid(low, low + span, shape).shape
        if min(shape) < 2:
            raise ValueError(f"A fit needs at least 2 cells along each axis, not {shape}.")
    _require_room(shape or (2,) * x.shape[1])
    mean = y.mean(0)
    scale = np.where(np.ptp(y, axis=0) > 0, y.std(0), 1)
    unit, y = (x - low) / span, (y - mean) / scale

    some = np.random.default_rng(0).permutation(len(x))[:_SAMPLES_FOR_CHOOSING]
    chosen, penalties = _choose(unit[some], y[some])
    shape = shape or chosen
    equations = _Equations(shape)
    values = equations.solve(*equations.of(unit, y), len(x), penalties)

    counts = np.array(shape)
    nearest = np.ravel_multi_index(np.rint(unit * (counts - 1)).astype(int).T, shape)
    margin = span / (counts - 1) / 2
    box = low - margin, low + span + margin, shape
    return Fit(
        box, mean + scale * values, np.bincount(nearest, minlength=prod(shape)).astype(float)
    )


def _choose(unit: Rows, y: Rows) -> tuple[tuple[int, ...], Penalties]:
    """Refine the axis that helps most, for as long as one does."""
    inputs, folds = unit.shape[1], _folds(unit)
    shape = (5 if inputs <= 3 else 2,) * inputs
    error, penalties = _Validation(shape, unit, y, folds).best((1e-6, 1e-4))
    while finer := [_Validation(candidate, unit, y, folds) for candidate in _refinements(shape)]:
        winner = min(finer, key=lambda validation: validation.error(_eased(penalties)))
        lower, eased = winner.best(penalties)
        if lower > (1 - _WORTHWHILE_GAIN) * error or error < 1e-10:
            break
        shape, error, penalties = winner.equations.shape, lower, eased
    return shape, penalties


def _eased(penalties: Penalties) -> Penalties:
    """A finer axis only shows its worth if it is allowed to bend."""
    return penalties[0] / 10, penalties[1]


def _refinements(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    for axis, count in enumerate(shape):
        # A third node in the middle does nothing for an odd function, so two nodes also try five.
        for more in (3, 5) if count == 2 else (2 * count - 1,):
            finer = (*shape[:axis], more, *shape[axis + 1 :])
            if more <= _MOST_NODES_ON_AN_AXIS and _work(finer) <= _WORK_FOR_CHOOSING:
                yield finer


def _folds(unit: Rows) -> Int[np.ndarray, " samples"]:
    """Regions, dealt out so that neighbours are in different folds.

    With few inputs they must be small, or no other region would show what happens in one.
    """
    count = {1: 128, 2: 32}.get(unit.shape[1], 4)
    bins = np.minimum(count * unit, count - 1).astype(int)
    return bins @ (1 + np.arange(unit.shape[1]) % (_FOLDS - 1)) % _FOLDS


def _bandwidth(shape: tuple[int, ...]) -> int:
    return 2 * prod(shape) // max(shape)


def _work(shape: tuple[int, ...]) -> int:
    return prod(shape) * _bandwidth(shape) ** 2


def _require_room(shape: tuple[int, ...]) -> None:
    job = f"Fitting {' × '.join(map(str, shape))} = {prod(shape):,} cells"
    require_memory(8 * prod(shape) * (_bandwidth(shape) + 4 * 3 ** len(shape)), job, "Use fewer.")


class _Equations:
    """The normal equations on a grid whose nodes span the unit cube."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        # With the longest axis outermost, the matrix has its narrowest band.
        self.order = np.moveaxis(np.arange(prod(shape)).reshape(shape), np.argmax(shape), 0).ravel()
        axes = range(len(shape))
        self.slope = sum(self._roughness({axis: 1}) for axis in axes)
        self.bend = sum(self._roughness({axis: 2}) for axis in axes)
        self.twist = sum(
            (self._roughness({a: 1, b: 1}) for a, b in combinations(axes, 2)), 0 * self.slope
        )

    def _roughness(self, orders: dict[int, int]) -> Any:
        """The mean square of one partial derivative, as a quadratic form in the nodes' values."""
        factors = [
            sparse.csr_array(
                np.diff(np.eye(n), orders.get(axis, 0), axis=0) * (n - 1) ** orders.get(axis, 0)
            )
            for axis, n in enumerate(self.shape)
        ]
        derivative: Any = reduce(sparse.kron, factors)
        return sparse.csr_array(derivative.T @ derivative) / max(derivative.shape[0], 1)

    def design(self, unit: Rows) -> Any:
        """The multilinear weight of each node in each sample."""
        last = np.array(self.shape) - 1
        first = np.minimum(unit * last, last - 1).astype(int)
        weights = np.ones((len(unit), 1))
        for fraction in (unit * last - first).T:
            weights = (weights[:, :, None] * np.c_[1 - fraction, fraction][:, None]).reshape(
                len(unit), -1
            )
        corners = np.ravel_multi_index(
            np.array(list(product((0, 1), repeat=len(last)))).T, self.shape
        )
        nodes = np.ravel_multi_index(first.T, self.shape)[:, None] + corners
        starts = len(corners) * np.arange(len(unit) + 1)
        return sparse.csr_array(
            (weights.ravel(), nodes.ravel(), starts), (len(unit), prod(self.shape))
        )

    def of(self, unit: Rows, y: Rows) -> tuple[Any, Rows]:
        """AᵀA and Aᵀy, summed in blocks so that a long log needs little memory."""
        gram = 0 * self.slope
        moment = np.zeros((prod(self.shape), y.shape[1]))
        for start in range(0, len(y), _SAMPLES_FOR_CHOOSING):
            rows = slice(start, start + _SAMPLES_FOR_CHOOSING)
            design = self.design(unit[rows])
            gram = gram + design.T @ design
            moment = moment + design.T @ y[rows]
        return gram, moment

    def solve(self, gram: Any, moment: Rows, count: int, penalties: Penalties) -> Rows:
        # The faint penalty on slopes settles directions that the data do not explore at all.
        bend, twist = penalties
        matrix = gram / count + bend * self.bend + twist * self.twist + 1e-9 * self.slope
        lower = sparse.coo_array(matrix)
        place = np.argsort(self.order)
        row, column = place[lower.row], place[lower.col]
        band = np.zeros(((row - column).max() + 1, len(place)), order="F")
        band[(row - column)[row >= column], column[row >= column]] = lower.data[row >= column]
        return linalg.solveh_banded(
            band, moment[self.order] / count, True, lower=True, check_finite=False
        )[place]


class _Validation:
    """One grid's error on the regions that were left out."""

    def __init__(self, shape: tuple[int, ...], unit: Rows, y: Rows, folds: np.ndarray) -> None:
        self.equations = _Equations(shape)
        self.held = [
            (self.equations.design(unit[folds == f]), y[folds == f]) for f in np.unique(folds)
        ]
        self.parts = [(design.T @ design, design.T @ target) for design, target in self.held]
        self.whole = [sum(terms[1:], terms[0]) for terms in zip(*self.parts, strict=True)]
        self.count, self.errors = len(y), dict[Any, float]()

    def error(self, penalties: Penalties) -> float:
        key = tuple(np.round(np.log10(penalties), 3))
        if key not in self.errors:
            squares = 0.0
            for (design, target), (gram, moment) in zip(self.held, self.parts, strict=True):
                rest = self.whole[0] - gram, self.whole[1] - moment, self.count - len(target)
                squares += ((design @ self.equations.solve(*rest, penalties) - target) ** 2).sum()
            self.errors[key] = np.sqrt(squares / self.count)
        return self.errors[key]

    def best(self, penalties: Penalties) -> tuple[float, Penalties]:
        """Move each penalty by factors of ten while that helps."""
        while True:
            bend, twist = penalties
            moves = (bend / 10, twist), (bend * 10, twist), (bend, twist / 10), (bend, twist * 10)
            better = min(
                (move for move in moves if 1e-13 < min(move) <= max(move) < 1e3), key=self.error
            )
            if self.error(better) > 0.999 * self.error(penalties):
                return self.error(penalties), penalties
            penalties = better
