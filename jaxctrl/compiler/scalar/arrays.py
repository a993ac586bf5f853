"""Arrays in a scalar program.

An array is a way to get the entry at an index. A small one is `Unrolled` into separate scalars,
so that stacking and slicing cost nothing. A large one is `Stored` in memory, or is `Lazy`: a recipe
that is followed inside the loop of whatever reads it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

import jax
import numpy as np

from .code import FLAG, REAL, Code, Entry, Memory, is_known

Shape = tuple[int, ...]
Index = tuple[Entry, ...]

LONGEST_AXIS = 12
# Short axes of a large array are written out inside its loops, up to this many entries.
_WRITTEN_OUT = 4


def working_type(dtype: Any) -> np.dtype:
    """The type in which such numbers are computed.

    Floats are always 64 bits wide, so that a float32 run does not lose the small steps of a large
    state. A random key is its two words side by side.
    """
    if jax.numpy.issubdtype(dtype, jax.dtypes.prng_key):
        return np.dtype(np.uint64)
    return FLAG if dtype == jax.dtypes.float0 else REAL if dtype.kind == "f" else dtype


def is_small(shape: Shape, longest_axis: int = LONGEST_AXIS) -> bool:
    """Whether an array of this shape is unrolled."""
    size = prod(shape)
    return not size or (size <= longest_axis**2 and max((1, *shape)) <= longest_axis)


def indices(shape: Shape) -> Iterator[Index]:
    return product(*map(range, shape))


def offset(index: Index, shape: Shape) -> Entry:
    """The position of an index, counted in C order."""
    total = 0
    for axis, i in enumerate(index):
        total = total + i * prod(shape[axis + 1 :])
    return total


class Array:
    """What all three kinds have in common.

    Attributes:
        reads: The memory that it depends on, and for each whether it reads only its own index.
        depth: How many operations must be computed for an entry, one after the other.
        minor: The axis along which its entries lie next to each other in memory.
    """

    shape: Shape
    dtype: np.dtype
    reads: dict[Memory, bool]
    depth: int = 0

    @property
    def minor(self) -> int:
        return max((axis for axis, size in enumerate(self.shape) if size > 1), default=0)

    def at(self, index: Index) -> Entry:
        raise NotImplementedError

    def picked(self, index: Index) -> Entry:
        """`at`, for an index that comes from the data and not from a loop."""
        return self.at(index)


@dataclass(eq=False)
class Lazy(Array):
    shape: Shape
    dtype: np.dtype
    entry: Callable[[Index], Entry]
    reads: dict[Memory, bool] = field(default_factory=dict)
    depth: int = 0
    moved_minor: int | None = None

    @classmethod
    def of(
        cls, sources: Sequence[Array], shape: Shape, dtype: Any, entry: Any, cost: int
    ) -> "Lazy":
        """An array whose entries read the sources at any index, with `cost` more operations."""
        reads = {memory: False for source in sources for memory in source.reads}
        return cls(shape, dtype, entry, reads, cost + max(source.depth for source in sources))

    @property
    def minor(self) -> int:
        return super().minor if self.moved_minor is None else self.moved_minor

    def at(self, index: Index) -> Entry:
        return self.entry(index)


@dataclass(eq=False)
class Stored(Array):
    code: Code
    memory: Memory
    shape: Shape
    dtype: np.dtype

    def __post_init__(self) -> None:
        self.reads = {self.memory: True}

    def at(self, index: Index) -> Entry:
        return self.code.convert(self.code.load(self.memory, offset(index, self.shape)), self.dtype)

    def put(self, index: Index, value: Entry) -> None:
        self.code.store(self.memory, offset(index, self.shape), value)


class Unrolled(Array):
    def __init__(self, code: Code, entries: Iterable[Entry], shape: Shape, dtype: Any) -> None:
        self.code, self.shape, self.dtype, self.reads = code, shape, dtype, {}
        self.entries = np.fromiter(entries, object, prod(shape)).reshape(shape)
        self._block, self._spilled = code.block, None

    def at(self, index: Index) -> Entry:
        if all(map(is_known, index)):
            return self.entries[index]
        if self._spilled is None:
            self._spilled = Stored(self.code, self._spill(), self.shape, self.dtype)
        return self._spilled.at(index)

    def picked(self, index: Index) -> Entry:
        candidates = list(self._candidates(index))
        if len(candidates) > 4 * _WRITTEN_OUT:
            return self.at(index)
        entry = self.entries[candidates[0][0]]
        for place, is_meant in candidates[1:]:
            entry = self.code.select(is_meant, self.entries[place], entry)
        return entry

    def put(self, index: Index, value: Entry) -> None:
        self._spilled = None
        for place, is_meant in self._candidates(index):
            self.entries[place] = self.code.select(is_meant, value, self.entries[place])

    def _candidates(self, index: Index) -> Iterator[tuple[Index, Entry]]:
        """Each place that an index may name, and whether it does."""
        options = ([i] if is_known(i) else range(n) for i, n in zip(index, self.shape, strict=True))
        for place in product(*options):
            is_meant = np.True_
            for i, option in zip(index, place, strict=True):
                is_meant = is_meant if is_known(i) else is_meant & self.code.equal(i, option)
            yield place, is_meant

    def _spill(self) -> Memory:
        """A copy in memory, made before the loop that wants it."""
        if all(map(is_known, self.entries.flat)):
            return Memory(
                self.dtype, self.entries.size, None, self.entries.astype(self.dtype).ravel()
            )
        with self.code.earlier(self._block):
            memory = self.code.memory(self.dtype, self.entries.size)
            for position, entry in enumerate(self.entries.flat):
                self.code.store(memory, position, entry)
        return memory


Table = Stored | Unrolled
"""An array that can be written with `put`."""


@dataclass
class Workspace:
    """Makes arrays and walks over them, unrolled or in loops according to their size.

    Attributes:
        longest_axis: The longest axis of an array that is unrolled.
    """

    code: Code
    longest_axis: int

    def is_small(self, shape: Shape) -> bool:
        return is_small(shape, self.longest_axis)

    def constant(self, array: np.ndarray) -> Array:
        array = array.astype(working_type(array.dtype))
        if self.is_small(array.shape):
            return Unrolled(self.code, array.flat, array.shape, array.dtype)
        if array.tobytes() == np.full_like(array, array.flat[0]).tobytes():
            return Lazy(array.shape, array.dtype, lambda _: array.flat[0])
        memory = Memory(array.dtype, array.size, None, array.ravel())
        return Stored(self.code, memory, array.shape, array.dtype)

    def stored(self, shape: Shape, dtype: np.dtype) -> Stored:
        return Stored(self.code, self.code.memory(dtype, prod(shape)), shape, dtype)

    def table(self, shape: Shape, dtype: np.dtype) -> Table:
        """Room for an array. Each entry must be written before it is read."""
        if self.is_small(shape):
            return Unrolled(self.code, [dtype.type(0)] * prod(shape), shape, dtype)
        return self.stored(shape, dtype)

    def copy(self, array: Array) -> Table:
        if self.is_small(array.shape):
            entries = map(array.at, indices(array.shape))
            return Unrolled(self.code, entries, array.shape, array.dtype)
        return self.fill(self.stored(array.shape, array.dtype), array)

    def computed(self, array: Array) -> Array:
        """The array in a form that is cheap to read more than once."""
        return self.copy(array) if array.depth else array

    def fill(self, table: Table, array: Array, corner: Index | None = None) -> Any:
        """Write an array into a table, from this corner on, and return the table."""
        for index in (
            indices(array.shape) if isinstance(table, Unrolled) else self.entries_of(array)
        ):
            place = index if corner is None else tuple(map(_plus, corner, index))
            table.put(place, array.at(index))
        return table

    def entries_of(self, array: Array) -> Iterator[Index]:
        """Every index of an array, in any order."""
        return indices(array.shape) if isinstance(array, Unrolled) else self.loops(array.shape)

    def loops(self, shape: Shape, is_independent: bool = True) -> Iterator[Index]:
        """Every index, from loops. Unless they are independent, they come in C order."""
        written_out: list[int] = []
        for axis in sorted(range(len(shape)), key=shape.__getitem__):
            count = prod(shape[other] for other in written_out) * shape[axis]
            if shape[axis] == 1 or (is_independent and count <= _WRITTEN_OUT):
                written_out.append(axis)
        looped = [axis for axis in range(len(shape)) if axis not in written_out]

        def nested(axes: list[int]) -> Iterator[Index]:
            if not axes:
                yield ()
                return
            for counter in self.code.count(0, shape[axes[0]], is_independent and len(axes) == 1):
                yield from ((counter, *inner) for inner in nested(axes[1:]))

        for counters in nested(looped) if prod(shape) else ():
            for rest in indices(tuple(shape[axis] for axis in written_out)):
                yield merged(looped, counters, written_out, rest)

    def each(self, table: Table, shape: Shape) -> Iterator[Index]:
        """Every index of `shape` in C order, written out if the work is on an unrolled table."""
        return indices(shape) if isinstance(table, Unrolled) else self.loops(shape, False)

    def range(self, table: Table, start: Entry, stop: Entry) -> Iterable[Entry]:
        """`range`, written out if the work is on an unrolled table."""
        return range(start, stop) if isinstance(table, Unrolled) else self.code.count(start, stop)

    def beside(self, table: Table, shape: Shape, dtype: np.dtype, start: Entry = 0) -> Table:
        """A table full of `start`, of the same kind as another one."""
        filled = Lazy(shape, dtype, lambda _: dtype.type(start) if is_known(start) else start)
        if isinstance(table, Unrolled):
            return Unrolled(self.code, map(filled.at, indices(shape)), shape, dtype)
        return self.fill(self.stored(shape, dtype), filled)


def merged(axes: Sequence[int], index: Index, other_axes: Sequence[int], other: Index) -> Index:
    """One index from two that cover different axes."""
    entries = dict(zip((*axes, *other_axes), (*index, *other), strict=True))
    return tuple(entries[axis] for axis in sorted(entries))


def _plus(left: Entry, right: Entry) -> Entry:
    return left + right
