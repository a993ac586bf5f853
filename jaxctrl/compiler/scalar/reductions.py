"""Sums, extremes, products of matrices, running totals and sorting."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from ..program import Operation
from .arrays import Array, Index, Lazy, Shape, Workspace, indices, merged, working_type
from .code import FLAG, INDEX, Entry
from .elementwise import ON_ENTRIES, is_nan, less, sorts_before
from .moves import transposed

# The elementwise operation that each reduction repeats.
REDUCTIONS = {"reduce_sum": "add", "reduce_prod": "mul"}
REDUCTIONS |= {f"reduce_{name}": name for name in ("max", "min", "and", "or", "xor")}
_RUNNING = {"cumsum": "add", "cumprod": "mul", "cummax": "max", "cummin": "min"}

# Sums that advance together in a loop, so that none waits for its own last addition.
_BLOCK = 4


def _neutral(name: str, dtype: np.dtype) -> Entry:
    if name in ("max", "min") and dtype != FLAG:
        low, high = (
            (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        return dtype.type(low if name == "max" else high)
    return ~dtype.type(0) if name in ("and", "min") else dtype.type(name == "mul")


def _folded(combine: Callable[..., Entry], entries: Sequence[Entry]) -> Entry:
    """Long lists are halved, so that the processor can work on both halves at once."""
    if len(entries) <= _BLOCK:
        return reduce(combine, entries)
    half = len(entries) // 2
    return combine(_folded(combine, entries[:half]), _folded(combine, entries[half:]))


def _blocks(space: Workspace, shape: Shape) -> Iterator[list[Index]]:
    """Every index, a few at a time along the longest axis."""
    if not shape:
        yield [()]
        return
    axis = int(np.argmax(shape))
    count, rest = divmod(shape[axis], _BLOCK)
    for outer in space.loops((*shape[:axis], 1, *shape[axis + 1 :]), is_independent=False):

        def block(first: Entry, size: int, outer: Index = outer) -> list[Index]:
            return [(*outer[:axis], first + i, *outer[axis + 1 :]) for i in range(size)]

        for (number,) in space.loops((count,), is_independent=False):
            yield block(_BLOCK * number, _BLOCK)
        if rest:
            yield block(_BLOCK * count, rest)


def _contracted(
    space: Workspace,
    terms: Lazy,
    summed: Shape,
    name: str,
    is_minor_summed: bool,
) -> Array:
    """Combine `terms` over their last axes, whose shape is `summed`."""
    code, dtype, shape = space.code, terms.dtype, terms.shape[: len(terms.shape) - len(summed)]
    combine, neutral = partial(ON_ENTRIES[name], code), _neutral(name, dtype)
    is_affordable = prod(terms.shape) <= 4 * space.longest_axis**2

    def total(index: Index) -> Entry:
        return _folded(combine, [terms.at(index + k) for k in indices(summed)] or [neutral])

    if prod(summed) <= space.longest_axis or (space.is_small(summed) and is_affordable):
        totals = Lazy.of([terms], shape, dtype, total, 1)
        if space.is_small(shape) and not is_affordable:
            return space.fill(space.stored(shape, dtype), totals)
        return totals
    result = space.stored(shape, dtype)
    if is_minor_summed or prod(shape) < 2 * _BLOCK:
        for block in _blocks(space, shape):
            sums = [code.variable(neutral) for _ in block]
            for k in space.loops(summed):
                for index, variable in zip(block, sums, strict=True):
                    code.store(variable, 0, combine(code.load(variable), terms.at(index + k)))
            for index, variable in zip(block, sums, strict=True):
                result.put(index, code.load(variable))
        return result
    space.fill(result, Lazy(shape, dtype, lambda _: neutral))
    for block in _blocks(space, summed):
        for index in space.loops(shape):
            result.put(
                index, reduce(combine, [terms.at(index + k) for k in block], result.at(index))
            )
    return result


def _others(array: Array, *axes: int) -> list[int]:
    return [axis for axis in range(len(array.shape)) if axis not in axes]


def _sizes(array: Array, axes: Sequence[int]) -> Shape:
    return tuple(array.shape[axis] for axis in axes)


def _reduce(space: Workspace, operation: Operation, array: Array) -> list[Array]:
    axes = operation.params["axes"]
    terms = transposed(array, [*_others(array, *axes), *axes])
    name = REDUCTIONS[operation.name]
    return [_contracted(space, terms, _sizes(array, axes), name, array.minor in axes)]


def _dot(space: Workspace, operation: Operation, left: Array, right: Array) -> list[Array]:
    code, result = space.code, operation.outputs[0].aval
    summed, shared = operation.params["dimension_numbers"]
    sums, dtype = _sizes(left, summed[0]), working_type(result.dtype)
    count = result.size * prod(sums)
    arrays = [x if prod(x.shape) == count else space.computed(x) for x in (left, right)]
    # For each factor, where its axes stand in the index of a term: shared, free, then summed.
    places, first = [], len(shared[0])
    for array, own_summed, own_shared in zip(arrays, summed, shared, strict=True):
        free = _others(array, *own_summed, *own_shared)
        spots = (*range(len(own_shared)), *range(first, first + len(free)))
        spots += tuple(range(result.ndim, result.ndim + len(sums)))
        places.append(merged((*own_shared, *free, *own_summed), spots, (), ()))
        first += len(free)

    def term(index: Index) -> Entry:
        factors = [
            code.convert(array.at(tuple([index[place] for place in own])), dtype)
            for array, own in zip(arrays, places, strict=True)
        ]
        return ON_ENTRIES["mul"](code, *factors)

    larger = int(prod(right.shape) >= prod(left.shape))
    terms = Lazy.of(arrays, (*result.shape, *sums), dtype, term, 1)
    return [_contracted(space, terms, sums, "add", arrays[larger].minor in summed[larger])]


def _lines(space: Workspace, table: Any, axis: int) -> Iterator[Callable[[Entry], Index]]:
    """For each line of a table along an axis, a function from a position on it to the index."""
    for rest in space.each(table, _sizes(table, _others(table, axis))):
        yield lambda position, rest=rest: (*rest[:axis], position, *rest[axis:])


def _running(space: Workspace, operation: Operation, array: Array) -> list[Array]:
    table, axis = space.copy(array), operation.params["axis"]
    combine, size = ON_ENTRIES[_RUNNING[operation.name]], array.shape[axis]
    for at in _lines(space, table, axis):
        for k in space.range(table, 1, size):
            now, last = (size - 1 - k, size - k) if operation.params["reverse"] else (k, k - 1)
            table.put(at(now), combine(space.code, table.at(at(last)), table.at(at(now))))
    return [table]


def _position_of_extreme(space: Workspace, operation: Operation, array: Array) -> list[Array]:
    """The first NaN, or else the first of the largest or smallest entries."""
    code, (axis,), array = space.code, operation.params["axes"], space.computed(array)
    dtype = np.dtype(operation.params["index_dtype"])
    result = space.beside(array, _sizes(array, _others(array, axis)), dtype)  # pyright: ignore[reportArgumentType]
    for rest in space.each(result, result.shape):
        best = space.beside(result, (), array.dtype, array.at((*rest[:axis], 0, *rest[axis:])))
        for k in space.range(result, 1, array.shape[axis]):
            old, new = best.at(()), array.at((*rest[:axis], k, *rest[axis:]))
            wins = less(code, *((old, new) if operation.name == "argmax" else (new, old)))
            wins = wins | (is_nan(code, new) & ~is_nan(code, old))
            best.put((), code.select(wins, new, old))
            result.put(rest, code.select(wins, code.convert(k, dtype), result.at(rest)))
    return [result]


def _sort(space: Workspace, operation: Operation, *arrays: Array) -> list[Array]:
    """Each entry goes to its rank, the number of entries that come before it. That is stable."""
    code, axis = space.code, operation.params["dimension"]
    arrays = tuple(map(space.computed, arrays))
    tables = [space.table(array.shape, array.dtype) for array in arrays]
    size, first = arrays[0].shape[axis], tables[0]
    for at in _lines(space, first, axis):
        for i in space.range(first, 0, size):
            rank = space.beside(first, (), INDEX)
            for j in space.range(first, 0, size):
                is_before = code.apply("lt", j, i)
                for keys in reversed(arrays[: operation.params["num_keys"]]):
                    other, own = keys.at(at(j)), keys.at(at(i))
                    is_tied_before = is_before & ~sorts_before(code, own, other)
                    is_before = sorts_before(code, other, own) | is_tied_before
                rank.put((), rank.at(()) + code.convert(is_before, INDEX))
            for table, array in zip(tables, arrays, strict=True):
                table.put(at(code.clamp(rank.at(()), 0, size - 1)), array.at(at(i)))
    return list(tables)


RULES = dict.fromkeys(REDUCTIONS, _reduce) | dict.fromkeys(_RUNNING, _running)
RULES |= dict.fromkeys(("argmax", "argmin"), _position_of_extreme)
RULES |= {"dot_general": _dot, "sort": _sort}
