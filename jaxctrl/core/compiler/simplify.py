"""Small solves, products and indexing, rewritten as plain arithmetic.

LAPACK calls, scatters and sorts keep XLA from compiling a loop as one kernel, and on a 2 by 2
matrix the call costs far more than the arithmetic. A rule returns `None` to leave its operation
as it is.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from math import ceil, prod
from operator import and_
from typing import Any

import jax.numpy as jnp
from jax import core as jax_core
from jax import lax
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array

from . import matrices
from .matrices import Results
from .program import Operation, Program, shapes, trace
from .scalars import is_small

_LARGEST_PRODUCT = 4096
_LONGEST_SUM = 32
_MOST_WINDOWS = 16


def simplified(program: Program) -> tuple[Program, list[Array]]:
    """The program after these rules, and the arrays that it takes before its own inputs."""
    traced = trace(lambda *inputs: program(*inputs, apply=_apply), *shapes(program.inputs))
    return traced.program, traced.captured


def _simply(function: Callable[..., Any], *inputs: Any) -> Sequence[Any]:
    traced = trace(function, *inputs)
    return traced.program(*traced.captured, *inputs, apply=_apply)


def _apply(operation: Operation, *inputs: Any) -> Sequence[Any]:
    if operation.name == "cond" and not operation.params.get("branches_platforms"):
        branches = [partial(_simply, jaxpr_as_fun(b)) for b in operation.params["branches"]]
        return lax.switch(inputs[0], branches, *inputs[1:])
    rule = _RULES.get(operation.name)
    if rule is not None:
        rewritten = trace(lambda *arrays: rule(*arrays, **operation.params), *inputs)
        if rewritten.result is not None:
            return rewritten.program(*rewritten.captured, *inputs, apply=_apply)
    return operation.bind(*inputs)


def _call(parameter: str) -> Callable[..., Results]:
    """Evaluate a wrapped function. Its derivative rule has already done its work."""

    def rule(*inputs: Array, **params: Any) -> Results:
        jaxpr = params[parameter]
        return jax_core.eval_jaxpr(
            getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ()), *inputs
        )

    return rule


def _linear_solve(*inputs: Array, const_lengths: Any, jaxprs: Any) -> Results:
    first = const_lengths.matvec + const_lengths.vecmat
    constants = inputs[first : first + const_lengths.solve]
    return _call("solve")(*constants, *inputs[sum(const_lengths) :], solve=jaxprs.solve)


def _dot(
    left: Array, right: Array, *, dimension_numbers: Any, preferred_element_type: Any, **_: Any
) -> Results:
    if not left.dtype == right.dtype == (preferred_element_type or left.dtype) != jnp.bool_:
        return None

    def arranged(array: Array, summed: Sequence[int], shared: Sequence[int]) -> Array:
        free = [axis for axis in range(array.ndim) if axis not in (*summed, *shared)]
        return array.transpose(*summed, *shared, *free)

    left, right = map(arranged, (left, right), *dimension_numbers)
    summed = len(dimension_numbers[0][0])
    common = sum(len(axes[0]) for axes in dimension_numbers)
    if left.size * prod(right.shape[common:]) >= _LARGEST_PRODUCT:
        return None
    left_free = range(common, left.ndim)
    right_free = right.ndim - common
    left = jnp.expand_dims(left, range(left.ndim, left.ndim + right_free))
    product = left * jnp.expand_dims(right, left_free)
    return [lax.reduce_sum(product, range(summed)) if summed else product]


def _sum(array: Array, *, axes: Sequence[int], **_: Any) -> Results:
    """Shorten a long sum by adding blocks of it. XLA would make it a slow windowed reduction."""
    axis = max(axes, key=array.shape.__getitem__, default=None)
    if axis is None or array.shape[axis] <= _LONGEST_SUM or array.size >= _LARGEST_PRODUCT:
        return None
    length = array.shape[axis]
    width = length // ceil(length / _LONGEST_SUM)
    starts = range(0, length - width + 1, width)
    blocks = reduce(lax.add, (lax.slice_in_dim(array, i, i + width, axis=axis) for i in starts))
    rest = (
        [lax.slice_in_dim(array, starts[-1] + width, length, axis=axis)] if length % width else []
    )
    return [reduce(lax.add, (lax.reduce_sum(part, axes) for part in (blocks, *rest)))]


def _windows(
    operand: Array, indices: Array, axes: Sequence[int], sizes: Sequence[int]
) -> Iterator[tuple[list[Array], Array]]:
    """For each index of a gather or scatter: its window's corner, and whether the window fits."""
    for index in indices.reshape(-1, len(axes)):
        corner = [jnp.zeros((), indices.dtype)] * operand.ndim
        for axis, start in zip(axes, index, strict=True):
            corner[axis] = start
        fits = ((corner[a] >= 0) & (corner[a] <= operand.shape[a] - sizes[a]) for a in axes)
        yield corner, reduce(and_, fits)


