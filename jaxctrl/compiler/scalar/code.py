"""The scalar program: arithmetic on single numbers, memory, loops and branches.

It describes one case. A number that is known while the program is written is a NumPy scalar, and
any other is a `Scalar`. Both take Python's operators, so one piece of Python can write a loop or
unroll it, and whatever can be worked out in advance never reaches the program.
"""

import operator
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Entry = Any
"""A `Scalar`, or a number that is already known."""

FLAG, INDEX, REAL = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
COMPARISONS = frozenset(("lt", "le", "eq", "ne"))

_KNOWN: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "rem": np.fmod,
    "neg": np.negative,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    **{name: getattr(operator, name) for name in COMPARISONS},
    **{name: getattr(np, name) for name in ("sqrt", "fabs", "floor", "ceil", "rint")},
}
_ANY = -np.inf, np.inf
_COMMUTING = frozenset(("add", "mul", "and", "or", "xor", "eq", "ne"))


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Entry]:
    if is_reflected:
        return lambda self, other: self.code.apply(name, other, self)
    return lambda self, *others: self.code.apply(name, self, *others)


class Scalar:
    """The result of one operation. Names that are not operators are functions of C's libm."""

    __slots__ = ("arguments", "code", "dtype", "is_early", "limits", "number", "operation")
    __array_ufunc__ = None  # So NumPy leaves `constant * scalar` to the scalar.

    def __init__(self, code: "Code", operation: str, arguments: tuple, dtype: np.dtype) -> None:
        self.code, self.operation, self.arguments, self.dtype = code, operation, arguments, dtype
        self.number = code.size = code.size + 1
        self.is_early = False  # Whether it is computed outside all loops and branches.
        self.limits = _ANY  # It lies between these, unless it is NaN.

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __neg__, __invert__ = _operator("neg"), _operator("not")

    def __bool__(self) -> bool:
        raise TypeError("A scalar has no value until the program runs.")


@dataclass(eq=False)
class Memory:
    """Numbers that can be read and written. As a statement, it declares them."""

    dtype: np.dtype
    size: int | None
    """`None` for a single variable."""
    port: int | None = None
    """Its position among the operands and then the results, if the caller provides it."""
    contents: np.ndarray | None = None
    """The numbers of a constant table."""

    @property
    def is_fixed(self) -> bool:
        """Whether what is read from it never changes. Results are only ever written."""
        return self.port is not None or self.contents is not None


@dataclass(eq=False, slots=True)
class Store:
    memory: Memory
    index: Entry
    value: Entry


@dataclass(eq=False)
class Block:
    statements: list[Any] = field(default_factory=list)


@dataclass(eq=False)
class For:
    counter: Scalar
    start: Entry
    stop: Entry
    is_independent: bool
    """Whether its rounds may run side by side, and add up their sums in any order."""
    body: Block


@dataclass(eq=False)
class While:
    test: Block
    condition: Entry
    body: Block


@dataclass(eq=False)
class If:
    condition: Entry
    is_rare: bool
    body: Block


