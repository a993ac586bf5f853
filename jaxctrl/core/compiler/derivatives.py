"""Derivatives of `scan`.

The run stores its carry at every step. The tangent run is a second scan that reads those carries
and recomputes each step, and the reverse run is its transpose. A run whose carries would not fit
is cut into pieces, each of which is recomputed from its first carry when it is needed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil, prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad
from jaxtyping import Array

from .primitive import Scan, scan, scan_p, stayed_finite
from .program import Operation, Program, Value, shapes, size_in_bytes, trace

# The most that one case may keep for its reverse pass, at each level of checkpoints.
_STORED_BYTES = 32 << 20

Arrays = list[Array]
# Arrays by their position among a loop's operands or results. An absent derivative is zero.
Sparse = dict[int, Array]


def _is_real(value: Value) -> bool:
    return jnp.issubdtype(value.aval.dtype, jnp.inexact)


def _row(rows: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(rows, index, keepdims=False, allow_negative_indices=False)


def _merge(*parts: Sparse) -> Arrays:
    merged = {position: array for part in parts for position, array in part.items()}
    return [merged[position] for position in sorted(merged)]


def _axes(arrays: Sparse, mapped: Sequence[bool]) -> dict[int, int | None]:
    return {position: -1 if mapped[position] else None for position in arrays}


def _push_forward(loop: Scan, operands: Sparse, tangents: Sparse) -> tuple[Arrays, Sparse]:
    if loop.batches:
        size, mapped = loop.batches[-1]
        inner = partial(_push_forward, replace(loop, batches=loop.batches[:-1]))
        axes = (_axes(operands, mapped), _axes(tangents, mapped))
        return jax.vmap(inner, axes, out_axes=-1, axis_size=size)(operands, tangents)

    fitting = max(_STORED_BYTES // max(size_in_bytes(loop.carry), 1), 16)
    moved = _moved(loop, tangents)
    if loop.length <= fitting:
        results = _storing_carries(loop)(*_merge(operands))
        stored = len(loop.step.outputs)
        results, carries = results[:stored], results[stored:]
        tangents = _zero_if_diverged(loop, operands, results, tangents)
        return results, _tangent_run(loop, operands, carries, tangents, moved)

    def run(varied: Sparse) -> tuple[Sparse, Arrays]:
        pieces = min(ceil(loop.length / fitting), fitting)
        results = _in_pieces(loop, _merge(operands, varied), loop.length // pieces)
        return {i: results[i] for i in moved}, results

    _, linear, results = jax.linearize(run, {i: operands[i] for i in tangents}, has_aux=True)
    return results, linear(_zero_if_diverged(loop, operands, results, tangents))


def _moved(loop: Scan, tangents: Sparse) -> list[int]:
    """The results that these tangents can reach. A part's own clock, say, needs no derivative."""
    step = loop.step
    sources = {step.inputs[position] for position in tangents}
    while True:
        reached = set(sources)
        for operation in step.operations:
            if operation.name != "stop_gradient" and not reached.isdisjoint(operation.inputs):
                reached.update(filter(_is_real, operation.outputs))
        more = {x for x, new in zip(loop.carry, step.outputs, strict=False) if new in reached}
        if more <= sources:
            carried = [i for i, x in enumerate(loop.carry) if x in sources]
            return sorted({*carried, *(i for i, x in enumerate(step.outputs) if x in reached)})
        sources |= more


def _storing_carries(loop: Scan) -> Scan:
    step = replace(loop.step, outputs=(*loop.step.outputs, *loop.carry))
    return Scan(step, loop.length, (*loop.saved, *[range(loop.length)] * loop.carry_count))


def _zero_if_diverged(loop: Scan, operands: Sparse, results: Arrays, tangents: Sparse) -> Sparse:
    finite = stayed_finite(_merge(operands)[loop.constant_count :], results[: loop.carry_count])
    return {position: jnp.where(finite, tangent, 0) for position, tangent in tangents.items()}


