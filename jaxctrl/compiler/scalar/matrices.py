"""Factorisations and solves, with the conventions of LAPACK.

Each is written once, as loops over a table. For a small matrix the table is unrolled and so are
the loops.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..program import Operation
from .arrays import Array, Index, Lazy, Table, Unrolled, Workspace, indices
from .code import INDEX, REAL, Entry
from .zeros import cleaned, suspected


class _Matrix:
    """One matrix of a stack, indexed by row and column."""

    def __init__(self, array: Any, stack: Index, is_transposed: bool = False) -> None:
        self.array, self._stack, self._step = array, stack, -1 if is_transposed else 1

    def __getitem__(self, index: Any) -> Entry:
        return self.array.at(self._stack + index[:: self._step])

    def __setitem__(self, index: Any, value: Entry) -> None:
        self.array.put(self._stack + index[:: self._step], value)


def _working_copy(space: Workspace, array: Array, work: int) -> Table:
    """Unrolled, if the `work` on each entry leaves that affordable."""
    if space.is_small(array.shape) and work * np.prod(array.shape) <= space.longest_axis**3:
        return space.copy(array)
    return space.fill(space.stored(array.shape, array.dtype), array)


def _stack(space: Workspace, table: Table) -> Iterator[Index]:
    return space.each(table, table.shape[:-2])


def _swap(space: Workspace, table: Table, rows: Any, pivot: Entry, k: Entry, rest: Any) -> None:
    """Exchange the entries at `rest(k)` and at `rest(pivot)`, where the pivot is one of `rows`."""
    code = space.code
    if not isinstance(table, Unrolled):
        upper, lower = table.at(rest(k)), table.at(rest(pivot))
        table.put(rest(k), lower)
        table.put(rest(pivot), upper)
        return
    upper = table.at(rest(k))
    for i in range(k + 1, rows):
        lower, is_pivot = table.at(rest(i)), code.equal(pivot, i)
        table.put(rest(k), code.select(is_pivot, lower, table.at(rest(k))))
        table.put(rest(i), code.select(is_pivot, upper, lower))


def _lu(space: Workspace, _: Operation, matrix: Array) -> list[Array]:
    """A suspect in any entry spoils all the factors. Settling each before the pivots is costly."""
    if not isinstance(matrix, Unrolled):
        return _eliminated(space, matrix)
    code, (entries, suspects) = space.code, cleaned(matrix.entries.flat)
    factors, *rest = _eliminated(space, Unrolled(code, entries, matrix.shape, REAL))
    entries = (suspected(code, factors.at(index), suspects) for index in indices(matrix.shape))
    return [Unrolled(code, entries, matrix.shape, REAL), *rest]


def _eliminated(space: Workspace, matrix: Array) -> list[Array]:
    """Gaussian elimination with partial pivoting."""
    code, (*stacked, rows, columns) = space.code, matrix.shape
    table = _working_copy(space, matrix, min(rows, columns))
    pivots = space.beside(table, (*stacked, min(rows, columns)), np.dtype(np.int32))
    order = space.beside(table, (*stacked, rows), np.dtype(np.int32))
    for s in _stack(space, table):
        a = _Matrix(table, s)
        for i in space.range(table, 0, rows):
            order.put((*s, i), code.convert(i, np.int32))
        for k in space.range(table, 0, min(rows, columns)):
            largest = space.beside(table, (), REAL, code.apply("fabs", a[k, k]))
            pivot = space.beside(table, (), INDEX, k)
            for i in space.range(table, k + 1, rows):
                size = code.apply("fabs", a[i, k])
                is_larger = size > largest.at(())
                pivot.put((), code.select(is_larger, i, pivot.at(())))
                largest.put((), code.select(is_larger, size, largest.at(())))
            chosen = pivot.at(())
            pivots.put((*s, k), code.convert(chosen, np.int32))
            _swap(space, order, rows, chosen, k, lambda i, s=s: (*s, i))
            for j in space.range(table, 0, columns):
                _swap(space, table, rows, chosen, k, lambda i, s=s, j=j: (*s, i, j))
            inverse = code.select(code.equal(a[k, k], 0), 1, 1 / a[k, k])
            for i in space.range(table, k + 1, rows):
                a[i, k] = factor = a[i, k] * inverse
                for j in space.range(table, k + 1, columns):
                    a[i, j] = a[i, j] - factor * a[k, j]
    return [table, pivots, order]


def _permutation(space: Workspace, operation: Operation, pivots: Array) -> list[Array]:
    """The order of the rows after the exchanges of `lu`."""
    code, shape = space.code, operation.outputs[0].aval.shape
    order = space.copy(Lazy(shape, pivots.dtype, lambda i: code.convert(i[-1], pivots.dtype)))
    for *s, k in space.each(order, pivots.shape):
        pivot = code.convert(code.clamp(pivots.at((*s, k)), 0, shape[-1] - 1), INDEX)
        upper, lower = order.at((*s, k)), order.picked((*s, pivot))
        order.put((*s, k), lower)
        order.put((*s, pivot), upper)
    return [order]


def _cholesky(space: Workspace, _: Operation, matrix: Array) -> list[Array]:
    """The lower factor, which is all NaN unless the matrix is positive definite."""
    code, size = space.code, matrix.shape[-1]
    table = _working_copy(space, matrix, size)
    for s in _stack(space, table):
        a, is_definite = _Matrix(table, s), space.beside(table, (), np.dtype(bool), True)
        for k in space.range(table, 0, size):
            is_definite.put((), is_definite.at(()) & (a[k, k] > 0))
            a[k, k] = root = code.apply("sqrt", a[k, k])
            for i in space.range(table, k + 1, size):
                a[i, k] = a[i, k] * (1 / root)
                for j in space.range(table, k + 1, i + 1):
                    a[i, j] = a[i, j] - a[i, k] * a[j, k]
        for i in space.range(table, 0, size):
            for j in space.range(table, 0, size):
                a[i, j] = code.select(is_definite.at(()), code.select(j > i, 0, a[i, j]), np.nan)
    return [table]


def _triangular_solve(
    space: Workspace, operation: Operation, triangle: Array, known: Array
) -> list[Array]:
    params, size = operation.params, triangle.shape[-1]
    # x a = b is solved as aᵀ xᵀ = bᵀ.
    is_left = params["left_side"]
    is_transposed = params["transpose_a"] == is_left
    is_lower = params["lower"] != is_transposed
    triangle, table = space.computed(triangle), _working_copy(space, known, size)
    columns = known.shape[-1 if is_left else -2]
    for s in _stack(space, table):
        a, x = _Matrix(triangle, s, is_transposed), _Matrix(table, s, not is_left)
        for step in space.range(table, 0, size):
            k = step if is_lower else size - 1 - step
            inverse = 1 if params["unit_diagonal"] else 1 / a[k, k]
            for j in space.range(table, 0, columns):
                x[k, j] = x[k, j] * inverse
            for i in space.range(table, *((k + 1, size) if is_lower else (0, k))):
                for j in space.range(table, 0, columns):
                    x[i, j] = x[i, j] - a[i, k] * x[k, j]
    return [table]


def _qr(space: Workspace, operation: Operation, matrix: Array) -> list[Array]:
    """Householder's reflections, applied to the matrix with an identity beside it."""
    code, (*stacked, rows, columns) = space.code, matrix.shape

    def augmented(index: Index) -> Entry:
        *s, i, j = index
        inside = matrix.at((*s, i, code.clamp(j, 0, columns - 1)))
        return code.select(j < columns, inside, code.convert(code.equal(i + columns, j), REAL))

    wide = Lazy.of([matrix], (*stacked, rows, columns + rows), REAL, augmented, 1)
    table = _working_copy(space, wide, 2 * columns)
    for s in _stack(space, table):
        a = _Matrix(table, s)

        def below(k: Entry, j: Entry, a: _Matrix = a) -> Entry:
            """The product of two columns, under the diagonal."""
            total = space.beside(table, (), REAL)
            for i in space.range(table, k + 1, rows):
                total.put((), total.at(()) + a[i, k] * a[i, j])
            return total.at(())

        for k in space.range(table, 0, min(rows - 1, columns)):
            top, rest = a[k, k], below(k, k)
            is_done, length = code.equal(rest, 0), code.apply("sqrt", top * top + rest)
            diagonal = code.select(code.bitcast(top, INDEX) < 0, length, -length)
            mirror = top - diagonal
            scale = code.select(is_done, 0, 1 / (diagonal * mirror))
            for j in space.range(table, k + 1, columns + rows):
                share = scale * (mirror * a[k, j] + below(k, j))
                a[k, j] = a[k, j] + share * mirror
                for i in space.range(table, k + 1, rows):
                    a[i, j] = a[i, j] + share * a[i, k]
            a[k, k] = code.select(is_done, top, diagonal)

    def q(index: Index) -> Entry:
        return table.at((*index[:-2], index[-1], columns + index[-2]))

    def r(index: Index) -> Entry:
        return code.select(index[-2] > index[-1], 0, table.at(index))

    shapes = [value.aval.shape for value in operation.outputs]
    return [Lazy.of([table], shapes[0], REAL, q, 0), Lazy.of([table], shapes[1], REAL, r, 0)]


RULES = {"lu": _lu, "cholesky": _cholesky, "triangular_solve": _triangular_solve, "qr": _qr}
RULES |= {"lu_pivots_to_permutation": _permutation}
