"""`scan` as a JAX primitive, with its rules for `vmap` and for unused outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, partial_eval
from jaxtyping import Array, Bool, PyTree

from .program import Program, Value, trace


class Batch(NamedTuple):
    """One `vmap` around the loop. Operands that it maps have its axis at the end."""

    size: int
    mapped: tuple[bool, ...]


@dataclass(frozen=True)
class Scan:
    """A loop over `step(*constants, *carry, index) -> (*carry, *rows)`.

    Each row is stacked over the steps in its entry of `saved`. Results have one trailing axis
    for each of the `batches`, the outermost `vmap` last.
    """

    step: Program
    length: int
    saved: tuple[range, ...]
    batches: tuple[Batch, ...] = ()

    @property
    def carry_count(self) -> int:
        return len(self.step.outputs) - len(self.saved)

    @property
    def constant_count(self) -> int:
        return len(self.step.inputs) - self.carry_count - 1

    @property
    def carry(self) -> tuple[Value, ...]:
        return self.step.inputs[self.constant_count : -1]

    @property
    def rows(self) -> tuple[Value, ...]:
        return self.step.outputs[self.carry_count :]

    def __call__(self, *operands: Any) -> list[Array]:
        return scan_p.bind(*operands, loop=self)


scan_p = Primitive("jaxctrl_scan")
scan_p.multiple_results = True


def scan(
    step: Callable[[PyTree, Array], tuple[PyTree, PyTree]],
    carry: PyTree,
    length: int,
    saved: range | Sequence[range] | None = None,
) -> tuple[PyTree, PyTree]:
    """Run `carry, row = step(carry, index)`. Return the last carry and the rows of `saved` steps.

    `saved` is one range of steps, or one for each leaf of the row. A run whose carry turns
    non-finite has the derivative zero, so that it cannot spoil a gradient summed over a batch.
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
    prelude, body = _hoisted(traced.program, len(traced.captured))
    results = Scan(body, length, tuple(saved))(*prelude(*traced.captured), *jax.tree.leaves(carry))
    return jax.tree.unflatten(jax.tree.structure(traced.result), results)


def stayed_finite(start: PyTree, end: PyTree) -> Bool[Array, ""]:
    """Whether no number has turned NaN or infinite. A marker that began infinite may stay so."""
    pairs = zip(jax.tree.leaves(start), jax.tree.leaves(end), strict=True)
    kept = [
        (jnp.isfinite(b) | (a == b)).all() for a, b in pairs if jnp.issubdtype(b.dtype, jnp.inexact)
    ]
    return jnp.array(kept, bool).all()


def _hoisted(step: Program, constant_count: int) -> tuple[Program, Program]:
    """The part of a step that is the same every time, and the step that takes its results."""
    constants = step.inputs[:constant_count]
    varying = step.inputs[constant_count:]
    fixed = step.depending_on(constants) - step.depending_on(varying)
    body = tuple(op for op in step.operations if fixed.isdisjoint(op.outputs))
    read = (*(value for operation in body for value in operation.inputs), *step.outputs)
    results = tuple(dict.fromkeys(value for value in read if value in fixed))
    prelude = replace(step.computing(results), inputs=constants)
    return prelude, Program((*results, *varying), body, step.outputs)


@scan_p.def_impl
@partial(jax.jit, static_argnames="loop")
def _run(*operands: Array, loop: Scan) -> list[Array]:
    return loop(*operands)


def result_types(*_operands: Any, loop: Scan) -> list[Any]:
    cases = tuple(batch.size for batch in loop.batches)
    leading = [()] * loop.carry_count + [(len(steps),) for steps in loop.saved]
    return [
        jax.core.ShapedArray((*rows, *value.aval.shape, *cases), value.aval.dtype)
        for rows, value in zip(leading, (*loop.carry, *loop.rows), strict=True)
    ]


def _batch(
    operands: Sequence[Array], axes: Sequence[int | None], *, loop: Scan
) -> tuple[list[Array], list[int]]:
    mapped = tuple(axis is not None for axis in axes)
    operands = [
        operand if axis is None else jnp.moveaxis(operand, axis, -1)
        for operand, axis in zip(operands, axes, strict=True)
    ]
    size = next(compress(operands, mapped)).shape[-1]
    results = replace(loop, batches=(*loop.batches, Batch(size, mapped)))(*operands)
    return results, [result.ndim - 1 for result in results]


@lru_cache(maxsize=256)
def _pruned(loop: Scan, wanted: tuple[bool, ...]) -> tuple[Scan, list[bool], list[bool]]:
    """The loop that computes only the wanted results, with the operands and results it keeps."""
    kept = list(wanted)
    while True:
        step = loop.step.computing(compress(loop.step.outputs, kept))
        used = step.used()
        carried = [keep or value in used for keep, value in zip(kept, loop.carry, strict=False)]
        if carried == kept[: loop.carry_count]:
            break
        kept[: loop.carry_count] = carried
    operands = [value in used for value in step.inputs[: loop.constant_count]] + carried
    pruned = Scan(
        replace(step, inputs=(*compress(step.inputs, operands), step.inputs[-1])),
        loop.length,
        tuple(compress(loop.saved, kept[loop.carry_count :])),
        tuple(Batch(size, tuple(compress(mapped, operands))) for size, mapped in loop.batches),
    )
    return pruned, operands, kept


def _drop_unused(wanted: list[bool], *arguments: Any) -> tuple[list[bool], Any]:
    equation = arguments[-1]  # JAX 0.12 passes one more argument before it.
    if not any(wanted):
        return [False] * len(equation.invars), None
    loop, operands, results = _pruned(equation.params["loop"], tuple(wanted))
    return list(operands), equation.replace(
        invars=list(compress(equation.invars, operands)),
        outvars=list(compress(equation.outvars, results)),
        params={"loop": loop},
    )


scan_p.def_abstract_eval(result_types)
batching.primitive_batchers[scan_p] = _batch
partial_eval.dce_rules[scan_p] = _drop_unused
