"""The file in which a sweep keeps its results as it goes.

It is an SQLite database, whose transactions leave it whole whenever the process dies. The table
`description` holds the sweep's axes, shapes and numbers as a saved value, and `batches` holds the
raw results, each with a checksum. Format 1 had neither the description nor the checksums.
"""

import hashlib
import io
import os
import sqlite3
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from . import archive
from .results import Results

SIGNATURE = b"SQLite format 3\0"
_APPLICATION = 0x6A637377  # "jcsw"
_VERSION = 2
_SECONDS_BETWEEN_COMMITS = 1.0


class Store:
    """Opening one changes nothing in it. `accept` does, and must come before `add`.

    Attributes:
        version: The file's format, or 0 if it is new.
        description: What `accept` was given, or `None` before format 2.
    """

    def __init__(self, path: str | os.PathLike) -> None:
        self._path, self._committed, self._is_writable = path, time.monotonic(), True
        with self._reading(), ExitStack() as on_refusal:
            self._database = on_refusal.enter_context(closing(sqlite3.connect(path)))
            self.version = self._one("PRAGMA user_version") if self._holds_tables() else 0
            self.description = self._checked_description() if self.version else None
            on_refusal.pop_all()

    def refusal(self, problem: str) -> ValueError:
        return ValueError(f"{self._path} {problem}. It is left as it was; choose another store.")

    def read_into(self, results: Results) -> None:
        """A damaged batch is left out, and so is computed again."""
        checksum = "checksum" if self.version > 1 else "NULL"
        query = f"SELECT variant, start, stop, leaf, data, {checksum} FROM batches ORDER BY 1, 2, 4"
        with self._reading():
            rows = self._database.execute(query) if self.version else ()
            for (variant, start, stop), batch in groupby(rows, lambda row: row[:3]):
                batch = [x for x in batch if self.version == 1 or x[5] == _checksum(*x[:5])]
                if self.version > 1 and len(batch) < len(results.columns):
                    continue
                try:
                    leaves = [
                        np.frombuffer(row[4], x.dtype).reshape(stop - start, *x.shape[2:])
                        for row, x in zip(batch, results.columns, strict=True)
                    ]
                    if stop > results.is_done.shape[1]:
                        raise IndexError(stop)
                    results.put(variant, slice(start, stop), leaves)
                except (ValueError, IndexError) as error:
                    raise self.refusal("holds a different experiment, of other shapes") from error

    def accept(self, description: dict[str, Any]) -> None:
        """Make it the store of this sweep, in today's format."""
        if self.version == _VERSION:
            return
        archive.write(saved := io.BytesIO(), description)
        database = self._database
        database.create_function("checksum", 5, _checksum)
        with self._writing():
            database.execute("BEGIN")
            if self.version:
                database.execute("DROP TABLE experiment")
                database.execute("ALTER TABLE batches ADD COLUMN checksum")
                database.execute(
                    "UPDATE batches SET checksum = checksum(variant, start, stop, leaf, data)"
                )
            else:
                columns = "variant, start, stop, leaf, data, checksum"
                database.execute(
                    f"CREATE TABLE batches ({columns}, PRIMARY KEY (variant, start, leaf))"
                )
            database.execute("CREATE TABLE description AS SELECT ? AS saved", [saved.getvalue()])
            database.execute(f"PRAGMA application_id = {_APPLICATION}")
            database.execute(f"PRAGMA user_version = {_VERSION}")
            database.commit()

    def add(self, variant: int, place: slice, leaves: list[np.ndarray]) -> None:
        if not self._is_writable:
            return
        rows = [(variant, place.start, place.stop, i, x.tobytes()) for i, x in enumerate(leaves)]
        with self._writing():
            statement = "INSERT OR REPLACE INTO batches VALUES (?, ?, ?, ?, ?, ?)"
            self._database.executemany(statement, [(*row, _checksum(*row)) for row in rows])
            if time.monotonic() - self._committed > _SECONDS_BETWEEN_COMMITS:
                self._database.commit()
                self._committed = time.monotonic()

    def close(self) -> None:
        with closing(self._database), self._writing():
            self._database.commit()

    def _one(self, query: str) -> Any:
        return self._database.execute(query).fetchone()[0]

    def _holds_tables(self) -> bool:
        if not self._one("SELECT count(*) FROM sqlite_master"):
            return False
        if self._one("PRAGMA application_id") != _APPLICATION:
            raise self.refusal("is not the store of a sweep")
        return True

    def _checked_description(self) -> Any:
        if self.version > _VERSION:
            raise self.refusal("was written by a newer jaxctrl")
        if self.version > 1:
            try:
                return archive.read(io.BytesIO(self._one("SELECT saved FROM description")))
            except (ValueError, TypeError) as error:
                raise self.refusal("is truncated or damaged") from error
        # SQLite reads a missing end as zeros, and format 1 has no checksums to show that.
        if Path(self._path).stat().st_size < self._one("PRAGMA page_count") * self._one(
            "PRAGMA page_size"
        ):
            raise self.refusal("is truncated")
        return None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise self.refusal(f"cannot serve as the store of a sweep: {error}") from error

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """On a full disk the file keeps what it had, and the sweep goes on in memory."""
        try:
            yield
        except (sqlite3.DatabaseError, OverflowError) as error:
            self._is_writable = False
            self._database.rollback()
            warnings.warn(
                f"{self._path} takes no more results: {error}. It keeps those that it has, and the "
                "sweep goes on without it.",
                stacklevel=1,
            )


def _checksum(variant: Any, start: Any, stop: Any, leaf: Any, data: Any) -> bytes:
    digest = hashlib.sha256(repr((variant, start, stop, leaf)).encode())
    digest.update(data if isinstance(data, bytes) else b"")
    return digest.digest()[:16]


def loaded(path: str | os.PathLike) -> Any:
    with closing(Store(path)) as store:
        if store.description is None:
            raise ValueError(
                f"{path} does not describe its sweep: it is empty, or in format 1. Call `sweep` "
                "with it once more, which keeps its results and adds the description."
            )
        results = Results(**store.description["layout"])
        store.read_into(results)
    return results.labelled()
