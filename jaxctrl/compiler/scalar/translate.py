"""Turning the operations of a program into scalar code, one after the other."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from ..program import Operation, Program, Value
from . import control, elementwise, indexing, matrices, moves, random, reductions
from .arrays import Array, Stored, Unrolled, Workspace
from .code import Memory

RULES: dict[str, Callable[..., Any]] = {
    name: rule
    for module in (control, elementwise, indexing, matrices, moves, random, reductions)
    for name, rule in module.RULES.items()
}
_UPDATES = frozenset(("dynamic_update_slice", *indexing.SCATTERS))
# A longer recipe is stored, which also bounds Python's recursion.
_DEEPEST = 24


class TooLongError(Exception):
    """The scalar program has grown past its limit."""


@dataclass
class Translator(Workspace):
    most_scalars: int

    def run(
        self, program: Program, arguments: Sequence[Array], owned: Collection[Memory] = ()
    ) -> list[Array]:
        """The program's outputs. Of the memory behind its arguments it may overwrite `owned`."""
        uses = Counter(value for operation in program.operations for value in operation.inputs)
        uses.update(program.outputs)
        foreign = {memory for array in arguments for memory in array.reads} - set(owned)
        live: dict[Value, Array] = {}

        def keep(values: Sequence[Value], arrays: Sequence[Array]) -> None:
            for value, array in zip(values, arrays, strict=True):
                if uses[value]:
                    live[value] = self._kept(array, uses[value])

        def taken(value: Value) -> Array:
            if value.constant is not None:
                return self.constant(value.constant)
            uses[value] -= 1
            return live[value] if uses[value] else live.pop(value)

        keep(program.inputs, arguments)
        for operation in self._readers_first(program.operations):
            operands = list(map(taken, operation.inputs))
            for position in self._overwritten(operation):
                self._claim(position, operands, live, foreign)
            keep(operation.outputs, RULES[operation.name](self, operation, *operands))
            if self.code.size > self.most_scalars:
                raise TooLongError
        return list(map(taken, program.outputs))

    def _kept(self, array: Array, uses: int) -> Array:
        if self.is_small(array.shape):
            return array if isinstance(array, Unrolled) else self.copy(array)
        return self.computed(array) if uses > 1 or array.depth > _DEEPEST else array

    def _overwritten(self, operation: Operation) -> Sequence[int]:
        if operation.name in control.RULES:
            return control.overwritten(self, operation)
        return (0,) if operation.name in _UPDATES else ()

    def _claim(
        self, position: int, operands: list[Array], live: dict[Value, Array], foreign: set[Memory]
    ) -> None:
        """Make one operand a table that nothing else reads, in its own memory if that may be."""
        array = operands[position]
        if not isinstance(array, Stored) or array.memory in foreign or array.memory.is_fixed:
            operands[position] = self.copy(array)
            return
        for value, other in live.items():
            if array.memory in other.reads:
                live[value] = self.copy(other)
        for place, other in enumerate(operands):
            if place != position and array.memory in other.reads:
                operands[place] = self.copy(other)

    def _readers_first(self, operations: Sequence[Operation]) -> list[Operation]:
        """An order in which a large array is overwritten after its other uses, and so in place."""
        readers = Counter(value for operation in operations for value in set(operation.inputs))
        ordered: list[Operation] = []

        def must_wait(operation: Operation) -> bool:
            targets = (operation.inputs[position] for position in self._overwritten(operation))
            return any(readers[x] > 1 and not self.is_small(x.aval.shape) for x in targets)

        is_stuck = False
        while operations:
            waiting: list[Operation] = []
            awaited: set[Value] = set()
            for operation in operations:
                if is_stuck or (awaited.isdisjoint(operation.inputs) and not must_wait(operation)):
                    ordered.append(operation)
                    readers.subtract(set(operation.inputs))
                    is_stuck = False
                else:
                    waiting.append(operation)
                    awaited.update(operation.outputs)
            is_stuck, operations = len(waiting) == len(operations), waiting
        return ordered
