"""Minimising a function of a loop within bounds: a coarse search, then gradient descent."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from ..compiler.staging import Staged
from ..core.numbers import whole_number
from ..core.part import brief, partitioned
from ..core.paths import replace, with_room
from ..plots.drawing import add_legend, panels
from ..progress import progress_bar
from .axes import Axis, all_cases, axes_of
from .batches import Interrupted, in_batches
from .box import Box
from .cases import Cases
from .descent import Trials, adam, descent
from .objective import Objective
from .sampling import sampling

# The half-widths of the boxes that the search draws from, around the best point so far.
_SEARCH_RADII = (1.0, 0.25, 0.1, 0.03)

# In more dimensions than this, a search finds nothing that the gradient does not.
_MOST_SEARCHED = 8
_MOST_DRAWN = 32


@dataclass(frozen=True)
class Tuned:
    """The result of `tune`.

    Attributes:
        loop: The loop with the best values.
        cost: Its cost.
        values: The best values, by path.
        history: The lowest cost so far: at the start, then after each round and each step. It is
            NaN until a trial has stayed finite and met the limits. With fresh draws, it and `cost`
            are those of the draw that was held out.
        trail: The values that had those costs, by path.
        training: With fresh draws, the cost of each step's own draw.
    """

    loop: Any
    cost: float
    values: dict[str, Array]
    history: Float[np.ndarray, " iterations"]
    trail: dict[str, np.ndarray]
    training: Float[np.ndarray, " steps"] | None = None

    def __repr__(self) -> str:
        values = ", ".join(f"{path}={brief(x)}" for path, x in self.values.items())
        first = self.history[0]
        start = f"{first:.4g}" if np.isfinite(first) else "a start that diverged or broke a limit"
        return f"Tuned(cost={self.cost:.4g} from {start}, {values})"

    def plot(self, ax: Any = None, label: str | None = None) -> Any:
        """Plot the cost and the values as they improved, and return the two panels."""
        axes = cost, values = panels(ax, 2)
        cost.plot(self.history, drawstyle="steps-post", label=label)
        if self.training is not None:
            cost.plot(self.training, color="0.7", linewidth=0.8, zorder=1, label="training draws")
        for path, trail in self.trail.items():
            lines = values.plot(
                trail.reshape(len(trail), -1)[:, :_MOST_DRAWN], drawstyle="steps-post"
            )
            lines[0].set_label(path)
            for line in lines[1:]:
                line.set_color(lines[0].get_color())
        for panel, shown in ((cost, [self.history]), (values, self.trail.values())):
            panel.set_yscale("log" if all(np.nanmin(x) > 0 for x in shown) else "linear")
            add_legend(panel)
        cost.set_ylabel("lowest cost")
        values.set(xlabel="iteration", ylabel="value")
        return axes


def tune(
    fn: Callable[..., Any],
    loop: PyTree,
    bounds: Mapping[str, Any],
    *,
    scenarios: Mapping[str, Any] | Cases | Callable[[PRNGKeyArray], Cases] | None = None,
    seeds: int | None = None,
    worst: float = 1.0,
    limits: Mapping[str, float] | None = None,
    steps: int = 150,
    search: int | None = None,
    starts: int | None = None,
    optimizer: optax.GradientTransformation | None = None,
    progress: bool = True,
) -> Tuned:
    """Minimise the number `fn(loop)` over the paths in `bounds`, each `(low, high)` or `None`.

    A path may name a number, an array or a whole part such as a network. A quasi-random search
    narrows in on the best region, and Optax then follows the gradient. If points around its end
    show that the gradient was zero or misleading, it goes on by sampling. Trials that fail are
    discarded. The result is never worse than the start, which is the loop's own values, moved
    inside the bounds if need be. Ctrl-C raises `Interrupted`, which holds the best so far.

    Args:
        scenarios: Numbers to vary, as for `sweep`. The cost is the mean over them. A function
            `draw(key)` gives fresh `Cases` for each step, and one more draw is held out to choose
            the result. The `seeds` are then fresh too, and there is no sampling.
        seeds: Call `fn(loop, key)` for so many seeds in each scenario.
        worst: Take the mean over only this share of the scenarios, the costliest. 0 takes one.
        limits: Upper limits on other metrics, which hold in every scenario. `fn` then returns a
            dict of them and `"cost"`. A start that breaks them is no bar to a costlier result.
        steps: How many gradient steps to take, and the most rounds of sampling.
        search: The points in each of the search's four rounds: 256 for up to 8 numbers if all have
            bounds, else none.
        starts: How many descents to make in one batch, from the start and from the best points:
            4 after a search, else 1. Without a search the others begin at quasi-random points.
        optimizer: Any Optax optimiser, in place of Adam. It moves in a box where each number
            runs from 0 to 1, on a logarithmic scale if its bounds are positive. A number without
            bounds it moves as it is, and on a logarithmic scale far beyond its start.
        progress: Show a progress bar.
    """
    box = Box.around(loop, bounds)
    steps = whole_number(steps, "steps", 0)
    is_training = callable(scenarios)

    def drawn(number: int) -> list[Axis]:
        given = scenarios(jax.random.key(number)) if callable(scenarios) else scenarios or {}
        return axes_of(loop, given, seeds, first_seed=number * (seeds or 0))[0]

    axes = drawn(0)
    loop = with_room(loop, {path: pair[1] for path, pair in bounds.items() if pair is not None})
    loop = with_room(loop, {path: x for axis in axes for path, x in axis.values.items()})
    numbers, rest = partitioned(loop)
    objective = Objective.of(fn, rest, box, axes, worst, limits or {})
    staged = Staged(objective, numbers, box.origin)
    origin = box.origin[None]
    alone = staged.batched(1)
    start = leaders = Trials(origin, alone(origin))
    is_small = len(box.origin) <= _MOST_SEARCHED and not box.is_free.any()
    is_searchable = is_small or not start.is_finite.all()
    search = whole_number(256 * is_searchable if search is None else search, "search", 0)
    starts = whole_number((4 if search else 1) if starts is None else starts, "starts", 1)
    record, training = [start], []
    radii = _SEARCH_RADII if search else (1.0,) * (starts > 1)

    def result() -> Tuned:
        # A run in a batch rounds differently from a run alone, and a rough cost magnifies that.
        again = np.concatenate([alone(point[None]) for point in leaders.points])
        best = start.best(1, Trials(leaders.points, again))
        if not best.is_finite[0]:
            raise ValueError(
                "Every trial diverged or had no finite cost, the start included. Start from a "
                "loop that is stable, or move the bounds."
            )
        if best.excess[0] > 0:
            raise ValueError(
                f"No trial met the limits {brief(dict(limits or {}))}. The nearest was "
                f"{best.excess[0]:.1%} over, at {brief(box.values(best.points[0]))}."
            )
        trials = Trials(*map(np.concatenate, zip(*record[:-1] or [start], best, strict=True)))
        values = box.values(best.points[0])
        trail = jax.device_get(jax.vmap(box.values)(trials.points))
        is_valid = trials.is_finite & (trials.excess <= 0)
        history = np.where(is_valid, np.maximum(trials.costs, best.costs[0]), np.nan)
        costs = np.array(training) if is_training else None
        return Tuned(replace(loop, values), float(best.costs[0]), values, history, trail, costs)

    with progress_bar(len(radii) + steps, "tune", "step", progress) as bar:

        def note(trials: Trials) -> None:
            nonlocal leaders
            leaders = leaders.best(starts, trials)
            record.append(leaders.best(1))
            bar.set_postfix_str(f"cost {leaders.costs[0]:.4g}", refresh=False)
            bar.update()

        try:
            for radius, draws in zip(
                radii, _draws(search or starts - 1, len(box.origin)), strict=False
            ):
                centre = leaders.points[0]
                radius = radius if leaders.is_finite[0] else 1
                low, high = (box.clipped(centre + x * box.widths) for x in (-radius, radius))
                note(_evaluated(staged, low + draws * (high - low)))
            # The search may have settled on a plateau, so the user's own start is followed too.
            origins = leaders.best(max(starts - 1, 1)).best(starts, start)
            optimizer = optimizer or adam(steps, box)
            is_unmoved = np.ones(len(box.origin), bool)
            draws = (all_cases(drawn(1 + step)) if is_training else None for step in range(steps))
            for trials in descent(partial(objective, numbers), box, origins, draws, optimizer):
                is_unmoved &= (trials.points == origins.points[origins.is_finite]).all(0)
                if is_training:
                    training.append(trials.costs.min())
                    trials = Trials(
                        trials.points, staged.batched(len(trials.points))(trials.points)
                    )
                note(trials)
            if steps and leaders.is_finite[0] and not is_training:
                for trials in sampling(
                    partial(_evaluated, staged), box, leaders.best(1), is_unmoved, steps
                ):
                    bar.total += 1
                    note(trials)
        except KeyboardInterrupt:
            raise Interrupted(
                result() if leaders.is_finite[0] and leaders.excess[0] <= 0 else None
            ) from None
    return result()


def _draws(count: int, dimensions: int) -> Iterator[np.ndarray]:
    from scipy.stats import qmc

    sequence = qmc.Halton(dimensions, rng=0)
    while True:
        yield sequence.random(count)


def _evaluated(staged: Staged, points: np.ndarray) -> Trials:
    points = points.astype(jnp.result_type(float))
    batches = in_batches(staged, len(points), lambda cases: points[cases])
    return Trials(points, np.concatenate([scores for _, scores in batches]))
