"""`scan`, which makes a `Scan` from a Python function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree

from .primitive import Scan
from .program import Operation, Program, Value, trace
from .rings import with_rings
from .scalar import elementwise, moves
from .scalar.arrays import is_small
from .scalar.printable import UnprintableError, has_scalar_type, printable

_ARITHMETIC = {*elementwise.RULES, *moves.RULES, "dot_general", "reduce_sum", "stop_gradient"}


def scan(
    step: Callable[[PyTree, Array], tuple[PyTree, PyTree]],
    carry: PyTree,
    length: int,
    saved: PyTree[range] | None = None,
    *,
    native: bool = True,
    guarded: bool = False,
) -> tuple[PyTree, PyTree]:
    """Run `carry, row = step(carry, index)`. Return the last carry and the rows of `saved` steps.

    Args:
        saved: One range of steps, or one for each part of the row.
        native: Compile the loop to C, unless something in it cannot be printed.
        guarded: Give a run whose carry turns non-finite the derivative zero, so that it cannot
            spoil a gradient summed over a batch.
    """
    saved = range(length) if saved is None else saved
    index = jax.ShapeDtypeStruct((), jnp.int32)
    traced = None if jax.config.jax_disable_jit else trace(step, carry, index)
    if traced is None or traced.has_effects:
        # Someone is debugging, with concrete values or with prints.
        carry, rows = jax.lax.scan(step, carry, jnp.arange(length, dtype=jnp.int32))
        kept = jax.tree.broadcast(saved, rows)
        return carry, jax.tree.map(lambda row, steps: row[np.asarray(steps, int)], rows, kept)
    ranges = jax.tree.leaves(jax.tree.broadcast(saved, traced.result[1]))
    prelude, body = hoisted(traced.program, len(traced.captured))
    loop = Scan(body, length, tuple(ranges), (), native and is_printable(body), guarded)
    results = with_rings(loop, [*prelude(*traced.captured), *jax.tree.leaves(carry)])
    return jax.tree.unflatten(jax.tree.structure(traced.result), results)


def in_64_bits(function: Callable[..., Array], *arguments: Array) -> Array:
    """The function's result, computed as widely as a native loop computes float32."""
    if jnp.result_type(*arguments) != jnp.float32:
        return function(*arguments)
    # As the carry, the arguments keep the work from moving out of the loop.
    return scan(lambda carry, _: (carry, function(*carry)), arguments, 1)[1][0]


def is_printable(step: Program) -> bool:
    try:
        printable(step)
    except UnprintableError:
        return False
    return True


def hoisted(step: Program, constant_count: int) -> tuple[Program, Program]:
    """What a step need only compute once, and the step that takes its results.

    Small arithmetic stays in the step. The scalar program moves that out by itself, and it can
    then see the zeros in it.
    """
    staying: set[Value] = set()
    for op in step.operations:
        largest = max(value.aval.size for value in (*op.inputs, *op.outputs))
        is_spread = op.name == "broadcast_in_dim" and op.inputs[0].aval.size < largest
        if is_spread or (op.name in _ARITHMETIC and _is_plain(op)):
            staying.update(op.outputs)
    return step.hoisted(constant_count, staying)


def _is_plain(op: Operation) -> bool:
    avals = [value.aval for value in (*op.inputs, *op.outputs)]
    return all(is_small(aval.shape) and has_scalar_type(aval.dtype) for aval in avals)


def stayed_finite(start: PyTree, end: PyTree) -> Bool[Array, ""]:
    """Whether no array has turned NaN or infinite. One that began so holds placeholders."""
    pairs: Any = zip(jax.tree.leaves(start), jax.tree.leaves(end), strict=True)
    kept = [
        jnp.isfinite(after).all() | ~jnp.isfinite(before).all()
        for before, after in pairs
        if jnp.issubdtype(after.dtype, jnp.inexact)
    ]
    return jnp.array(kept, bool).all()


def prepared(function: Callable[..., PyTree], *arguments: Any) -> Callable[..., PyTree]:
    """The function, with what does not depend on its arguments computed now.

    A loop then finds that work outside the branch in which the function is called.
    """
    if jax.config.jax_disable_jit:
        return function
    program, captured, result, has_effects = trace(function, *arguments)
    if not has_effects:
        prelude, program = hoisted(program, len(captured))
        captured = prelude(*captured)
    return lambda *x: jax.tree.structure(result).unflatten(program(*captured, *jax.tree.leaves(x)))
