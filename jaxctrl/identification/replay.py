"""An identified model's output for recorded inputs."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from .network import responses
from .record import delayed
from .sections import filtered, realisation

if TYPE_CHECKING:
    from .model import Identified

Signal = Float[np.ndarray, " time"]

_MOST_SETTLING = 100_000
_SPANS = 12


def replayed(model: "Identified", u: np.ndarray, start: Signal | None, from_rest: bool) -> Signal:
    if start is not None:
        past, first = _explaining(model, u, start)
        return _response(model, np.vstack([past, u]), past[0], first)[len(past) :]
    if from_rest:
        return _response(model, u, u[0], np.zeros(model.order))
    return _response(
        model, u, *(np.asarray(x, float) for x in (model.levels, model.x0[: model.order]))
    )


def _response(model: "Identified", u: np.ndarray, past: np.ndarray, first: np.ndarray) -> Signal:
    """From rest at the inputs `past`, with `first` added to the state."""
    shapes, weights, levels = (
        np.asarray(x, float) for x in (model.shapes, model.coefficients, model.levels)
    )
    arriving = delayed((u - past).T, model.delays)
    if model.network is None:
        states = filtered(shapes, np.vstack([arriving, np.eye(1, len(u))]))
        y = np.tensordot(np.vstack([weights.T, first]), states, 2)
        return y + float(model.offset) + model.gain @ (past - levels)
    A, B = realisation(model.shapes)
    system = A, B, model.coefficients
    if (past != levels).any():
        held = np.tile(past - levels, (min(int(12 * _slowest(model)), _MOST_SETTLING), 1))
        first = first + responses(system, model.network, 0 * first, held)[0][-1] @ A
    y = responses(system, model.network, first, arriving.T + past - levels)[1]
    return np.asarray(y, float) + float(model.offset)


def _explaining(model: "Identified", u: np.ndarray, y: Signal) -> tuple[np.ndarray, np.ndarray]:
    """Earlier inputs that would have led to these outputs, and what else was in the state.

    They are held over ever longer spans of the past. A pull towards their mean, which is as weak as
    the model is good, settles what a few rows leave open.
    """
    from scipy.optimize import least_squares

    length = min(int(4 * _slowest(model)), _MOST_SETTLING // 10) + max(model.delays) + 8
    spans = np.unique(np.geomspace(1, length, _SPANS).round())
    owners = np.searchsorted(spans, np.arange(length, 0, -1))
    spread = np.hypot(u.std(0), u.mean(0) - np.asarray(model.levels))
    rows, head = np.isfinite(y), u[: len(y)]

    def past_of(moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        levels = u.mean(0) + spread * moves[model.order :].reshape(len(spans), -1)
        return levels[owners], 100 * size * moves[: model.order]

    def errors(moves: np.ndarray) -> Signal:
        past, first = past_of(moves)
        return (_response(model, np.vstack([past, head]), past[0], first)[length:] - y)[rows]

    def misses(moves: np.ndarray) -> np.ndarray:
        return np.append(errors(moves), size * np.clip(1 - model.fit / 100, 1e-6, 1) * moves)

    def slopes(moves: np.ndarray) -> Any:  # With steps that float32 can resolve.
        return (
            np.array([misses(moves + 1e-3 * x) for x in np.eye(len(moves))]) - misses(moves)
        ).T / 1e-3

    size, still = 0.0, np.zeros(model.order + len(spans) * model.inputs)
    size = np.linalg.norm(np.asarray(model.coefficients) * spread) + errors(still).std() + 1e-30
    return past_of(least_squares(misses, still, slopes, method="lm", max_nfev=20).x)  # pyright: ignore[reportArgumentType]


def _slowest(model: "Identified") -> float:
    """The longest time constant, in samples."""
    return 1 / (1 - abs(model.poles[0]))
