"""Training a network on the state of a linear model, by its error in simulation.

A long record is cut into segments that run side by side. Each starts from the linear model's
state, early enough to have forgotten that before its errors count.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from .estimation import Estimated, Judged, first_halves, percent
from .network import Layer, StateNetwork, responses
from .record import Record, delayed
from .sections import poles_of, realisation

_UNITS, _SENSING_UNITS = 16, 4
_ROUND, _MOST_ROUNDS, _PATIENCE = 50, 40, 5
# Of a longer record, so many rows are used, from all over it.
_MOST_ROWS = 100_000
# The network must remove this share of the linear model's error, or it is left out.
_WORTHWHILE = 0.05
# The penalty on its weights, in errors of one sample, so that more data outweigh it.
_PRIOR = 0.3


class Trained(NamedTuple):
    estimate: Estimated
    start: tuple[list[np.ndarray], float]
    network: StateNetwork
    fit: float
    method: str


class _Segments(NamedTuple):
    first: Float[Array, "segments order"]
    arriving: Float[Array, "segments time inputs"]
    y: Float[Array, "segments time"]
    counts: Bool[Array, "segments time"]
    is_held_out: Bool[Array, "segments time"]


class _Frame(NamedTuple):
    """The linear model, and the units in which all unknowns are of one size."""

    system: tuple[Array, ...]
    offset: Array
    whitening: Float[Array, "order order"]
    pushing: Float[Array, "order order"]

    def model(self, unknowns: dict[str, Array]) -> tuple[tuple, StateNetwork, Array]:
        (A, B, coefficients), order = self.system, len(self.whitening)
        inner = jnp.hstack(
            [unknowns["inner"][:, :order] @ self.whitening, unknowns["inner"][:, order:]]
        )
        motion = Layer(inner, unknowns["bias"], self.pushing @ unknowns["outer"])
        sensing = Layer(unknowns["seen"] @ self.whitening, unknowns["shift"], unknowns["shown"])
        system = A, B, coefficients + self.pushing @ unknowns["coefficients"]
        return system, StateNetwork(motion, sensing), self.offset + unknowns["offset"]


def with_network(record: Record, linear: Judged) -> Trained | None:
    """Trained on the rows that the linear model was judged from, and then on all of them."""
    estimate = linear.first or linear.whole
    _, starts, offset = estimate.simulated(record, first_halves(record) if linear.first else record)
    frame, segments = _prepared(record, estimate, starts, offset, by_halves=bool(linear.first))
    unknowns = _start(*estimate.coefficients.shape)

    def fit_of(unknowns: dict[str, Array]) -> float:
        rows = np.asarray(segments.counts & segments.is_held_out)
        return percent(
            np.asarray(segments.y)[rows], np.asarray(_outputs(unknowns, frame, segments))[rows]
        )

    best, fit, rounds, memory = unknowns, fit_of(unknowns), 0, optax.lbfgs().init(unknowns)
    to_beat = max(fit, linear.fit)
    for done in range(1, _MOST_ROUNDS + 1):
        unknowns, memory = _round(unknowns, memory, frame, segments, ~segments.is_held_out)
        if 100 - (now := fit_of(unknowns)) < 0.99 * (100 - fit):
            best, fit, rounds = unknowns, now, done
        elif done - rounds >= _PATIENCE:
            break
    if 100 - fit > (1 - _WORTHWHILE) * (100 - to_beat):
        return None
    memory = optax.lbfgs().init(best)
    for _ in range(-(-rounds // 2)):
        best, memory = _round(best, memory, frame, segments, segments.counts)
    system, network, offset = frame.model(best)
    estimate = estimate._replace(coefficients=np.asarray(system[2], float))
    method = linear.method if linear.first else "two fifths predicted from the others"
    return Trained(
        estimate, (starts, float(offset)), network, fit, f"{method}, which also ended the training"
    )


def _start(order: int, inputs: int) -> dict[str, Array]:
    """A network that adds nothing yet."""
    normal = np.random.default_rng(0).normal
    unknowns = {
        "inner": normal(0, 0.7 / np.sqrt(order + inputs), (_UNITS, order + inputs)),
        "bias": normal(0, 0.7, _UNITS),
        "outer": np.zeros((order, _UNITS)),
        "seen": normal(0, 0.7 / np.sqrt(order), (_SENSING_UNITS, order)),
        "shift": normal(0, 0.7, _SENSING_UNITS),
        "shown": np.zeros((1, _SENSING_UNITS)),
        "coefficients": np.zeros((order, inputs)),
        "offset": np.zeros(()),
    }
    return {name: jnp.asarray(x, float) for name, x in unknowns.items()}


def _prepared(
    record: Record, estimate: Estimated, starts: list[np.ndarray], offset: float, by_halves: bool
) -> tuple[_Frame, _Segments]:
    shapes, delays = estimate.structure[:2]
    A, B = map(np.asarray, realisation(shapes))
    system = tuple(jnp.asarray(x, float) for x in (A, B, estimate.coefficients))
    lead = int(6 / (1 - abs(poles_of(shapes)).max())) + 8
    length = min(max(6 * lead, 400), max(len(piece.y) for piece in record))
    segments, all_states = [], []
    for piece, start in zip(record, starts, strict=True):
        arriving, rows = delayed(piece.u, delays).T + piece.before, np.arange(len(piece.y))
        resting = np.linalg.solve(np.eye(len(A)) - A.T, estimate.coefficients @ piece.before)
        first = resting @ A + np.pad(start, (0, len(A) - len(start)))
        all_states.append(states := np.asarray(responses(system, None, first, arriving)[0]))
        is_held_out = rows >= len(rows) // 2 if by_halves else 5 * rows // len(rows) % 2 == 1
        for row in range(0, max(len(rows) - lead, 1), max(length - lead, 1)):
            counts = np.isfinite(piece.y) & (rows >= row + lead * (row > 0))
            signals = arriving, np.nan_to_num(piece.y), counts, is_held_out
            cuts = (x[row : row + length] for x in signals)
            padded = (np.pad(x, [(0, length - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in cuts)
            segments.append((states[row - 1] @ A if row else first, *padded))
            if row + length >= len(rows):
                break
    kept = np.linspace(0, len(segments) - 1, min(len(segments), _MOST_ROWS // length + 1))
    stacked = (np.stack(x)[kept.round().astype(int)] for x in zip(*segments, strict=True))

    states = np.vstack(all_states)
    sizes, axes = np.linalg.eigh(states.T @ states / len(states))
    sizes = np.sqrt(np.maximum(sizes, 1e-4 * sizes.max()))
    whitening = axes.T / sizes[:, None]
    # A push that lasts moves the output by about one, whatever the poles are.
    pushing = np.eye(len(A)) / max(
        np.linalg.norm(np.linalg.solve(np.eye(len(A)) - A, B)), np.sqrt(lead / 6)
    )
    frame = _Frame(system, *(jnp.asarray(x, float) for x in (offset, whitening, pushing)))
    return frame, _Segments(*map(jnp.asarray, stacked))


@jax.jit
def _outputs(unknowns: dict[str, Array], frame: _Frame, segments: _Segments) -> Array:
    system, network, offset = frame.model(unknowns)
    return (
        offset + jax.vmap(partial(responses, system, network))(segments.first, segments.arriving)[1]
    )


@jax.jit
def _round(unknowns: Any, memory: Any, frame: _Frame, segments: _Segments, rows: Array) -> Any:
    weights, optimizer = segments.counts & rows, optax.lbfgs()

    def loss(unknowns: dict[str, Array]) -> Array:
        errors = jnp.where(weights, _outputs(unknowns, frame, segments) - segments.y, 0)
        sizes = sum(jnp.sum(unknowns[name] ** 2) for name in ("inner", "outer", "seen", "shown"))
        return jnp.log(jnp.sum(errors**2) / weights.sum() + 1e-12) + _PRIOR * sizes / weights.sum()

    def step(_: Array, state: Any) -> Any:
        unknowns, memory = state
        value, slope = optax.value_and_grad_from_state(loss)(unknowns, state=memory)
        move, memory = optimizer.update(
            slope, memory, unknowns, value=value, grad=slope, value_fn=loss
        )
        return optax.apply_updates(unknowns, move), memory

    return jax.lax.fori_loop(0, _ROUND, step, (unknowns, memory))