class Code:
    """Writes a scalar program, and computes nothing twice.

    Attributes:
        is_batched: Whether many cases will run it side by side.
        main: The program.
        block: Where the next statement goes.
        size: How many scalars there are.
    """

    def __init__(self, is_batched: bool) -> None:
        self.is_batched = is_batched
        self.main = self.block = Block()
        self.size = 0
        self._seen: list[dict[Hashable, Any]] = [{}]

    def apply(self, operation: str, *arguments: Entry) -> Entry:
        """An operator, or a function of libm, on arguments of one type."""
        arguments = typed(*map(self.settled, arguments))
        if operation in _KNOWN and all(map(is_known, arguments)):
            return _KNOWN[operation](*arguments)
        if operation in _COMMUTING and _age(arguments[0]) < _age(arguments[1]):
            arguments = arguments[::-1]
        if (shortcut := _shortcut(operation, *arguments)) is not None:
            return shortcut
        dtype = FLAG if operation in COMPARISONS else arguments[0].dtype
        return self._pure(operation, arguments, dtype)

    def settled(self, entry: Entry) -> Entry:
        """The entry as a statement may use it."""
        return entry

    def equal(self, left: Entry, right: Entry) -> Entry:
        return self.apply("eq", left, right)

    def select(self, condition: Entry, chosen: Entry, other: Entry) -> Entry:
        chosen, other = typed(chosen, other)
        if is_known(condition) or _name(chosen) == _name(other):
            return other if is_known(condition) and not condition else chosen
        arguments = condition, self.settled(chosen), self.settled(other)
        selected = self._pure("select", arguments, chosen.dtype)
        selected.limits = _limits_of_choice(*arguments)
        return selected

    def clamp(self, entry: Entry, low: Entry, high: Entry) -> Entry:
        """The entry within its limits. NaN stays NaN."""
        entry = self.select(entry < low, low, entry)
        return self.select(entry > high, high, entry)

    def convert(self, entry: Entry, dtype: Any) -> Entry:
        """C's cast. A float must fit in the integer that it becomes."""
        (entry,), dtype = typed(entry), np.dtype(dtype)
        if entry.dtype == dtype:
            return entry
        if dtype == FLAG:
            return self.apply("ne", entry, 0)
        if entry.dtype == FLAG:
            return self.select(entry, dtype.type(1), dtype.type(0))
        if is_known(entry):
            return entry.astype(dtype)
        entry = self.settled(entry)
        is_wider = entry.dtype.itemsize > dtype.itemsize and entry.dtype.kind == dtype.kind
        if is_wider and entry.operation == "convert" and entry.arguments[0].dtype == dtype:
            return entry.arguments[0]
        converted, (low, high) = self._pure("convert", (entry,), dtype), entry.limits
        if 0 <= low <= high < 2**24 and dtype.itemsize >= 4:  # Such whole numbers fit in any type.
            converted.limits = int(low), int(high) + (high > int(high))
        return converted

    def bitcast(self, entry: Entry, dtype: Any) -> Entry:
        if is_known(entry):
            return entry.view(dtype)
        entry, dtype = self.settled(entry), np.dtype(dtype)
        return entry if entry.dtype == dtype else self._pure("bitcast", (entry,), dtype)

    def once(self, name: Hashable, entries: tuple[Entry, ...], write: Callable[[], Any]) -> Any:
        """`write()`, or what it gave before for this name and these entries, if in scope."""
        key = name, *map(_name, entries)
        for scope in reversed(self._seen):
            if key in scope:
                return scope[key]
        self._seen[-1][key] = result = write()
        return result

    def memory(self, dtype: np.dtype, size: int | None, block: Block | None = None) -> Memory:
        (block or self.block).statements.append(memory := Memory(dtype, size))
        return memory

    def variable(self, value: Entry) -> Memory:
        (value,) = typed(value)
        self.store(variable := self.memory(value.dtype, None), 0, value)
        return variable

    def load(self, memory: Memory, index: Entry = 0) -> Entry:
        (index,) = typed(index)
        if memory.contents is not None and is_known(index):
            return memory.contents[index]
        if memory.is_fixed:
            return self._pure("load", (memory, index), memory.dtype)
        return self._added("load", (memory, index), memory.dtype, self.block)

    def store(self, memory: Memory, index: Entry, value: Entry) -> None:
        value = self.convert(self.settled(value), memory.dtype)
        self.block.statements.append(Store(memory, typed(index)[0], value))

    def count(self, start: Entry, stop: Entry, is_independent: bool = False) -> Iterator[Scalar]:
        """A loop. Python's `for` runs once over this, and what it writes is the body."""
        counter = Scalar(self, "counter", (), INDEX)
        with self._inner() as body:
            yield counter
        start, stop = typed(start, stop)
        self.block.statements.append(For(counter, start, stop, is_independent, body))

    def repeat(self, test: Callable[[], Entry], body: Callable[[], None]) -> None:
        """A loop that runs `body` while `test` holds."""
        with self._inner() as tested:
            condition = test()
        with self._inner() as repeated:
            body()
        self.block.statements.append(While(tested, condition, repeated))

    @contextmanager
    def when(self, condition: Entry, is_rare: bool = False) -> Iterator[None]:
        with self._inner() as body:
            yield
        self.block.statements.append(If(typed(condition)[0], is_rare, body))

    @contextmanager
    def earlier(self, block: Block) -> Iterator[None]:
        """Write at the end of an enclosing block, which is before the loop or branch now open."""
        now, self.block = (self.block, self._seen), block
        self._seen = [self._seen[0], {}]
        yield
        self.block, self._seen = now

    @contextmanager
    def _inner(self) -> Iterator[Block]:
        outer, self.block = self.block, Block()
        self._seen.append({})
        yield self.block
        self._seen.pop()
        self.block = outer

    def _pure(self, operation: str, arguments: tuple, dtype: np.dtype) -> Scalar:
        """An operation that can do no harm, so it runs once if its arguments never change."""
        is_early = all(getattr(argument, "is_early", True) for argument in arguments)
        key = operation, dtype, *map(_name, arguments)
        for scope in self._seen[: 1 if is_early else None]:
            if key in scope:
                return scope[key]
        scalar = self._added(operation, arguments, dtype, self.main if is_early else self.block)
        self._seen[0 if is_early else -1][key] = scalar
        return scalar

    def _added(self, operation: str, arguments: tuple, dtype: np.dtype, block: Block) -> Scalar:
        block.statements.append(scalar := Scalar(self, operation, arguments, dtype))
        scalar.is_early = block is self.main
        return scalar


