"""Operations that only move entries."""

from collections.abc import Callable
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from ..program import Operation
from .arrays import Array, Index, Lazy, Shape, Stored, Unrolled, Workspace, indices, working_type


def moved(array: Array, shape: Shape, source: Callable[[Index], Index]) -> Lazy:
    """The array whose entry at an index is this one's at `source(index)`."""
    return Lazy.of([array], shape, array.dtype, lambda index: array.at(source(index)), 0)


def row(array: Array, position: Any, axis: int = 0) -> Lazy:
    shape = array.shape[:axis] + array.shape[axis + 1 :]
    return moved(array, shape, lambda index: (*index[:axis], position, *index[axis:]))


def reshaped(space: Workspace, array: Array, shape: Shape) -> Array:
    if isinstance(array, Unrolled) and space.is_small(shape):
        return Unrolled(space.code, array.entries.flat, shape, array.dtype)
    if isinstance(array, Stored):
        return Stored(space.code, array.memory, shape, array.dtype)
    if [n for n in shape if n != 1] != [n for n in array.shape if n != 1]:
        return reshaped(space, space.fill(space.stored(array.shape, array.dtype), array), shape)

    def source(index: Index) -> Index:
        long = iter([i for i, size in zip(index, shape, strict=True) if size != 1])
        return tuple(0 if size == 1 else next(long) for size in array.shape)

    return moved(array, shape, source)


def transposed(array: Array, permutation: Any) -> Lazy:
    places = np.argsort(permutation).tolist()
    shape = tuple(array.shape[axis] for axis in permutation)
    result = moved(array, shape, lambda index: tuple([index[place] for place in places]))
    result.moved_minor = places[array.minor] if places else 0
    return result


def _shape(operation: Operation) -> Shape:
    return operation.outputs[0].aval.shape


def _reshape(space: Workspace, operation: Operation, array: Array) -> list[Array]:
    if operation.name == "reshape" and operation.params["dimensions"] is not None:
        array = transposed(array, operation.params["dimensions"])
    return [reshaped(space, array, _shape(operation))]


def _broadcast(space: Workspace, operation: Operation, array: Array) -> list[Array]:
    shape, axes = _shape(operation), operation.params["broadcast_dimensions"]
    array = space.computed(array) if prod(shape) > prod(array.shape) else array
    kept = [axis if size != 1 else None for axis, size in zip(axes, array.shape, strict=True)]
    return [moved(array, shape, lambda index: tuple([0 if a is None else index[a] for a in kept]))]


def _slice(space: Workspace, operation: Operation, array: Array) -> list[Array]:
    starts = operation.params["start_indices"]
    steps = operation.params["strides"] or [1] * len(starts)

    def source(index: Index) -> Index:
        return tuple(
            [start + step * i for start, step, i in zip(starts, steps, index, strict=True)]
        )

    return [moved(array, _shape(operation), source)]


def _reverse(space: Workspace, operation: Operation, array: Array) -> list[Array]:
    axes = operation.params["dimensions"]

    def source(index: Index) -> Index:
        return tuple(array.shape[a] - 1 - i if a in axes else i for a, i in enumerate(index))

    return [moved(array, array.shape, source)]


def _split(space: Workspace, operation: Operation, array: Array) -> list[Array]:
    axis, array = operation.params["axis"], space.computed(array)

    def piece(shape: Shape, start: int) -> Array:
        return moved(array, shape, lambda i: (*i[:axis], i[axis] + start, *i[axis + 1 :]))

    starts = accumulate(map(int, operation.params["sizes"]), initial=0)
    return list(map(piece, [value.aval.shape for value in operation.outputs], starts))


def _unstack(space: Workspace, operation: Operation, array: Array) -> list[Array]:
    axis, array = operation.params["axis"], space.computed(array)
    return [row(array, position, axis) for position in range(array.shape[axis])]


def _joined(space: Workspace, shape: Shape, axis: int, arrays: Any) -> list[Array]:
    table, corner = space.table(shape, arrays[0].dtype), [0] * len(shape)
    for array in arrays:
        space.fill(table, array, tuple(corner))
        corner[axis] += array.shape[axis]
    return [table]


def _concatenate(space: Workspace, operation: Operation, *arrays: Array) -> list[Array]:
    return _joined(space, _shape(operation), operation.params["dimension"], arrays)


def _stack(space: Workspace, operation: Operation, *arrays: Array) -> list[Array]:
    axis, shape = operation.params["axis"], _shape(operation)
    rows = [reshaped(space, array, (*shape[:axis], 1, *shape[axis + 1 :])) for array in arrays]
    return _joined(space, shape, axis, rows)


def _tile(space: Workspace, operation: Operation, array: Array) -> list[Array]:
    array = space.computed(array)

    def source(index: Index) -> Index:
        return tuple(
            space.code.apply("rem", *pair) for pair in zip(index, array.shape, strict=True)
        )

    return [moved(array, _shape(operation), source)]


def _pad(space: Workspace, operation: Operation, array: Array, filler: Array) -> list[Array]:
    shape = _shape(operation)
    table = space.copy(moved(filler, shape, lambda _: ()))
    # For each axis, the entries that land inside the result, and where they land.
    kept, places = [], []
    for (before, _, between), size, room in zip(
        operation.params["padding_config"], array.shape, shape, strict=True
    ):
        stride = int(between) + 1
        first = max(-(int(before) // stride), 0)
        kept.append(range(first, min((room - 1 - int(before)) // stride + 1, size)))
        places.append((int(before) + first * stride, stride))
    counts = tuple(map(len, kept))
    for index in indices(counts) if isinstance(table, Unrolled) else space.loops(counts):
        place = tuple(start + stride * i for (start, stride), i in zip(places, index, strict=True))
        table.put(place, array.at(tuple(r.start + i for r, i in zip(kept, index, strict=True))))
    return [table]


def _iota(space: Workspace, operation: Operation) -> list[Array]:
    axis, dtype = operation.params["dimension"], working_type(operation.outputs[0].aval.dtype)
    return [Lazy(_shape(operation), dtype, lambda index: space.code.convert(index[axis], dtype))]


def _empty(space: Workspace, operation: Operation) -> list[Array]:
    dtype = working_type(operation.outputs[0].aval.dtype)
    return [Lazy(_shape(operation), dtype, lambda _: dtype.type(0))]


RULES = {
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "empty": _empty,
    "empty2": _empty,
    "iota": _iota,
    "pad": _pad,
    "reshape": _reshape,
    "rev": _reverse,
    "slice": _slice,
    "split": _split,
    "squeeze": _reshape,
    "stack": _stack,
    "tile": _tile,
    "transpose": lambda _, op, array: [transposed(array, op.params["permutation"])],
    "unstack": _unstack,
}
