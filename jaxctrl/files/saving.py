"""Saving and loading."""

import os
import shutil
import uuid
from pathlib import Path
from typing import Any

from . import archive, store


def save(path: str | os.PathLike, value: Any) -> None:
    """Write a loop, a part, a model or a result. The file is replaced whole or not at all."""
    path = Path(path).resolve()  # A link stays a link.
    draft = path.with_name(f".jaxctrl-{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)  # Before it holds anything: the file may be private.
            archive.write(file, value)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike, like: Any = None) -> Any:
    """Read what `save` wrote, or the `store` of a sweep as labelled data, finished or not.

    Your own classes and functions are not in the file. `like` supplies them: a value of the same
    structure, whose numbers do not matter. For a dict it needs only the entries with your code,
    and for the result of `tune` only the loop.
    """
    with open(path, "rb") as file:
        if file.read(len(store.SIGNATURE)) == store.SIGNATURE:
            return store.loaded(path)
        try:
            return archive.read(file, like)
        except MemoryError:
            raise
        except ValueError as error:
            raise ValueError(f"{path} cannot be loaded: {str(error).rstrip('.')}.") from error
