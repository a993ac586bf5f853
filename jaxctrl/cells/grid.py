"""A regular grid of boxes."""

from functools import reduce
from math import prod
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..core.numbers import concrete, whole_number
from ..core.part import Part, Vector

Point = Float[Array, " inputs"]
Index = Int[Array, " inputs"]
Table = Float[Array, "*shape width"]


class Grid(Part):
    """`shape` equal boxes between the corners `low` and `high`. One number serves all axes."""

    low: Vector
    high: Vector
    shape: Any = eqx.field(static=True)

    def validate(self) -> None:
        counts = [self.shape] * len(self.low) if np.ndim(self.shape) == 0 else self.shape
        shape = tuple(whole_number(count, "Each entry of shape", least=1) for count in counts)
        object.__setattr__(self, "shape", shape)
        if not len(self.low) == len(self.high) == len(shape):
            raise ValueError(
                "low, high and shape need one entry for each input, but they have "
                f"{len(self.low)}, {len(self.high)} and {len(shape)}."
            )
        low, high = concrete(self.low), concrete(self.high)
        if (
            low is not None
            and high is not None
            and not np.all((low < high) & np.isfinite(high - low))
        ):
            raise ValueError(f"A grid needs finite corners with low < high, not {low} and {high}.")

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def widths(self) -> Point:
        return (self.high - self.low) / np.array(self.shape)

    def centre(self, number: Int[Array, ""]) -> Point:
        """The centre of a box, counted in C order."""
        return self.low + self.widths * (jnp.stack(jnp.unravel_index(number, self.shape)) + 0.5)

    def box(self, x: Point) -> tuple[Index, Bool[Array, ""]]:
        """The box nearest to `x`, and whether `x` is in it. A box includes its lower faces."""
        index = jnp.floor((x - self.low) / self.widths)
        nearest = jnp.clip(index, 0, np.array(self.shape) - 1)
        return nearest.astype(jnp.int32), (index == nearest).all()

    def between_centres(self, x: Point, extrapolate: bool) -> Point:
        """`x`, held within the outermost centres along each axis that does not extrapolate."""
        held = jnp.clip(x, self.low + self.widths / 2, self.high - self.widths / 2)
        return jnp.where(extrapolate & (np.array(self.shape) > 1), x, held)

    def neighbours(self, x: Point) -> tuple[Index, Float[Array, " corners"]]:
        """The first of the 2ⁿ boxes whose centres surround `x`, and their multilinear weights."""
        position = (x - self.low) / self.widths - 0.5
        first = jnp.clip(jnp.floor(position), 0, np.maximum(np.array(self.shape) - 2, 0))
        fractions = position - first
        pairs = [jnp.stack([1 - f, f]) for f, n in zip(fractions, self.shape, strict=True) if n > 1]
        weights = reduce(lambda a, b: jnp.outer(a, b).ravel(), pairs, jnp.ones(1))
        return first.astype(jnp.int32), weights

    def read(self, table: Table, first: Index, count: int) -> Float[Array, "boxes width"]:
        """The rows of a table for a block of `count` boxes along each axis."""
        sizes = (*(min(count, n) for n in self.shape), table.shape[-1])
        block = lax.dynamic_slice(table, (*first, np.int32(0)), sizes, allow_negative_indices=False)
        return block.reshape(-1, table.shape[-1])

    def written(self, table: Table, box: Index, row: Float[Array, " width"]) -> Table:
        """The table with a new row for one box. In a loop this happens in place."""
        row = row.reshape((1,) * len(box) + (-1,))
        corner = (*box, np.int32(0))
        return lax.dynamic_update_slice(table, row, corner, allow_negative_indices=False)

    def spread(self, table: Table, is_known: Bool[Array, "*shape"]) -> Table:
        """The table in which each unknown box has the row of the nearest known one."""
        source = jnp.arange(self.size).reshape(self.shape)
        nearest = jnp.where(is_known, 0, jnp.inf), source
        for axis in range(len(self.shape)):
            nearest = _nearest_along(axis, *nearest)
        return table.reshape(self.size, -1)[nearest[1]]


def _nearest_along(axis: int, squared: Array, source: Array) -> tuple[Array, Array]:
    """One pass of the exact distance transform, whose squared distances add up over the axes."""
    places = lax.broadcasted_iota(squared.dtype, squared.shape, axis)

    def consider(place: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        distance, origin = (lax.dynamic_index_in_dim(x, place, axis) for x in (squared, source))
        distance = distance + (places - place) ** 2
        return jnp.minimum(distance, best[0]), jnp.where(distance < best[0], origin, best[1])

    return lax.fori_loop(0, squared.shape[axis], consider, (squared, source))
