"""The scalar program for several cases at once, with one lane of a vector for each.

Only what differs between the cases gets lanes, so a clock or a reference is computed once. Where
the cases disagree about a branch or a loop, all go through it, and a mask keeps the others from
storing anything.
"""

from collections.abc import Iterator

from ..scalar.code import COMPARISONS, FLAG, Entry, For, If, Memory, Scalar, Store, While
from ..scalar.flow import Flow
from .printer import OPERATORS, WRAPPING, Printer, applied, function_name, type_name

# The functions of libm that processors have vector instructions for.
_ON_VECTORS = {"sqrt": "sqrt", "fabs": "abs", "floor": "floor", "ceil": "ceil", "rint": "roundeven"}


class LanePrinter(Printer):
    """`contiguous` are the ports in which the cases of a tile lie next to each other."""

    def __init__(
        self, flow: Flow, places: dict[Memory, str], contiguous: set[Memory], lanes: int
    ) -> None:
        super().__init__(flow, places)
        self._contiguous, self._lanes = contiguous, lanes
        self._masks: list[str] = []

    def varies(self, node: Entry) -> bool:
        return isinstance(node, Scalar | Memory | If | While) and node in self.flow.varying

    def type(self, node: Scalar | Memory) -> str:
        return type_name(node.dtype) + "x" * self.varies(node)

    def bytes(self, memory: Memory) -> int:
        factor = self._lanes * (8 if memory.dtype == FLAG else 1) if self.varies(memory) else 1
        return super().bytes(memory) * factor

    def vector(self, entry: Entry) -> str:
        if self.varies(entry):
            return self.name(entry)
        sign = "-(i64)" if entry.dtype == FLAG else ""
        return f"SPREAD({type_name(entry.dtype)}x, {sign}{self.name(entry)})"

    def lane(self, entry: Entry) -> str:
        return self.name(entry) + "[lane]" * self.varies(entry)

    def expression(self, scalar: Scalar) -> str:
        if not self.varies(scalar):
            return super().expression(scalar)
        operation, kind = scalar.operation, self.type(scalar)
        if operation == "load":
            return self._load(kind, *scalar.arguments)
        arguments = list(map(self.vector, scalar.arguments))
        if operation == "select":
            return self._select(scalar, scalar.arguments[0], *arguments[1:])
        if operation == "convert":
            return f"__builtin_convertvector({arguments[0]}, {kind})"
        if operation == "bitcast":
            return f"({kind}){arguments[0]}"
        if operation in COMPARISONS:
            return f"__builtin_convertvector({applied(operation, arguments)}, flagx)"
        if operation in WRAPPING and scalar.dtype.kind == "i":
            return f"({kind})({applied(operation, [f'(u{kind[1:]}){x}' for x in arguments])})"
        if operation in OPERATORS:
            return applied(operation, arguments)
        call = f"{function_name(scalar)}({', '.join(map(self.lane, scalar.arguments))})"
        if operation in _ON_VECTORS:
            return f"ON_VECTOR({kind}, {_ON_VECTORS[operation]}({arguments[0]}), {call})"
        return f"CALLED({kind}, {call})"

    def _select(
        self, like: Scalar | Memory, condition: Entry | str, chosen: str, other: str
    ) -> str:
        if not isinstance(condition, str) and not self.varies(condition):
            return f"{self.name(condition)} ? {chosen} : {other}"
        mask = condition if isinstance(condition, str) else self.name(condition)
        bits = 64 if like.dtype == FLAG else 8 * like.dtype.itemsize
        return f"SELECT({self.type(like)}, i{bits}x, {mask}, {chosen}, {other})"

    def _whole(self, memory: Memory, index: Entry) -> str | None:
        """The vector of all lanes at an index, if it lies in one piece."""
        if self.varies(index) or (memory.port is not None and memory not in self._contiguous):
            return None
        element = self.element(memory, index)
        return element if memory.port is None else f"*({self.type(memory)} *)&{element}"

    def _single(self, memory: Memory, index: Entry) -> str:
        """One lane's entry."""
        has_lanes = self.varies(memory) and memory.port is None
        return self.element(memory, self.lane(index), "lane") + "[lane]" * has_lanes

    def _load(self, kind: str, memory: Memory, index: Entry) -> str:
        sign = "-(i64)" if memory.dtype == FLAG and not self.varies(memory) else ""
        return (
            self._whole(memory, index) or f"GATHERED({kind}, {sign}{self._single(memory, index)})"
        )

    def store(self, store: Store) -> str:
        memory, value = store.memory, self.vector(store.value)
        if not self.varies(memory):
            return super().store(store)
        mask = self._masks[-1] if store in self.flow.partial else None
        if whole := self._whole(memory, store.index):
            return f"{whole} = {self._select(memory, mask, value, whole) if mask else value};"
        guard = f"if ({mask}[lane]) " if mask else ""
        return f"EACH_LANE {guard}{self._single(memory, store.index)} = {value}[lane];"

    def hint(self, loop: For) -> str:
        is_shared = not any(map(self.varies, loop.body.statements))
        has_store = any(
            isinstance(x, Store) and self.varies(x.memory) for x in loop.body.statements
        )
        return super().hint(loop) if is_shared and not has_store else "ROLLED"

    def repeated(self, loop: While) -> Iterator[str]:
        if not self.varies(loop):
            yield from super().repeated(loop)
            return
        mask = self.name(loop)
        yield f"for (flagx {mask} = {self._masks[-1] if self._masks else 'ALL_LANES'};;) {{"
        self._masks.append(mask)
        yield from self.block(loop.test)
        yield f"{mask} &= {self.name(loop.condition)};"
        yield f"if (!ANY({mask})) break;"
        yield from self.block(loop.body)
        self._masks.pop()
        yield "}"

    def branch(self, branch: If, condition: str | None = None) -> Iterator[str]:
        if not self.varies(branch):
            yield from super().branch(branch)
            return
        mask = self.name(branch)
        taken = " & ".join([*self._masks[-1:], self.name(branch.condition)])
        yield f"const flagx {mask} = {taken};"
        self._masks.append(mask)
        yield from super().branch(branch, f"ANY({mask})")
        self._masks.pop()
