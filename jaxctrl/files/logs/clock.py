"""The column of a table that holds its times, and the sample time that it shows."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas
from jaxtyping import Int

from .table import Table

_TIME_WORDS = set("time timestamp stamp date datetime datum zeit temps elapsed clock".split())
_UNIT_WORDS = set("s sec secs seconds ms us μs ns min mins minutes h hr hrs hours".split())
_STAMP = r"\d[:/]\d|\d-\w+-\d|\d\.\d+\.\d|\d \w{3,9},? \d{4}|\w{3} \d+, \d{4}|\d{8}T\d"
_COMPACT = {6: "%H%M%S", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# A step that differs from the usual one by more than this share is a gap, not jitter.
_JITTER = 0.5
# With more gaps than this share of the steps, the rows are not evenly spaced at all.
_MOST_GAPS = 0.1
_DAY = 86_400
# The days that spreadsheets and MATLAB count for the years 1968 to 2100.
_SERIALS = (25_000, 73_000), (719_000, 767_000)
_USUAL_STEPS = 1, 2, 2.5, 3, 4, 5, 6, 8, 10, 12, 15, 20, 30
_NAMED, _CALLED_T, _RISING, _COUNTER = range(4)


class Clock(NamedTuple):
    dt: float
    """Negative if the newest row comes first."""
    steps: Int[np.ndarray, " rows-1"]
    """The samples from each row to the next."""
    source: str


class _Candidate(NamedTuple):
    rank: int
    irregularity: float
    column: int
    times: np.ndarray
    is_in_seconds: bool


def clock_of(table: Table, columns: list[int]) -> Clock | None:
    """Dates and named times come first, then columns that only rise or fall, and counters last."""
    found = sorted(filter(None, (_candidate(table, x) for x in columns)), key=lambda x: x[:3])
    if not found:
        return None
    best, *rivals = (x for x in found if x.rank == found[0].rank)
    steps = [np.nanmedian(np.diff(x.times)) for x in (best, *rivals)]
    if best.rank == _RISING and not np.allclose(steps, steps[0], rtol=0.01, atol=0):
        names = " and ".join(table.name(x.column) for x in (best, *rivals))
        raise ValueError(f"The columns {names} could each be the clock.")
    return _checked(table, best)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _candidate(table: Table, column: int) -> _Candidate | None:
    is_stamp = bool(table.cells(column, 100).str.contains(_STAMP).mean() > 0.5)
    times = _stamps(table.cells(column)) if is_stamp else table.parsed(column, is_strict=False)
    steps, words = np.diff(times[np.isfinite(times)]), _words(table.name(column))
    backwards, forwards = sorted([np.sum(steps > 0), np.sum(steps < 0)])
    is_named = bool(_TIME_WORDS & set(words)) or (
        set(words[-1:]) <= _UNIT_WORDS and words[:-1] in ([], ["t"]) and bool(words)
    )
    # A coarse clock repeats its times, but it hardly ever runs backwards.
    is_running = backwards < 0.05 * forwards and forwards > (0 if is_named else 0.08 * len(times))
    if not (is_stamp or is_running or (is_named and backwards < 0.25 * forwards)):
        return None
    if not is_stamp and (compact := _compact(times)) is not None:
        times, is_stamp = compact, True
    is_index = words in (["index"], ["unnamed"]) or (
        not words and table.name(table.width - 1) != str(table.width - 1)
    )
    rank = _COUNTER if is_index or (len(steps) and np.median(abs(steps)) == 1) else _RISING
    rank = _NAMED if is_named or is_stamp else _CALLED_T if words == ["t"] else rank
    return _Candidate(rank, -_regularity(times), column, times, is_stamp)


def _compact(numbers: np.ndarray) -> np.ndarray | None:
    """In seconds, if these are dates or times without separators, such as 20240301080000."""
    if not (np.isfinite(numbers).all() and numbers.min() >= 0 and (numbers % 1 == 0).all()):
        return None
    digits = max(len(f"{numbers.max():.0f}"), 6)
    if digits not in _COMPACT or (digits == 6 and _regularity(numbers) == 1):
        return None
    cells = pandas.Series(numbers.astype(np.int64)).astype(str).str.zfill(digits)
    times = pandas.to_datetime(cells, format=_COMPACT[digits], errors="coerce")
    seconds = (times - times.min()).dt.total_seconds().to_numpy()
    is_better = np.isfinite(seconds).all() and _regularity(seconds) >= _regularity(numbers)
    return (
        seconds
        if is_better and (digits > 6 or _regularity(seconds) > _regularity(numbers))
        else None
    )


def _stamps(cells: pandas.Series) -> np.ndarray:
    """In seconds, with NaN where a cell cannot be read."""
    if cells.head(100).str.contains(r":\d\d,\d").any():
        cells = cells.str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
    if cells.head(100).str.fullmatch(r"\d+:\d\d(:\d\d)?(\.\d*)?").mean() > 0.5:
        return _clock_times(cells)
    if " day" in cells.iloc[0]:
        return pandas.to_timedelta(cells, errors="coerce").dt.total_seconds().to_numpy()
    readings: list[dict[str, Any]] = [{"format": "ISO8601"}, {}, {"dayfirst": True}]
    readings += [{"format": "mixed", **x} for x in ({}, {"dayfirst": True}, {"yearfirst": True})]
    best = np.full(len(cells), np.nan)
    for options in readings:
        with warnings.catch_warnings(action="ignore"):
            times = pandas.to_datetime(cells, errors="coerce", utc=True, **options)
        times = (times - times.min()).dt.total_seconds().to_numpy()
        best = max(best, times, key=_regularity)
        if _regularity(best) == 1 or (
            np.isfinite(best).all() and re.search(r"\d{4}", cells.iloc[0]) and options
        ):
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


def _checked(table: Table, candidate: _Candidate) -> Clock:
    _, _, column, times, is_in_seconds = candidate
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
    if not is_in_seconds and _counts_days(_words(name), times[0], abs(dt)):
        dt, source = dt * _DAY, "read as days, in seconds"
    else:
        source = "in seconds" if is_in_seconds else "in its own unit"
    return Clock(float(f"{dt:.6g}"), counts, f"column {name}, {source}")


def _counts_days(words: list[str], first: float, step: float) -> bool:
    """Whether these are date numbers: of the right size, and a usual time apart only as days."""
    if _UNIT_WORDS & set(words) or step > 1 or not any(a < first < b for a, b in _SERIALS):
        return False
    if {"date", "datetime", "datum"} & set(words):
        return True
    usual = np.outer([1e-3, 1e-2, 0.1, 1, 60, 3600], _USUAL_STEPS)
    is_round = np.isclose(float(f"{step:.3g}"), step, rtol=1e-5, atol=0)
    return bool(np.isclose(usual, step * _DAY, rtol=1e-3, atol=0).any() and not is_round)
