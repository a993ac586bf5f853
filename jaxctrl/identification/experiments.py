"""What the user has logged, checked and cut into pieces that run without a break."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from .record import Piece, Record

FEWEST_SAMPLES = 40
_MOST_CHANNELS = 32
# An input that is missing for up to so many rows is held. A longer gap starts a new piece.
_BRIDGED = 3
_SHORTEST_PIECE = 16


class Stretch(NamedTuple):
    u: Float[np.ndarray, "time inputs"]
    y: Float[np.ndarray, "time outputs"]
    """NaN where it is missing."""
    first: int = 0
    """The row of its experiment at which it begins."""


@dataclass(frozen=True)
class Experiments:
    """The pieces of all experiments, with `notes` on what was left out of them."""

    stretches: list[Stretch]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, u: Any, y: Any, names: Sequence[str] | None) -> "Experiments":
        inputs, outputs = _listed(u, "u"), _listed(y, "y")
        if len(inputs) != len(outputs):
            raise ValueError(f"u holds {len(inputs)} experiment(s), and y holds {len(outputs)}.")
        widths = {(u.shape[1], y.shape[1]) for u, y in zip(inputs, outputs, strict=True)}
        if len(widths) > 1:
            raise ValueError(f"The experiments differ in their numbers of columns: {widths}.")
        stretches, notes = [], []
        for number, (u, y) in enumerate(zip(inputs, outputs, strict=True), 1):
            if len(u) != len(y):
                raise ValueError(
                    f"u has {len(u)} rows and y has {len(y)}. Time runs along the first axis."
                )
            found, said = unbroken(u, y)
            stretches += found
            notes += [f"Experiment {number}: {x}" if len(inputs) > 1 else x for x in said]
        experiments = cls(stretches, tuple(notes))
        experiments._require_usable(*widths.pop(), names)
        return experiments

    @cached_property
    def joined(self) -> Stretch:
        return Stretch(
            np.vstack([x.u for x in self.stretches]), np.vstack([x.y for x in self.stretches])
        )

    def pasts(self, from_mean: bool = False) -> list[Float[np.ndarray, " inputs"]]:
        """For each piece, the level at which its inputs are taken to have been before it."""
        mean, spread = self.joined.u.mean(0), self.joined.u.std(0)
        # An input that starts on a plateau, or steps away at once, was probably at that level.
        rests = [(u[0] == u[1]) | (abs(u[0] - mean) > 4 * spread) for u, *_ in self.stretches]
        pairs = zip(rests, self.stretches, strict=True)
        return [np.where(is_resting & (not from_mean), x.u[0], mean) for is_resting, x in pairs]

    def record(self, output: int, pasts: list[np.ndarray]) -> Record:
        """One output at unit scale. The first of the `pasts` is the model's `levels`."""
        y, spread = self.joined.y[:, output], self.joined.u.std(0)
        return tuple(
            Piece(
                ((x.u - past) / spread).T.copy(),
                (x.y[:, output] - np.nanmean(y)) / np.nanstd(y),
                (past - pasts[0]) / spread,
            )
            for x, past in zip(self.stretches, pasts, strict=True)
            if np.isfinite(x.y[:, output]).sum() >= _SHORTEST_PIECE // 2
        )

    def _require_usable(self, inputs: int, outputs: int, names: Sequence[str] | None) -> None:
        if max(inputs, outputs) > _MOST_CHANNELS:
            raise ValueError(
                f"u has {inputs} columns and y has {outputs}, and the limit is {_MOST_CHANNELS} "
                "for each. Time runs along the first axis."
            )
        if names is not None and len(names) != inputs + outputs:
            raise ValueError(f"There are {len(names)} names for {inputs + outputs} columns.")
        own = ["y"] if outputs == 1 else [f"y column {i}" for i in range(outputs)]
        names = names or [*(f"u column {i}" for i in range(inputs)), *own]
        rows = sum((np.isfinite(x.y).sum(0) for x in self.stretches), np.zeros(outputs, int)).min()
        if rows < (fewest := FEWEST_SAMPLES + 10 * (inputs - 1)):
            raise ValueError(
                " ".join(
                    [
                        f"There are too few rows: {rows}, where at least {fewest} are needed.",
                        *self.notes,
                    ]
                )
            )
        u = self.joined.u
        for name, column in zip(names, np.hstack([u, self.joined.y]).T, strict=True):
            if np.nanmin(column) == np.nanmax(column):
                raise ValueError(
                    f"{name} is constant at {np.nanmin(column):g}, so there is nothing to learn "
                    "from it."
                )
        own_parts = np.linalg.qr((u - u.mean(0)) / u.std(0), mode="r").diagonal()
        independent = abs(own_parts) > 1e-6 * len(u) ** 0.5
        if not independent.all():
            raise ValueError(f"{names[independent.argmin()]} only repeats the inputs before it.")


