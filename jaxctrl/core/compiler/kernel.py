"""The loop that `scan` lowers to.

XLA's CPU runtime pays tens of nanoseconds for each operation unless it compiles a whole loop as
one kernel, and by itself it does that only for the very smallest bodies. A call can ask for it
with the attribute `xla_cpu_small_call`. Some operations fail to compile inside such a call, so
we ask only when the whole step is made of operations that are known to work.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil, prod
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import jaxpr_as_fun, jaxprs_in_params
from jax.interpreters import mlir
from jaxtyping import Array

from .primitive import Scan, result_types, scan_p
from .program import Operation, Value, size_in_bytes
from .scalars import ELEMENTWISE, MOVES, REDUCTIONS, Scalars, is_split, join, objects, split
from .simplify import simplified

# Cases that advance together on one core: enough to hide the latency of vector instructions.
LANES = 128
# From this size XLA may hand an operation to a library, which a kernel cannot call.
_LARGEST_IN_KERNEL = 4096
# Below this size it never splits one over threads, which a branch with one result cannot take.
_LARGEST_IN_BRANCH = 512
# A loop that cannot be one kernel shares its overheads among as many cases as fit in the cache.
_CACHE_BYTES = 1 << 20
_GPU_UNROLL = 4

_LOOKUPS = frozenset(("dynamic_slice", "dynamic_update_slice", "gather"))
_FITS_IN_KERNEL = {*ELEMENTWISE, *MOVES, *REDUCTIONS} | set(
    """argmax argmin bitcast_convert_type iota optimization_barrier random_bits random_fold_in
    random_seed random_split random_unwrap random_wrap threefry2x32""".split()
)
_CALLS = frozenset(("cond", "custom_jvp_call", "jit", "scan", "while", "xla_metadata_value"))
# XLA takes these for cheap, and would recompute them in every expression, and every lane.
_COSTLY = frozenset(("cos", "sin"))


def _separate_call(function: Callable[..., Any], *arrays: Any, **attributes: str) -> Any:
    # JAX 0.10 fails to link a call that ends in an operation split over threads. With a second
    # result it ends in a tuple instead.
    results = jax.jit(lambda *arrays: (function(*arrays), 0))(*arrays)
    marked: Any = set_xla_metadata(results, inlineable="false", **attributes)
    return marked[0]


def _touching(buffer: Any, function: Callable[..., Any], *arrays: Any) -> Any:
    """Read or write a buffer, in a call of its own if the buffer is large.

    XLA gives up on the single kernel when it sees two independent operations on large buffers,
    however little of them they touch. It does not look for them inside calls.
    """
    if np.size(buffer) < _LARGEST_IN_KERNEL:
        return function(*arrays)
    return _separate_call(function, *arrays)


def _guard(operation: Operation, function: Callable[..., Any], *arrays: Any) -> list[Array]:
    if operation.name in _COSTLY:
        return _separate_call(function, *arrays)
    if operation.name in _LOOKUPS:
        return _touching(arrays[0], function, *arrays)
    return function(*arrays)


def _fits_in_kernel(jaxpr: Any, in_branch: bool = False) -> bool:
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        avals = [variable.aval for variable in (*equation.invars, *equation.outvars)]
        if any(aval.dtype in (jnp.bfloat16, jnp.complex64, jnp.complex128) for aval in avals):
            return False
        if in_branch and any(aval.size >= _LARGEST_IN_BRANCH for aval in avals):
            return False
        if name in _CALLS:
            is_branch = in_branch or (name in ("cond", "while") and len(equation.outvars) == 1)
            fits = all(_fits_in_kernel(j, is_branch) for j in jaxprs_in_params(equation.params))
        elif name in _LOOKUPS:
            window = avals[1] if name == "dynamic_update_slice" else avals[-1]
            fits = window.size < _LARGEST_IN_KERNEL
        else:
            fits = name in _FITS_IN_KERNEL and all(a.size < _LARGEST_IN_KERNEL for a in avals)
        if not fits:
            return False
    return True


def _as_one_kernel(closed: Any, *arguments: Array) -> list[Array]:
    """Evaluate a jaxpr inside a call that has the hint.

    Up to JAX 0.11 the process aborts if such a call has a parameter that nothing in it reads. So
    a barrier keeps XLA from replacing parameters by constants, and an inner call reads them all.
    """

    def evaluate(consts: list[Array], arguments: list[Array]) -> list[Array]:
        return jax.core.eval_jaxpr(closed.jaxpr, consts, *arguments)

    operands = lax.optimization_barrier((list(closed.consts), arguments))
    return _separate_call(partial(_separate_call, evaluate), *operands, xla_cpu_small_call="true")


def _leaves(array: Any, value: Value, lanes: tuple[int, ...]) -> list[Array]:
    """A carried array as the buffers that hold it, each with all the lanes."""
    array = split(array, value.aval)
    parts, shape = (array.flat, ()) if is_split(array) else ([array], value.aval.shape)
    return [lax.broadcast_in_dim(part, (*shape, *lanes), range(np.ndim(part))) for part in parts]


def _from_leaves(leaves: list[Array], value: Value, lanes: tuple[int, ...]) -> Any:
    is_whole = leaves[0].ndim > len(lanes) or not isinstance(value.aval.dtype, np.dtype)
    return leaves[0] if is_whole else objects(leaves, value.aval.shape)


def _write_row(buffer: Array, row: Array, position: Array) -> Array:
    row = lax.broadcast_in_dim(row, (1, *buffer.shape[1:]), range(1, 1 + np.ndim(row)))
    return lax.dynamic_update_index_in_dim(buffer, row, position, 0, allow_negative_indices=False)


def _run_tile(
    loop: Scan, operands: Sequence[Array], lanes: tuple[int, ...], on_cpu: bool
) -> tuple[list[Array], bool]:
    """The results for one tile of cases, and whether its loop is one kernel."""
    guard = _guard if on_cpu else lambda _, function, *arrays: function(*arrays)
    touching = _touching if on_cpu else lambda _, function, *arrays: function(*arrays)
    count = loop.constant_count
    constants = [split(x, v.aval) for x, v in zip(operands[:count], loop.step.inputs, strict=False)]
    to_leaves = partial(_leaves, lanes=lanes)
    from_leaves = partial(_from_leaves, lanes=lanes)

    def step(index: Array, state: tuple[list[Any], list[Array]]) -> tuple[list[Any], list[Array]]:
        carry, buffers = state
        index = lax.convert_element_type(index, jnp.int32)
        carry = map(from_leaves, carry, loop.carry)
        results = loop.step(*constants, *carry, index, apply=Scalars(guard))
        # Every step writes to the row of the next saved step, which is the last to write there.
        positions = [lax.div(index + (s.step - 1 - s.start), np.int32(s.step)) for s in loop.saved]
        writes = zip(buffers, map(join, results[loop.carry_count :]), positions, strict=True)
        buffers = [touching(write[0], _write_row, *write) for write in writes]
        return list(map(to_leaves, results, loop.carry)), buffers

    buffers = [
        lax.empty((len(steps) + (steps.step > 1), *row.aval.shape, *lanes), row.aval.dtype)
        for row, steps in zip(loop.rows, loop.saved, strict=True)
    ]
    state = (list(map(to_leaves, operands[count:], loop.carry)), buffers)

    run = partial(lax.fori_loop, 0, loop.length, step, unroll=1 if on_cpu else _GPU_UNROLL)
    closed = jax.make_jaxpr(run)(state)
    leaves, structure = jax.tree.flatten(state)
    is_kernel = on_cpu and _fits_in_kernel(closed.jaxpr)
    leaves = _as_one_kernel(closed, *leaves) if is_kernel else jaxpr_as_fun(closed)(*leaves)
    carry, buffers = jax.tree.unflatten(structure, leaves)
    rows = [buffer[: len(steps)] for buffer, steps in zip(buffers, loop.saved, strict=True)]
    return [*map(join, map(from_leaves, carry, loop.carry)), *rows], is_kernel


def _run_in_tiles(
    loop: Scan, operands: Sequence[Array], width: int, on_cpu: bool
) -> tuple[list[Array], bool]:
    """The results for all cases, `width` at a time, and whether the loop is one kernel."""
    sizes = [batch.size for batch in loop.batches]
    count, lanes = prod(sizes), (width,) if width > 1 else ()
    if sizes == list(lanes):
        return _run_tile(loop, operands, lanes, on_cpu)
    is_kernel = False

    def tile(cases: Array) -> list[Array]:
        nonlocal is_kernel
        indices, chosen = jnp.unravel_index(cases, sizes), []
        for i, operand in enumerate(operands):
            mine = [index for index, b in zip(indices, loop.batches, strict=True) if b.mapped[i]]
            chosen.append(operand[..., *mine] if mine else operand)
        results, is_kernel = _run_tile(loop, chosen, lanes, on_cpu)
        return results

    def gathered(tiles: Array) -> Array:
        tiles = jnp.moveaxis(tiles, 0, -1 - len(lanes))
        shape = tiles.shape[: -1 - len(lanes)]
        return tiles.reshape(*shape, len(cases))[..., :count].reshape(*shape, *sizes)

    cases = np.minimum(np.arange(ceil(count / width) * width), count - 1)
    results = lax.map(tile, cases.reshape(-1, *lanes))
    return list(map(gathered, results)), is_kernel


def _widths(loop: Scan, count: int) -> list[int]:
    """How many cases to advance together on a CPU, in order of preference."""
    values = [out for operation in loop.step.operations for out in operation.outputs]
    changing = loop.step.depending_on(loop.step.inputs[loop.constant_count :])
    largest = max((value.aval.size for value in values if value in changing), default=1)
    vector = LANES
    while vector > 1 and vector * largest >= _LARGEST_IN_KERNEL:
        vector //= 2
    cached = max(_CACHE_BYTES // max(size_in_bytes(changing), 1), 1)
    return [ceil(count / ceil(count / width)) for width in (vector, 1, cached)]


def _lower(*operands: Array, loop: Scan, on_cpu: bool) -> list[Array]:
    step, captured = simplified(loop.step)
    unmapped = (False,) * len(captured)
    batches = tuple(batch._replace(mapped=unmapped + batch.mapped) for batch in loop.batches)
    loop = replace(loop, step=step, batches=batches)
    operands = (*captured, *operands)
    count = prod(batch.size for batch in batches)
    results: list[Array] = []
    if not count:
        return [jnp.zeros(result.shape, result.dtype) for result in result_types(loop=loop)]
    for width in _widths(loop, count) if on_cpu and count > 1 else [count]:
        results, is_kernel = _run_in_tiles(loop, operands, width, on_cpu)
        if is_kernel:
            break
    return results


mlir.register_lowering(scan_p, mlir.lower_fun(partial(_lower, on_cpu=False)))
mlir.register_lowering(scan_p, mlir.lower_fun(partial(_lower, on_cpu=True)), platform="cpu")
