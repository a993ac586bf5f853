"""The scalar program of a whole `Scan`."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..primitive import Scan
from ..program import Program
from .arrays import LONGEST_AXIS, Stored, Unrolled, working_type
from .code import FLAG, INDEX, Block, Memory
from .control import Carry, write_row
from .printable import UnprintableError, printable
from .translate import TooLongError, Translator
from .zeros import ZeroFoldingCode

# Compile time grows faster than the text. So a step that comes out too long with arrays unrolled
# up to one length of axis is tried with the next, each with its limit on the scalars.
_ATTEMPTS = (LONGEST_AXIS, 30_000), (4, 60_000), (2, 120_000)
# So many cases fit in one vector for each core, which then waits as a single case does.
_FEW_CASES = 16


class ScalarLoop(NamedTuple):
    main: Block
    step: Block
    ports: list[Memory]
    """The operands, the loop's length, and the results."""


def scalar_loop(loop: Scan) -> ScalarLoop:
    step = printable(loop.step)
    is_batched = prod(batch.size for batch in loop.batches) > _FEW_CASES
    for limits in _ATTEMPTS:
        try:
            with np.errstate(all="ignore"):
                return _written(Translator(ZeroFoldingCode(is_batched), *limits), loop, step)
        except TooLongError:
            continue
    raise UnprintableError(f"more than {_ATTEMPTS[-1][1]:,} scalar operations")


def _written(space: Translator, loop: Scan, step: Program) -> ScalarLoop:
    code, ports = space.code, []

    def port(shape: tuple[int, ...], dtype: Any) -> Stored:
        working = working_type(dtype)
        stored = dtype if dtype == np.float32 else np.dtype("u1") if working == FLAG else working
        ports.append(Memory(stored, prod(shape), port=len(ports)))
        return Stored(code, ports[-1], shape, working)

    operands = [port(value.aval.shape, value.aval.dtype) for value in step.inputs[:-1]]
    length = code.convert(port((), np.dtype(np.int32)).at(()), INDEX)
    finals = [port(value.aval.shape, value.aval.dtype) for value in loop.carry]
    stacks = [port((1, *value.aval.shape), value.aval.dtype) for value in loop.rows]

    constants = [
        space.copy(array) if space.is_small(array.shape) else array
        for array in operands[: loop.constant_count]
    ]
    carry = Carry(space, list(map(space.copy, operands[loop.constant_count :])))
    body = code.block
    for counter in code.count(0, length):
        body = code.block
        index = Unrolled(code, [code.convert(counter, np.int32)], (), np.dtype(np.int32))
        results = space.run(step, [*constants, *carry.read(), index], carry.memories)
        for stack, steps, result in zip(stacks, loop.saved, results[len(finals) :], strict=True):
            if steps.start == 0 and steps.step == 1:
                write_row(space, stack, counter, result)
                continue
            since = counter - steps.start
            with code.when((since >= 0) & code.equal(code.apply("rem", since, steps.step), 0)):
                write_row(space, stack, since / steps.step, result)
        carry.write(results[: len(finals)])
    for final, array in zip(finals, carry.read(), strict=True):
        space.fill(final, array)
    return ScalarLoop(code.main, body, ports)
