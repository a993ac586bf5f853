"""The model of one output, and how well it predicts what it was not fitted to."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .consensus import consensus
from .diagnostics import Residuals, residual_tests
from .record import Record, rows_of
from .regression import Fit, Structure
from .search import LONGEST_SEARCH, Bounds, Found, found_in
from .simulation import Simulated, simulated

_FOLDS = 5
# The first half of a record this long has shown the structure of the whole.
_TELLING = 1500
# A model stands alone if its residuals pass, its gains are known to this share of its steps, and
# its error is small and does not drift. A drift may as well be what the model has missed.
_CERTAIN = 0.1


class Estimated(NamedTuple):
    """A model at unit scale."""

    structure: Structure
    coefficients: Float[np.ndarray, "order inputs"]
    deviations: Float[np.ndarray, "order inputs"]
    gain_deviations: Float[np.ndarray, " inputs"]
    residuals: Residuals
    offset: float | None = None
    """That of an average of several models. A single model's follows from the record."""

    def simulated(self, record: Record, fitted: Record) -> Simulated:
        return simulated(self.structure, self.coefficients, record, fitted, self.offset)


class Judged(NamedTuple):
    whole: Estimated
    fit: float
    method: str
    first: Estimated | None
    """The model of the first half, if that is how it was judged."""


def judged(record: Record, bounds: Bounds) -> Judged:
    heads = first_halves(record)
    if not _both_move(record, heads):
        whole = _estimate(found := found_in(record, bounds), bounds)
        y = np.concatenate([piece.y[piece.known] for piece in record])
        return Judged(
            whole,
            percent(y, _cross_validated(found.best)),
            "each fifth predicted from the others",
            None,
        )
    first = _estimate(found := found_in(heads, bounds), bounds)
    outputs = first.simulated(record, heads).outputs
    y, predicted = (second_halves(x) for x in ([piece.y for piece in record], outputs))
    is_told = rows_of(heads) >= _TELLING
    whole = _estimate(found.on(record, bounds) if is_told else found_in(record, bounds), bounds)
    return Judged(
        whole, percent(y, predicted), "fitted on the first half, judged on the second", first
    )


def first_halves(record: Record) -> Record:
    return tuple(piece.cut(0, len(piece.y) // 2) for piece in record)


def second_halves(signals: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([signal[len(signal) // 2 :] for signal in signals])


def percent(y: np.ndarray, predicted: np.ndarray) -> float:
    return float(100 * (1 - np.sqrt(np.nanmean((y - predicted) ** 2)) / np.nanstd(y)))


def _both_move(record: Record, heads: Record) -> bool:
    later = second_halves([piece.y for piece in record])
    if min(np.isfinite(y).sum() for y in (later, *(head.y for head in heads))) < 6:
        return False
    u = np.hstack([head.u + head.before[:, None] for head in heads])
    return min(*u.std(1), np.nanstd(np.concatenate([x.y for x in heads])), np.nanstd(later)) > 0.1


def _estimate(found: Found, bounds: Bounds) -> Estimated:
    best = _as_stored(found.best)
    residuals = residual_tests(best, bounds.has_feedback)
    single = Estimated(best.structure, best.coefficients, *best.deviations, residuals)
    peaks = abs(np.cumsum(best.impulses(min(rows_of(best.record), LONGEST_SEARCH)), 1)).max(1)
    is_certain = bool(np.linalg.norm(single.gain_deviations) < _CERTAIN * np.linalg.norm(peaks))
    is_plain = (
        all(residuals) and is_certain and best.simulation_variance < min(2 * best.variance, 0.1)
    )
    # Under feedback only a model of the noise keeps the gain right, so no other gets a say.
    stands_alone = residuals.is_white if bounds.has_feedback else is_plain
    if stands_alone or (average := consensus(found, bounds, is_certain)) is None:
        return single
    reduced, spread = _as_stored(average.fit), average.spread
    structure = reduced.structure._replace(noise=best.structure.noise, is_at_rest=False)
    deviations = Fit(structure, best.record).deviations[0]
    gain_deviations = np.hypot(single.gain_deviations, spread)
    return Estimated(
        structure, reduced.coefficients, deviations, gain_deviations, residuals, average.offset
    )


def _as_stored(fit: Fit) -> Fit:
    """The best weights for the poles as JAX will hold them. A slow one can shift in float32."""
    dtype = jnp.result_type(float)
    largest = 1 - np.finfo(dtype).eps
    shapes = np.clip(fit.structure.shapes, -largest, largest).astype(dtype).astype(float)
    return Fit(fit.structure._replace(shapes=shapes), fit.record)


def _cross_validated(fit: Fit) -> np.ndarray:
    """Each fifth from the others, with the poles, the delays and the initial states held."""
    forced = [fit.structure.columns(piece)[0][:, piece.known] for piece in fit.record]
    regressors = np.hstack([np.vstack([x, np.ones(x.shape[1])]) for x in forced])
    y, errors = np.concatenate([x.y[x.known] for x in fit.record]), np.concatenate(fit.errors)
    gram, moment, predicted = regressors @ regressors.T, regressors @ errors, []
    for block, held in zip(
        *(np.array_split(x, _FOLDS, axis=-1) for x in (regressors, errors)), strict=True
    ):
        # A faint pull to the fitted weights settles those that only this block can see.
        changes = np.linalg.lstsq(1.001 * gram - block @ block.T, moment - block @ held)[0]
        predicted.append(changes @ block)
    return y - errors + np.concatenate(predicted)
