"""A record from a file: its inputs, its output and its sample time."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas
from jaxtyping import Float

from .table import Table

_TIME_NAME = re.compile(
    r"(t|time|timestamp|date|datetime|zeit|temps|secs?|seconds)(\b|_).*", re.IGNORECASE
)
# A step that differs from the usual one by more than this share is a gap, not jitter.
_JITTER = 0.5


class Log(NamedTuple):
    u: Float[np.ndarray, "time inputs"]
    y: Float[np.ndarray, " time"]
    dt: float | None
    """From the time column, if there is one."""
    names: list[str]


def read_log(path: Path, inputs: Sequence[str], output: str) -> Log:
    table = Table(path)
    chosen = [table.find(name) for name in (*inputs, output)]
    if len(set(chosen)) < len(chosen):
        raise ValueError("Each column can only be used once, as an input or as the output.")
    values = np.column_stack([table.numbers(column) for column in chosen])
    dt = None
    for column in sorted(
        set(range(table.width)) - set(chosen), key=lambda c: (not _is_named_time(table, c), c)
    ):
        if (times := _times(table, column)) is not None:
            dt = _sample_time(table, column, times)
            values = values if dt > 0 else values[::-1]
            break
    return Log(
        values[:, :-1], values[:, -1], dt and abs(dt), [table.name(column) for column in chosen]
    )


def _is_named_time(table: Table, column: int) -> bool:
    return _TIME_NAME.fullmatch(table.name(column)) is not None


def _times(table: Table, column: int) -> np.ndarray | None:
    """The column in seconds if it runs like a clock, with NaN where it cannot be read."""
    cells = table.cells(column)
    if cells.head(100).str.contains(r"\d[:/]\d|\d-\d+-\d|\d\.\d+\.\d").mean() > 0.5:
        readings = [_seconds(cells, day_first) for day_first in (False, True)]
    else:
        readings = [table.parsed(column)]
    times = max(readings, key=_regularity)
    return times if _regularity(times) > (0.5 if _is_named_time(table, column) else 0.9) else None


def _seconds(cells: pandas.Series, day_first: bool) -> np.ndarray:
    cells = cells.str.replace(",", ".")
    if cells.head(100).str.fullmatch(r"\d+:\d\d:\d\d(\.\d*)?").all():
        seconds = pandas.to_timedelta(cells, errors="coerce").dt.total_seconds().to_numpy()
        return seconds + 86400 * np.cumsum(np.diff(seconds, prepend=seconds[0]) < -43200)
    with warnings.catch_warnings(action="ignore"):
        times = pandas.to_datetime(cells, errors="coerce", dayfirst=day_first, utc=True)
    return (times - times.min()).dt.total_seconds().to_numpy()


def _regularity(times: np.ndarray) -> float:
    """The share of the steps that are close to the usual one."""
    steps = np.diff(times)
    usual = np.median(steps[np.isfinite(steps)]) if np.isfinite(steps).any() else 0
    return float(np.mean(abs(steps - usual) < _JITTER * abs(usual))) if len(steps) else 0.0


def _sample_time(table: Table, column: int, times: np.ndarray) -> float:
    steps, name = np.diff(times), table.name(column)
    usual = np.nanmedian(steps)
    if np.isnan(times).any():
        row = int(np.isnan(times).argmax())
        raise ValueError(
            f"Line {table.lines[row]} has no time in column {name}: {table.rows[row][column]!r}."
        )
    if (is_odd := abs(steps - usual) > _JITTER * abs(usual)).any():
        row = int(is_odd.argmax())
        kind = "a gap" if steps[row] / usual > 1 else "a repeated or misplaced row"
        raise ValueError(
            f"There is {kind} at line {table.lines[row + 1]}: column {name} goes from "
            f"{table.rows[row][column]} to {table.rows[row + 1][column]}, and its usual step is "
            f"{abs(usual):g}."
        )
    return float(f"{steps.mean():.6g}")
