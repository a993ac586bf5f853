"""A map from Rⁿ to Rᵐ that stores one rotation in each box of a grid."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ..core.memory import require_memory
from ..core.part import Part, Scalar, concrete, floats
from .grid import Grid
from .rotation import Rotation

Outside = Literal["extrapolate", "nearest", "zero"]

# The default radius is this many times the largest norm. Nothing is lost by being generous.
_RADIUS_MARGIN = 1e4


class RotationCells(Part):
    """A map from Rⁿ to Rᵐ. Each box of a grid answers by rotating the input.

    Make one with `from_function`. The published method is `blend=False, outside="zero",
    radius=5000`.

    Attributes:
        blend: Weigh the 2ⁿ cells around a point multilinearly, in place of asking only its own.
        outside: The answer beyond the grid: `"extrapolate"` from the outermost cells, hold
            the `"nearest"` value, or give `"zero"`.
        radius: The norm R to which vectors are lifted. By default it is chosen from the data.
    """

    grid: Grid
    table: Float[Array, "*shape width"]
    radius: Scalar
    outputs: int = eqx.field(static=True)
    blend: bool = eqx.field(static=True, default=True)
    outside: Outside = eqx.field(static=True, default="extrapolate")

    def validate(self) -> None:
        if self.outside not in get_args(Outside):
            raise ValueError(f"outside must be one of {get_args(Outside)}, not {self.outside!r}.")
        if self.table.shape[:-1] != self.grid.shape:
            raise ValueError(
                f"The table has shape {self.table.shape} for a grid {self.grid.shape}."
            )

    @classmethod
    def from_function(
        cls,
        function: Callable[[Float[Array, " inputs"]], Any],
        low: ArrayLike | tuple,
        high: ArrayLike | tuple,
        shape: int | tuple[int, ...],
        *,
        blend: bool = True,
        outside: Outside = "extrapolate",
        radius: float | None = None,
    ) -> "RotationCells":
        """Cells filled with `function(x)` at their centres. JAX must be able to trace it."""
        grid = Grid(low, high, shape)

        def value(number: Array) -> Array:
            return jnp.ravel(jnp.asarray(function(grid.centre(number)), float))

        outputs = jax.eval_shape(value, 0).size
        require_room(grid, outputs)
        values = jax.jit(lambda: _for_each(value, jnp.arange(grid.size)))()
        if (known := concrete(values)) is not None and not np.isfinite(known).all():
            centre = grid.centre(jnp.argwhere(~np.isfinite(known))[0, 0])
            raise ValueError(f"The function is not finite at the cell centre {centre}.")
        radius = chosen_radius(radius, grid, values)
        return cls(grid, _table(grid, values, radius), radius, outputs, blend, outside)

    def __call__(self, x: Float[ArrayLike, "*points inputs"]) -> Float[Array, "*points outputs"]:
        """The output at one point, or at each of an array of points."""
        x = jnp.atleast_1d(floats(x))
        if x.shape[-1] != len(self.grid.shape):
            raise ValueError(
                f"These cells have {len(self.grid.shape)} input(s), not shape {x.shape}."
            )
        return _answers(self, x)

    def _answer(self, x: Float[Array, " inputs"]) -> Float[Array, " outputs"]:
        (first, is_inside), weights = self.grid.box(x), jnp.ones(1)
        if self.blend:
            x = self.grid.between_centres(x, self.outside == "extrapolate")
            first, weights = self.grid.neighbours(x)
        elif self.outside == "nearest":
            x = jnp.clip(x, self.grid.low, self.grid.high)
        rotations = Rotation.unpacked(self.grid.read(self.table, first, 1 + self.blend))
        answer = weights @ rotations(x, self.radius)[:, : self.outputs]
        return jnp.where(is_inside, answer, 0) if self.outside == "zero" else answer


def require_room(grid: Grid, outputs: int) -> None:
    numbers = 2 * max(len(grid.shape), outputs) + 4 + 2 * outputs
    require_memory(
        2 * grid.size * numbers * jnp.result_type(float).itemsize,
        f"A grid of {' × '.join(map(str, grid.shape))} = {grid.size:,} cells",
        "Use fewer cells along each axis: blending makes a coarse grid accurate.",
    )


def chosen_radius(radius: Any, grid: Grid, values: Float[Array, "samples outputs"]) -> Any:
    """The given radius if every input and output fits inside it, or else an ample default."""
    largest = _largest_norm(grid, values)
    if radius is None:
        return _RADIUS_MARGIN * largest
    if (fits := concrete(largest < radius)) is not None and not fits:
        raise ValueError(
            f"The radius {radius} must exceed the norm of every input and output, and they reach "
            f"{largest:.6g}. Raise it, or leave it out to have it chosen."
        )
    return radius


@jax.jit
def _largest_norm(grid: Grid, values: Float[Array, "samples outputs"]) -> Float[Array, ""]:
    corner = jnp.maximum(abs(grid.low), abs(grid.high))
    squared = jnp.maximum(corner @ corner, (values**2).sum(-1).max(initial=0))
    return jnp.sqrt(lax.stop_gradient(squared))


def _for_each(function: Callable[..., Array], arrays: Any) -> Array:
    """`vmap` in batches, so that the working memory stays small."""
    count = len(jax.tree.leaves(arrays)[0])
    return (
        jax.vmap(function)(arrays)
        if count <= 1 << 16
        else lax.map(function, arrays, batch_size=1 << 12)
    )


@jax.jit
def _table(grid: Grid, values: Float[Array, "cells outputs"], radius: Any) -> Array:
    def row(cell: tuple[Array, Array]) -> Array:
        return Rotation.between(grid.centre(cell[0]), cell[1], radius).packed

    return _for_each(row, (jnp.arange(grid.size), values)).reshape(*grid.shape, -1)


@jax.jit
def _answers(cells: RotationCells, x: Float[Array, "*points inputs"]) -> Array:
    if x.ndim == 1:
        return cells._answer(x)
    answers = _for_each(cells._answer, x.reshape(-1, x.shape[-1]))
    return answers.reshape(*x.shape[:-1], cells.outputs)
