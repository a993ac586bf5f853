"""Where the data are in a file, from its first lines: the separator, the width and the headings."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

_SEPARATORS = ("\t", ";", "|", ",", " ")
_NUMERIC = re.compile(r"[-+−(]?[.,]?\d[\d\s.,:/'’TZ+-]*([eEdD][-+]?\d+)?\)?( ?[AaPp][Mm])?")
COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|%|//)")  # Not a spreadsheet's #DIV/0!
_SPACED_DECIMAL_COMMAS = re.compile(r"\s*[-+]?\d+(,\d\S*)?( +[-+]?\d+(,\d[^\s,]*)?)+\s*")


def cells_of(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.split())
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    return [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    ]


def heading_of(line: str, separator: str, width: int) -> list[str]:
    line = line.lstrip("#%/ ")
    spaced = re.split(r"\s{2,}|\t", line.strip())  # Aligned headings may hold single spaces.
    return spaced if separator == " " and len(spaced) == width else cells_of(line, separator)


def _count_numeric(row: Sequence[str]) -> int:
    return 0 if COMMENT.match(row[0]) else sum(bool(_NUMERIC.fullmatch(cell)) for cell in row)


def first_data_row(rows: Sequence[Sequence[str]], width: int) -> int:
    is_data = [_count_numeric(row) >= 2 and len(row) >= width - 1 for row in rows]
    start = next((i for i in range(len(rows)) if all(is_data[i : i + 3])), len(rows))
    # A first row with a bad cell is still data, and must be reported rather than skipped.
    while start and len(above := rows[start - 1]) >= width and _count_numeric(above):
        start -= 1
    is_numbered = rows[start:] and list(rows[start]) == list(map(str, range(width)))
    return start + 1 if is_numbered and "." in "".join(map("".join, rows)) else start


def layout_of(lines: Sequence[str]) -> tuple[str, int]:
    """The first separator that splits most lines into two or more numbers, and into how many."""
    has_decimal_commas = all(_SPACED_DECIMAL_COMMAS.fullmatch(line) for line in lines[-3:])
    for separator in _SEPARATORS:
        rows = [row for line in lines if _count_numeric(row := cells_of(line, separator)) >= 2]
        if (
            rows
            and 2 * len(rows) >= len(lines) - 40
            and not (separator == "," and has_decimal_commas)
        ):
            return separator, Counter(map(len, rows)).most_common(1)[0][0]
    raise ValueError("The file has no rows with two or more columns of numbers.")