def _tangent_run(
    loop: Scan, operands: Sparse, carries: Arrays, tangents: Sparse, moved: list[int]
) -> Sparse:
    first = loop.constant_count
    carried = [i for i in moved if i < loop.carry_count]
    recorded = [i for i in moved if i >= loop.carry_count]

    def step(carry: Sparse, index: Array) -> tuple[Sparse, Sparse]:
        point = operands | {first + i: _row(rows, index) for i, rows in enumerate(carries)}
        direction = tangents | {first + i: tangent for i, tangent in carry.items()}

        def outputs(varied: Sparse) -> Sparse:
            results = loop.step(*_merge(point, varied), index)
            return {i: jnp.asarray(results[i]) for i in moved}

        _, changes = jax.jvp(outputs, ({i: point[i] for i in direction},), (direction,))
        return {i: changes[i] for i in carried}, {i: changes[i] for i in recorded}

    start = {i: tangents.get(first + i, jnp.zeros_like(operands[first + i])) for i in carried}
    saved = [loop.saved[i - loop.carry_count] for i in recorded]
    final, rows = scan(step, start, loop.length, saved)
    return {**final, **rows}


def _in_pieces(loop: Scan, operands: Arrays, piece: int) -> Arrays:
    """The same results as the loop, computed in checkpointed pieces of `piece` steps."""
    constants = operands[: loop.constant_count]
    carry = operands[loop.constant_count :]
    count, rest = divmod(loop.length, piece)

    @partial(jax.checkpoint, static_argnums=2, prevent_cse=False)
    def run(carry: Arrays, offset: Array, length: int) -> tuple[Arrays, Arrays]:
        def step(carry: Arrays, index: Array) -> tuple[Arrays, Arrays]:
            results = loop.step(*constants, *carry, offset + index)
            return results[: loop.carry_count], results[loop.carry_count :]

        carry, rows = scan(step, carry, length)
        return carry, [
            jnp.take(row, _saved_from(offset, steps, piece), axis=0, mode="clip")
            for row, steps in zip(rows, loop.saved, strict=True)
        ]

    offsets = piece * np.arange(count + bool(rest), dtype=np.int32)
    carry, rows = lax.scan(lambda carry, offset: run(carry, offset, piece), carry, offsets[:count])
    if rest:
        carry, last = run(carry, jnp.asarray(offsets[-1]), rest)
        rows = [jnp.concatenate([a, b[None]]) for a, b in zip(rows, last, strict=True)]

    def select(rows: Array, steps: range) -> Array:
        slots = _saved_from(offsets[:, None], steps, piece)
        is_saved = (slots < piece) & (offsets[:, None] + slots < loop.length)
        rows = rows.reshape(prod(rows.shape[:2]), *rows.shape[2:])
        return rows[: len(steps)] if steps.step == 1 else rows[np.flatnonzero(is_saved)]

    return [*carry, *map(select, rows, loop.saved)]


def _saved_from(offset: Any, steps: range, piece: int) -> Any:
    """Where the saved steps fall in the piece that starts at `offset`. Some may lie beyond it."""
    return (steps.start - offset) % steps.step + np.arange(0, piece, steps.step)


