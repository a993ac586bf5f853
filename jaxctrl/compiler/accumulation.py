"""Adding to a large array in place.

Reading one entry of a table transposes to writing one entry into a table of zeros, which is then
added to a total. Adding that entry straight to the total keeps the cost of a step independent of
the table's size.
"""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .program import Operation, Program, Value, Writer

_SMALLEST = 32


def adding_in_place(program: Program) -> Program:
    producers: dict[Value, Operation] = {}
    seen = 0

    def is_zero(value: Value) -> bool:
        if (op := producers.get(value)) and op.name == "broadcast_in_dim":
            return is_zero(op.inputs[0])
        return value.constant is not None and not value.constant.any()

    def is_sparse(value: Value) -> bool:
        op = producers.get(value)
        if op and op.name == "dynamic_update_slice":
            return is_zero(op.inputs[0])
        if op and (op.name == "scatter-add" or _is_plain_reshape(op)):
            return is_sparse(op.inputs[0])
        return is_zero(value)

    def added(writer: Writer, total: Value, sparse: Value) -> Value:
        if is_zero(sparse):
            return total
        op = producers[sparse]
        base, *rest = op.inputs
        if op.name == "dynamic_update_slice":
            return writer.function(_added_at, total, *rest)[0]
        if op.name == "reshape":
            (total,) = writer.function(lambda x: jnp.reshape(x, base.aval.shape), total)
        return writer.operation(op, added(writer, total, base), *rest)[0]

    def rewrite(writer: Writer, op: Operation) -> Any:
        nonlocal seen
        producers.update((x, made) for made in writer.operations[seen:] for x in made.outputs)
        seen = len(writer.operations)
        if op.name not in ("add", "add_any") or op.outputs[0].aval.size < _SMALLEST:
            return None
        for total, other in (op.inputs, op.inputs[::-1]):
            if is_sparse(other) and total.aval.shape == other.aval.shape:
                return [added(writer, total, other)]
        return None

    program = program.rewritten(rewrite)
    return program.computing(program.outputs)


def _is_plain_reshape(op: Operation) -> bool:
    return op.name == "reshape" and op.params["dimensions"] is None


def _added_at(total: Array, update: Array, *corner: Array) -> Array:
    old = lax.dynamic_slice(total, corner, update.shape, allow_negative_indices=False)
    return lax.dynamic_update_slice(total, old + update, corner, allow_negative_indices=False)
