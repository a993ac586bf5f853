"""The results of a sweep: as they come in, and as labelled data."""

import dataclasses
from math import prod
from typing import Any

import jax
import numpy as np

from ..core.trajectory import Trajectory
from ..core.watching import Watched
from ..machine import require_memory


class Results:
    """Room for every case of a sweep.

    Args:
        name: The name of a result that is one array.
        variants: The length of each axis over structures, by its name.
        grid: The same for the axes over numbers.
        coordinates: All coordinates, in xarray's form and in the order of the user's axes.
        like: The shapes of one case's result, as arrays with a first axis of length zero.

    Attributes:
        layout: Those arguments.
        columns: Each array of the result, by variant and case.
    """

    def __init__(
        self,
        name: str,
        variants: dict[str, int],
        grid: dict[str, int],
        coordinates: dict,
        like: Watched,
    ) -> None:
        self.layout = {"name": name, "variants": variants, "grid": grid}
        self.layout |= {"coordinates": coordinates, "like": like}
        shape = prod(variants.values()), prod(grid.values())
        leaves, self._structure = jax.tree.flatten(like)
        needed = prod(shape) * sum(prod(leaf.shape[1:]) * leaf.itemsize for leaf in leaves)
        require_memory(needed, f"The result of {prod(shape):,} cases", "Return less from each.")
        self.columns = [np.zeros((*shape, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
        self.is_done = np.zeros(shape, bool)

    def put(self, variant: int, place: slice, leaves: list[np.ndarray]) -> None:
        for column, rows in zip(self.columns, leaves, strict=True):
            column[variant, place] = rows
        self.is_done[variant, place] = True

    def at(self, variant: int, cases: Any) -> Watched:
        return self._structure.unflatten([column[variant, cases] for column in self.columns])

    def labelled(self) -> Any:
        """The results for xarray. It takes over the columns."""
        import xarray

        name, coordinates = self.layout["name"], self.layout["coordinates"]
        sizes = self.layout["variants"] | self.layout["grid"]
        table, is_done = self._structure.unflatten(self.columns), self.is_done
        dimensions, shape = list(sizes), list(sizes.values())
        is_valid = table.trusted & is_done

        def gridded(column: Any) -> Any:
            if column.dtype != bool and not is_valid.all():
                column = column.astype(np.result_type(column.dtype, np.float32), copy=False)
                column[~is_valid] = np.nan
            return column.reshape((*shape, *column.shape[2:]))

        value = table.value
        if isinstance(value, Trajectory):
            times = np.broadcast_to(value.t[0, 0], value.t.shape).copy()
            times[is_done] = value.t[is_done]
            run = dataclasses.replace(jax.tree.map(gridded, value), t=times.reshape(*shape, -1))
            data = run.labelled(dimensions)
        else:
            variables = {}
            for key, column in (value if isinstance(value, dict) else {name: value}).items():
                variables[key] = (
                    [*dimensions, *(f"{key}_{i}" for i in range(column.ndim - 2))],
                    gridded(column),
                )
            data = xarray.Dataset(variables)
        flags = {} if "ok" in data else {"ok": table.ok}
        flags |= {} if is_done.all() else {"done": is_done}
        data = data.assign_coords(
            coordinates | {key: (dimensions, gridded(x)) for key, x in flags.items()}
        )
        data = data.transpose(*(key for key in coordinates if key in dimensions), ...)
        return data if isinstance(value, dict | Trajectory) else data[name]
