"""Folding away products with zero, without losing a NaN.

A robot's frames are mostly zeros, and half its arithmetic vanishes with them. But 0 · x is NaN
where x is not finite, and a run must show that as `lax.scan` would. So a product with zero is
dropped, and its x travels with the result as a *suspect*. Only where the result is stored or
compared is 0 · x added for each suspect, and by then most of them follow from later ones.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from .code import REAL, Code, Entry, Scalar, is_known, typed

# NaN in any argument gives NaN.
_PASSING_NAN = frozenset(("add", "sub", "mul", "div", "neg"))
# An argument that is not finite gives a result that is not finite.
_PASSING_INFINITY = _PASSING_NAN - {"div"}


class _Suspected(Scalar):
    """`clean`, unless one of the suspects is not finite. They are the bits of a number."""

    __slots__ = ("clean", "suspects")

    def __init__(self, code: Code, clean: Entry, suspects: int) -> None:
        self.code, self.dtype, self.clean, self.suspects = code, REAL, clean, suspects


def cleaned(entries: Iterable[Entry]) -> tuple[list[Entry], int]:
    """The entries without their suspects, and all those suspects."""
    clean, suspects = [], 0
    for entry in entries:
        clean.append(getattr(entry, "clean", entry))
        suspects |= getattr(entry, "suspects", 0)
    return clean, suspects


def suspected(code: Code, entry: Entry, suspects: int) -> Entry:
    (clean,), own = cleaned([entry])
    return _Suspected(code, clean, suspects | own) if suspects else entry


@dataclass
class _Suspects:
    scalars: list[Scalar] = field(default_factory=list)
    bits: dict[Scalar, int] = field(default_factory=dict)
    _causes: dict[Scalar, int] = field(default_factory=dict)

    def bit(self, scalar: Scalar) -> int:
        if scalar not in self.bits:
            self.bits[scalar] = 1 << len(self.scalars)
            self.scalars.append(scalar)
        return self.bits[scalar]

    def telling(self, suspects: int) -> list[Scalar]:
        """The suspects that no other one speaks for, the oldest first."""
        kept, covered = [], 0
        while suspects:
            kept.append(scalar := self.scalars[suspects.bit_length() - 1])
            covered |= self._caused_by(scalar)
            suspects &= ~(self.bits[scalar] | covered)
        return [scalar for scalar in reversed(kept) if not self.bits[scalar] & covered]

    def _caused_by(self, scalar: Scalar) -> int:
        """The suspects that cannot be infinite or NaN unless this scalar is too."""
        waiting = [scalar]
        while waiting:
            last = waiting[-1]
            passed = last.arguments if last.operation in _PASSING_INFINITY else ()
            sources = [source for source in passed if not is_known(source)]
            if missing := [source for source in sources if source not in self._causes]:
                waiting += missing
                continue
            self._causes[waiting.pop()] = 0
            for source in sources:
                self._causes[last] |= self._causes[source] | self.bits.get(source, 0)
        return self._causes[scalar]


class ZeroFoldingCode(Code):
    def __init__(self, is_batched: bool) -> None:
        super().__init__(is_batched)
        self._suspects = _Suspects()

    def apply(self, operation: str, *arguments: Entry) -> Entry:
        arguments = typed(*arguments)
        if operation not in _PASSING_NAN or arguments[0].dtype != REAL:
            return super().apply(operation, *arguments)
        clean, suspects = cleaned(arguments)
        unknown = [entry for entry in clean if not is_known(entry)]
        if operation == "mul" and unknown and any(is_known(x) and x == 0 for x in clean):
            return _Suspected(self, REAL.type(0), suspects | self._suspects.bit(unknown[0]))
        if operation == "sub" and suspects and is_known(clean[0]) and clean[0] == 0:
            operation, clean = "neg", clean[1:]
        return suspected(self, super().apply(operation, *clean), suspects)

    def settled(self, entry: Entry) -> Entry:
        if not isinstance(entry, _Suspected):
            return entry

        def written() -> Entry:
            doubt = REAL.type(0)
            for suspect in self._suspects.telling(entry.suspects):
                doubt = Code.apply(self, "add", doubt, Code.apply(self, "mul", suspect, 0.0))
            return Code.apply(self, "add", entry.clean, doubt)

        return self.once(entry.suspects, (entry.clean,), written)
