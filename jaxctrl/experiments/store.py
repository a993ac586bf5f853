"""The file in which a sweep keeps its results as it goes.

It is an SQLite database, whose transactions leave it whole whenever the process dies.
"""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterator

import numpy as np

_APPLICATION = 0x6A637377  # "jcsw"
_VERSION = 1
_SECONDS_BETWEEN_COMMITS = 1.0


class Store:
    """Batches of raw results, under a digest of everything that they depend on."""

    def __init__(self, path: str | os.PathLike, experiment: list[bytes]) -> None:
        self._committed = time.monotonic()
        digest = hashlib.sha256(b"".join(experiment)).hexdigest()
        try:
            self._database = sqlite3.connect(path)
            problem = self._opened(digest)
        except sqlite3.DatabaseError as error:
            raise ValueError(f"{path} cannot serve as the store of a sweep: {error}.") from error
        if problem:
            self._database.close()
            raise ValueError(f"{path} {problem}. It is left as it was; choose another store.")

    def _opened(self, digest: str) -> str | None:
        def one(query: str) -> object:
            return self._database.execute(query).fetchone()[0]

        if not one("SELECT count(*) FROM sqlite_master"):
            self._database.executescript(
                f"""BEGIN; PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {_VERSION};
                CREATE TABLE experiment AS SELECT '{digest}' AS digest;
                CREATE TABLE batches (variant, start, stop, leaf, data,
                                      PRIMARY KEY (variant, start, leaf));
                COMMIT;"""
            )
        if one("PRAGMA application_id") != _APPLICATION:
            return "is not the store of a sweep"
        if one("PRAGMA user_version") != _VERSION:
            return "was written by a newer jaxctrl"
        if one("SELECT digest FROM experiment") != digest:
            return (
                "holds a different experiment: its function, loop, values, precision or JAX differ"
            )
        return None

    def batches(self, variant: int) -> Iterator[tuple[int, int, int, bytes]]:
        """The start, stop, leaf and data of what is stored, in order."""
        query = "SELECT start, stop, leaf, data FROM batches WHERE variant = ? ORDER BY start"
        return self._database.execute(query, (variant,))

    def add(self, variant: int, place: slice, leaves: list[np.ndarray]) -> None:
        rows = [(variant, place.start, place.stop, i, x.tobytes()) for i, x in enumerate(leaves)]
        self._database.executemany("INSERT OR REPLACE INTO batches VALUES (?, ?, ?, ?, ?)", rows)
        if time.monotonic() - self._committed > _SECONDS_BETWEEN_COMMITS:
            self._database.commit()
            self._committed = time.monotonic()

    def close(self) -> None:
        self._database.commit()
        self._database.close()