def _has_few_windows(indices: Array, dimension_numbers: Any) -> bool:
    is_few = indices.size > 0 and prod(indices.shape[:-1]) <= _MOST_WINDOWS
    return is_few and not dimension_numbers.operand_batching_dims


def _window(operand: Array, corner: list[Array], sizes: Sequence[int]) -> Array:
    return lax.dynamic_slice(operand, corner, sizes, allow_negative_indices=False)


def _gather(
    operand: Array,
    indices: Array,
    *,
    dimension_numbers: Any,
    slice_sizes: Sequence[int],
    mode: Any,
    fill_value: Any,
    **_: Any,
) -> Results:
    if not (is_small(operand) and _has_few_windows(indices, dimension_numbers)):
        return None
    windows = []
    for corner, fits in _windows(operand, indices, dimension_numbers.start_index_map, slice_sizes):
        window = _window(operand, corner, slice_sizes)
        if mode == lax.GatherScatterMode.FILL_OR_DROP:
            window = jnp.where(fits, window, jnp.asarray(fill_value, window.dtype))
        windows.append(window.squeeze(dimension_numbers.collapsed_slice_dims))
    stacked = jnp.stack(windows).reshape(indices.shape[:-1] + windows[0].shape)
    offsets = range(indices.ndim - 1, stacked.ndim)
    return [jnp.moveaxis(stacked, offsets, dimension_numbers.offset_dims)]


def _scatter(combine: Callable[[Array, Array], Array]) -> Callable[..., Results]:
    def rule(
        operand: Array,
        indices: Array,
        updates: Array,
        *,
        dimension_numbers: Any,
        mode: Any,
        **_: Any,
    ) -> Results:
        if not (updates.size and _has_few_windows(indices, dimension_numbers)):
            return None
        inner = dimension_numbers.update_window_dims
        updates = jnp.moveaxis(updates, inner, range(-len(inner), 0))
        updates = updates.reshape(-1, *updates.shape[updates.ndim - len(inner) :])
        updates = jnp.expand_dims(updates, [1 + a for a in dimension_numbers.inserted_window_dims])
        axes = dimension_numbers.scatter_dims_to_operand_dims
        sizes = updates.shape[1:]
        windows = _windows(operand, indices, axes, sizes)
        for update, (corner, fits) in zip(updates, windows, strict=True):
            old = _window(operand, corner, sizes)
            new = combine(old, update)
            if mode != lax.GatherScatterMode.CLIP:
                new = jnp.where(fits, new, old)
            operand = lax.dynamic_update_slice(operand, new, corner, allow_negative_indices=False)
        return [operand]

    return rule


def _set(*arrays: Array, update_jaxpr: Any, **params: Any) -> Results:
    """`.at[].set`. With a function to update by, the same primitive is `.at[].apply`."""
    return _scatter(lambda _, new: new)(*arrays, **params) if update_jaxpr is None else None


_RULES: dict[str, Callable[..., Results]] = {
    "closed_call": _call("call_jaxpr"),
    "custom_jvp_call": _call("call_jaxpr"),
    "custom_vjp_call": _call("call_jaxpr"),
    "remat2": _call("jaxpr"),
    "custom_linear_solve": _linear_solve,
    "lu": matrices.lu,
    "cholesky": matrices.cholesky,
    "triangular_solve": matrices.triangular_solve,
    "dot_general": _dot,
    "reduce_sum": _sum,
    "gather": _gather,
    "scatter": _set,
    "scatter-add": _scatter(jnp.add),
    "sort": matrices.sort,
}
