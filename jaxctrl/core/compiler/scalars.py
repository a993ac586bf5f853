"""Evaluate a program with each small array held as separate scalars.

XLA keeps scalars in registers, and makes a loop and a buffer of every array, however small. Here
a small array is a NumPy array of JAX scalars, so stacking and slicing cost nothing at run time.
In a batch, whatever differs between cases has one more axis at the end, its *lanes*. All
arithmetic then runs along contiguous lanes, which is what vector instructions need.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from .program import Operation

_LONGEST_AXIS = 12
_MOST_SCALARS = 32

ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp
    convert_element_type cos cosh div eq erf erf_inv erfc exp exp2 expm1 floor ge gt integer_pow
    is_finite le log log1p logistic lt max min mul ne neg nextafter not one_minus_square or pow rem
    round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt
    square sub tan tanh xor""".split()
)
REDUCTIONS: dict[str, Callable[..., Array]] = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}


def _pad(array: np.ndarray, fill: np.ndarray, *, padding_config: Any) -> np.ndarray:
    for axis, (before, after, between) in enumerate(padding_config):
        places = before + (between + 1) * np.arange(array.shape[axis])
        length = before + after + len(places) + between * max(len(places) - 1, 0)
        padded = np.broadcast_to(fill, (length, *np.delete(array.shape, axis))).copy()
        inside = (places >= 0) & (places < length)
        padded[places[inside]] = np.moveaxis(array, axis, 0)[inside]
        array = np.moveaxis(padded, 0, axis)
    return array


def _broadcast(array: np.ndarray, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    new = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(array, new), shape)


