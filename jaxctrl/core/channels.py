"""Names and units for the channels of a plant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral
from typing import Any, NamedTuple

Choice = str | int
"""A channel, by its name or by its position from 0."""


class Channel(NamedTuple):
    """One entry of a signal.

    Attributes:
        name: What the plant calls it, or else its position, as in `"x[2]"`.
        unit: Its unit, for plots and tables.
        rate: The name of the channel that is its rate of change, if that is known.
        origin: Its position in the plant's output, if it comes from there.
        is_nonlinear: Whether the plant computes it from its state, as it would a tip's position.
    """

    name: str
    unit: str = ""
    rate: str | None = None
    origin: int | None = None
    is_nonlinear: bool = False


Named = tuple[Channel, ...]


@dataclass(frozen=True)
class Channels:
    """A plant's names for its signals: each a list of names, or a dict from names to units.

    A channel called `"dq"` is taken for the rate of change of the one called `"q"`.

    Attributes:
        states: The entries of x.
        inputs: The entries of u.
        outputs: What the sensors see. An output that is a state has its name by default.
        tracked: The outputs that follow the reference. By default they are the leading ones.
    """

    states: Any = ()
    inputs: Any = ()
    outputs: Any = ()
    tracked: Any = ()

    def __post_init__(self) -> None:
        for group in ("states", "inputs", "outputs"):
            object.__setattr__(self, group, _declared(getattr(self, group), group))
        object.__setattr__(self, "tracked", choices(self.tracked))


def _declared(given: Any, group: str) -> Named:
    entries = given.items() if isinstance(given, Mapping) else choices(given)
    pairs: list[Any] = [
        (entry, "") if isinstance(entry, Choice) else entry[:2] for entry in entries
    ]
    names = [name for name, _ in pairs]
    if not all(isinstance(word, str) for pair in pairs for word in pair):
        raise TypeError(f"The {group} are a list of names or a dict of units, not {given!r}.")
    if len(set(names)) < len(names):
        raise ValueError(f"The {group} need different names, but they are {', '.join(names)}.")
    return tuple(
        Channel(name, unit, f"d{name}" if f"d{name}" in names else None) for name, unit in pairs
    )


def choices(given: Any) -> tuple[Any, ...]:
    """One channel or several, as a tuple."""
    entries = [given] if isinstance(given, str | Integral) else given
    return tuple(int(entry) if hasattr(entry, "__index__") else entry for entry in entries)


def numbered(letter: str, count: int, unit: str = "") -> Named:
    return tuple(Channel(f"{letter}[{position}]", unit) for position in range(count))


def names_of(channels: Sequence[Channel]) -> list[str]:
    return [channel.name for channel in channels]


def listed(channels: Sequence[Channel]) -> str:
    names = names_of(channels)
    return f"({', '.join(names if len(names) <= 16 else [*names[:15], '…'])})"


def position_in(channels: Sequence[Channel], choice: Choice) -> int:
    names = names_of(channels)
    if choice in names:
        return names.index(str(choice))
    if isinstance(choice, Integral) and -len(names) <= int(choice) < len(names):
        return int(choice) % len(names)
    hint = "".join(f" Did you mean {x!r}?" for x in get_close_matches(str(choice), names, 1))
    raise ValueError(f"There is no channel {choice!r} among {listed(channels)}.{hint}")


class Legend(NamedTuple):
    """The channels of a run's signals. `tracked` are those of its reference and its error."""

    x: Named
    y: Named
    u: Named
    tracked: Named
    is_declared: bool
    """Whether the plant has named any itself. If not, tables go by positions."""

    def of(self, signal: str) -> Named:
        """The channels of a signal, or none for one of the controller's own."""
        groups = {"x": self.x, "y": self.y, "u": self.u}
        return (groups | dict.fromkeys(("reference", "error"), self.tracked)).get(signal, ())
