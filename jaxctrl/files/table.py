"""Columns of numbers from a text file, as people save them."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas

_LARGEST_FILE = 10**9
_LINES_FOR_LAYOUT = 400
_SEPARATORS = ("\t", ";", "|", ",", " ")
_NUMERIC = re.compile(r"[-+−(]?[.,]?\d[\d\s.,:/'’TZ+-]*([eEdD][-+]?\d+)?\)?( ?[AaPp][Mm])?")
_COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|%|//)")  # Not a spreadsheet's #DIV/0!
_SPACED_DECIMAL_COMMAS = re.compile(r"\s*[-+]?\d+(,\d\S*)?( +[-+]?\d+(,\d[^\s,]*)?)+\s*")
_QUOTED = re.compile(r'(?<![^,;\t\r\n])"[^"]*"')  # A quoted cell may hold line breaks.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "?", "inf", "-inf"}


class Table:
    """A file's rows of data, with the line that each came from and the headings above them."""

    def __init__(self, path: Path) -> None:
        if (size := path.stat().st_size) > _LARGEST_FILE:
            raise ValueError(f"The file has {size / 1e9:.1f} GB, and the limit is 1 GB.")
        text = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS).best()
        if text is None:
            raise ValueError("This is not a text file. Save it as CSV.")
        text = unicodedata.normalize("NFKC", str(text))
        numbered = enumerate(
            _QUOTED.sub(lambda m: " ".join(m[0].splitlines()), text).splitlines(), 1
        )
        lines = {number: line for number, line in numbered if line.strip(' \t;,|"\x1a')}
        top = list(lines.values())[:_LINES_FOR_LAYOUT]
        self.separator, self.width = _layout(top)
        start = _first_data_row([_cells(line, self.separator) for line in top], self.width)
        self.headings = [_heading(line, self.separator, self.width) for line in top[:start]]
        self.lines = [number for number in list(lines)[start:] if not _COMMENT.match(lines[number])]
        self.rows = [_cells(lines[number], self.separator) for number in self.lines]
        for number, row in zip(self.lines, self.rows, strict=True):
            if any(row[self.width :]):
                raise ValueError(
                    f"Line {number} has {len(row)} fields, but most have {self.width}."
                )
            row += [""] * (self.width - len(row))

    def find(self, wanted: str) -> int:
        """The position of a column, given by its name or by its position from 0."""
        wanted = unicodedata.normalize("NFKC", wanted)
        for key in (str.strip, _plain, lambda name: _plain(re.split(r"[(\[]", name)[0])):
            for heading in reversed(self.headings):
                matches = [
                    i
                    for i, name in enumerate(heading[: self.width])
                    if key(name) and key(name) == key(wanted)
                ]
                if len(matches) > 1:
                    raise ValueError(
                        f"Columns {matches} are all called {wanted!r}. Give a position."
                    )
                if matches and len(heading) >= self.width:
                    return matches[0]
        if wanted.strip().isdecimal() and int(wanted) < self.width:
            return int(wanted)
        names = [self.name(column) for column in range(self.width)]
        hint = "".join(f" Did you mean {name!r}?" for name in get_close_matches(wanted, names, 1))
        listed = ", ".join(
            f"{i} ({name})" if self.headings else str(i) for i, name in enumerate(names)
        )
        raise ValueError(f"There is no column {wanted!r}.{hint} The columns are {listed}.")

    def name(self, column: int) -> str:
        full = [row for row in self.headings if len(row) >= self.width and all(row[1 : self.width])]
        return (full[0][column] if full else "") or str(column)

    def cells(self, column: int) -> pandas.Series:
        return pandas.Series([row[column] for row in self.rows], dtype=str)

    def numbers(self, column: int) -> np.ndarray:
        """A column's numbers. Every cell must hold one."""
        cells = self.cells(column)
        values = self.parsed(column)
        if not np.isfinite(values).all():
            row = int(np.isfinite(values).argmin())
            found = (
                "a missing value"
                if str(cells[row]).lower() in _MISSING
                else f"{cells[row]!r}, which is no number,"
            )
            raise ValueError(
                f"There is {found} on line {self.lines[row]}, in column {self.name(column)}."
            )
        return values

    def parsed(self, column: int) -> np.ndarray:
        """A column's numbers, with NaN where a cell holds none."""
        cells = self.cells(column)
        values = np.asarray(pandas.to_numeric(cells, errors="coerce"), float)
        if np.isfinite(values).all():
            return values
        cells = cells.str.replace("−", "-").str.replace(r"^\((.*)\)$", r"-\1", regex=True)
        cells = cells.str.replace(r"(?<=\d)[\s'’](?=\d{3})", "", regex=True)
        if cells.str.contains(",").any():
            has_points = cells.str.contains(".", regex=False).any()
            thousands = r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d{1,3})(\.\d*)?"
            is_grouped = cells[cells != ""].str.fullmatch(thousands).all()
            if is_grouped and not has_points and self.separator == ",":
                row = int(cells.str.contains(",").argmax())
                raise ValueError(
                    f"{cells[row]!r} on line {self.lines[row]} may have a decimal comma or a "
                    "thousands separator. Save the file without thousands separators."
                )
            if is_grouped and has_points:
                cells = cells.str.replace(",", "")
            else:
                cells = cells.str.replace(r"\.(?=\d{3}[.,])", "", regex=True).str.replace(",", ".")
        return np.asarray(
            pandas.to_numeric(
                cells.str.replace(r"(?<=\d)[dD](?=[-+\d])", "e", regex=True), errors="coerce"
            ),
            float,
        )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.split())
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    ]


def _heading(line: str, separator: str, width: int) -> list[str]:
    line = line.lstrip("#%/ ")
    spaced = re.split(r"\s{2,}|\t", line.strip())  # Aligned headings may hold single spaces.
    return spaced if separator == " " and len(spaced) == width else _cells(line, separator)


def _count_numeric(row: Sequence[str]) -> int:
    return 0 if _COMMENT.match(row[0]) else sum(bool(_NUMERIC.fullmatch(cell)) for cell in row)


def _first_data_row(rows: Sequence[Sequence[str]], width: int) -> int:
    is_data = [_count_numeric(row) >= 2 and len(row) >= width - 1 for row in rows]
    start = next((i for i in range(len(rows)) if all(is_data[i : i + 3])), len(rows))
    # A first row with a bad cell is still data, and must be reported rather than skipped.
    while start and len(above := rows[start - 1]) >= width and _count_numeric(above):
        start -= 1
    is_numbered = rows[start:] and list(rows[start]) == list(map(str, range(width)))
    return start + 1 if is_numbered and "." in "".join(map("".join, rows)) else start


def _layout(lines: Sequence[str]) -> tuple[str, int]:
    """The first separator that splits most lines into two or more numbers, and into how many."""
    has_decimal_commas = all(_SPACED_DECIMAL_COMMAS.fullmatch(line) for line in lines[-3:])
    for separator in _SEPARATORS:
        rows = [row for line in lines if _count_numeric(row := _cells(line, separator)) >= 2]
        if (
            rows
            and 2 * len(rows) >= len(lines) - 40
            and not (separator == "," and has_decimal_commas)
        ):
            return separator, Counter(map(len, rows)).most_common(1)[0][0]
    raise ValueError("The file has no rows with two or more columns of numbers.")
