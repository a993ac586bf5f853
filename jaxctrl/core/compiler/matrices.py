"""Factorisations and solves of small matrices, as plain arithmetic in place of LAPACK calls.

Each works on the whole matrix through masks. For the smallest, the loop over columns is written
out and the masks fold away; for the rest it stays a loop, which keeps compilation quick.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

_LARGEST = 16
_LARGEST_WRITTEN_OUT = 3

Results = Sequence[Array] | None


def _is_small_square(matrix: Array) -> bool:
    is_square = matrix.ndim == 2 and 0 < matrix.shape[0] == matrix.shape[1] <= _LARGEST
    return is_square and jnp.issubdtype(matrix.dtype, jnp.floating)


def _for_each_column(size: int, body: Callable[[Any, PyTree], PyTree], state: PyTree) -> PyTree:
    if size > _LARGEST_WRITTEN_OUT:
        return lax.fori_loop(0, size, body, state)
    for column in range(size):
        state = body(column, state)
    return state


def _at(array: Array, index: Any, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(array, index, axis, False, allow_negative_indices=False)


def lu(matrix: Array) -> Results:
    """Gaussian elimination with partial pivoting, which swaps the rows that LAPACK would."""
    if not _is_small_square(matrix):
        return None
    index = np.arange(len(matrix), dtype=np.int32)

    def eliminate(k: Any, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        matrix, pivots, order = state
        sizes = jnp.where(index >= k, abs(_at(matrix, k, 1)), -1)
        pivot = jnp.where(sizes == sizes.max(), index, index[-1]).min()

        def swapped(rows: Array) -> Array:
            is_k, is_pivot = (jnp.expand_dims(index == i, range(1, rows.ndim)) for i in (k, pivot))
            chosen = jnp.where(is_pivot, rows, 0).sum(0, dtype=rows.dtype)
            return jnp.where(is_k, chosen, jnp.where(is_pivot, _at(rows, k), rows))

        if not (isinstance(k, int) and k == index[-1]):
            matrix, order = swapped(matrix), swapped(order)
        row = _at(matrix, k)
        factors = _at(matrix, k, 1)[:, None] / jnp.where(_at(row, k) == 0, 1, _at(row, k))
        reduced = jnp.where(
            index > k, matrix - factors * row, jnp.where(index == k, factors, matrix)
        )
        pivots = jnp.where(index == k, pivot, pivots)
        return jnp.where(index[:, None] > k, reduced, matrix), pivots, order

    return _for_each_column(len(matrix), eliminate, (matrix, jnp.array(index), jnp.array(index)))


def cholesky(matrix: Array) -> Results:
    if not _is_small_square(matrix):
        return None
    index = np.arange(len(matrix))

    def eliminate(k: Any, matrix: Array) -> Array:
        column = _at(matrix, k, 1)
        column = jnp.where(index >= k, column * lax.rsqrt(_at(column, k)), 0)[:, None]
        return jnp.where(
            index > k, matrix - column * column.T, jnp.where(index == k, column, matrix)
        )

    factor = _for_each_column(len(matrix), eliminate, matrix)
    return [jnp.where(factor[-1, -1] > 0, factor, jnp.nan)]


def triangular_solve(
    a: Array,
    b: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
    **_: Any,
) -> Results:
    if not _is_small_square(a):
        return None
    if transpose_a == left_side:
        a, lower = a.T, not lower
    index = np.arange(len(a))[:, None]

    def substitute(step: Any, b: Array) -> Array:
        k = step if lower else len(a) - 1 - step
        column = _at(a, k, 1)
        solved = _at(b, k) if unit_diagonal else _at(b, k) / _at(column, k)
        is_open = index > k if lower else index < k
        return jnp.where(is_open, b - column[:, None] * solved, jnp.where(index == k, solved, b))

    solution = _for_each_column(len(a), substitute, b if left_side else b.T)
    return [solution if left_side else solution.T]


def sort(*arrays: Array, num_keys: int, **_: Any) -> Results:
    """Sort by integer keys, as the transpose of a solve does to invert its permutation."""
    keys = arrays[0]
    is_short = keys.ndim == 1 and 0 < len(keys) <= _LARGEST
    if not (is_short and num_keys == 1 and all(x.dtype.kind == "i" for x in arrays)):
        return None
    index = np.arange(len(keys))[:, None]
    is_before = (keys[:, None] < keys) | ((keys[:, None] == keys) & (index < index.T))
    is_placed = is_before.sum(0) == index
    return [jnp.where(is_placed, array, 0).sum(1, dtype=array.dtype) for array in arrays]
