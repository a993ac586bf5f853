"""A map from Rⁿ to Rᵐ that stores one rotation in each box of a grid."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from ..compiler import scan
from ..core.numbers import concrete, floats, whole_number
from ..core.part import Part, Scalar
from ..machine import require_memory
from .grid import Grid, Point, Table
from .rotation import Rotation

Outside = Literal["extrapolate", "nearest", "zero"]
Corner = ArrayLike | tuple | list
Shape = int | tuple[int, ...]

# The default radius is this many times the largest norm. Nothing is lost by being generous.
_RADIUS_MARGIN = 1e4


class RotationCells(Part):
    """A map from Rⁿ to Rᵐ. Each box of a grid answers by rotating the input.

    Make one with `from_function` or `from_data`, or `teach` an `empty` one. The published method
    is `blend=False, outside="zero", radius=5000`.

    Attributes:
        table: For each cell e_A, e_B, sin φ, 1 − cos φ, and how many samples it has seen.
        radius: The norm R to which vectors are lifted. By default it is chosen from the data.
        blend: Weigh the 2ⁿ cells around a point multilinearly, in place of asking only its own.
        outside: The answer beyond the grid: `"extrapolate"` from the outermost cells, hold the
            `"nearest"` value, or give `"zero"`. With `"zero"` an untaught cell gives zero too.
            Otherwise it answers as the nearest taught cell does.
        shrink: A factor on the input before it is turned. Blended cells that are filled at once
            set it, as an output far smaller than the input would be lost in its rounding.
    """

    grid: Grid
    table: Table
    radius: Any
    outputs: int = eqx.field(static=True)
    blend: bool = eqx.field(static=True, default=True)
    outside: Outside = eqx.field(static=True, default="extrapolate")
    shrink: Scalar = 1.0

    def validate(self) -> None:
        if self.outside not in get_args(Outside):
            raise ValueError(f"outside must be one of {get_args(Outside)}, not {self.outside!r}.")
        if self.table.shape != (*self.grid.shape, _width(self.grid, self.outputs)):
            raise ValueError(f"A table of shape {self.table.shape} does not suit this grid.")

    @classmethod
    def empty(
        cls,
        low: Corner,
        high: Corner,
        shape: Shape,
        outputs: int = 1,
        *,
        blend: bool = True,
        outside: Outside = "extrapolate",
        radius: float | None = None,
    ) -> "RotationCells":
        """Cells that know nothing yet: `shape` boxes between the corners `low` and `high`."""
        grid = Grid(low, high, shape)
        outputs = whole_number(outputs, "outputs", least=1)
        _require_room(grid, outputs)
        table = jnp.zeros((*grid.shape, _width(grid, outputs)))
        return cls(grid, table, radius, outputs, blend, outside)

    @classmethod
    def from_function(
        cls,
        function: Callable[[Point], Any],
        low: Corner,
        high: Corner,
        shape: Shape,
        **options: Any,
    ) -> "RotationCells":
        """Cells filled with `function(x)` at their centres, with the `options` of `empty`."""
        grid = Grid(low, high, shape)

        def value(number: Array) -> Array:
            return jnp.ravel(jnp.asarray(function(grid.centre(number)), float))

        cells = cls.empty(low, high, shape, jax.eval_shape(value, 0).size, **options)
        values = jax.jit(lambda: _for_each(value, jnp.arange(grid.size)))()
        if (known := concrete(values)) is not None and not np.isfinite(known).all():
            centre = grid.centre(jnp.argwhere(~np.isfinite(known))[0, 0])
            raise ValueError(f"The function is not finite at the cell centre {centre}.")
        return cells._filled(values, jnp.ones(grid.size))

    @classmethod
    def from_data(
        cls,
        x: Float[ArrayLike, "samples inputs"],
        y: Float[ArrayLike, "samples outputs"],
        shape: Shape | None = None,
        *,
        outside: Outside = "extrapolate",
    ) -> "RotationCells":
        """Blended cells fitted to noisy samples, smooth where there are none.

        The grid spans the data. How smooth it is, and its `shape` unless that is given, are chosen
        by how well they predict regions of the input space that were left out.
        """
        from .fitting import fit

        x, y = (np.asarray(rows, float) for rows in (x, y))
        result = fit(*checked_samples(x.reshape(len(x), -1), y.reshape(len(y), -1)), shape)
        cells = cls.empty(*result.box, result.values.shape[1], outside=outside)
        return cells._filled(floats(result.values), floats(result.visits))

    def teach(
        self,
        x: Float[ArrayLike, "*samples inputs"],
        y: Float[ArrayLike, "*samples outputs"],
        alpha: float = 1.0,
    ) -> "RotationCells":
        """The cells after one sample, or after an array of samples in order.

        An untaught cell takes a sample whole. A taught one keeps the share `alpha` of what it
        has, so by default only its first visit counts. Samples outside the grid are left out.
        """
        if (known := concrete(alpha)) is not None and not 0 <= known <= 1:
            raise ValueError(f"alpha must be between 0 and 1, not {alpha}.")
        x = _rows(x, len(self.grid.shape), "input")
        y = _rows(y, self.outputs, "output")
        checked_samples(x, y)
        return _taught(self._with_radius(y), x, y, floats(alpha))

    def __call__(self, x: Float[ArrayLike, "*points inputs"]) -> Float[Array, "*points outputs"]:
        """The output at one point, or at each of an array of points."""
        if self.radius is None:
            raise ValueError("These cells have not been taught anything yet.")
        return _at_points(RotationCells.answer, self, self._points(x))

    def coverage(self, x: Float[ArrayLike, "*points inputs"]) -> Float[Array, "*points"]:
        """How much of the answer comes from cells that have seen data, from 0 to 1."""
        return _at_points(RotationCells._coverage, self, self._points(x))

    @property
    def visits(self) -> Float[Array, "*shape"]:
        """How many samples each cell has seen."""
        return self.table[..., -1]

    @property
    def angle(self) -> Float[Array, "*shape"]:
        """Each cell's φ."""
        return Rotation.unpacked(self.table[..., :-1]).angle[..., 0]

    def plot(self, quantity: str = "output", **options: Any) -> Any:
        """Draw the `"output"`, `"angle"` or `"coverage"` over two inputs, and return the axes.

        Args:
            axes: The two inputs to draw. The default is the first two.
            at: A point that sets the other inputs. The default is the middle of the grid.
            channel: The output to draw.
            names: A name for each input.
            ax: Axes to draw on. Three-dimensional ones give a surface.
        """
        from .plots import draw_map

        return draw_map(self, quantity, ("output", self), **options)

    def answer(self, x: Point, table: Table | None = None) -> Float[Array, " outputs"]:
        """The output at one point, from the cells' own table or from one that is learning."""
        x, rows, weights, is_inside = self._consulted(x, self.table if table is None else table)
        rotations = Rotation.unpacked(rows[:, :-1])
        answers = rotations(self.shrink * x, self.radius)[:, : self.outputs]
        if self.outside == "zero":
            return jnp.where(is_inside, weights @ jnp.where(rotations.is_empty, 0, answers), 0)
        return weights @ jnp.where(rotations.is_empty, jnp.nan, answers)

    def learned(
        self, table: Table, x: Point, y: Array, alpha: Any, counts: Bool[ArrayLike, ""] = True
    ) -> Table:
        """A table after one sample, which is ignored unless it `counts`."""
        box, is_inside = self.grid.box(x)
        row = self.grid.read(table, box, 1)[0]
        old = Rotation.unpacked(row[:-1])
        visits = row[-1]
        new = Rotation.between(self.shrink * x, y, self.radius)
        rotation = jnp.where(visits > 0, old.merged(new, alpha).packed, new.packed)
        # A sample beyond the radius has no rotation. In a run, that shows in `ok`.
        changed = jnp.where(y @ y < self.radius**2, jnp.append(rotation, visits + 1), jnp.nan)
        return self.grid.written(table, box, jnp.where(is_inside & counts, changed, row))

    def completed(self, table: Table) -> "RotationCells":
        """These cells with a newly taught table, whose untaught cells copy their neighbours."""
        if self.outside != "zero":
            rotations = self.grid.spread(table[..., :-1], table[..., -1] > 0)
            table = jnp.concatenate([rotations, table[..., -1:]], axis=-1)
        return dataclasses.replace(self, table=table)

    def _consulted(self, x: Point, table: Table) -> tuple[Point, Array, Array, Array]:
        """The point as the cells get it, their rows and weights, and whether it is in the grid."""
        (first, is_inside), weights = self.grid.box(x), jnp.ones(1)
        if self.blend:
            x = self.grid.between_centres(x, self.outside == "extrapolate")
            first, weights = self.grid.neighbours(x)
        elif self.outside == "nearest":
            x = jnp.clip(x, self.grid.low, self.grid.high)
        return x, self.grid.read(table, first, 1 + self.blend), weights, is_inside

    def _coverage(self, x: Point) -> Float[Array, ""]:
        _, rows, weights, is_inside = self._consulted(x, self.table)
        share = abs(weights) @ jnp.minimum(rows[:, -1], 1) / abs(weights).sum()
        return jnp.where(is_inside, share, 0)

    def _points(self, x: Any) -> Float[Array, "*points inputs"]:
        x, inputs = floats(x), len(self.grid.shape)
        x = x[..., None] if inputs == 1 and x.shape[-1:] != (1,) else x
        if x.shape[-1:] != (inputs,):
            raise ValueError(f"These cells have {inputs} input(s), but x has shape {x.shape}.")
        return x

    def _filled(self, values: Array, visits: Array) -> "RotationCells":
        cells = self._with_radius(values)
        shrink = _shrink(self.grid, values) if self.blend and self.radius is None else self.shrink
        table = _table(cells.grid, values, visits, cells.radius, shrink)
        return dataclasses.replace(cells, table=table, shrink=shrink)

    def _with_radius(self, values: Float[Array, "samples outputs"]) -> "RotationCells":
        """These cells with a radius that every input and output fits inside."""
        largest = _largest_norm(self.grid, values)
        if self.radius is None:
            return dataclasses.replace(self, radius=_RADIUS_MARGIN * largest)
        if (fits := concrete(largest < self.radius)) is not None and not fits:
            raise ValueError(
                f"The radius {self.radius:g} must exceed the norm of every input and output, and "
                f"they reach {largest:.6g}. Make the cells with a larger `radius`."
            )
        return self


