"""Derivatives of a `Scan`.

The run stores its carry at every step. The tangent run is a second loop that reads those carries
and recomputes each step, and the reverse run is its transpose. A loop that is not native is
differentiated as the `lax.scan` that it is.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from math import ceil
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import jaxprs_in_params
from jax.interpreters import ad
from jaxtyping import Array

from . import plain
from .accumulation import adding_in_place
from .checkpoints import in_pieces
from .loops import hoisted, stayed_finite
from .primitive import Scan, pruned, scan_p
from .program import Program, Value, shapes, size_in_bytes, trace

# The most that one case may keep for its reverse pass, at each level of checkpoints.
_STORED_BYTES = 32 << 20
# Of a carried array above this size, a run stores only the entries that it reads.
_LARGEST_STORED = 32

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


def _axes(arrays: Any, mapped: Sequence[bool]) -> dict[int, int | None]:
    return {position: -1 if mapped[position] else None for position in arrays}


def _moved(loop: Scan, operands: Any) -> list[int]:
    """The results that these operands can move. A part's own clock, say, needs no derivative."""
    step = loop.step
    sources = {step.inputs[position] for position in operands}
    while True:
        reached = set(sources)
        for operation in step.operations:
            if operation.name != "stop_gradient" and not reached.isdisjoint(operation.inputs):
                reached.update(filter(_is_real, operation.outputs))
        more = {x for x, new in zip(loop.carry, step.outputs, strict=False) if new in reached}
        if more <= sources:
            return [i for i, x in enumerate((*loop.carry, *loop.rows)) if x in reached]
        sources |= more


class _Linearised(NamedTuple):
    """A step and its tangent, as one program with the same first inputs and outputs as the step."""

    program: Program
    captured: list[Any]
    varied: list[int]
    """The operands whose tangents are its last inputs."""
    moved: list[int]
    """The results whose tangents are its last outputs."""


def _linearised(loop: Scan, tangents: Sparse) -> _Linearised:
    first, moved = loop.constant_count, _moved(loop, tangents)
    inputs = shapes(loop.step.inputs)

    def both(point: Arrays, direction: Sparse) -> tuple[Arrays, Arrays]:
        def outputs(varied: Sparse) -> tuple[Arrays, Arrays]:
            results = list(map(jnp.asarray, loop.step(*_merge(dict(enumerate(point)), varied))))
            return [results[i] for i in moved], results

        _, linear, results = jax.linearize(outputs, {i: point[i] for i in direction}, has_aux=True)
        return results, linear(direction)

    while True:
        varied = sorted({*tangents, *(first + i for i in moved if i < loop.carry_count)})
        program, captured, _, _ = trace(both, inputs, {i: inputs[i] for i in varied})
        # A custom rule or a branch may stop a derivative that `_moved` expected to pass.
        sources = dict(zip(varied, program.inputs[-len(varied) :], strict=True))
        changes = dict(zip(moved, program.outputs[len(loop.step.outputs) :], strict=True))
        found = {i - first for i in tangents if i >= first}
        while True:
            carried = (first + i for i in found if i < loop.carry_count)
            reached = program.depending_on(sources[i] for i in (*tangents, *carried))
            if not (more := {i for i, x in changes.items() if x in reached} - found):
                break
            found |= more
        if found == set(moved):
            return _Linearised(program, captured, varied, moved)
        moved = sorted(found)


def _residuals(loop: Scan, linearised: _Linearised) -> list[Value]:
    """What the run must store for its tangent: carries, or what it reads of large ones."""
    program, first = linearised.program, len(linearised.captured) + loop.constant_count
    carry = program.inputs[first : first + loop.carry_count]
    tangent = program.computing(program.outputs[len(loop.step.outputs) :])
    linear = program.depending_on(program.inputs[-len(linearised.varied) :])
    large = {value for value in carry if value.aval.size > _LARGEST_STORED}
    changing = program.depending_on(program.inputs[first:])
    readings, searched = [], []
    for op in tangent.operations:
        if not large.isdisjoint(op.inputs) and linear.isdisjoint(op.inputs):
            large.update(value for value in op.outputs if value.aval.size > _LARGEST_STORED)
            readings += [value for value in op.outputs if value not in large]
        if _holds_while(op.name, op.params) and linear.isdisjoint(op.inputs):
            searched += [x for x in op.outputs if x in changing and x.aval.size <= _LARGEST_STORED]

    def stored(candidates: list[Value]) -> list[Value]:
        used = _given(tangent, candidates).used()
        return [value for value in (*carry, *candidates) if value in used]

    return min(
        stored(searched), stored(list(dict.fromkeys(searched + readings))), key=size_in_bytes
    )


