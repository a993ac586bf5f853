"""Compiled loops on disk, in the user's cache folder or in `JAXCTRL_CACHE`.

A file appears whole or not at all, and begins with a checksum, so several processes can share the
folder. Whatever goes wrong here only costs a compilation.
"""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

MOST_BYTES = 256 << 20
_CHECKSUM = hashlib.sha256().digest_size


def read(key: str) -> bytes | None:
    with suppress(OSError):
        path = _folder() / f"{key}.loop"
        data = path.read_bytes()
        if data[:_CHECKSUM] == _checksum(key, data[_CHECKSUM:]):
            with suppress(OSError):
                os.utime(path)  # The files that were used longest ago go first.
            return data[_CHECKSUM:]
    return None


def write(key: str, library: bytes) -> None:
    with suppress(OSError):
        folder = _folder()
        descriptor, draft = tempfile.mkstemp(".loop", "draft-", folder)  # For its owner only.
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, library) + library)
            os.replace(draft, folder / f"{key}.loop")
        finally:
            Path(draft).unlink(missing_ok=True)
        _trim(folder)


def _checksum(key: str, library: bytes) -> bytes:
    return hashlib.sha256(key.encode() + library).digest()


def _folder() -> Path:
    """The files are run as code, so nobody else may be able to put one there."""
    root = os.environ.get("JAXCTRL_CACHE") or platformdirs.user_cache_dir("jaxctrl", False)
    folder = Path(root, "loops")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        raise PermissionError(f"{folder} is open to other users.")
    return folder


def _trim(folder: Path) -> None:
    files = [
        (entry.stat(), entry.path) for entry in os.scandir(folder) if entry.name.endswith(".loop")
    ]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if total > MOST_BYTES:
            Path(path).unlink(missing_ok=True)
