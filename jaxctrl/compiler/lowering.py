"""Choosing how a `Scan` runs: as printed C on the CPU, or else as a real `lax.scan`."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

import jax
from jax.interpreters import mlir
from jaxtyping import Array

from . import plain
from .c.toolchain import CompilerError
from .kernel import Kernel
from .primitive import Scan, mesh_axes, mesh_of, result_types, scan_p
from .scalar.printable import UnprintableError

_GPU_UNROLL = 4


def _kernel(loop: Scan) -> Kernel | None:
    if loop.is_native and loop.length and all(batch.size for batch in loop.batches):
        try:
            kernel = Kernel(loop)
            kernel.registered()
            return kernel
        except UnprintableError:
            pass
        except CompilerError as error:
            warnings.warn(f"Loops run as a slower `lax.scan`, because {error}", stacklevel=1)
    return None


def _on_the_cpu(*operands: Array, loop: Scan) -> Sequence[Array]:
    types = list(map(jax.typeof, operands))
    axes, devices = mesh_axes(loop, types), mesh_of(types).shape
    batches = tuple(
        batch._replace(size=batch.size // prod(devices[name] for name in jax.tree.leaves(axis)))
        for batch, axis in zip(loop.batches, axes, strict=True)
    )
    if (kernel := _kernel(replace(loop, batches=batches))) is None:
        return _as_a_scan(*operands, loop=loop, unroll=1)
    if not any(axes):
        return kernel(*operands)
    # XLA cannot split a call of ours, so under an explicit mesh each device runs its own cases.
    layouts = [result.sharding.spec for result in result_types(*types, loop=loop)]
    return jax.shard_map(kernel, out_specs=layouts, check_vma=False)(*operands)


def _as_a_scan(*operands: Array, loop: Scan, unroll: int = _GPU_UNROLL) -> Sequence[Array]:
    types = list(map(jax.typeof, operands))
    run = partial(plain.run, loop, unroll=unroll if loop.is_native else 1)
    if not any(mesh_axes(loop, types)):
        return run(*operands)
    # JAX cannot batch every operation along an explicit mesh, so each device runs all the cases.
    layouts = [result.sharding.spec for result in result_types(*types, loop=loop)]
    return jax.sharding.reshard(run(*jax.sharding.reshard(operands, jax.P())), layouts)


mlir.register_lowering(scan_p, mlir.lower_fun(_as_a_scan))
mlir.register_lowering(scan_p, mlir.lower_fun(_on_the_cpu), platform="cpu")
