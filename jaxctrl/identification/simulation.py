"""A model's simulation of a record, from the initial states that suit it."""

from typing import NamedTuple

import numpy as np

from .record import Record
from .regression import Structure, solved


class Simulated(NamedTuple):
    outputs: list[np.ndarray]
    starts: list[np.ndarray]
    """Each piece's initial state, or nothing if it starts at rest."""
    offset: float


def simulated(
    structure: Structure,
    coefficients: np.ndarray,
    record: Record,
    fitted: Record,
    offset: float | None = None,
) -> Simulated:
    """The initial states, and the offset unless it is given, come from the first rows, `fitted`."""
    weights = coefficients[:, structure.used].T.ravel()
    columns = [structure.columns(piece) for piece in record]
    parts, products, squares = [], 0, 1e-300
    for (forced, free), piece, head in zip(columns, record, fitted, strict=True):
        rows = np.flatnonzero(np.isfinite(head.y))
        both = np.vstack([(piece.y - weights @ forced)[rows], np.ones(len(rows))])
        parts.append(solved(free[:, rows] @ free[:, rows].T, free[:, rows] @ both.T))
        rest = both - parts[-1].T @ free[:, rows]
        products, squares = products + rest[0] @ rest[1], squares + rest[1] @ rest[1]
    offset = float(products / squares) if offset is None else offset
    starts = [part @ [1, -offset] for part in parts]
    pairs = zip(columns, starts, strict=True)
    return Simulated([weights @ x[0] + start @ x[1] + offset for x, start in pairs], starts, offset)