def _holds_while(name: str, params: dict[str, Any]) -> bool:
    """What a search has found is stored, as finding it again may take long."""
    equations = (equation for jaxpr in jaxprs_in_params(params) for equation in jaxpr.eqns)
    return name == "while" or any(_holds_while(x.primitive.name, x.params) for x in equations)


def _given(program: Program, values: Sequence[Value]) -> Program:
    """The program without the operations that only lead to these values."""
    given = set(values)
    operations = tuple(
        op._replace(outputs=tuple(Value(x.aval) if x in given else x for x in op.outputs))
        for op in program.operations
    )
    return replace(program, operations=operations).computing(program.outputs)


def _push_forward(loop: Scan, operands: Sparse, tangents: Sparse) -> tuple[Sparse, Sparse]:
    if loop.batches:
        return _push_forward_batch(loop, operands, tangents)
    moved = _moved(loop, tangents)
    if not moved:
        return dict(enumerate(loop(*_merge(operands)))), {}
    linearised = _linearised(loop, tangents) if loop.is_native else None
    if linearised:
        residuals, moved = _residuals(loop, linearised), linearised.moved
    else:
        residuals = list(loop.step.depending_on(loop.carry))
    fitting = max(_STORED_BYTES // max(size_in_bytes(residuals), 1), 16)

    def run(varied: Sparse) -> tuple[Sparse, Arrays]:
        if loop.length <= fitting:
            results = plain.run(loop, *_merge(operands, varied))
        else:
            pieces = min(ceil(loop.length / fitting), fitting)
            results = in_pieces(loop, _merge(operands, varied), loop.length // pieces)
        return {i: results[i] for i in moved}, results

    if linearised and loop.length <= fitting:
        results, linear = _stored_run(loop, linearised, residuals, _merge(operands))
    else:
        _, linear, results = jax.linearize(run, {i: operands[i] for i in tangents}, has_aux=True)
    if loop.is_guarded:
        finite = stayed_finite(_merge(operands)[loop.constant_count :], results[: loop.carry_count])
        tangents = {position: jnp.where(finite, x, 0) for position, x in tangents.items()}
    return dict(enumerate(results)), linear(tangents)


def _push_forward_batch(loop: Scan, operands: Sparse, tangents: Sparse) -> tuple[Sparse, Sparse]:
    size, mapped = loop.batches[-1]

    def inner(operands: Sparse, tangents: Sparse) -> list[tuple[Sparse, ...]]:
        both = _push_forward(replace(loop, batches=loop.batches[:-1]), operands, tangents)
        return [
            tuple(
                {i: x for i, x in part.items() if loop.reached(mapped)[i] == is_mapped}
                for part in both
            )
            for is_mapped in (True, False)
        ]

    axes = _axes(operands, mapped), _axes(tangents, mapped)
    own, shared = jax.vmap(inner, axes, [-1, None], axis_size=size)(operands, tangents)
    return own[0] | shared[0], own[1] | shared[1]


def _stored_run(
    loop: Scan, linearised: _Linearised, residuals: list[Value], operands: Arrays
) -> tuple[Arrays, Callable[[Sparse], Sparse]]:
    """The loop's results, and the function from its operands' tangents to theirs."""
    program, captured, varied, moved = linearised
    count, first = len(loop.step.outputs), loop.constant_count
    inputs = program.inputs[: -len(varied)]
    step = replace(program.computing((*program.outputs[:count], *residuals)), inputs=inputs)
    saved = (*loop.saved, *[range(loop.length)] * len(residuals))
    results = replace(loop, step=step, saved=saved)(*captured, *operands)

    tangent = _given(program.computing(program.outputs[count:]), residuals)
    constants = inputs[: len(captured) + first]
    directions = program.inputs[-len(varied) :]
    tangent = replace(tangent, inputs=(*constants, *residuals, *directions, inputs[-1]))
    carried = [i for i in moved if i < loop.carry_count]

    def linear(tangents: Sparse) -> Sparse:
        def step(carry: Arrays, index: Array) -> Arrays:
            stored = [_row(rows, index) for rows in results[count:]]
            fixed = [tangents[i] for i in varied if i < first]
            return tangent.pasted(*captured, *operands[:first], *stored, *fixed, *carry, index)

        start = [tangents.get(first + i, jnp.zeros_like(operands[first + i])) for i in carried]
        saved = tuple(loop.saved[i - loop.carry_count] for i in moved[len(carried) :])
        return dict(zip(moved, _derived(step, start, loop.length, saved), strict=True))

    return results[:count], linear


def _derived(step: Callable[..., Arrays], start: Arrays, length: int, saved: tuple) -> Arrays:
    traced = trace(step, start, jax.ShapeDtypeStruct((), jnp.int32))
    prelude, body = hoisted(adding_in_place(traced.program), len(traced.captured))
    return Scan(body, length, saved)(*prelude(*traced.captured), *start)


def _pull_back(loop: Scan, known: Sparse, cotangents: Sparse) -> Sparse:
    """Transpose a loop that is linear in its carry and in the constants that are not `known`."""
    if loop.batches:
        return _pull_back_batch(loop, known, cotangents)
    wanted = tuple(i in cotangents for i in range(len(loop.step.outputs)))
    loop, is_used, is_kept = pruned(loop, wanted)
    operands = list(compress(range(len(is_used)), is_used))
    known = {i: known[old] for i, old in enumerate(operands) if old in known}
    results = compress(range(len(is_kept)), is_kept)
    cotangents = {i: cotangents[old] for i, old in enumerate(results) if old in cotangents}

    first, inputs = loop.constant_count, loop.step.inputs
    unknown = [i for i in range(len(inputs) - 1) if i >= first or i not in known]
    fixed = [inputs[i] for i in range(first) if i in known]
    reordered = replace(loop.step, inputs=(*fixed, inputs[-1], *(inputs[i] for i in unknown)))
    recomputed, linear = reordered.hoisted(len(fixed) + 1)
    totals = sum(i < first for i in unknown)

    def step(carry: Arrays, countdown: Array) -> Arrays:
        index = loop.length - 1 - countdown
        residuals = recomputed.pasted(*(known[i] for i in range(first) if i in known), index)
        seeds = carry[totals:] + [
            _saved_row(cotangents[loop.carry_count + i], steps, index)
            for i, steps in enumerate(loop.saved)
        ]
        pulled = jax.linear_transpose(
            lambda *varied: list(map(jnp.asarray, linear(*residuals, *varied))), *carry
        )(seeds)
        return [*map(jnp.add, carry[:totals], pulled), *pulled[totals:]]

    start = [jnp.zeros(inputs[i].aval.shape, inputs[i].aval.dtype) for i in unknown]
    start[totals:] = [cotangents.get(i, zeros) for i, zeros in enumerate(start[totals:])]
    pulled = _derived(step, start, loop.length, ())
    return {operands[i]: array for i, array in zip(unknown, pulled, strict=True)}


def _pull_back_batch(loop: Scan, known: Sparse, cotangents: Sparse) -> Sparse:
    size, mapped = loop.batches[-1]
    # A result that all cases share counts once.
    cotangents = {
        i: array
        if loop.reached(mapped)[i]
        else jnp.where(jnp.arange(size) == 0, array[..., None], 0)
        for i, array in cotangents.items()
    }
    inner = partial(_pull_back, replace(loop, batches=loop.batches[:-1]))
    pulled = jax.vmap(inner, (_axes(known, mapped), -1), -1, axis_size=size)(known, cotangents)
    return {i: array if mapped[i] else array.sum(-1) for i, array in pulled.items()}


def _saved_row(rows: Array, steps: range, index: Array) -> Array:
    if steps.start == 0 and steps.step == 1:
        return _row(rows, index)
    row, remainder = jnp.divmod(index - steps.start, steps.step)
    return jnp.where((row >= 0) & (remainder == 0), _row(rows, row), 0)


def _present(arrays: Sequence[Any], is_absent: Callable[[Any], bool]) -> Sparse:
    return {i: array for i, array in enumerate(arrays) if not is_absent(array)}


def _is_zero(derivative: Any) -> bool:
    return isinstance(derivative, ad.Zero) or derivative.dtype == jax.dtypes.float0


def _jvp(operands: Arrays, tangents: list[Any], *, loop: Scan) -> tuple[Arrays, list[Any]]:
    primals = dict(enumerate(map(jnp.asarray, operands)))
    results, changes = _push_forward(loop, primals, _present(tangents, _is_zero))
    return _merge(results), [
        changes[i] if i in changes else ad.Zero(jax.typeof(results[i]).to_tangent_aval())
        for i in range(len(results))
    ]


def _transpose(cotangents: list[Any], *operands: Any, loop: Scan) -> list[Array | None]:
    known, seeds = _present(operands, ad.is_undefined_primal), _present(cotangents, _is_zero)
    pulled = _pull_back(loop, known, seeds) if seeds else {}
    return [None if i in known else pulled.get(i) for i in range(len(operands))]


ad.primitive_jvps[scan_p] = _jvp
ad.primitive_transposes[scan_p] = _transpose