def checked_samples(x: Any, y: Any) -> tuple[Any, Any]:
    if len(x) != len(y) or not len(x):
        raise ValueError(f"There are {len(x)} sample(s) of the input and {len(y)} of the output.")
    for name, rows in (("input", concrete(x)), ("output", concrete(y))):
        if rows is not None and not np.isfinite(rows).all():
            row, column = np.argwhere(~np.isfinite(rows))[0]
            raise ValueError(f"Sample {row} is not finite in {name} {column}.")
    return x, y


def _rows(values: Any, width: int, name: str) -> Float[Array, "samples {width}"]:
    values = floats(values)
    if values.ndim > 2 or not (values.shape[-1:] == (width,) or (width == 1 and values.ndim < 2)):
        raise ValueError(f"These cells have {width} {name}(s), but got shape {values.shape}.")
    return values.reshape(-1, width)


def _width(grid: Grid, outputs: int) -> int:
    return 2 * (max(len(grid.shape), outputs) + 1) + 3


def _require_room(grid: Grid, outputs: int) -> None:
    require_memory(
        3 * grid.size * _width(grid, outputs) * jnp.result_type(float).itemsize,
        f"A grid of {' × '.join(map(str, grid.shape))} = {grid.size:,} cells",
        "Use fewer cells along each axis: blending makes a coarse grid accurate.",
        on_device=True,
    )


