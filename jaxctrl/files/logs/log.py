"""A record from a file: its inputs, its outputs and its sample time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from .clock import clock_of
from .formats import table_of

# A longer gap gets this many empty rows, which is enough to part the record there.
_WIDEST_GAP = 8


class Log(NamedTuple):
    """NaN stands for a missing cell, and rows of it for a gap."""

    u: Float[np.ndarray, "time inputs"]
    y: Float[np.ndarray, "time outputs"]
    dt: float | None
    """As it was given, or else from the file's clock, if it has one."""
    names: list[str]
    notes: list[str]


def read_log(
    path: Path,
    inputs: Sequence[str],
    outputs: Sequence[str],
    dt: float | None = None,
    sheet: str | None = None,
) -> Log:
    """With a `dt`, a clock only serves to find gaps, and one that cannot be read is ignored."""
    table = table_of(path, sheet)
    dt = table.dt if dt is None else dt
    chosen = [table.find(name) for name in (*inputs, *outputs)]
    if len(set(chosen)) < len(chosen):
        raise ValueError("Each column can only be used once, as an input or as an output.")
    values, names = np.column_stack(list(map(table.numbers, chosen))), list(map(table.name, chosen))
    notes = [
        f"Column {name} lacks {x.sum():,} value(s), the first on line {table.lines[x.argmax()]}."
        for name, x in zip(names, np.isnan(values).T, strict=True)
        if x.any()
    ]
    try:
        clock = clock_of(table, [x for x in range(table.width) if x not in chosen])
    except ValueError as error:
        if dt is None:
            raise ValueError(f"{error} If the rows are evenly spaced, give --dt.") from error
        clock = None
    if dt is None:
        notes.append(f"dt is from {clock.source}." if clock else "No column holds times.")
    if clock is not None:
        if len(gaps := np.flatnonzero(clock.steps > 1)):
            notes.append(
                f"{clock.steps.sum() - len(clock.steps):,} row(s) are missing in {len(gaps):,} "
                f"gap(s), the first before line {table.lines[gaps[0] + 1]}."
            )
        rows = np.append(0, np.cumsum(np.minimum(clock.steps, _WIDEST_GAP + 1)))
        spread = np.full((rows[-1] + 1, len(chosen)), np.nan)
        spread[rows] = values
        values = spread if clock.dt > 0 else spread[::-1]
    dt = abs(clock.dt) if clock and dt is None else dt
    return Log(values[:, : len(inputs)], values[:, len(inputs) :], dt, names, notes)


def read_logs(paths: Sequence[Path], *options: Any) -> list[Log]:
    """Several experiments with one sample time. Messages and notes name their files."""
    logs = []
    for path in paths:
        try:
            log = read_log(path, *options)
        except ValueError as error:
            raise ValueError(f"{path.name}: {error}") from error
        logs.append(log._replace(notes=[f"{path.name}: {note}" for note in log.notes]))
    steps = [log.dt for log in logs if log.dt is not None]
    if steps and max(steps) > 1.01 * min(steps) > 0:
        listed = ", ".join(f"{path.name} {log.dt}" for path, log in zip(paths, logs, strict=True))
        raise ValueError(f"The files have different sample times: {listed}.")
    return [log._replace(dt=steps[0] if steps else None) for log in logs]
