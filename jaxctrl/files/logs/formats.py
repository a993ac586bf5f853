"""A table from a text file, a workbook or a MATLAB file."""

import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas

from .layout import COMMENT, cells_of, first_data_row, heading_of, layout_of
from .numerals import decimal_mark
from .table import Table

_LARGEST_FILE = 10**9
_LINES_FOR_LAYOUT = 400
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_QUOTED = re.compile(r'(?<![^,;\t\r\n])"[^"]*"')  # A quoted cell may hold line breaks.
_WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
# Room for a row that is too long, which is then reported.
_SPARE_COLUMNS = 2


def table_of(path: Path, sheet: str | None = None) -> Table:
    _require_size(path.stat().st_size)
    if path.suffix.lower() in _WORKBOOKS:
        return _workbook(path, sheet)
    return _matlab(path) if path.suffix.lower() == ".mat" else _text(path)


def _require_size(size: float) -> None:
    if size > _LARGEST_FILE:
        raise ValueError(f"The file holds {size / 1e9:.1f} GB, and the limit is 1 GB.")


def _text(path: Path) -> Table:
    found = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS).best()
    if found is None:
        raise ValueError("This is not a text file. Save it as CSV.")
    encoding = "utf_8_sig" if found.encoding == "utf_8" else found.encoding
    del found
    with path.open(encoding=encoding) as file:
        head = unicodedata.normalize("NFKC", "".join(islice(file, 4 * _LINES_FOR_LAYOUT)))
    # A line break in quotes goes to the end of its row, so that the lines keep their numbers.
    rows = []
    for row in _QUOTED.sub(lambda m: m[0].replace("\n", "\0"), head).split("\n"):
        rows += [row.replace("\0", " "), *[""] * row.count("\0")]
    lines = {number: line for number, line in enumerate(rows) if line.strip(' \t;,|"\x1a')}
    top = list(lines.values())[:_LINES_FOR_LAYOUT]
    separator, width = layout_of(top)
    cells = [cells_of(line, separator) for line in top]
    start = first_data_row(cells, width)
    if start == len(top):
        raise ValueError("The file has no rows with two or more columns of numbers.")
    if start and len(cells[start - 1]) == width - 1:
        # Either the rows end in a separator, or their first cell is an index with no heading.
        if not any(cell for row in cells[start:] for cell in row[width - 1 :]):
            width -= 1
        elif separator != " " and not COMMENT.match(top[start - 1]) and width > 2:
            top[start - 1] = separator + top[start - 1]
    sample = pandas.Series([cell for row in cells[start:] for cell in row], dtype=str)
    mark, skipped = decimal_mark(sample) or {";": ","}.get(separator), list(lines)[start]

    def read(**options: Any) -> pandas.DataFrame:
        with path.open(encoding=encoding) as file, warnings.catch_warnings(action="ignore"):
            for _ in range(skipped):
                file.readline()
            frame = pandas.read_csv(
                file,
                sep=r"\s+" if separator == " " else separator,
                names=range(width + _SPARE_COLUMNS),
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                decimal="," if mark == "," and separator != "," else ".",
                **options,
            )
        return frame.set_axis(frame.index + skipped + 1)

    try:
        frame = _without_remarks(read())
    except pandas.errors.ParserError as error:
        message = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + skipped), str(error))
        raise ValueError(
            f"Most lines have {width} fields, but one does not. {message.strip()}"
        ) from error
    if len(long := frame[frame.iloc[:, width:].notna().any(axis=1)]):
        count = 1 + np.flatnonzero(long.iloc[0].notna())[-1]
        raise ValueError(f"Line {long.index[0]} has {count} fields, but most have {width}.")
    headings = [heading_of(line, separator, width) for line in top[:start]]
    return Table(
        frame.iloc[:, :width], headings, lambda x: read(dtype=str)[x].loc[frame.index], mark
    )


