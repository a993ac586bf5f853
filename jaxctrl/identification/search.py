"""Finding the poles, the order and the delays of a record."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import optimize, signal

from .regression import Fit, Record, Structure
from .sections import Shapes, poles_of, shapes_of

HIGHEST_ORDER = 10
# A longer record is searched in excerpts of this length, at several sampling rates.
LONGEST_SEARCH = 4000
_FEWEST_INDEPENDENT = 30
# No mode may take longer than this many records to decay: the data could not confirm it.
_SLOWEST = 1.0
# An integrator counts as a mode that takes this many.
_INTEGRATOR = 100.0
_FAR_BETTER = 0.5


def best_fit(record: Record) -> Fit:
    """The model with the best information criterion."""
    length = len(record.y)
    if length <= LONGEST_SEARCH:
        return _searched(record)
    slowest = -(-length // LONGEST_SEARCH)
    factors = np.unique(
        np.geomspace(1, slowest, 1 + int(np.ceil(np.log(slowest) / np.log(20)))).round()
    )
    fits = [Fit(_from_excerpt(record, int(factor)), record) for factor in factors]
    return polished(_best(fits))


def polished(fit: Fit) -> Fit:
    """A fit after a last refinement, on as much of the record as is quick."""
    if len(fit.record.y) > 25 * LONGEST_SEARCH:
        return fit
    return _with_best_delays(_refined(fit.structure, fit.record))


def _from_excerpt(record: Record, factor: int) -> Structure:
    """The structure found in means of `factor` samples, where the inputs move most."""
    count = len(record.y) // factor
    u, y = (
        x[..., : count * factor].reshape(*x.shape[:-1], count, factor).mean(-1)
        for x in (record.u, record.y)
    )
    motion = np.cumsum(abs(np.diff(u, prepend=0)), axis=1)
    window = min(count, LONGEST_SEARCH)
    start = int(
        np.prod(motion[:, window - 1 :] - motion[:, : count - window + 1] + 1e-9, axis=0).argmax()
    )
    start = max(start - window // 10, 0)
    rows = slice(start, start + window)
    found = _searched(Record(u[:, rows] - u[:, start, None] * (start > 0), y[rows])).structure
    if factor > 1:
        poles = poles_of(found.shapes)
        poles = np.where(
            poles.imag == 0,
            np.maximum(abs(poles), 1e-3) ** (1 / factor),
            (poles + 0j) ** (1 / factor),
        )
        found = found._replace(
            shapes=shapes_of(poles), delays=tuple(factor * d for d in found.delays)
        )
    return found._replace(is_at_rest=False)


def _best(fits: Iterable[Fit]) -> Fit:
    fits = list(fits)
    fits = [fit for fit in fits if _settles(fit)] or fits
    closest = min(fits, key=lambda fit: fit.variance)
    samples = max(closest.independent_samples, _FEWEST_INDEPENDENT)
    return min(fits, key=lambda fit: fit.score(samples))


def _settles(fit: Fit) -> bool:
    """Several slow modes can mimic any curve within a record, and do anything after it."""
    rates = abs(np.log(poles_of(fit.structure.shapes) + 1e-300 + 0j))
    return np.sort(1 / rates)[:-1].sum() <= len(fit.error) / 4


def _closest(fits: Iterable[Fit]) -> Fit:
    return min(fits, key=lambda fit: fit.variance)


def _searched(record: Record) -> Fit:
    inputs, length = record.u.shape
    pole, first = _coarse_delays(record)
    fits = [_with_best_delays(_refined(Structure(np.array([pole]), first, True), record))]
    last = fits[0]
    highest = min(HIGHEST_ORDER, length // (4 * (inputs + 2)))
    for order in range(2, highest + 1):
        best = _best(fits).structure
        if order > len(best.shapes) + 3:
            break
        candidates = {
            d for centre in (first, best.delays, last.structure.delays) for d in _near(centre)
        }
        starts = [Fit(Structure(_iterated(record, order, d), d), record) for d in candidates]
        grown = np.append(poles_of(last.structure.shapes), 0.3)
        starts = [
            *sorted(starts, key=lambda fit: fit.variance)[:2],
            Fit(Structure(shapes_of(grown), last.structure.delays), record),
        ]
        last = _with_best_delays(_closest(_refined(start.structure, record) for start in starts))
        same = Structure(shapes_of(np.full(order, pole)), last.structure.delays, True)
        fits += [last, _refined(same, record)]
    best = _best(fits)
    best = _best(
        [best, _with_best_delays(_refined(best.structure._replace(is_at_rest=True), record))]
    )
    # If a freer model simulates far better, the error was the model's and no drift.
    for freedom in ({"drifts": False}, {"integrates": True, "is_at_rest": False}):
        freer = _with_best_delays(_refined(best.structure._replace(**freedom), record))
        if _settles(freer) and freer.error.var() < _FAR_BETTER * best.error.var():
            best = freer
    return best


def _coarse_delays(record: Record) -> tuple[float, tuple[int, ...]]:
    """The single pole and the delays that explain most, from all delays at once by FFT."""
    length, best = len(record.y), (-1.0, 0.0, ())
    for pole in np.exp(-1 / np.geomspace(0.5, length / 2, 12)):
        # Differences make an offset and a slow drift count for little.
        sharpen = [1, -min(pole, 0.9)]
        y = np.asarray(signal.lfilter(sharpen, 1, record.y - record.y[0]))
        y, gains, delays = y - y.mean(), 0.0, []
        for u in signal.lfilter(sharpen, [1, -pole], record.u):
            lags = slice(length - 1, length - 1 + max(length // 3, 1))
            sums, squares = (np.cumsum(x)[::-1][: lags.stop - lags.start] for x in (u, u**2))
            gain = signal.correlate(y, u)[lags] ** 2 / (squares - sums**2 / length + 1e-9) / (y @ y)
            gains = gains + gain.max()
            delays = [*delays, int(gain.argmax())]
        best = max(best, (gains, pole, tuple(delays)))
    return best[1], best[2]


def _near(delays: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Delays worth trying. A higher order usually wants a shorter one."""
    yield from ((0,) * len(delays), (1,) * len(delays))
    for shift in (0, 1, 2, 4):
        yield tuple(max(delay - shift, 0) for delay in delays)
    for share in (0.5, 0.75):
        yield tuple(int(share * delay) for delay in delays)