def is_known(entry: Entry) -> bool:
    return not isinstance(entry, Scalar)


def typed(*entries: Entry) -> tuple[Entry, ...]:
    """Python's own numbers take the type of the entry beside them."""
    dtypes = [getattr(entry, "dtype", None) for entry in entries]
    given = [dtype for dtype in dtypes if dtype is not None]
    if len(given) == len(entries):
        return entries
    kind = (given[0] if given else np.result_type(*entries)).type
    return tuple(entry if hasattr(entry, "dtype") else kind(entry) for entry in entries)


def _age(entry: Entry) -> int:
    return entry.number if isinstance(entry, Scalar) else 0


def _name(entry: Any) -> Hashable:
    """NumPy's own equality would confuse 0 with −0, and one type with another."""
    return (entry.dtype, entry.tobytes()) if isinstance(entry, np.generic) else entry


def _limits(entry: Entry) -> tuple[Any, Any]:
    if isinstance(entry, Scalar):
        return entry.limits
    return _ANY if entry != entry else (entry.item(), entry.item())


def _limits_of_choice(condition: Scalar, chosen: Entry, other: Entry) -> tuple[Any, Any]:
    """A clip narrows them, which spares an index the checks that it would get again."""
    (low, high), (other_low, other_high) = _limits(chosen), _limits(other)
    if condition.operation == "lt":  # The other is taken unless it is beyond a limit.
        left, right = condition.arguments
        if left is other and is_known(right):
            other_low = max(other_low, _limits(right)[0])
        if right is other and is_known(left):
            other_high = min(other_high, _limits(left)[1])
    return min(low, other_low), max(high, other_high)


def _shortcut(operation: str, left: Entry, right: Entry = None, *_: Entry) -> Entry:
    """The result where a constant on the right, or the limits, make the operation needless."""
    if operation == "lt" and _limits(left)[0] >= _limits(right)[1]:
        return np.False_
    if operation == "neg" and left.operation == "neg":
        return left.arguments[0]
    if right is None or not is_known(right):
        return None
    kind = right.dtype.kind
    if right == 0 and operation in ("add", "sub", "or", "xor", "shl", "shr"):
        return left
    if right == 0 and operation in ("mul", "and") and kind != "f":
        return right
    if kind == "b" and operation in ("and", "or"):
        return left if operation == "and" else right
    if operation in ("mul", "div") and right in (1, -1):
        return left if right == 1 else -left
    return None
