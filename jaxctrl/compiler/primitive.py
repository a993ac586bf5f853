"""The loop as a JAX primitive, with its rules for `vmap` and for unused outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, partial_eval
from jaxtyping import Array

from .program import Program, Value


class Batch(NamedTuple):
    """One `vmap` around the loop. Operands that it maps have its axis at the end."""

    size: int
    mapped: tuple[bool, ...]


@dataclass(frozen=True)
class Scan:
    """A loop over `step(*constants, *carry, index) -> (*carry, *rows)`.

    Attributes:
        saved: For each row, the steps over which it is stacked. They go on to the loop's end.
        batches: A result has a trailing axis for each that reaches it, the outermost `vmap` last.
        is_native: Whether to print it as C where that can be done.
        is_guarded: Whether a run whose carry turns non-finite has the derivative zero.
    """

    step: Program
    length: int
    saved: tuple[range, ...]
    batches: tuple[Batch, ...] = ()
    is_native: bool = True
    is_guarded: bool = False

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

    def reached(self, operands: tuple[bool, ...]) -> tuple[bool, ...]:
        """Which results depend on these operands."""
        return _reached(self.step, self.carry_count, operands)

    def __call__(self, *operands: Any) -> list[Array]:
        return scan_p.bind(*operands, loop=self)


@lru_cache(maxsize=256)
def _reached(step: Program, carry_count: int, operands: tuple[bool, ...]) -> tuple[bool, ...]:
    carry = step.inputs[-1 - carry_count : -1]
    sources = set(compress(step.inputs, operands))
    while True:
        reached = step.depending_on(sources)
        more = {old for old, new in zip(carry, step.outputs, strict=False) if new in reached}
        if more <= sources:
            return tuple(value in reached for value in (*carry, *step.outputs[carry_count:]))
        sources |= more


scan_p = Primitive("jaxctrl_scan")
scan_p.multiple_results = True


@scan_p.def_impl
@partial(jax.jit, static_argnames="loop")
def _run(*operands: Array, loop: Scan) -> list[Array]:
    return loop(*operands)


def result_types(*operands: Any, loop: Scan) -> list[Any]:
    leading = [()] * loop.carry_count + [(len(steps),) for steps in loop.saved]
    mesh, spread = mesh_of(operands), mesh_axes(loop, operands)
    types = []
    for i, (rows, value) in enumerate(zip(leading, (*loop.carry, *loop.rows), strict=True)):
        batches = [b for b, batch in enumerate(loop.batches) if loop.reached(batch.mapped)[i]]
        shape = (*rows, *value.aval.shape)
        axes = jax.P(*[None] * len(shape), *(spread[b] for b in batches))
        shape += tuple(loop.batches[b].size for b in batches)
        sharding = jax.NamedSharding(mesh, axes)
        types.append(jax.core.ShapedArray(shape, value.aval.dtype, sharding=sharding))
    return types


def mesh_of(operands: Sequence[Any]) -> Any:
    meshes = (operand.sharding.mesh for operand in operands if not operand.sharding.mesh.empty)
    return next(meshes, jax.sharding.get_abstract_mesh())


def mesh_axes(loop: Scan, operands: Sequence[Any]) -> list[Any]:
    """For each batch, the axis of an explicit mesh over which its cases are spread, or `None`."""
    axes = []
    for number, batch in enumerate(loop.batches):
        found = [
            operands[i].sharding.spec[-sum(later.mapped[i] for later in loop.batches[number:])]
            for i in compress(range(len(operands)), batch.mapped)
        ]
        axes.append(next(filter(None, found), None))
    return axes


def _batch(
    operands: Sequence[Array], axes: Sequence[int | None], *, loop: Scan
) -> tuple[list[Array], list[int | None]]:
    mapped = tuple(axis is not None for axis in axes)
    operands = [
        operand if axis is None else jnp.moveaxis(operand, axis, -1)
        for operand, axis in zip(operands, axes, strict=True)
    ]
    size = next(compress(operands, mapped)).shape[-1]
    results = replace(loop, batches=(*loop.batches, Batch(size, mapped)))(*operands)
    pairs = zip(results, loop.reached(mapped), strict=True)
    return results, [result.ndim - 1 if is_mapped else None for result, is_mapped in pairs]


@lru_cache(maxsize=256)
def pruned(loop: Scan, wanted: tuple[bool, ...]) -> tuple[Scan, list[bool], list[bool]]:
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
    smaller = replace(
        loop,
        step=replace(step, inputs=(*compress(step.inputs, operands), step.inputs[-1])),
        saved=tuple(compress(loop.saved, kept[loop.carry_count :])),
        batches=tuple(Batch(size, tuple(compress(x, operands))) for size, x in loop.batches),
    )
    return smaller, operands, kept


def _drop_unused(wanted: list[bool], *arguments: Any) -> tuple[list[bool], Any]:
    equation = arguments[-1]  # JAX 0.12 passes one more argument before it.
    if not any(wanted):
        return [False] * len(equation.invars), None
    loop, operands, results = pruned(equation.params["loop"], tuple(wanted))
    return list(operands), equation.replace(
        invars=list(compress(equation.invars, operands)),
        outvars=list(compress(equation.outvars, results)),
        params={"loop": loop},
    )


scan_p.def_abstract_eval(result_types)
batching.primitive_batchers[scan_p] = _batch
partial_eval.dce_rules[scan_p] = _drop_unused
