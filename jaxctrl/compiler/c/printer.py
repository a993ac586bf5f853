"""The scalar program as C. All names in it are made up here, so no text of the user's gets in."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..scalar.code import FLAG, Block, Entry, For, If, Memory, Scalar, Store, While
from ..scalar.flow import Flow

OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "neg": "-", "not": "~"}
OPERATORS |= {"and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>"}
OPERATORS |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
# On integers these must wrap around, which C promises for unsigned ones only.
WRAPPING = frozenset(("add", "sub", "mul", "neg", "shl"))

# Arrays live on the stack, where the compiler sees best what they overlap, up to these bytes.
_LARGEST_ON_STACK, _STACK = 4 << 10, 128 << 10
ALIGNMENT = 64


def type_name(dtype: np.dtype) -> str:
    return "flag" if dtype == FLAG else f"{dtype.kind}{8 * dtype.itemsize}"


def literal(number: Any) -> str:
    if number.dtype.kind == "f":
        if math.isfinite(number):
            text = float(number).hex()
        else:
            text = "-" * bool(np.signbit(number)) + (
                "NOT_A_NUMBER" if np.isnan(number) else "INFINITE"
            )
    else:
        text = f"{int(number)}" if abs(int(number)) < 2**31 else f"{int(number) % 2**64}u"
    return f"(({type_name(number.dtype)}){text})"


class Printer:
    """Prints the statements that a `Flow` finds needed.

    Attributes:
        tables: The declarations of constant tables.
        scratch: How many bytes the arrays take that are too large for the stack.
        places: For each port that differs between cases, the name of its `Place`.
    """

    def __init__(self, flow: Flow, places: dict[Memory, str]) -> None:
        self.flow, self.places = flow, places
        self.tables: list[str] = []
        self.scratch = self._stack = 0
        self._names: dict[Any, str] = {}

    def name(self, node: Any) -> str:
        """Numbered in the order of printing, so that equal programs give equal text."""
        if not isinstance(node, Scalar | Memory | If | While):
            return literal(node)
        if node not in self._names:
            name = self._names[node] = (
                f"{'m' if isinstance(node, Memory) else 'v'}{len(self._names)}"
            )
            if isinstance(node, Memory) and node.contents is not None:
                entries = ", ".join(map(literal, node.contents))
                self.tables.append(
                    f"static const {type_name(node.dtype)} {name}[] = {{{entries}}};"
                )
        return self._names[node]

    def type(self, node: Scalar | Memory) -> str:
        return type_name(node.dtype)

    def bytes(self, memory: Memory) -> int:
        return (memory.size or 1) * memory.dtype.itemsize

    def block(self, block: Block) -> Iterator[str]:
        needed = self.flow.needed
        for statement in block.statements:
            if isinstance(statement, Store):
                if statement.memory in needed:
                    yield self.store(statement)
            elif statement not in needed:
                continue
            elif isinstance(statement, Scalar):
                yield self.definition(statement)
            elif isinstance(statement, Memory):
                yield self.declaration(statement)
            elif isinstance(statement, For):
                yield from self.counted(statement)
            else:
                yield from (
                    self.repeated(statement)
                    if isinstance(statement, While)
                    else self.branch(statement)
                )

    def definition(self, scalar: Scalar) -> str:
        return f"const {self.type(scalar)} {self.name(scalar)} = {self.expression(scalar)};"

    def expression(self, scalar: Scalar) -> str:
        operation, kind = scalar.operation, self.type(scalar)
        if operation == "load":
            return self.element(*scalar.arguments)
        arguments = list(map(self.name, scalar.arguments))
        if operation == "select":
            return "{} ? {} : {}".format(*arguments)
        if operation == "convert":
            return f"({kind}){arguments[0]}"
        if operation == "bitcast":
            return f"BITS({type_name(scalar.arguments[0].dtype)}, {kind}, {arguments[0]})"
        if operation not in OPERATORS:
            return f"{function_name(scalar)}({', '.join(arguments)})"
        if operation in WRAPPING and scalar.dtype.kind in "iu":
            wide = "u64" if scalar.dtype.itemsize == 8 else "u32"
            return f"({kind})({applied(operation, [f'({wide}){x}' for x in arguments])})"
        is_negation = operation == "not" and scalar.dtype == FLAG
        return f"!{arguments[0]}" if is_negation else applied(operation, arguments)

    def element(self, memory: Memory, index: Entry | str, lane: str = "0") -> str:
        if memory.size is None:
            return self.name(memory)
        position = index if isinstance(index, str) else self.name(index)
        if place := self.places.get(memory):
            position = f"{position} * {place}.stride + {place}.offsets[{lane}]"
        return f"{self.name(memory)}[{position}]"

    def store(self, store: Store) -> str:
        return f"{self.element(store.memory, store.index)} = {self.name(store.value)};"

    def declaration(self, memory: Memory) -> str:
        kind, name, size = self.type(memory), self.name(memory), self.bytes(memory)
        if memory.size is None:
            return f"{kind} {name} = {{0}};"
        if size <= _LARGEST_ON_STACK and self._stack + size <= _STACK:
            self._stack += size
            return f"{kind} {name}[{max(memory.size, 1)}] ALIGNED;"
        start, self.scratch = self.scratch, self.scratch + -(-size // ALIGNMENT) * ALIGNMENT
        return f"{kind} *const {name} = ({kind} *)(scratch + {start});"

    def counted(self, loop: For) -> Iterator[str]:
        counter, start, stop = map(self.name, (loop.counter, loop.start, loop.stop))
        yield self.hint(loop)
        yield f"for (i64 {counter} = {start}; {counter} < {stop}; {counter}++) {{"
        yield from self.block(loop.body)
        yield "}"

    def hint(self, loop: For) -> str:
        has_branch = any(isinstance(statement, If) for statement in loop.body.statements)
        return "INDEPENDENT" if loop.is_independent and not has_branch else "ROLLED"

    def repeated(self, loop: While) -> Iterator[str]:
        yield "for (;;) {"
        yield from self.block(loop.test)
        yield f"if (!{self.name(loop.condition)}) break;"
        yield from self.block(loop.body)
        yield "}"

    def branch(self, branch: If, condition: str | None = None) -> Iterator[str]:
        condition = condition or self.name(branch.condition)
        yield f"if (RARELY({condition})) {{" if branch.is_rare else f"if ({condition}) {{"
        yield from self.block(branch.body)
        yield "}"


def applied(operation: str, arguments: list[str]) -> str:
    symbol = OPERATORS[operation]
    return f"{symbol}{arguments[0]}" if len(arguments) == 1 else f" {symbol} ".join(arguments)


def function_name(scalar: Scalar) -> str:
    return f"__builtin_{scalar.operation}{'f' * (scalar.dtype == np.float32)}"
