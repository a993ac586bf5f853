"""Gradient descent in the unit box, from several starts at once."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from .box import Box

# Breaking a limit by 1% counts as this many percent of the cost.
_PENALTY = 20.0


class Trials(NamedTuple):
    """Points, each with its cost and the share by which it breaks its limits."""

    points: Float[np.ndarray, "trials numbers"]
    scores: Float[np.ndarray, "trials 2"]

    @property
    def costs(self) -> np.ndarray:
        return self.scores[:, 0]

    @property
    def excess(self) -> np.ndarray:
        return self.scores[:, 1]

    @property
    def is_finite(self) -> np.ndarray:
        return np.isfinite(self.costs)

    def best(self, count: int, *others: "Trials") -> "Trials":
        """Those nearest to meeting the limits, and among them the cheapest."""
        points, scores = map(np.concatenate, zip(self, *others, strict=True))
        order = np.lexsort(scores.T)[:count]
        return Trials(points[order], scores[order])


class _Walker(NamedTuple):
    """One descent: where it is, and the last point at which all was finite."""

    point: Array
    safe: Array
    memory: optax.OptState


def adam(steps: int, box: Box) -> optax.GradientTransformation:
    """Steps of a fiftieth of the box at first, but no longer than a fifth in the logarithm."""
    lengths = np.minimum(0.02 * box.widths, 0.2 / np.maximum(box.spans, 1 / box.widths))
    return optax.chain(
        optax.scale(lengths / 0.02),  # pyright: ignore[reportArgumentType]
        optax.clip_by_global_norm(10),  # The cost is a cliff at the edge of stability.
        optax.adam(optax.cosine_decay_schedule(1, max(steps, 1), alpha=0.01), b2=0.95),
        optax.scale(lengths),  # pyright: ignore[reportArgumentType]
    )


def descent(
    objective: Callable[[Array, PyTree], Array],
    box: Box,
    starts: Trials,
    draws: Iterable[PyTree],
    optimizer: Any,
) -> Iterator[Trials]:
    """The points of each step, with their scores. There is a step for each of the `draws`."""
    if not starts.is_finite.any():
        return
    optimizer = optax.with_extra_args_support(optimizer)

    def step(walker: _Walker, scale: Array, draw: PyTree) -> tuple[_Walker, Array]:
        def merit(point: Array) -> tuple[Array, Array]:
            # A line search may look outside the box.
            cost, excess = scores = objective(box.clipped(point), draw)
            return (cost + _PENALTY * excess * abs(jax.lax.stop_gradient(cost))) / scale, scores

        (value, scores), slope = jax.value_and_grad(merit, has_aux=True)(walker.point)
        move, memory = optimizer.update(
            slope,
            walker.memory,
            walker.point,
            value=value,
            grad=slope,
            value_fn=lambda x: merit(x)[0],
        )
        onward = _Walker(box.clipped(walker.point + move), walker.point, memory)
        back = walker._replace(point=(walker.point + walker.safe) / 2)
        is_finite = jnp.isfinite(value) & jnp.isfinite(onward.point).all()
        return jax.tree.map(lambda a, b: jnp.where(is_finite, a, b), onward, back), scores

    points = jnp.asarray(starts.points[starts.is_finite])
    costs = starts.costs[starts.is_finite]
    walkers = _Walker(points, points, jax.vmap(optimizer.init)(points))
    advance = jax.jit(jax.vmap(step, (0, 0, None)))
    for draw in draws:
        points = np.asarray(walkers.point)
        walkers, scores = advance(walkers, np.where(costs == 0, 1, abs(costs)), draw)
        yield Trials(points, np.asarray(scores))
