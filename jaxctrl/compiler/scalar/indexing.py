"""Reading and writing at indices that come from the data. No index can leave its array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from ..program import Operation
from .arrays import Array, Index, Lazy, Shape, Table, Workspace, merged
from .code import INDEX, Code, Entry
from .elementwise import ON_ENTRIES

# How each scatter combines the old entry with the new one.
SCATTERS = {"scatter": None} | {f"scatter-{name}": name for name in "add sub mul min max".split()}
SCATTERS |= {name.replace("-", "_"): combine for name, combine in SCATTERS.items()}


def _corner(
    code: Code, starts: dict[int, Entry], shape: Shape, window: Sequence[int]
) -> tuple[list[Entry], Entry]:
    """The corner of a window, moved inside the array if need be, and whether it was inside."""
    corner: list[Entry] = [0] * len(shape)
    fits = np.True_
    for axis, start in starts.items():
        last = min(shape[axis] - window[axis], np.iinfo(start.dtype).max)
        corner[axis] = code.convert(code.clamp(start, 0, last), INDEX)
        fits = fits & (start >= 0) & (start <= last)
    return corner, fits


def _shifted(corner: Sequence[Entry], index: Index) -> Index:
    return tuple(start + i for start, i in zip(corner, index, strict=True))


def _dynamic_slice(space: Workspace, op: Operation, array: Array, *starts: Array) -> list[Array]:
    shape = op.outputs[0].aval.shape
    corner, _ = _corner(space.code, dict(enumerate(x.at(()) for x in starts)), array.shape, shape)
    return [Lazy.of([array], shape, array.dtype, lambda i: array.picked(_shifted(corner, i)), 0)]


def _dynamic_update_slice(
    space: Workspace, _: Operation, table: Table, update: Array, *starts: Array
) -> list[Array]:
    given = dict(enumerate(start.at(()) for start in starts))
    corner, _fits = _corner(space.code, given, table.shape, update.shape)
    return [space.fill(table, update, tuple(corner))]


class _Windows:
    """The windows of a gather or scatter, as XLA's operation semantics define them."""

    def __init__(self, starts: Array, shape: Shape, numbers: Any, sizes: Sequence[int]) -> None:
        # The dimension numbers of both operations have their fields in this order.
        self.window_axes, collapsed, self._indexed, self._batched, self._batches = numbers
        self._starts, self._shape = starts, shape
        self._spanned = [a for a in range(len(shape)) if a not in (*collapsed, *self._batched)]
        spans = dict(zip(self._spanned, (sizes[axis] for axis in self.window_axes), strict=True))
        self._window = [spans.get(axis, 1) for axis in range(len(shape))]
        self.outer_axes = [axis for axis in range(len(sizes)) if axis not in self.window_axes]

    def place(self, code: Code, index: Index) -> tuple[Index, Entry]:
        """Where an entry of the windows lies in the array, and whether its window is inside."""
        outer = tuple(index[axis] for axis in self.outer_axes)
        starts = {axis: self._starts.at((*outer, i)) for i, axis in enumerate(self._indexed)}
        corner, fits = _corner(code, starts, self._shape, self._window)
        for axis, source in zip(self._batched, self._batches, strict=True):
            corner[axis] = outer[source]
        for axis, source in zip(self._spanned, self.window_axes, strict=True):
            corner[axis] = corner[axis] + index[source]
        return tuple(corner), fits


def _gather(space: Workspace, operation: Operation, array: Array, starts: Array) -> list[Array]:
    code, params, shape = space.code, operation.params, operation.outputs[0].aval.shape
    array, starts = space.computed(array), space.computed(starts)
    windows = _Windows(starts, array.shape, params["dimension_numbers"], shape)

    def entry(index: Index) -> Entry:
        place, fits = windows.place(code, index)
        found = array.picked(place) if space.is_small(shape) else array.at(place)
        if params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
            return found
        return code.select(fits, found, np.asarray(params["fill_value"]).astype(array.dtype)[()])

    return [Lazy.of([array, starts], shape, array.dtype, entry, 1)]


def _scatter(
    space: Workspace, operation: Operation, table: Table, starts: Array, updates: Array
) -> list[Array]:
    code, params, combine = space.code, operation.params, SCATTERS[operation.name]
    windows = _Windows(
        space.computed(starts), table.shape, params["dimension_numbers"], updates.shape
    )
    if not space.is_small(updates.shape) and space.is_small(table.shape):
        table = space.fill(space.stored(table.shape, table.dtype), table)
    outer, inner = windows.outer_axes, windows.window_axes
    # Windows may overlap, so they are written one after the other.
    for window in space.each(table, tuple(updates.shape[axis] for axis in outer)):
        for within in space.each(table, tuple(updates.shape[axis] for axis in inner)):
            index = merged(outer, window, inner, within)
            place, fits = windows.place(code, index)
            old, new = table.picked(place), updates.at(index)
            new = ON_ENTRIES[combine](code, old, new) if combine else new
            is_clipped = params["mode"] == lax.GatherScatterMode.CLIP
            table.put(place, new if is_clipped else code.select(fits, new, old))
    return [table]


RULES = dict.fromkeys(SCATTERS, _scatter) | {
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
}