def _without_remarks(frame: pandas.DataFrame) -> pandas.DataFrame:
    """Without empty rows and comments. Neither has a number in its first column."""
    first = frame.iloc[:, 0]
    suspects = frame[
        first.isna()
        | (first.dtype.kind not in "biuf" and first.astype(str).str[:1].isin([*" #%/\x1a"]))
    ]
    texts = suspects.astype(object).where(suspects.notna(), "").astype(str)
    rows = zip(texts.index, texts.to_numpy(), strict=True)
    remarks = [
        line for line, row in rows if COMMENT.match(row[0]) or not "".join(row).strip(" \x1a")
    ]
    return frame.drop(remarks) if remarks else frame


def _workbook(path: Path, sheet: str | None) -> Table:
    from python_calamine import CalamineError

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _require_size(sum(entry.file_size for entry in archive.infolist()))
        with pandas.ExcelFile(path, engine="calamine") as book:
            names = [str(name) for name in book.sheet_names]
            chosen = [x for x in names if sheet is None or x.casefold() == sheet.casefold()]
            tables = {x: _sheet(book.parse(x, header=None, dtype=object)) for x in chosen}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"This is not a workbook that can be read: {error}") from error
    found = {name: table for name, table in tables.items() if table is not None}
    # Beside the data there are often a few numbers on other sheets.
    most = max((len(table.frame) for table in found.values()), default=0)
    long = {name: table for name, table in found.items() if len(table.frame) >= min(most / 4, 40)}
    if len(long) != 1:
        problem = (
            "Several sheets hold"
            if long
            else "No sheet of that name holds"
            if sheet
            else "No sheet holds"
        )
        raise ValueError(f"{problem} columns of numbers. Give --sheet: {', '.join(long or names)}.")
    return next(iter(long.values()))


def _sheet(frame: Any) -> Table | None:
    frame = frame.set_axis(frame.index + 1).dropna(how="all").dropna(axis=1, how="all")
    top = frame.head(_LINES_FOR_LAYOUT)
    rows = [
        [" ".join(str(x).split()) for x in row] for row in top.where(top.notna(), "").to_numpy()
    ]
    start = first_data_row(rows, frame.shape[1])
    if start == len(rows):
        return None
    written = pandas.Series(
        [x for x in top.to_numpy()[start:].flat if isinstance(x, str)], dtype=str
    )
    return Table(
        _without_remarks(frame.iloc[start:]).infer_objects(),
        rows[:start],
        mark=decimal_mark(written),
    )


def _matlab(path: Path) -> Table:
    """Its longest arrays that make two columns. A matrix `z` gives the columns `z.0`, `z.1`, …"""
    from scipy import io

    try:
        size = 8 * sum(np.prod(shape, dtype=float) for _, shape, _ in io.whosmat(path))
        arrays = (
            dict(_arrays(io.loadmat(path, simplify_cells=True))) if size <= _LARGEST_FILE else {}
        )
    except (NotImplementedError, ValueError, IndexError, io.matlab.MatReadError) as error:
        raise ValueError(f"This is not a MATLAB file of version 7 or earlier: {error}") from error
    _require_size(size)
    widths = Counter(
        max(x.shape)
        for x in arrays.values()
        if x.size
        for _ in range(x.size // max(x.shape, default=2))
    )
    columns, length = {}, max((size for size in widths if widths[size] > 1), default=0)
    for name, array in arrays.items():
        if array.shape == (length,):
            columns[name] = array
        elif array.ndim == 2 and length in array.shape:
            rows = array.T if len(array) == length else array
            columns |= {f"{name}.{i}": column for i, column in enumerate(rows)}
    if len(columns) < 2:
        raise ValueError(f"The file has no two columns of one length among {', '.join(arrays)}.")
    stated = (x for name, x in arrays.items() if name.lower() in ("ts", "dt") and x.ndim == 0)
    frame = pandas.DataFrame(columns, index=np.arange(1, length + 1))
    return Table(frame, [list(columns)], dt=next(map(float, stated), None))


def _arrays(variables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _arrays(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray | float | int) and np.asarray(value).dtype.kind in "biuf":
            yield prefix + name, np.asarray(value)
