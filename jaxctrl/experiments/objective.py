"""What `tune` minimises: a cost over scenarios, with limits on other metrics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from math import ceil
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..core.part import combined
from ..core.paths import replace
from .axes import Axis, all_cases, watched_case
from .box import Box

# A drawn scenario's gradient counts as at most this many times the median.
_OUTLIER = 5.0


@dataclass(frozen=True)
class Objective:
    """Gives the cost at a point of the box, and the share by which it breaks its limits."""

    fn: Callable[..., Any]
    rest: Any
    box: Box
    scenarios: dict[str, Any]
    worst: float
    limits: Mapping[str, float]

    @classmethod
    def of(
        cls,
        fn: Callable[..., Any],
        rest: Any,
        box: Box,
        axes: list[Axis],
        worst: float,
        limits: Mapping[str, float],
    ) -> "Objective":
        if not 0 <= worst <= 1:
            raise ValueError(f"worst is a share of the scenarios, from 0 to 1, not {worst}.")
        for axis in axes:
            if not axis.is_batched:
                raise ValueError(
                    f"Scenarios can only vary numbers, and {axis.name!r} is structure."
                )
            for tuned, varied in product(box.shapes, axis.values):
                if f"{tuned}.".startswith(f"{varied}."):
                    raise ValueError(f"{tuned!r} cannot be both tuned and set by the scenarios.")
        return cls(fn, rest, box, all_cases(axes), worst, limits)

    def __call__(self, numbers: list[Any], point: Array, draw: Any = None) -> Float[Array, "2"]:
        """A `draw` stands in for the scenarios."""

        def scored(point: Array, scenario: dict[str, Array]) -> Float[Array, "2"]:
            loop = replace(combined(numbers, self.rest), self.box.values(point))
            return self._scored(loop, scenario)

        if draw:
            count = len(next(iter(draw.values())))
            costs, excess = jax.vmap(scored, out_axes=1)(
                _tempered(jnp.tile(point, (count, 1))), draw
            )
        elif self.scenarios:
            costs, excess = jax.vmap(scored, (None, 0), 1)(point, self.scenarios)
        else:
            return scored(point, {})
        counted = max(ceil(self.worst * len(costs) - 1e-9), 1)
        costs = costs if counted == len(costs) else lax.top_k(costs, counted)[0]
        return jnp.stack([costs.mean(), excess.max()])

    def _scored(self, loop: Any, scenario: dict[str, Array]) -> Float[Array, "2"]:
        value, _, trusted = watched_case(self.fn, loop, scenario)
        metrics = value if isinstance(value, dict) else {"cost": value}
        if missing := [name for name in ("cost", *self.limits) if name not in metrics]:
            raise ValueError(f"The function must return a dict with {missing[0]!r} in it.")
        if getattr(metrics["cost"], "size", 0) != 1:
            found = jax.tree.map(jnp.shape, metrics["cost"])
            raise ValueError(f"The function to tune must return one number, not shape {found}.")
        over = [
            jnp.max(metrics[name] - limit) / (abs(limit) or 1)
            for name, limit in self.limits.items()
        ]
        scores = jnp.array(
            [metrics["cost"].reshape(()), sum(jnp.maximum(x, 0) for x in over)], float
        )
        return jnp.where(trusted & jnp.isfinite(scores).all(), scores, jnp.inf)


@jax.custom_vjp
def _tempered(points: Float[Array, "scenarios numbers"]) -> Float[Array, "scenarios numbers"]:
    """The points as they are, with a limit on each scenario's share of the gradient.

    A run that passes near an unstable point has a huge gradient, which would drown all the others.
    """
    return points


def _limited(_: None, slopes: Array) -> tuple[Array]:
    slopes = jnp.nan_to_num(slopes, posinf=0, neginf=0)
    lengths = jnp.linalg.norm(slopes, axis=1, keepdims=True)
    most = _OUTLIER * jnp.nanmedian(jnp.where(lengths > 0, lengths, jnp.nan))
    return (jnp.where(lengths > most, slopes * (most / lengths), slopes),)


_tempered.defvjp(lambda points: (points, None), _limited)
