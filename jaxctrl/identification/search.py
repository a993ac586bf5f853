"""Finding the poles, the order and the delays of one output."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import signal

from .record import Piece, Record, delayed, longest_of, rows_of
from .refinement import iterated, refined
from .regression import Fit, Structure, solved
from .sections import poles_of, shapes_of

# A longer record is searched in excerpts of this length, at several sampling rates.
LONGEST_SEARCH = 4000
_MOST_PIECES = 6
_FEWEST_INDEPENDENT = 30
_FAR_BETTER = 0.5
_DRIFT = 0.9, 0.0, 0.0
# An integrator counts as a mode that takes this many records to decay.
_INTEGRATOR = 100.0


class Bounds(NamedTuple):
    order: int
    delay: int
    has_feedback: bool
    """Under feedback no input may act at once, and the noise must have a model."""


class Found(NamedTuple):
    best: Fit
    """The model with the best information criterion."""
    orders: list[Fit]
    """The best of each order that was tried."""

    def on(self, record: Record, bounds: Bounds) -> "Found":
        """The same structures, refined for another record."""
        best = refined(self.best.structure, record, _steps_for(record))
        if rows_of(record) > 25 * LONGEST_SEARCH:
            return Found(best, [])
        orders = self.orders if rows_of(record) <= 4 * LONGEST_SEARCH else []
        return Found(
            _with_best_delays(best, bounds), [refined(x.structure, record, 4) for x in orders]
        )


def found_in(record: Record, bounds: Bounds) -> Found:
    if rows_of(record) <= LONGEST_SEARCH and len(record) <= _MOST_PIECES:
        return _searched(record, bounds)
    pieces = tuple(sorted(record, key=lambda piece: -len(piece.y))[:_MOST_PIECES])
    slowest = min(-(-rows_of(pieces) // LONGEST_SEARCH), max(longest_of(pieces) // 200, 1))
    factors = np.geomspace(1, slowest, 1 + int(np.ceil(np.log(slowest / 2) / np.log(20)))).round()
    options = [_from_excerpt(pieces, int(factor), bounds) for factor in np.unique(factors)]
    fits = [refined(structure, record, _steps_for(record)) for structure, _ in options]
    best = _best(fits)
    return Found(best, options[fits.index(best)][1]).on(record, bounds)


def _steps_for(record: Record) -> int:
    """As many steps of refinement as are quick."""
    return int(np.clip(400 * LONGEST_SEARCH / rows_of(record), 2, 12))


def _from_excerpt(record: Record, factor: int, bounds: Bounds) -> tuple[Structure, list[Fit]]:
    """The structure found in means of `factor` samples, where the inputs move most."""
    pieces = [piece.averaged(factor) for piece in record if len(piece.y) >= 20 * factor]
    share = min(LONGEST_SEARCH / rows_of(tuple(pieces)), 1)
    excerpts = tuple(_liveliest(piece, max(int(share * len(piece.y)), 20)) for piece in pieces)
    best, orders = _searched(excerpts, bounds._replace(delay=max(bounds.delay // factor, 1)))
    found = best.structure
    if factor > 1:
        poles = poles_of(found.shapes)
        poles = np.where(poles.imag == 0, np.maximum(abs(poles), 1e-3), poles + 0j) ** (1 / factor)
        delays = tuple(x and min(factor * x, bounds.delay) for x in found.delays)
        found = found._replace(shapes=shapes_of(poles), delays=delays)
    return found._replace(is_at_rest=False), orders if factor == 1 else []


def _liveliest(piece: Piece, window: int) -> Piece:
    motion = np.cumsum(abs(np.diff(piece.u, prepend=0)), axis=1)
    within = motion[:, window - 1 :] - motion[:, : len(piece.y) - window + 1]
    start = max(int(np.prod(within + 1e-9, axis=0).argmax()) - window // 10, 0)
    return piece.cut(start, start + window)


def score(fit: Fit, samples: float) -> float:
    """The Bayesian information criterion for so many independent samples. Lower is better."""
    # A delay is one of many that were tried, so a long one must earn its place.
    delays = sum(4 * np.log1p(max((delay or 0) - 1, 0)) for delay in fit.structure.delays)
    return samples * np.log(fit.variance) + fit.unknowns * np.log(samples) + delays


def _best(fits: Iterable[Fit]) -> Fit:
    fits = list(fits)
    fits = [fit for fit in fits if _settles(fit)] or fits
    closest = min(fits, key=lambda fit: fit.variance)
    samples = max(closest.independent_samples, _FEWEST_INDEPENDENT)
    return min(fits, key=lambda fit: score(fit, samples))


def _settles(fit: Fit) -> bool:
    """Several slow modes can mimic any curve within a record, and do anything after it."""
    rates = abs(np.log(poles_of(fit.structure.shapes) + 1e-300 + 0j))
    return np.sort(1 / rates)[:-1].sum() <= longest_of(fit.record) / 4


def _searched(record: Record, bounds: Bounds) -> Found:
    inputs, least = len(record[0].u), int(bounds.has_feedback)
    bounds = bounds._replace(delay=max(min(bounds.delay, longest_of(record) // 3), least))
    pole, first = _coarse_delays(record, bounds)
    starts = {first, (min(1, bounds.delay),) * inputs}
    last = _best(refined(Structure(np.array([pole]), x, np.array(_DRIFT)), record) for x in starts)
    fits = [last := _with_best_delays(last, bounds)]
    onsets = _onsets(last, bounds)
    for order in range(2, min(bounds.order, rows_of(record) // (4 * (inputs + 2))) + 1):
        best = _best(fits).structure
        if order > len(best.shapes) + 3:
            break
        delays = {x for centre in (first, last.structure.delays) for x in _near(centre, bounds)}
        delays.add(onsets)
        likes = [last.structure._replace(delays=x) for x in sorted(delays)]
        starts = [Fit(x._replace(shapes=iterated(record, order, x)), record) for x in likes]
        starts = [x.structure for x in sorted(starts, key=lambda fit: fit.variance)[:2]]
        grown = shapes_of(np.append(poles_of(last.structure.shapes), 0.3))
        starts.append(last.structure._replace(shapes=grown))
        fits.append(last := _with_best_delays(_best(refined(x, record) for x in starts), bounds))
    best = _simplified(_best(fits), bounds)
    # The noise can stand in for an initial state, so the simulation must not suffer either.
    resting = _varied(best, bounds, is_at_rest=True)
    if resting.simulation_variance < 1.2 * best.simulation_variance:
        best = _best([best, resting])
    for position in range(inputs):
        delays = [*best.structure.delays]
        delays[position] = None
        if any(delay is not None for delay in delays):
            best = _best([best, refined(best.structure._replace(delays=tuple(delays)), record)])
    # If a freer model simulates far better, the error was the model's and no drift.
    if not bounds.has_feedback:
        best = _if_far_better(_varied(best, bounds, noise=np.zeros(0)), best)
    slow = [x for x in fits if abs(poles_of(x.structure.shapes)).max() > 1 - 2 / longest_of(record)]
    if slow:
        freed = [refined(x.structure._replace(slowest=_INTEGRATOR), record) for x in slow[:4]]
        integrating = _with_best_delays(_best(freed), bounds)
        is_simpler = len(integrating.structure.shapes) < len(best.structure.shapes)
        best = _best([best, integrating]) if is_simpler else _if_far_better(integrating, best)
    return Found(best, [fit for fit in fits if _settles(fit)])


def _if_far_better(new: Fit, old: Fit) -> Fit:
    is_better = _settles(new) and new.simulation_variance < _FAR_BETTER * old.simulation_variance
    return new if is_better else old


def _onsets(fit: Fit, bounds: Bounds) -> tuple[int, ...]:
    """Where a long impulse response, fitted freely, first stands out."""
    delays, count = [], min(bounds.delay + 1, max(rows_of(fit.record) // 8, 2), 64)
    for position in range(len(fit.structure.delays)):
        gram, pull = 0, 0
        for piece, residual in zip(fit.record, fit.residuals, strict=True):
            lags = delayed(np.tile(piece.u[position], (count, 1)), range(count))
            lags = fit.structure.whitened(lags[:, piece.known])
            gram, pull = gram + lags @ lags.T, pull + lags @ residual
        own = fit.impulses(count)[position]
        sizes = abs(own + solved(np.asarray(gram), np.asarray(pull), 1e-3))
        delays.append(max(int((sizes >= 0.2 * sizes.max()).argmax()), bounds.has_feedback))
    return tuple(delays)


def _simplified(fit: Fit, bounds: Bounds) -> Fit:
    """Fast poles may only stand in for a delay that the search of a lower order has missed."""
    poles = poles_of(fit.structure.shapes)
    poles, options = poles[np.argsort(-abs(poles), kind="stable")], [fit]
    for order in range(1, min(len(poles), 4)):
        if abs(poles[:order].imag.sum()) < 1e-12:
            shapes, longest = shapes_of(poles[:order]), min(2 * (len(poles) - order) + 2, 7)
            shifted = {
                tuple(min((x or 0) + shift, bounds.delay) for x in fit.structure.delays)
                for shift in range(longest)
            }
            starts = (fit.structure._replace(shapes=shapes, delays=x) for x in sorted(shifted))
            start = min((Fit(x, fit.record) for x in starts), key=lambda fit: fit.variance)
            options.append(_varied(start, bounds))
    return _best(options)


def _varied(fit: Fit, bounds: Bounds, **changes: object) -> Fit:
    return _with_best_delays(refined(fit.structure._replace(**changes), fit.record), bounds)


def _coarse_delays(record: Record, bounds: Bounds) -> tuple[float, tuple[int, ...]]:
    """The single pole and the delays that explain most, from all delays at once by FFT."""
    best, count = (-1.0, 0.0, ()), bounds.delay + 1
    for pole in np.exp(-1 / np.geomspace(0.5, longest_of(record) / 2, 12)):
        # Differences make an offset and a slow drift count for little.
        sharpen, products, squares, total = [1, -min(pole, 0.9)], 0, 1e-9, 1e-300
        for piece in record:
            y = np.asarray(signal.lfilter(sharpen, 1, piece.filled - piece.filled[0]))
            y, u = y - y.mean(), np.asarray(signal.lfilter(sharpen, [1, -pole], piece.u))
            lagged = signal.fftconvolve(y[None], u[:, ::-1], axes=1)[:, len(y) - 1 :]
            sums, powers = (np.cumsum(x, axis=1)[:, ::-1] for x in (u, u**2))
            padding = (0, 0), (0, count)
            products += np.pad(lagged, padding)[:, :count]
            squares += np.pad(powers - sums**2 / len(y), padding)[:, :count]
            total += y @ y
        gains = (np.square(products) / squares / total)[:, int(bounds.has_feedback) :]
        delays = tuple(int(x) + bounds.has_feedback for x in gains.argmax(1))
        best = max(best, (gains.max(1).sum(), pole, delays))
    return best[1], best[2]


def _near(delays: tuple, bounds: Bounds) -> Iterator[tuple[int, ...]]:
    """Delays worth trying. A higher order usually wants a shorter one."""
    least = int(bounds.has_feedback)
    yield from ((least,) * len(delays), delays)
    yield tuple(max(delay - 1, least) for delay in delays)
    yield tuple(max(int(0.7 * delay), least) for delay in delays)


def _with_best_delays(fit: Fit, bounds: Bounds) -> Fit:
    """Move each delay, by steps that double, for as long as that helps."""
    start, samples = fit, fit.samples
    for position in fit.structure.used:
        for direction in (-1, 1):
            step, before = 1, fit
            while step:
                delays: list = list(fit.structure.delays)
                delays[position] += direction * step
                trial = fit
                if bounds.has_feedback <= delays[position] <= bounds.delay:
                    trial = refined(fit.structure._replace(delays=tuple(delays)), fit.record, 2)
                if score(trial, samples) < score(fit, samples) - 0.1:
                    fit, step = trial, 2 * step
                else:
                    step //= 2
            if fit is not before:
                break
    return fit if fit is start else refined(fit.structure, fit.record)