def _pull_back(loop: Scan, known: Sparse, cotangents: Sparse) -> Sparse:
    """Transpose a loop that is linear in its carry and in the constants that are not `known`."""
    if loop.batches:
        size, mapped = loop.batches[-1]
        inner = partial(_pull_back, replace(loop, batches=loop.batches[:-1]))
        pulled = jax.vmap(inner, (_axes(known, mapped), -1), -1, axis_size=size)(known, cotangents)
        return {i: array if mapped[i] else array.sum(-1) for i, array in pulled.items()}

    first, inputs = loop.constant_count, loop.step.inputs[:-1]
    linear = {i: shape for i, shape in enumerate(shapes(inputs)) if i >= first or i not in known}
    outputs = sorted({*range(loop.carry_count), *cotangents})

    def step(carry: Sparse, countdown: Array) -> tuple[Sparse, None]:
        index = loop.length - 1 - countdown

        def forward(varied: Sparse) -> Arrays:
            results = loop.step(*_merge(known, varied), index)
            return [jnp.asarray(results[i]) for i in outputs]

        seeds = [
            carry[first + i]
            if i < loop.carry_count
            else _saved_row(cotangents[i], loop.saved[i - loop.carry_count], index)
            for i in outputs
        ]
        program, captured, _, _ = trace(jax.linear_transpose(forward, linear), seeds)
        totals = [carry[i] if i < first else None for i in linear]
        return dict(zip(linear, _added_to(totals, program, *captured, *seeds), strict=True)), None

    start = {i: jnp.zeros(shape.shape, shape.dtype) for i, shape in linear.items()}
    start |= {first + i: array for i, array in cotangents.items() if i < loop.carry_count}
    return scan(step, start, loop.length)[0]


def _saved_row(rows: Array, steps: range, index: Array) -> Array:
    if steps.step == 1:
        return _row(rows, index)
    row, remainder = jnp.divmod(index - steps.start, steps.step)
    return jnp.where(remainder == 0, _row(rows, row), 0)


def _added_to(totals: list[Array | None], program: Program, *arguments: Array) -> Arrays:
    """The program's outputs, each added to its total where it has one.

    Reading one entry of a table transposes to writing one entry into a table of zeros. Adding
    that entry straight to the total keeps the cost of a step independent of the table's size.
    """
    producers = {value: op for op in program.operations for value in op.outputs}
    everything = tuple(program.used())
    arrays = dict(zip(everything, replace(program, outputs=everything)(*arguments), strict=True))

    def is_zero(value: Value) -> bool:
        if (op := producers.get(value)) and op.name == "broadcast_in_dim":
            return is_zero(op.inputs[0])
        return value.constant is not None and not value.constant.any()

    def add(total: Array, value: Value) -> Array:
        if is_zero(value):
            return total
        op: Operation | None = producers.get(value)
        match op and op.name, op and op.inputs:
            case "add_any", (left, right):
                return add(add(total, left), right)
            case "reshape", (flat,) if op and op.params["dimensions"] is None:
                return add(total.reshape(flat.aval.shape), flat).reshape(total.shape)
            case "scatter-add", (base, *rest) if op:
                return op.bind(add(total, base), *map(arrays.get, rest))[0]
            case "dynamic_update_slice", (base, update, *start) if op and is_zero(base):
                start = [arrays[index] for index in start]
                old = lax.dynamic_slice(
                    total, start, update.aval.shape, allow_negative_indices=False
                )
                return op.bind(total, old + arrays[update], *start)[0]
        return total + arrays[value]

    return [
        arrays[value] if total is None else add(total, value)
        for total, value in zip(totals, program.outputs, strict=True)
    ]


def _present(arrays: Sequence[Any], is_absent: Callable[[Any], bool]) -> Sparse:
    return {i: array for i, array in enumerate(arrays) if not is_absent(array)}


def _is_zero(derivative: Any) -> bool:
    return isinstance(derivative, ad.Zero) or derivative.dtype == jax.dtypes.float0


def _jvp(operands: Arrays, tangents: list[Any], *, loop: Scan) -> tuple[Arrays, list[Any]]:
    primals = dict(enumerate(map(jnp.asarray, operands)))
    results, changes = _push_forward(loop, primals, _present(tangents, _is_zero))
    return results, [
        changes[i] if i in changes else ad.Zero(jax.typeof(result).to_tangent_aval())
        for i, result in enumerate(results)
    ]


def _transpose(cotangents: list[Any], *operands: Any, loop: Scan) -> list[Array | None]:
    known = _present(operands, ad.is_undefined_primal)
    pulled = _pull_back(loop, known, _present(cotangents, _is_zero))
    return [None if i in known else pulled[i] for i in range(len(operands))]


ad.primitive_jvps[scan_p] = _jvp
ad.primitive_transposes[scan_p] = _transpose
