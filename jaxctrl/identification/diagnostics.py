"""Tests of a record, for feedback, and of a fit, for what it has left in its residuals."""

from typing import NamedTuple

import numpy as np
from scipy import special

from .record import Record
from .regression import Fit, correlation_time, solved

_LAGS = 6
_MOST_ROWS = 20_000
_UNLIKELY = 1e-3


class Feedback(NamedTuple):
    is_present: bool = False
    is_excited: bool = True
    """Whether anything but the output moves the input, such as a set-point."""


def feedback_in(record: Record, position: int) -> Feedback:
    """Whether an input reacts to the output.

    A controller's moves follow from the output, apart from the few at which the set-point changes.
    A plant with feedthrough also ties the two together, but without such exceptions.
    """
    signals = [np.vstack([x.u[position], x.filled, x.u])[:, :_MOST_ROWS] for x in record]
    pieces = [x for x in signals if x.shape[1] > 3 * _LAGS]
    if sum(x.shape[1] for x in pieces) < 10 * _LAGS * (2 + len(record[0].u)) // 2:
        return Feedback()
    lagged = np.dstack(
        [[x[:, 2 * _LAGS - lag : len(x[0]) - lag] for lag in range(2 * _LAGS + 1)] for x in pieces]
    )
    u, constant = lagged[0, 0], np.ones((1, lagged.shape[2]))
    if np.median(abs(u - lagged[1, 0])) == 0 and np.mean(u != lagged[1, 0]) < 0.3:
        return Feedback()  # It is held between steps.
    inputs = np.vstack([*lagged[1:, 2:], constant])
    alone, past = (
        _unexplained(u, inputs),
        _unexplained(u, np.vstack([inputs, lagged[1 : _LAGS + 1, 1]])),
    )
    freedom = max(len(u) - len(inputs) - _LAGS, 1)
    ratio = (alone @ alone + 1e-12 * len(u)) / (past @ past + 1e-12 * len(u))
    is_later = ratio > 1.05 and special.fdtrc(_LAGS, freedom, (ratio - 1) * freedom / _LAGS) < 1e-7
    # Old inputs are left out here: an exact plant would explain the present one through them too.
    law = np.vstack([lagged[1:4, 0], lagged[:4, 1], constant])
    weights, rest = _law(u, law)
    typical, own = np.median(abs(rest)), np.median(abs(alone))
    is_at_once = typical < 0.6 * own and own > 1e-7
    has_exceptions = rest.std() > 4 * typical + 1e-6
    # Seen as a plant, a law with an integral has no steady gain, and one without has no dynamics.
    is_law = (
        abs(1 - weights[:3].sum()) < 0.02 * abs(weights[3:-1].sum())
        or abs(np.corrcoef(u, lagged[0, 1])[0, 1]) > 0.9995
    )
    is_present = is_later or (is_at_once and (has_exceptions or is_law))
    return Feedback(bool(is_present), bool(not is_present or rest.std() > 0.15 * alone.std()))


def _unexplained(target: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return target - solved(columns @ columns.T, columns @ target) @ columns


def _law(target: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Least squares that a few large exceptions do not move: its weights, and what it leaves."""
    trust, weights, rest = np.ones(len(target)), np.zeros(len(columns)), target
    for _ in range(12):
        weights = solved(columns * trust @ columns.T, columns * trust @ target)
        rest = target - weights @ columns
        trust = 1 / (1 + (rest / (3 * np.median(abs(rest)) + 1e-9)) ** 2)
    return weights, rest


class Residuals(NamedTuple):
    """The verdicts of two χ² tests, each of which a right model fails once in a thousand times."""

    is_white: bool
    is_independent: bool
    """Of the inputs' past. If not, the model has missed some of what they do."""


def residual_tests(fit: Fit, has_feedback: bool) -> Residuals:
    if fit.simulation_variance < 1e-8:
        return Residuals(True, True)
    residual = np.concatenate(fit.residuals)[:_MOST_ROWS]
    residual, lags = residual - residual.mean(), min(20, len(residual) // 8)
    correlations = [residual[lag:] @ residual[:-lag] for lag in range(1, lags + 1)]
    whiteness = len(residual) * np.sum(np.square(correlations)) / (residual @ residual) ** 2

    inputs = np.hstack([fit.structure.whitened(x.u[:, x.known]) for x in fit.record])[
        :, :_MOST_ROWS
    ]
    lags = max(lags // len(inputs), 2)
    # Sums over ever longer spans of the past see slow effects as well as fast ones.
    sums = np.cumsum(np.pad(inputs, ((0, 0), (1, 0))), axis=1)
    ends = np.arange(len(residual)) + 1 - has_feedback
    spans = np.unique(np.geomspace(1, len(residual) / 8, lags).round()).astype(int)
    past = np.vstack([*(sums[:, ends] - sums[:, np.maximum(ends - x, 0)] for x in spans), ends**0])
    explained = 1 - _unexplained(residual, past).var() / residual.var()
    dependence = explained * len(residual) / correlation_time(residual)
    chances = special.chdtrc([len(correlations), len(past) - 1], [whiteness, dependence])
    return Residuals(*map(bool, chances > _UNLIKELY))