@jax.jit
def _largest_norm(grid: Grid, values: Float[Array, "samples outputs"]) -> Float[Array, ""]:
    corner = jnp.maximum(abs(grid.low), abs(grid.high))
    return jnp.sqrt(lax.stop_gradient(jnp.maximum(corner @ corner, (values**2).sum(-1).max())))


@jax.jit
def _shrink(grid: Grid, values: Float[Array, "samples outputs"]) -> Float[Array, ""]:
    """Each output shares its component with the input of the same number."""
    shared = min(len(grid.shape), values.shape[1])
    ratios = abs(values).max(0)[:shared] / jnp.maximum(abs(grid.low), abs(grid.high))[:shared]
    return lax.stop_gradient(jnp.minimum(ratios.min(), 1))


def _for_each(function: Callable[..., Array], arrays: Any) -> Array:
    """`vmap`, in batches if there are many, so that the working memory stays small."""
    if len(jax.tree.leaves(arrays)[0]) <= 1 << 15:
        return jax.vmap(function)(arrays)
    return lax.map(function, arrays, batch_size=1 << 12)


@jax.jit
def _table(
    grid: Grid, values: Float[Array, "cells outputs"], visits: Array, radius: Any, shrink: Array
) -> Table:
    def row(cell: tuple[Array, Array, Array]) -> Array:
        number, value, count = cell
        return jnp.append(
            Rotation.between(shrink * grid.centre(number), value, radius).packed, count
        )

    return _for_each(row, (jnp.arange(grid.size), values, visits)).reshape(*grid.shape, -1)


@jax.jit
def _taught(cells: RotationCells, x: Array, y: Array, alpha: Array) -> RotationCells:
    def step(table: Table, sample: Array) -> tuple[Table, None]:
        return cells.learned(table, x[sample], y[sample], alpha), None

    return cells.completed(scan(step, cells.table, len(x))[0])


@partial(jax.jit, static_argnums=0)
def _at_points(method: Callable[..., Array], cells: RotationCells, x: Array) -> Array:
    if x.ndim == 1:
        return method(cells, x)
    results = _for_each(partial(method, cells), x.reshape(-1, x.shape[-1]))
    return results.reshape(*x.shape[:-1], *results.shape[1:])
