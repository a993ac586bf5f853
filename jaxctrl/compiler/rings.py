"""Long delay lines as rings.

A state that drops its first row and gains a last one in every step costs its whole length each
time. Kept as a ring, with the step's number as the position, it costs one row.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .primitive import Scan
from .program import Operation, Program, Value, Writer

_SHORTEST = 13


def with_rings(loop: Scan, operands: list[Any]) -> list[Array]:
    """The loop's results."""
    step, index = loop.step, loop.step.inputs[-1]
    lines = [
        i
        for i, pair in enumerate(zip(loop.carry, step.outputs, strict=False))
        if _is_line(step, *pair)
    ]
    if not lines:
        return loop(*operands)
    rings = {loop.carry[i] for i in lines}
    shifts = {step.outputs[i]: loop.carry[i] for i in lines}

    def rewrite(writer: Writer, op: Operation) -> Any:
        if op.outputs[0] in shifts:
            return writer.function(_written, shifts[op.outputs[0]], op.inputs[1], index)
        if op.name == "slice" and op.inputs[0] in rings and op.outputs[0].aval.shape[0] == 1:
            return writer.function(partial(_read, **op.params), op.inputs[0], index)
        if op.name == "dynamic_slice" and op.inputs[0] in rings:
            return writer.function(partial(_read_at, **op.params), index, *op.inputs)
        return None

    step = step.rewritten(rewrite)
    results = replace(loop, step=step.computing(step.outputs))(*operands)
    for i in lines:
        results[i] = jnp.roll(results[i], -loop.length, axis=0)
    return results


def _is_line(step: Program, old: Value, new: Value) -> bool:
    """Whether `new` is `concatenate([old[1:], row])`, and the step reads single rows of `old`."""
    if not old.aval.shape or old.aval.shape[0] < _SHORTEST or old in step.outputs:
        return False
    join = step.producers().get(new)
    if not (join and join.name == "concatenate" and len(join.inputs) == 2):
        return False
    cuts = [op for op in step.operations if old in op.inputs]
    if not all(map(_is_cut, cuts)):
        return False
    long = [op for op in cuts if op.outputs[0].aval.shape[0] != 1]
    if [op.outputs for op in long] != [join.inputs[:1]] or join.params["dimension"] != 0:
        return False
    uses = [*step.outputs, *(value for op in step.operations for value in op.inputs)]
    is_shift = long[0].params["start_indices"][0] == 1 and join.inputs[1].aval.shape[0] == 1
    return is_shift and uses.count(new) == uses.count(join.inputs[0]) == 1


def _written(ring: Array, row: Array, index: Array) -> Array:
    position = lax.rem(index, jnp.int32(len(ring)))
    return lax.dynamic_update_slice_in_dim(ring, row, position, 0, allow_negative_indices=False)


def _is_cut(op: Operation) -> bool:
    if op.name == "dynamic_slice":
        return op.params["slice_sizes"][0] == 1
    return op.name == "slice" and set(op.params["strides"] or [1]) == {1}


def _read(ring: Array, index: Array, *, start_indices: Any, limit_indices: Any, **_: Any) -> Array:
    row = _row(ring, index, start_indices[0])
    return lax.slice(row, (0, *start_indices[1:]), (1, *limit_indices[1:]))


def _read_at(index: Array, ring: Array, first: Array, *starts: Array, slice_sizes: Any) -> Array:
    row = _row(ring, index, jnp.clip(first, 0, len(ring) - 1).astype(jnp.int32))
    return lax.dynamic_slice(row, (0 * first, *starts), slice_sizes, allow_negative_indices=False)


def _row(ring: Array, index: Array, number: Any) -> Array:
    position = lax.rem(lax.rem(index, jnp.int32(len(ring))) + number, jnp.int32(len(ring)))
    return lax.dynamic_slice_in_dim(ring, position, 1, allow_negative_indices=False)
