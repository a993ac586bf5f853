"""The average of several models, where the data do not single out one.

On a short, drifting or nonlinear record, models that fit alike can differ widely after it. Their
average predicts better than the winner does. Long ARX models have most of the weight, since they
assume least and forget soon. One model of low order is then fitted to that average.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import signal

from .record import Piece, Record, delayed, longest_of, rows_of
from .refinement import iterated, refined
from .regression import Fit, Structure, solved
from .search import LONGEST_SEARCH, Bounds, Found, score
from .sections import poles_of, shapes_of
from .simulation import simulated

Impulses = Float[np.ndarray, "inputs time"]

_ARX_ORDERS = 1, 2, 3, 4, 6, 10, 15, 20
_ARX_SHARE = 0.75
# A model's weight falls by e when its criterion is worse by this much for each sample.
_TEMPERATURE = 0.1
# Step responses that differ by less than this share count as the same.
_ALIKE = 0.03
# Shares of a step response's peak: at which it may have begun, and at which it clearly has.
_ONSET, _QUIET = 0.003, 0.04
_HIGHEST_ORDER = 6
# The fit to the average aims at the first share of the error's variance, and must reach the second.
_FAITHFUL, _UNFAITHFUL = 0.01, 0.3


class Average(NamedTuple):
    fit: Fit
    """A fit to its responses."""
    offset: float
    spread: Float[np.ndarray, " inputs"]
    """Of the gains that went into it."""


class _Member(NamedTuple):
    impulses: Impulses
    offset: float
    variance: float
    """Of its error in simulation."""


def consensus(found: Found, bounds: Bounds, is_certain: bool) -> Average | None:
    """`None` if the best model will do."""
    (best, orders), record = found, found.best.record
    length = min(3 * longest_of(record), LONGEST_SEARCH)
    usable = [x for x in _ARX_ORDERS if orders and x * (len(record[0].u) + 1) < rows_of(record) / 4]
    options = filter(
        None, (_arx(best, order, int(bounds.has_feedback), length) for order in usable)
    )
    arx = min(options, key=lambda member: member.variance, default=None)
    # ARX has no say if the best model simulates far better, unless that one's gains are in doubt.
    if arx is None or arx.variance > (4 if is_certain else 16) * best.simulation_variance:
        return None
    scores = np.array([score(fit, fit.samples) / fit.samples for fit in orders])
    weights = np.exp((scores.min() - scores) / _TEMPERATURE)
    weights = np.append((1 - _ARX_SHARE) * weights / weights.sum(), _ARX_SHARE)
    members = [*(_member(fit, length) for fit in orders), arx]
    impulses, offsets, variances = map(np.array, zip(*members, strict=True))
    average = np.tensordot(weights, impulses, 1)
    steps, own = np.cumsum(average, 1), np.cumsum(best.impulses(length), 1)
    if np.linalg.norm(steps - own) < _ALIKE * np.linalg.norm(steps):
        return None
    spread = np.sqrt(weights @ (impulses.sum(2) - steps[:, -1]) ** 2)
    reduced = _reduced(average, best, bounds, variances.min())
    is_faithful = reduced.variance < _UNFAITHFUL * variances.min()
    return Average(reduced, weights @ offsets, spread) if is_faithful else None


def _member(fit: Fit, length: int) -> _Member:
    offset = simulated(fit.structure, fit.coefficients, fit.record, fit.record).offset
    return _Member(fit.impulses(length), offset, fit.simulation_variance)


def _arx(best: Fit, order: int, least: int, length: int) -> _Member | None:
    """The model of this order, if it is stable."""
    delays = tuple(max((delay or 0) - order // 2 - 2, least) for delay in best.structure.delays)
    lagged = []
    for piece in (piece for piece in best.record if len(piece.y) > 2 * order):
        signals = np.vstack([piece.filled, delayed(piece.u, delays) + piece.before[:, None]])
        rows = [signals[:, order - lag : len(piece.y) - lag] for lag in range(order + 1)]
        lagged.append(np.vstack([*rows, np.ones(len(piece.y) - order)]))
    if not lagged:
        return None
    gram = np.asarray(sum(x @ x.T for x in lagged))
    weights = np.append(0, solved(gram[1:, 1:], gram[1:, 0]))
    feedback, *numerators = weights[:-1].reshape(order + 1, -1).T
    denominator, pulse = np.append(1, -feedback[1:]), np.eye(1, length)[0] + 1e-100
    if abs(np.roots(denominator)).max(initial=0) >= 1:
        return None
    errors = np.concatenate([signal.lfilter([1], denominator, x[0] - weights @ x) for x in lagged])
    impulses = delayed(
        np.array([signal.lfilter(x, denominator, pulse) for x in numerators]), delays
    )
    return _Member(impulses, weights[-1] / denominator.sum(), float(np.mean(errors**2)))


def _reduced(impulses: Impulses, best: Fit, bounds: Bounds, variance: float) -> Fit:
    """The lowest order that answers to the record's inputs, and to steps, as the impulses do."""
    inputs, length = impulses.shape
    steps = abs(np.cumsum(impulses, 1))
    onsets = (steps > _ONSET * steps.max(1, keepdims=True)).argmax(1)
    # The best model's delay stands unless the average has clearly moved before it.
    own = np.array([min(delay or 0, length - 1) for delay in best.structure.delays])
    early = np.where(np.arange(length) < own[:, None], steps, 0).max(1)
    onsets = np.where(early < _QUIET * steps.max(1), own, onsets)
    onsets = np.clip(onsets, bounds.has_feedback, max(bounds.delay, bounds.has_feedback))
    delays = tuple(map(int, onsets))
    tests = [piece.u[:, :length] for piece in sorted(best.record, key=lambda x: -len(x.y))[:3]]
    # A step of each input in turn. They share a piece, which costs more than its rows do.
    span = min(length // 2, 400)
    turns = np.arange(inputs)[:, None] * span < np.arange(inputs * span + span)
    tests.append(0.3 * turns)
    record: Record = tuple(
        Piece(u, signal.fftconvolve(u, impulses, axes=1).sum(0)[: u.shape[1]], np.zeros(inputs))
        for u in tests
    )
    like, fits = Structure(np.zeros(0), delays, is_at_rest=True), []
    for order in range(1, min(bounds.order, max(_HIGHEST_ORDER, len(best.structure.shapes))) + 1):
        starts = [iterated(record, order, like)]
        starts += [shapes_of(np.append(poles_of(fit.structure.shapes), 0.3)) for fit in fits[-1:]]
        options = (refined(like._replace(shapes=shapes), record, 10) for shapes in starts)
        fits.append(min(options, key=lambda fit: fit.variance))
        if fits[-1].variance < _FAITHFUL * variance + 1e-6:
            break
    return min(fits, key=lambda fit: fit.variance)
