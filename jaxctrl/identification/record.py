"""The data for one output, in pieces that each run without a break."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

_EARLY_ROWS = 5


@dataclass(frozen=True)
class Piece:
    """Inputs and an output at unit scale. The output is NaN where it is missing."""

    u: Float[np.ndarray, "inputs time"]
    """Measured from where they are taken to have been before the piece."""
    y: Float[np.ndarray, " time"]
    before: Float[np.ndarray, " inputs"]
    """Where that is, measured from the model's `levels`."""

    @cached_property
    def known(self) -> slice | np.ndarray:
        is_known = np.isfinite(self.y)
        return slice(None) if is_known.all() else np.flatnonzero(is_known)

    @cached_property
    def filled(self) -> Float[np.ndarray, " time"]:
        """The output, with straight lines across its gaps."""
        rows = np.arange(len(self.y))
        return np.interp(rows, rows[self.known], self.y[self.known])

    @cached_property
    def is_one_early_step(self) -> bool:
        """The response to that cannot be told from an initial state, so there must be none."""
        last = self.u[:, -1:]
        is_held = abs(self.u[:, _EARLY_ROWS:] - last) <= abs(last) / 4
        return bool(is_held.all() and last.any())

    def cut(self, start: int, stop: int) -> "Piece":
        level = self.u[:, start] * (start > 0)
        return Piece(
            self.u[:, start:stop] - level[:, None], self.y[start:stop], self.before + level
        )

    def averaged(self, factor: int) -> "Piece":
        """The means of so many samples."""
        count = len(self.y) // factor
        u, y = (
            x[..., : count * factor].reshape(*x.shape[:-1], count, factor).mean(-1)
            for x in (self.u, self.filled)
        )
        return Piece(u, y, self.before)


Record = tuple[Piece, ...]


def rows_of(record: Record) -> int:
    return sum(len(piece.y) for piece in record)


def longest_of(record: Record) -> int:
    return max(len(piece.y) for piece in record)


def delayed(signals: Float[np.ndarray, "inputs time"], delays: Sequence[int | None]) -> np.ndarray:
    shifted = np.zeros_like(signals)
    for row, signal, delay in zip(shifted, signals, delays, strict=True):
        row[delay or 0 :] = signal[: max(len(signal) - (delay or 0), 0)]
    return shifted
