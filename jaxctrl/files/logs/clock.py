"""The column of a table that holds its times, and the sample time that it shows."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas
from jaxtyping import Int

from .table import Table

_TIME_NAME = re.compile(
    r"(t|time|timestamp|date|datetime|datum|zeit|temps|secs?|seconds)(\b|_).*", re.IGNORECASE
)
_STAMP = r"\d[:/]\d|\d-\w+-\d|\d\.\d+\.\d|\d \w{3,9},? \d{4}|\w{3} \d+, \d{4}"
# A step that differs from the usual one by more than this share is a gap, not jitter.
_JITTER = 0.5
# With more gaps than this share of the steps, the rows are not evenly spaced at all.
_MOST_GAPS = 0.1
_DAY = 86_400
# The days that a spreadsheet counts for the years 1968 to 2100.
_SERIALS = 25_000, 73_000


class Clock(NamedTuple):
    dt: float
    """Negative if the newest row comes first."""
    steps: Int[np.ndarray, " rows-1"]
    """The samples from each row to the next."""


def clock_of(table: Table, columns: list[int]) -> Clock | None:
    """Dates and named times come first, then columns that only rise or fall, and counters last."""
    ranked = []
    for column in columns:
        is_stamp = table.cells(column, 100).str.contains(_STAMP).mean() > 0.5
        times = _stamps(table.cells(column)) if is_stamp else table.parsed(column, is_strict=False)
        steps = np.diff(times[np.isfinite(times)])
        is_named = is_stamp or _TIME_NAME.fullmatch(table.name(column)) is not None
        rising, falling = np.sum(steps > 0), np.sum(steps < 0)
        if is_named or max(rising, falling) > 0.9 * len(times):
            rank = 0 if is_named else 1 + (np.median(abs(steps)) == 1)
            ranked.append((rank, -_regularity(times), column, times))
    if not ranked:
        return None
    *_, column, times = min(ranked, key=lambda candidate: candidate[:3])
    return _checked(table, column, times)


def _stamps(cells: pandas.Series) -> np.ndarray:
    """In seconds, with NaN where a cell cannot be read."""
    if cells.head(100).str.contains(r":\d\d,\d").any():
        cells = cells.str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
    if cells.head(100).str.fullmatch(r"\d+:\d\d(:\d\d)?(\.\d*)?").mean() > 0.5:
        return _clock_times(cells)
    readings: list[dict[str, Any]] = [{"format": "ISO8601"}, {}, {"dayfirst": True}]
    readings += [{"format": "mixed"}, {"format": "mixed", "dayfirst": True}]
    best = np.full(len(cells), np.nan)
    for options in readings:
        with warnings.catch_warnings(action="ignore"):
            times = pandas.to_datetime(cells, errors="coerce", utc=True, **options)
        times = (times - times.min()).dt.total_seconds().to_numpy()
        best = max(best, times, key=_regularity)
        if _regularity(best) == 1 or (np.isfinite(best).all() and options != {}):
            break
    return best


def _clock_times(cells: pandas.Series) -> np.ndarray:
    """Times of day, or of a stopwatch, which may start again at zero."""
    is_short, period = cells.str.count(":").max() == 1, _DAY
    if is_short and cells.str.contains(".", regex=False).any():
        cells, period = "0:" + cells, 3600
    elif is_short:
        raise ValueError(
            f"The time {cells.iloc[-1]!r} may be hours and minutes, or minutes and seconds."
        )
    seconds = pandas.to_timedelta(cells, errors="coerce").dt.total_seconds().to_numpy()
    restarts = np.nan_to_num(np.diff(seconds, prepend=seconds[0]) / period).round()
    return seconds - period * np.cumsum(restarts) * (np.nanmax(seconds) <= period)


def _regularity(times: np.ndarray) -> float:
    """The share of the steps that are close to the usual one."""
    steps = np.diff(times)
    usual = np.median(steps[np.isfinite(steps)]) if np.isfinite(steps).any() else 0
    return float(np.mean(abs(steps - usual) < _JITTER * abs(usual))) if len(steps) else 0.0


def _checked(table: Table, column: int, times: np.ndarray) -> Clock:
    steps, name, lines = np.diff(times), table.name(column), table.lines
    if np.isnan(times).any():
        row = int(np.isnan(times).argmax())
        cell = table.cells(column).iloc[row]
        raise ValueError(f"Line {lines[row]} has no time in column {name}: {cell!r}.")
    usual = np.median(steps)
    ratios = steps / usual if usual else 0 * steps
    is_early, is_late = ratios < 1 - _JITTER, ratios > 1 + _JITTER
    if is_early.any() or is_late.mean() > _MOST_GAPS:
        row, cells = int((is_early if is_early.any() else is_late).argmax()), table.cells(column)
        is_uneven = (is_early | is_late).mean() > _MOST_GAPS or ratios[row] > 0
        raise ValueError(
            f"There is {'an uneven step' if is_uneven else 'a repeated or misplaced row'} at line "
            f"{lines[row + 1]}: column {name} goes from {cells.iloc[row]} to "
            f"{cells.iloc[row + 1]}, and its usual step is {abs(usual):g}."
        )
    counts = np.where(is_late, (steps / steps[~is_late].mean()).round(), 1).astype(int)
    dt = steps[~is_late].mean() if (counts > 100).any() else steps.sum() / counts.sum()
    return Clock(float(f"{dt * _unit(table, column, times[0], abs(dt)):.6g}"), counts)


def _unit(table: Table, column: int, first: float, step: float) -> float:
    """A day, if these are a spreadsheet's dates, or else 1."""

    def digits(value: float) -> int:
        return next(n for n in range(1, 18) if abs(float(f"{value:.{n}g}") / value - 1) < 1e-4)

    if not (_SERIALS[0] < first < _SERIALS[1] and step <= 1):
        return 1
    is_dated = re.search("date|datum", table.name(column), re.IGNORECASE)
    is_round = digits(step * _DAY) < digits(step) or (step < 1e-3 and digits(step) > 2)
    return _DAY if is_dated or is_round else 1
