"""`cond`, `while` and `scan` inside a step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..program import Operation, Program
from .arrays import Array, Stored, Unrolled, Workspace, working_type
from .code import Entry, Memory
from .moves import row

if TYPE_CHECKING:
    from .translate import Translator


class Carry:
    """Arrays that a loop or a branch overwrites: variables if they are small, or else memory."""

    def __init__(self, space: Workspace, tables: Sequence[Array]) -> None:
        self._space, self._tables = space, tables
        self._variables = {
            position: [space.code.variable(entry) for entry in table.entries.flat]
            for position, table in enumerate(tables)
            if isinstance(table, Unrolled)
        }
        self.memories: set[Memory] = {x.memory for x in tables if isinstance(x, Stored)}

    def read(self) -> list[Array]:
        code, arrays = self._space.code, list(self._tables)
        for position, variables in self._variables.items():
            like = arrays[position]
            arrays[position] = Unrolled(code, map(code.load, variables), like.shape, like.dtype)
        return arrays

    def write(self, results: Sequence[Array]) -> None:
        space, results = self._space, list(results)
        for position, table in enumerate(self._tables):
            result = results[position]
            if isinstance(result, Unrolled):
                for variable, entry in zip(
                    self._variables[position], result.entries.flat, strict=True
                ):
                    space.code.store(variable, 0, entry)
            elif isinstance(table, Stored) and getattr(result, "memory", None) is not table.memory:
                # Whatever still needs the old entries gets its own first.
                for later, other in enumerate(results[position:], position):
                    if table.memory in other.reads and not (
                        later == position and other.reads[table.memory]
                    ):
                        results[later] = space.copy(other)
                space.fill(table, results[position])


def _kept_operands(branches: Sequence[Program], space: Workspace) -> dict[int, int]:
    """For each large result that some branch leaves as it was, the operand that it comes from."""
    sources: dict[int, int] = {}
    for branch in branches:
        for position, value in enumerate(branch.outputs):
            is_kept = value in branch.inputs and not space.is_small(value.aval.shape)
            if is_kept and (operand := 1 + branch.inputs.index(value)) not in sources.values():
                sources.setdefault(position, operand)
    return sources


def overwritten(space: Workspace, operation: Operation) -> Sequence[int]:
    """The positions of the operands that become the results."""
    params = operation.params
    if operation.name == "cond":
        return list(_kept_operands(params["branches"], space).values())
    return range(params["constants"], params["constants"] + params["carried"])


def _cond(space: "Translator", operation: Operation, *operands: Array) -> list[Array]:
    branches, index = operation.params["branches"], operands[0].at(())
    sources = _kept_operands(branches, space)
    results = Carry(
        space,
        [
            operands[sources[position]]
            if position in sources
            else space.table(value.aval.shape, working_type(value.aval.dtype))
            for position, value in enumerate(operation.outputs)
        ],
    )
    index = space.code.clamp(index, 0, len(branches) - 1)
    for number, branch in enumerate(branches):
        with space.code.when(space.code.equal(index, number)):
            results.write(space.run(branch, operands[1:], results.memories))
    return results.read()


def _while(space: "Translator", operation: Operation, *operands: Array) -> list[Array]:
    test, body, count = (operation.params[name] for name in ("test", "body", "constants"))
    constants, carry = list(map(space.computed, operands[:count])), Carry(space, operands[count:])
    tested = len(test.inputs) - operation.params["carried"]

    def goes_on() -> Entry:
        return space.run(test, [*constants[:tested], *carry.read()])[0].at(())

    def advance() -> None:
        arguments = [*constants, *carry.read()][-len(body.inputs) :]
        carry.write(space.run(body, arguments, carry.memories))

    space.code.repeat(goes_on, advance)
    return carry.read()


def _scan(space: "Translator", operation: Operation, *operands: Array) -> list[Array]:
    params = operation.params
    count, carried, length = params["constants"], params["carried"], params["length"]
    constants = list(map(space.computed, operands[:count]))
    carry = Carry(space, operands[count : count + carried])
    stacks = [
        space.stored(value.aval.shape, working_type(value.aval.dtype))
        for value in operation.outputs[carried:]
    ]
    for counter in space.code.count(0, length) if length else ():
        position = np.int64(length - 1) - counter if params["reverse"] else counter
        rows = [row(array, position) for array in operands[count + carried :]]
        results = space.run(params["body"], [*constants, *carry.read(), *rows], carry.memories)
        for stack, result in zip(stacks, results[carried:], strict=True):
            write_row(space, stack, position, result)
        carry.write(results[:carried])
    return [*carry.read(), *stacks]


def write_row(space: Workspace, stack: Stored, position: Entry, array: Array) -> None:
    for index in space.entries_of(array):
        stack.put((position, *index), array.at(index))


RULES = {"cond": _cond, "scan": _scan, "while": _while}
