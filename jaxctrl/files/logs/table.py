"""Columns under their headings, and the numbers in them."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
import pandas

from .numerals import MISSING, decimal_mark, numbers_in


@dataclass
class Table:
    """A file's rows of data.

    Attributes:
        frame: The rows of data, indexed by their lines. A column is numbers if it is plainly so.
        headings: The rows above them.
        texts: Gives a column's cells as they are written.
        mark: The decimal mark, if the file as a whole shows it.
        dt: The sample time, if the file states one.
    """

    frame: pandas.DataFrame
    headings: list[list[str]]
    texts: Callable[[int], pandas.Series] | None = None
    mark: str | None = None
    dt: float | None = None

    @property
    def width(self) -> int:
        return self.frame.shape[1]

    @cached_property
    def lines(self) -> np.ndarray:
        return self.frame.index.to_numpy()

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

    def cells(self, column: int, count: int | None = None) -> pandas.Series:
        """A column as text, or its first so many cells."""
        cells = self.frame.iloc[:count, column]
        is_text = pandas.api.types.infer_dtype(cells) == "string"
        if count is None and self.texts and not is_text:
            cells = self.texts(column)
        return cells.astype(object).where(cells.notna(), "").astype(str).str.strip()

    def numbers(self, column: int) -> np.ndarray:
        """A column's numbers, with NaN for those that are missing. No cell may hold a word."""
        values = self.parsed(column)
        if np.isfinite(values).all():
            return values
        cells: Any = self.cells(column)[~np.isfinite(values)]
        if len(words := cells[~cells.str.lower().isin(MISSING)]):
            raise ValueError(
                f"There is {words.iloc[0]!r}, which is no number, on line {words.index[0]}, in "
                f"column {self.name(column)}."
            )
        return np.where(np.isfinite(values), values, np.nan)

    def parsed(self, column: int, is_strict: bool = True) -> np.ndarray:
        """A column's numbers, with NaN where there is none. `is_strict` refuses unclear ones."""
        values = self.frame.iloc[:, column]
        if values.dtype.kind in "biuf":
            return values.to_numpy(float)
        cells = self.cells(column)
        mark = decimal_mark(cells) or self.mark
        unclear: Any = cells[cells.str.contains(",", regex=False)] if mark is None else ()
        if len(unclear) and is_strict:
            raise ValueError(
                f"{unclear.iloc[0]!r} on line {unclear.index[0]} may have a decimal comma or a "
                "thousands separator. Save the file without thousands separators."
            )
        return numbers_in(cells, mark or ".")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())
