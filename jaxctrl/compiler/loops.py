"""`scan`, which makes a `Scan` from a Python function."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree

from .primitive import Scan
from .program import Program, Value, trace
from .rings import with_rings
from .scalar.printable import UnprintableError, printable
from .scalar.translate import RULES

_LARGEST_FOLDED = 144


def scan(
    step: Callable[[PyTree, Array], tuple[PyTree, PyTree]],
    carry: PyTree,
    length: int,
    saved: range | Sequence[range] | None = None,
    *,
    native: bool = True,
    guarded: bool = False,
) -> tuple[PyTree, PyTree]:
    """Run `carry, row = step(carry, index)`. Return the last carry and the rows of `saved` steps.

    Args:
        saved: One range of steps, or one for each leaf of the row.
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
        return carry, jax.tree.map(lambda row: row[np.asarray(saved, int)], rows)
    if isinstance(saved, range):
        saved = [saved] * len(jax.tree.leaves(traced.result[1]))
    prelude, body = hoisted(traced.program, len(traced.captured))
    loop = Scan(body, length, tuple(saved), (), native and is_printable(body), guarded)
    results = with_rings(loop, [*prelude(*traced.captured), *jax.tree.leaves(carry)])
    return jax.tree.unflatten(jax.tree.structure(traced.result), results)


def is_printable(step: Program) -> bool:
    try:
        printable(step)
    except UnprintableError:
        return False
    return True


def hoisted(step: Program, constant_count: int) -> tuple[Program, Program]:
    """The part of a step that is the same every time, and the step that takes its results."""
    unknown = step.depending_on(step.inputs)
    staying: set[Value] = set()
    for op in step.operations:
        largest = max(value.aval.size for value in (*op.inputs, *op.outputs))
        is_known = unknown.isdisjoint(op.inputs) and staying.issuperset(_variables(op.inputs))
        # The printer folds small constants, and spreads a number over an array at no cost.
        is_folded = is_known and largest <= _LARGEST_FOLDED and op.name in RULES
        if is_folded or (op.name == "broadcast_in_dim" and op.inputs[0].aval.size < largest):
            staying.update(op.outputs)
    return step.hoisted(constant_count, staying)


def _variables(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.constant is None]


def stayed_finite(start: PyTree, end: PyTree) -> Bool[Array, ""]:
    """Whether no array has turned NaN or infinite. One that began with such markers may keep them."""
    pairs: Any = zip(jax.tree.leaves(start), jax.tree.leaves(end), strict=True)
    kept = [
        jnp.isfinite(after).all() | ~jnp.isfinite(before).all()
        for before, after in pairs
        if jnp.issubdtype(after.dtype, jnp.inexact)
    ]
    return jnp.array(kept, bool).all()