def _slice(array: np.ndarray, *, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return array[(*map(slice, start_indices, limit_indices, strides or [1] * array.ndim), ...)]


# Operations that only move entries, done by NumPy while tracing.
MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *arrays, dimension: np.concatenate(arrays, dimension),
    "copy": lambda array: array,
    "pad": _pad,
    "reshape": lambda a, *, new_sizes, dimensions, **_: a.transpose(
        dimensions or range(a.ndim)
    ).reshape(new_sizes),
    "rev": lambda array, *, dimensions: np.flip(array, dimensions) if dimensions else array,
    "slice": _slice,
    "split": lambda array, *, sizes, axis: np.split(array, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda array, *, dimensions: array.squeeze(dimensions),
    "stack": lambda *arrays, axis: np.stack(arrays, axis),
    "stop_gradient": lambda array: array,
    "tile": lambda array, *, reps: np.tile(array, reps),
    "transpose": lambda array, *, permutation: array.transpose(permutation),
    "unstack": lambda array, *, axis: [
        part.squeeze(axis) for part in np.split(array, array.shape[axis], axis)
    ],
}


def is_small(array: Any) -> bool:
    """Whether an array of this shape and type is held as scalars."""
    is_short = all(0 < length <= _LONGEST_AXIS for length in array.shape)
    return is_short and array.size <= _MOST_SCALARS and isinstance(array.dtype, np.dtype)


def is_split(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == object


def objects(items: Sequence[Any], shape: Sequence[int]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def split(array: Any, aval: Any) -> Any:
    """The array as scalars if it is small. `aval` has its shape without lanes."""
    if is_split(array) or not is_small(aval):
        return array
    if isinstance(array, np.ndarray) and array.ndim == aval.ndim:
        return objects(list(array.flat), aval.shape)
    if aval.ndim == 0:
        return objects([array], ())
    flat = lax.reshape(array, (aval.size, *array.shape[aval.ndim :]))
    return objects(
        [lax.index_in_dim(flat, i, keepdims=False) for i in range(aval.size)], aval.shape
    )


def join(array: Any) -> Array:
    """The inverse of `split`."""
    if not is_split(array):
        return array
    lanes = max((np.shape(scalar) for scalar in array.flat), key=len)
    if array.ndim == 0:
        return array.item()
    if all(isinstance(scalar, np.generic) for scalar in array.flat):
        return np.array(array.tolist())  # pyright: ignore[reportReturnType]
    entries = [_spread(scalar, (1, *lanes)) for scalar in array.flat]
    return lax.reshape(lax.concatenate(entries, 0), (*array.shape, *lanes))


def _spread(scalar: Any, shape: tuple[int, ...]) -> Array:
    return lax.broadcast_in_dim(scalar, shape, range(len(shape) - np.ndim(scalar), len(shape)))


def _pairwise(combine: Callable[..., Any], items: Sequence[Any]) -> Any:
    """Reduce as a tree, whose branches the processor can work on at once."""
    if len(items) == 1:
        return items[0]
    half = len(items) // 2
    return combine(_pairwise(combine, items[:half]), _pairwise(combine, items[half:]))


@dataclass
class Scalars:
    """The `apply` of a program. `guard(operation, function, *arrays)` emits what is left."""

    guard: Callable[..., list[Array]]
    _seen: dict[Any, tuple[Any, Any]] = field(default_factory=dict)

    def __call__(self, operation: Operation, *inputs: Any) -> list[Any]:
        arrays = [split(x, value.aval) for x, value in zip(inputs, operation.inputs, strict=True)]
        results = None
        if all(map(is_split, arrays)) and all(is_small(out.aval) for out in operation.outputs):
            results = self._on_scalars(operation, *arrays)
        if results is None:
            results = self._on_arrays(operation, *map(join, inputs))
        return [split(x, out.aval) for x, out in zip(results, operation.outputs, strict=True)]

    def _on_scalars(self, operation: Operation, *arrays: np.ndarray) -> list[Any] | None:
        name = operation.name
        params = operation.params
        shape = operation.outputs[0].aval.shape
        if name in MOVES:
            moved = MOVES[name](*arrays, **params)
            return moved if operation.primitive.multiple_results else [moved]
        if name in ELEMENTWISE:
            entries = zip(*(np.broadcast_to(array, shape).flat for array in arrays), strict=True)
            return [objects([self._scalar(operation, *entry) for entry in entries], shape)]
        if name in REDUCTIONS:
            axes, size = params["axes"], operation.outputs[0].aval.size
            groups = np.moveaxis(arrays[0], axes, range(-len(axes), 0)).reshape(size, -1)
            combine = partial(_on_lanes, REDUCTIONS[name])
            return [objects([_pairwise(combine, list(group)) for group in groups], shape)]
        if name == "iota":
            return [np.indices(shape, params["dtype"])[params["dimension"]]]
        if name == "dynamic_slice":
            return [_choose_window(arrays[0], arrays[1:], shape)]
        if name == "dynamic_update_slice":
            return [_write_window(arrays[0], arrays[1], arrays[2:])]
        return None

    def _scalar(self, operation: Operation, *scalars: Any) -> Any:
        if (folded := _folded(operation, *scalars)) is not None:
            return folded
        names = [(x.dtype, x.tobytes()) if isinstance(x, np.generic) else id(x) for x in scalars]
        key = (operation.name, repr(operation.params), *names)
        if key not in self._seen:
            result = _on_lanes(partial(self.guard, operation, operation.bind), *scalars)[0]
            self._seen[key] = result, scalars  # Holding the scalars keeps their ids in use.
        return self._seen[key][0]

    def _on_arrays(self, operation: Operation, *arrays: Any) -> list[Array]:
        ranks = [value.aval.ndim for value in operation.inputs]
        laned = [np.ndim(array) > rank for array, rank in zip(arrays, ranks, strict=True)]
        if not any(laned):
            return self.guard(operation, operation.bind, *arrays)
        lanes = arrays[laned.index(True)].shape[-1]

        def with_lanes(array: Any, rank: int, shape: tuple[int, ...]) -> Array:
            axes = [*range(rank), *[len(shape)] * (np.ndim(array) - rank)]
            return lax.broadcast_in_dim(array, (*shape, lanes), axes)

        # `vmap` would move the lanes to the front for these, and transpose whole tables to do so.
        shape, name = operation.outputs[0].aval.shape, operation.name
        if name in ELEMENTWISE:
            arrays = tuple(map(partial(with_lanes, shape=shape), arrays, ranks))
            return self.guard(operation, operation.bind, *arrays)
        if name == "dynamic_slice" and not any(laned[1:]):
            wider = operation._replace(params={"slice_sizes": (*shape, lanes)})
            return self.guard(operation, wider.bind, *arrays, jnp.zeros_like(arrays[1]))
        if name == "dynamic_update_slice" and not any(laned[2:]):
            base, update = (
                with_lanes(array, value.aval.ndim, value.aval.shape)
                for array, value in zip(arrays[:2], operation.inputs, strict=False)
            )
            corner = (*arrays[2:], jnp.zeros_like(arrays[2]))
            return self.guard(operation, operation.bind, base, update, *corner)
        axes = tuple(-1 if has_lanes else None for has_lanes in laned)
        return self.guard(operation, jax.vmap(operation.bind, axes, -1), *arrays)


def _on_lanes(function: Callable[..., Any], *scalars: Any) -> Any:
    lanes = max(map(np.shape, scalars), key=len)
    return function(*(x if np.shape(x) == lanes else _spread(x, lanes) for x in scalars))


_EXACT: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "and": np.bitwise_and,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _folded(operation: Operation, *scalars: Any) -> Any:
    """The result where it is known while tracing, as it is for constant indices and masks."""
    name = operation.name
    known = [isinstance(scalar, np.generic) for scalar in scalars]
    if all(known) and name in _EXACT and not any(operation.params.values()):
        with np.errstate(all="ignore"):
            return _EXACT[name](*scalars)
    if name == "select_n" and known[0]:
        return scalars[1 + int(scalars[0])]
    if name == "convert_element_type":
        dtype = operation.params["new_dtype"]
        if scalars[0].dtype == dtype:
            return scalars[0]
        if known[0] and scalars[0].dtype.kind in "biu":
            return scalars[0].astype(dtype)
    if name in ("add", "add_any"):
        for one, other in (scalars, scalars[::-1]):
            if isinstance(one, np.generic) and one == 0:
                return other
    return None


def _select(condition: Any, chosen: np.ndarray, other: np.ndarray) -> np.ndarray:
    if isinstance(condition, np.generic):
        return chosen if condition else other
    pairs = zip(chosen.flat, other.flat, strict=True)
    selected = [a if a is b else _on_lanes(lax.select, condition, a, b) for a, b in pairs]
    return objects(selected, chosen.shape)


def _choose_window(array: np.ndarray, corner: Sequence[np.ndarray], shape: Any) -> np.ndarray:
    """`dynamic_slice`, as a choice among all the windows. The corner is clamped."""
    for axis, (start, size) in enumerate(zip(corner, shape, strict=True)):
        chosen = array.take(range(size), axis)
        for i in range(1, array.shape[axis] - size + 1):
            chosen = _select(start.item() >= i, array.take(range(i, i + size), axis), chosen)
        array = chosen
    return array


def _write_window(array: np.ndarray, update: np.ndarray, corner: Sequence[np.ndarray]) -> Any:
    """`dynamic_update_slice`, as a choice among all the places that the update can go."""

    def written(place: tuple[slice, ...]) -> np.ndarray:
        axis = len(place)
        if axis == array.ndim:
            result = array.copy()
            result[(*place, ...)] = update
            return result
        size = update.shape[axis]
        chosen = written((*place, slice(0, size)))
        for i in range(1, array.shape[axis] - size + 1):
            chosen = _select(
                corner[axis].item() >= i, written((*place, slice(i, i + size))), chosen
            )
        return chosen

    return written(())
