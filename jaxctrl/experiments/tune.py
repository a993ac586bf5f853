"""Minimising a function of a loop within bounds: a coarse search, then gradient descent."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from ..core.compiler.staging import Staged
from ..core.divergence import watched
from ..core.drawing import add_legend, panels
from ..core.part import combined, partitioned, whole_number
from ..core.paths import replace
from .batches import in_batches
from ..core.progress import progress_bar
from .box import Box

# The half-widths of the boxes that the search draws from, around the best point so far.
_SEARCH_RADII = (1.0, 0.25, 0.1, 0.03)

Objective = Callable[[list[Any], Array], Array]


@dataclass(frozen=True)
class Tuned:
    """The result of `tune`.

    Attributes:
        loop: The loop with the best values.
        cost: Its cost.
        values: The best values, by path.
        history: The lowest cost so far: at the start, then after each round and each step.
        trail: The values that had those costs, by path.
    """

    loop: Any
    cost: float
    values: dict[str, Array]
    history: Float[np.ndarray, " iterations"]
    trail: dict[str, np.ndarray]

    def __repr__(self) -> str:
        with np.printoptions(precision=4):
            values = ", ".join(f"{path}={np.asarray(x)}" for path, x in self.values.items())
        return f"Tuned(cost={self.cost:.4g} from {self.history[0]:.4g}, {values})"

    def plot(self, ax: Any = None, label: str | None = None) -> Any:
        """Plot the cost and the values as they improved, and return the two panels."""
        axes = cost, values = panels(ax, 2)
        cost.plot(self.history, drawstyle="steps-post", label=label)
        for path, trail in self.trail.items():
            lines = values.plot(trail.reshape(len(trail), -1), drawstyle="steps-post")
            lines[0].set_label(path)
            for line in lines[1:]:
                line.set_color(lines[0].get_color())
        for panel, shown in ((cost, [self.history]), (values, self.trail.values())):
            panel.set_yscale("log" if all(np.nanmin(x) > 0 for x in shown) else "linear")
            add_legend(panel)
        cost.set_ylabel("lowest cost")
        values.set(xlabel="iteration", ylabel="value")
        return axes


class _Trials(NamedTuple):
    points: Float[np.ndarray, "trials numbers"]
    costs: Float[np.ndarray, " trials"]

    def best(self, count: int, *others: "_Trials") -> "_Trials":
        points, costs = map(np.concatenate, zip(self, *others, strict=True))
        order = np.argsort(costs, kind="stable")[:count]
        return _Trials(points[order], costs[order])


def tune(
    fn: Callable[[Any], Any],
    loop: PyTree,
    bounds: Mapping[str, Any],
    *,
    steps: int = 150,
    search: int = 256,
    starts: int = 4,
    optimizer: optax.GradientTransformation | None = None,
    progress: bool = True,
) -> Tuned:
    """Minimise the number `fn(loop)` over the dotted paths in `bounds`, each `(low, high)`.

    A quasi-random search narrows in on the best region, and Optax then follows the gradient from
    the best points. Trials that diverge are discarded. The result is never worse than the start,
    which is the loop's own values, moved inside the bounds if need be.

    Args:
        steps: How many gradient steps to take.
        search: How many points to try in each of the search's four rounds. 0 skips the search.
        starts: How many descents to make in one batch: from the start, and from the best points.
        optimizer: Any Optax optimiser, in place of Adam. It moves in a box where each number
            runs from 0 to 1, on a logarithmic scale if its bounds are positive.
        progress: Show a progress bar.
    """
    steps, search = whole_number(steps, "steps", 0), whole_number(search, "search", 0)
    starts, box = whole_number(starts, "starts", 1), Box.around(loop, bounds)
    numbers, rest = partitioned(loop)

    def objective(numbers: list[Any], point: Array) -> Array:
        result = watched(fn, replace(combined(numbers, rest), box.values(point)))
        if not hasattr(result.value, "size") or result.value.size != 1:
            found = jax.tree.map(jnp.shape, result.value)
            raise ValueError(f"The function to tune must return one number, not shape {found}.")
        cost = jnp.asarray(result.value, float).reshape(())
        return jnp.where(result.trusted & jnp.isfinite(cost), cost, jnp.inf)

    staged = Staged(objective, numbers, box.origin)
    alone = staged.batched(1)
    start = leaders = _Trials(box.origin[None], alone(box.origin[None]))
    record = [start]
    rounds = _SEARCH_RADII if search else ()
    with progress_bar(len(rounds) + steps, "tune", "step", progress) as bar:

        def note(trials: _Trials) -> None:
            record.append(record[-1].best(1, trials))
            bar.set_postfix_str(f"cost {record[-1].costs[0]:.4g}", refresh=False)
            bar.update()

        for radius, draws in zip(rounds, _draws(search, len(box.origin)), strict=False):
            centre, radius = leaders.points[0], radius if np.isfinite(leaders.costs[0]) else 1
            low, high = np.maximum(centre - radius, 0), np.minimum(centre + radius, 1)
            leaders = leaders.best(starts, _evaluated(staged, low + draws * (high - low)))
            note(leaders)
        if not np.isfinite(leaders.costs[0]):
            raise ValueError(
                "Every trial diverged or had no finite cost, the start included. Start from a "
                "loop that is stable, or move the bounds."
            )
        # The search may have settled on a plateau, so the user's own start is followed too.
        origins = leaders.best(max(starts - 1, 1)).best(starts, start) if search else start
        for trials in _descent(objective, numbers, origins, steps, optimizer):
            leaders = leaders.best(starts, trials)
            note(trials)

    # A run in a batch rounds differently from a run alone, and a rough cost magnifies that.
    again = np.concatenate([alone(point[None]) for point in leaders.points])
    best = start.best(1, _Trials(leaders.points, again))
    values = box.values(best.points[0])
    points, history = map(np.concatenate, zip(*record[:-1] or [start], best, strict=True))
    trail = jax.tree.map(np.asarray, jax.vmap(box.values)(points))
    history = np.where(np.isfinite(history), np.maximum(history, best.costs[0]), np.nan)
    return Tuned(replace(loop, values), float(best.costs[0]), values, history, trail)


def _draws(count: int, dimensions: int) -> Iterator[np.ndarray]:
    from scipy.stats import qmc

    sequence = qmc.Halton(dimensions, rng=0)
    while True:
        yield sequence.random(count)


def _evaluated(staged: Staged, points: np.ndarray) -> _Trials:
    points = points.astype(jnp.result_type(float))
    batches = in_batches(staged, len(points), lambda cases: points[cases])
    return _Trials(points, np.concatenate([costs for _, costs in batches]))


class _Walker(NamedTuple):
    """One descent: where it is, and the last point at which all was finite."""

    point: Array
    safe: Array
    memory: optax.OptState


def _descent(
    objective: Objective, numbers: list[Any], starts: _Trials, steps: int, optimizer: Any
) -> Iterator[_Trials]:
    """The points of each step, with their costs."""
    if optimizer is None:
        optimizer = optax.chain(
            optax.clip_by_global_norm(10),  # The cost is a cliff at the edge of stability.
            optax.adam(optax.cosine_decay_schedule(0.02, max(steps, 1), alpha=0.01), b2=0.95),
        )
    optimizer = optax.with_extra_args_support(optimizer)

    def step(numbers: list[Any], walker: _Walker, scale: Array) -> tuple[_Walker, Array]:
        def relative(point: Array) -> Array:
            return objective(numbers, jnp.where(abs(point - 0.5) > 0.5, point > 0, point)) / scale

        value, slope = jax.value_and_grad(relative)(walker.point)
        move, memory = optimizer.update(
            slope, walker.memory, walker.point, value=value, grad=slope, value_fn=relative
        )
        onward = _Walker(jnp.clip(walker.point + move, 0, 1), walker.point, memory)
        back = walker._replace(point=(walker.point + walker.safe) / 2)
        is_finite = jnp.isfinite(value) & jnp.isfinite(onward.point).all()
        return jax.tree.map(lambda a, b: jnp.where(is_finite, a, b), onward, back), value * scale

    points, costs = (jnp.asarray(array)[np.isfinite(starts.costs)] for array in starts)
    walkers = _Walker(points, points, jax.vmap(optimizer.init)(points))
    scales, advance = np.where(costs == 0, 1, abs(costs)), jax.jit(jax.vmap(step, (None, 0, 0)))
    for _ in range(steps):
        points = np.asarray(walkers.point)
        walkers, costs = advance(numbers, walkers, scales)
        yield _Trials(points, np.asarray(costs))
