"""Whole functions, traced on every call and compiled once.

`jax.jit` knows a function by its identity. It recompiles for each new lambda, and it misses a
change to a global that the function reads, which is an everyday event in a notebook. Here a
function is known by the program that it traces to.
"""

from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import PyTree

from .folding import folded
from .marks import mark_p
from .primitive import Scan, scan_p
from .program import Program, Value, shapes, size_in_bytes, trace

# How many programs stay compiled. A sweep over more structures than this compiles each time.
_REMEMBERED = 1024


class Staged:
    """`function(shared, case)`, ready to be compiled for batches of cases.

    Attributes:
        result: The shapes of one case's result.
        bytes_per_case: A generous estimate of the memory that one case needs.
        work_per_case: A rough count of the scalar operations in one case's native loops.
    """

    def __init__(self, function: Callable[..., PyTree], shared: PyTree, case: PyTree) -> None:
        shared = jax.tree.map(_current, shared)
        program, captured, self.result, _ = trace(function, shared, case)
        self._program, constants = _optimised(_Fingerprinted(program))
        self._shared = [*constants, *map(_current, captured), *jax.tree.leaves(shared)]
        varying = self._program.depending_on(self._program.inputs[len(self._shared) :])
        self.bytes_per_case = max(size_in_bytes(varying & self._program.used()), 1)
        loops = [op.params["loop"] for op in self._program.operations if op.primitive is scan_p]
        self.work_per_case = sum(_work(loop) for loop in loops if loop.is_native)

    def batched(self, width: int) -> Callable[[PyTree], PyTree]:
        """The function of `width` stacked cases, spread over all devices if they share them evenly.

        On one device, several threads may call it at once.
        """
        devices = jax.devices() if width % jax.device_count() == 0 else jax.local_devices()[:1]
        mesh = Mesh(devices, ("cases",))
        structure = jax.tree.structure(self.result)
        executable = _compiled(self._program, len(self._shared), width, mesh)
        shared = _placed(self._shared, mesh, P())
        has_x64 = jax.config.read("jax_enable_x64")

        def evaluate(cases: PyTree) -> PyTree:
            with jax.enable_x64(has_x64):  # The setting may be local to the caller's thread.
                leaves = jax.tree.leaves(cases)
                results = executable(
                    shared, _placed(leaves, mesh, P("cases")) if mesh.size > 1 else leaves
                )
            return jax.tree.unflatten(structure, map(np.asarray, results))

        return evaluate

    def nudged(self, seed: int) -> "Staged":
        """The same function with its shared numbers a few roundings off."""
        generator, other = np.random.default_rng(seed), copy(self)

        def moved(leaf: Any) -> Any:
            if not jnp.issubdtype(dtype := jnp.result_type(leaf), jnp.floating):
                return leaf
            steps = generator.integers(-4, 5, np.shape(leaf))
            return (np.asarray(leaf) * (1 + steps * jnp.finfo(dtype).eps)).astype(dtype)

        other._shared = list(map(moved, self._shared))
        return other


def _work(loop: Scan) -> int:
    return loop.length * loop.step.work * prod(batch.size for batch in loop.batches)


def _current(array: Any) -> Any:
    """An array in JAX's present precision, which may have changed since it was made."""
    if not (isinstance(array, jax.Array) and isinstance(array.dtype, np.dtype)):
        return array
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    return array if dtype == array.dtype else np.asarray(array, dtype)


def _placed(leaves: list[Any], mesh: Mesh, spec: P) -> list[Any]:
    """Moving an array that is in place already would cost a tenth of a short sweep."""
    sharding = NamedSharding(mesh, spec)

    def is_in_place(leaf: Any) -> bool:
        return (
            mesh.size == 1 and isinstance(leaf, jax.Array) and leaf.devices() == sharding.device_set
        )

    return [leaf if is_in_place(leaf) else jax.device_put(leaf, sharding) for leaf in leaves]


@dataclass(unsafe_hash=True)
class _Fingerprinted:
    program: Program = field(compare=False)
    fingerprint: Hashable = field(init=False)

    def __post_init__(self) -> None:
        numbers: dict[Value, int] = {}

        def name(value: Value) -> Hashable:
            if value.constant is not None:
                return value.aval, value.constant.tobytes()
            return value.aval, numbers.setdefault(value, len(numbers))

        inputs = tuple(map(name, self.program.inputs))
        operations = tuple(
            (op.primitive, _hashable(op.params), *map(name, (*op.inputs, *op.outputs)))
            for op in self.program.operations
        )
        self.fingerprint = inputs, operations, tuple(map(name, self.program.outputs))


def _hashable(params: dict[str, Any]) -> Hashable:
    """The parameters as a key. Those that cannot be compared match nothing."""
    try:
        hash(items := tuple(params.items()))
    except TypeError:
        return object()
    return items


@lru_cache(maxsize=_REMEMBERED)
def _optimised(source: _Fingerprinted) -> tuple[Program, list[Any]]:
    bare = source.program.rewritten(lambda _, op: op.inputs if op.primitive is mark_p else None)
    return folded(bare)


@lru_cache(maxsize=_REMEMBERED)
def _compiled(program: Program, shared_count: int, width: int, mesh: Mesh) -> Any:
    shared = shapes(program.inputs[:shared_count])
    case = shapes(program.inputs[shared_count:])
    cases = [jax.ShapeDtypeStruct((width, *leaf.shape), leaf.dtype) for leaf in case]
    batch = jax.vmap(
        lambda shared, case: program(*shared, *case), (None, 0), axis_size=width // mesh.size
    )
    if mesh.size > 1:
        batch = jax.shard_map(
            batch, mesh=mesh, in_specs=(P(), P("cases")), out_specs=P("cases"), check_vma=False
        )
    everywhere = NamedSharding(mesh, P())
    spread = NamedSharding(mesh, P("cases"))
    options = {"xla_cpu_prefer_vector_width": 512} if jax.default_backend() == "cpu" else {}
    return (
        jax.jit(batch, in_shardings=(everywhere, spread), out_shardings=everywhere)
        .lower(shared, cases)
        .compile(options)
    )
