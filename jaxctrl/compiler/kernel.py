"""A `Scan` as printed C, called through XLA's foreign function interface."""

import hashlib
import threading
from functools import cached_property
from math import ceil, prod
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..machine import core_count
from .c.lanes import LanePrinter
from .c.printer import Printer, type_name
from .c.toolchain import compiler
from .primitive import Scan, result_types
from .scalar.flow import Flow
from .scalar.loop import scalar_loop

# A short step waits for its own results, so it takes up to eight vectors of cases to keep a core
# busy. For each number of vectors, these are the most scalars that a step may have.
_INTERLEAVED = (8, 150), (4, 600), (2, 1500)
_MOST_SCRATCH = 16 << 20
# Less work than this, in scalar operations, is not worth waking another thread for.
_WORTH_SHARING = 1e6

# A library must stay loaded for as long as XLA may call it.
_libraries: dict[str, Any] = {}
_registering = threading.Lock()


class Source(NamedTuple):
    text: str
    memory: int
    """The bytes that it needs beside its results, apart from those of each worker."""
    scratch: int
    """The bytes that each worker needs."""


class Kernel:
    """A loop as C, with the choice of how many cases run together."""

    def __init__(self, loop: Scan) -> None:
        self.loop, self.cases = loop, prod(batch.size for batch in loop.batches)
        self._main, self._step, self._ports = scalar_loop(loop)
        # For each port, one bit for each batch that maps it.
        masks = [(*mapped, False, *loop.reached(mapped)) for _, mapped in loop.batches]
        self._mapped = {
            port: bits
            for port in self._ports
            if (bits := sum(mask[port.port or 0] << batch for batch, mask in enumerate(masks)))
        }
        self._flow = Flow(self._main, self._mapped)
        self._sources: dict[int, Source] = {}

    @cached_property
    def lanes(self) -> int:
        length = len(self._flow.needed & self._flow.varying)
        vectors = next((count for count, most in _INTERLEAVED if length <= most), 1)
        vector = compiler().vector_bytes // 8
        lanes = vectors * vector
        while lanes > vector and lanes * core_count() > self.cases:
            lanes //= 2
        while lanes > 1 and (lanes >= 2 * self.cases or self.source(lanes).scratch > _MOST_SCRATCH):
            lanes //= 2
        return lanes

    @cached_property
    def work(self) -> float:
        """About how many scalar operations a step takes."""
        return self._flow.work(self._step)

    @property
    def workers(self) -> int:
        tiles = ceil(self.cases / self.lanes)
        is_long = tiles * self.loop.length * self.work > _WORTH_SHARING
        return min(tiles, core_count()) if is_long else 1

    def source(self, lanes: int) -> Source:
        if lanes not in self._sources:
            self._sources[lanes] = self._printed(lanes)
        return self._sources[lanes]

    def _printed(self, lanes: int) -> Source:
        batches, flow = len(self.loop.batches), self._flow
        places = {port: f"place{bits}" for port, bits in self._mapped.items()}
        if lanes == 1:
            printer = Printer(flow, places)
        else:
            is_full = self.cases >= lanes
            whole = {
                port for port, bits in self._mapped.items() if is_full and bits == 2**batches - 1
            }
            printer = LanePrinter(flow, places, whole, lanes)
        ports = [port for port in self._ports if port in flow.needed]
        arguments = [f"{type_name(port.dtype)} *restrict {printer.name(port)}" for port in ports]
        arguments += [f"const Place place{bits}" for bits in sorted(set(self._mapped.values()))]
        sizes = f"(i32 *)ports[{len(self.loop.step.inputs) - 1}] + 2"
        given = [f"ports[{port.port}]" for port in ports]
        given += [
            f"placed({sizes}, BATCHES, {bits}, first, cases)"
            for bits in sorted(set(self._mapped.values()))
        ]
        body = list(printer.block(self._main))
        memory = 8 * len(self._ports) + 256
        settings = {"LANES": lanes, "BATCHES": batches, "PORTS": len(self._ports)}
        settings |= {"SCRATCH": printer.scratch, "JOB_BYTES": memory}
        lines = [
            *(f"#define {name} {value}" for name, value in settings.items()),
            _header("types.h"),
            *printer.tables,
            f"static void run({', '.join(['char *restrict scratch', *arguments])}) {{",
            *body,
            "}",
            "static void run_tile(void **ports, char *scratch, i64 first, i64 cases) {",
            f"run({', '.join(['scratch', *given])});",
            "}",
            _header("handler.h"),
        ]
        return Source("\n".join(lines), memory, printer.scratch)

    def registered(self) -> str:
        """Compile it, and return the name under which XLA knows it."""
        text = self.source(self.lanes).text
        name = f"jaxctrl_{hashlib.sha256(text.encode()).hexdigest()[:32]}"
        with _registering:
            if name not in _libraries:
                library = _libraries[name] = compiler().library(text, self.lanes > 1)
                jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library.handler), "cpu")
        return name

    def __call__(self, *operands: Array) -> list[Array]:
        loop, source, workers = self.loop, self.source(self.lanes), self.workers
        sizes = np.array([loop.length, workers, *(batch.size for batch in loop.batches)], np.int32)
        wanted = result_types(*map(jax.typeof, operands), loop=loop)
        shapes = [jax.eval_shape(_as_words, jax.ShapeDtypeStruct(x.shape, x.dtype)) for x in wanted]
        memory = jax.ShapeDtypeStruct((source.memory + workers * source.scratch,), np.uint8)
        call = jax.ffi.ffi_call(self.registered(), [*shapes, memory])
        results = call(*map(_as_words, operands), sizes)
        return [
            jax.random.wrap_key_data(result, impl="threefry2x32") if _is_key(like) else result
            for result, like in zip(results, wanted, strict=False)
        ]


def _header(name: str) -> str:
    return (Path(__file__).parent / "c" / name).read_text()


def _is_key(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _as_words(array: Array) -> Array:
    return jax.random.key_data(array) if _is_key(array) else array
