"""What `tune` minimises: a cost over scenarios, with limits on other metrics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from math import ceil, prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..core.part import combined
from ..core.paths import replace
from .axes import Axis, grid_cases, watched_case
from .box import Box


@dataclass(frozen=True)
class Objective:
    """Gives the cost at a point of the box, and the share by which it breaks its limits."""

    fn: Callable[..., Any]
    rest: Any
    box: Box
    scenarios: dict[str, Any]
    counted: int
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
        count = prod(len(axis.labels) for axis in axes)
        counted = max(ceil(worst * count - 1e-9), 1)
        return cls(fn, rest, box, grid_cases(axes, np.arange(count)), counted, limits)

    def __call__(self, numbers: list[Any], point: Array) -> Float[Array, "2"]:
        loop = replace(combined(numbers, self.rest), self.box.values(point))
        if not self.scenarios:
            return self._scored(loop, {})
        costs, excess = jax.vmap(self._scored, (None, 0), 1)(loop, self.scenarios)
        costs = costs if self.counted == len(costs) else lax.top_k(costs, self.counted)[0]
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