def _iterated(record: Record, order: int, delays: tuple[int, ...]) -> Shapes:
    """Starting poles, by the iteration of Steiglitz and McBride."""
    signals = np.vstack([record.y, record.delayed(delays), np.ones(len(record.y))])
    denominator, poles = np.ones(1), np.zeros(order)
    for _ in range(8):
        windows = np.lib.stride_tricks.sliding_window_view(
            signal.lfilter([1], denominator, signals), order + 1, 1
        )
        y = windows[0].T
        u = windows[1:-1, :, 1:].transpose(0, 2, 1).reshape(-1, windows.shape[1])
        columns = np.vstack([y[-2::-1], u, windows[-1, :, -1]])
        gram = columns @ columns.T
        weights = np.linalg.solve(gram + np.diag(1e-13 * gram.diagonal() + 1e-30), columns @ y[-1])
        poles = np.roots([1, *-weights[:order]])
        sizes = np.maximum(abs(poles), 1e-9)
        poles = poles / sizes * np.minimum(np.minimum(sizes, 1 / sizes), 1 - 1 / len(record.y))
        denominator = np.poly(poles).real
    return shapes_of(poles)


def _refined(start: Structure, record: Record, evaluations: int = 12) -> Fit:
    """The nearest best poles, with the linear unknowns eliminated at each step."""
    radius = np.exp(-1 / ((_INTEGRATOR if start.integrates else _SLOWEST) * len(record.y)))
    order = len(start.shapes)

    def fit(free: np.ndarray) -> Fit:
        inner = np.tanh(np.clip(free, -12, 12))
        shapes = (
            shapes_of(np.full(order, radius * inner[0]))
            if start.is_laguerre
            else _scaled(inner, radius)
        )
        return Fit(start._replace(shapes=shapes), record)

    inner = (
        poles_of(start.shapes).real.mean(keepdims=True) / radius
        if start.is_laguerre
        else _scaled(start.shapes, 1 / radius)
    )
    free = np.arctanh(np.clip(inner, -1 + 1e-9, 1 - 1e-9))
    limit = evaluations * (len(free) + 1)
    result = optimize.leastsq(
        lambda x: fit(x).residual,
        free,
        ftol=1e-5,
        maxfev=limit,
        epsfcn=1e-10,
        factor=1,
        diag=np.ones(len(free)),
        full_output=True,
    )
    return fit(result[0])


def _scaled(shapes: Shapes, factor: float) -> Shapes:
    """The shapes of the same poles times `factor`."""
    shapes, pairs = shapes.copy(), len(shapes) // 2 * 2
    b, c = shapes[:pairs:2], shapes[1:pairs:2]
    b *= factor * (1 - c) / (1 - factor**2 * c)
    c *= factor**2
    shapes[pairs:] *= factor
    return shapes


def _with_best_delays(fit: Fit) -> Fit:
    """Move each delay, by steps that double, for as long as that helps."""
    longest = len(fit.record.y) // 3
    for position in range(len(fit.structure.delays)):
        for direction in (-1, 1):
            step = 1
            while step:
                delays = list(fit.structure.delays)
                delays[position] += direction * step
                moved = fit.structure._replace(delays=tuple(delays))
                trial = _refined(moved, fit.record, 4) if 0 <= delays[position] <= longest else fit
                if trial.variance < 0.9999 * fit.variance:
                    fit, step = trial, 2 * step
                else:
                    step //= 2
    return fit