def _listed(values: Any, name: str) -> list[np.ndarray]:
    """A list is one of experiments, unless it has many short entries, which are rows."""
    is_list = isinstance(values, list | tuple) and len(values) and np.ndim(values[0])
    are_rows = is_list and len(values) >= FEWEST_SAMPLES and np.ndim(values[0]) == 1
    if not is_list or (are_rows and max(map(len, values)) <= _MOST_CHANNELS):
        values = [values]
    headings = list(getattr(values[0], "columns", ()))
    return [columns(x, name, or_missing=True, headings=headings) for x in values]


def columns(
    values: Any, name: str, or_missing: bool = False, headings: Sequence[str] = ()
) -> Float[np.ndarray, "time channels"]:
    """A signal as finite columns, or with NaN for what is missing.

    A table that has these `headings` is put in their order.
    """
    if headings and hasattr(values, "columns") and set(values.columns) & set(headings):
        if missing := [x for x in headings if x not in values.columns]:
            raise ValueError(f"{name} has no column {missing[0]!r}.")
        values = values if list(values.columns) == list(headings) else values[list(headings)]
    values = values.to_numpy(float, na_value=np.nan) if hasattr(values, "iloc") else values
    values = np.asarray(values, float)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"{name} must be (time,) or (time, channels), not shape {values.shape}.")
    values = values.reshape(len(values), -1)
    if (is_bad := np.isinf(values) if or_missing else ~np.isfinite(values)).any():
        row, column = np.argwhere(is_bad)[0]
        kind = "an infinite" if or_missing else "a missing or infinite"
        raise ValueError(f"{name} has {kind} value in row {row}, column {column}.")
    return values


def unbroken(u: np.ndarray, y: np.ndarray) -> tuple[list[Stretch], list[str]]:
    """The pieces of one experiment, and what was done about its gaps."""
    is_known, rows = np.isfinite(u), np.arange(len(u))[:, None]
    if is_known.all() and np.isfinite(y).all():
        return [Stretch(u, y)], []
    last = np.maximum.accumulate(np.where(is_known, rows, -len(u) - _BRIDGED))
    following = np.minimum.accumulate(np.where(is_known, rows, 2 * len(u) + _BRIDGED)[::-1])[::-1]
    is_usable = (following - last <= _BRIDGED + 1).all(1)
    held = np.take_along_axis(u, np.maximum(last, 0), 0)
    edges = np.flatnonzero(np.diff(is_usable, prepend=False, append=False)).reshape(-1, 2)
    stretches = [Stretch(held[a:b], y[a:b], int(a)) for a, b in edges if b - a >= _SHORTEST_PIECE]
    is_kept = np.zeros(len(u), bool)
    for start, stop in edges:
        is_kept[start:stop] = stop - start >= _SHORTEST_PIECE
    cases = {
        f"are left out for want of inputs, which leaves {len(stretches)} piece(s)": ~is_kept,
        "lack an input, which is held from before": is_kept & ~is_known.all(1),
        "lack an output, and do not count for it": is_kept & np.isnan(y).any(1),
    }
    return stretches, [
        f"{x.sum():,} row(s) from row {x.argmax()} on {what}."
        for what, x in cases.items()
        if x.any()
    ]
