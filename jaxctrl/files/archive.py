"""A saved value as bytes: a zip of NumPy arrays with a JSON description."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from math import prod
from typing import IO, Any

import numpy as np

from ..machine import require_memory
from . import migrations
from .description import DEEPEST, Builder, Describer, Node, supplied_by

_FORMAT, _VERSION = "jaxctrl", 2
_LONGEST_DESCRIPTION = 128 << 20
# Format 1 gave an array's shape but not its bytes. Its entries were at most strings of this size.
_WIDEST_ENTRY = 4096
_HEADER = 10_000
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    LookupError,
    ValueError,
    TypeError,
    EOFError,
    AttributeError,
)


def write(file: IO[bytes], value: Any) -> None:
    describer = Describer()
    tree = {"format": _FORMAT, "version": _VERSION, "value": describer.described(value)}
    if len(description := json.dumps(tree).encode()) > _LONGEST_DESCRIPTION:
        raise ValueError("The value has too many separate entries to save. Put numbers in arrays.")
    np.savez_compressed(file, *describer.arrays, description=description)


def read(file: IO[bytes], like: Any = None) -> Any:
    """Raises a `ValueError` whose text goes on from the name of the file."""
    try:
        with zipfile.ZipFile(file) as archive:
            tree = json.loads(_array(archive, "description", _LONGEST_DESCRIPTION).item())
            if tree["format"] != _FORMAT:
                raise ValueError(tree["format"])
            version = tree["version"]
            arrays = _arrays(archive, tree["value"]) if version <= _VERSION else {}
    except MemoryError:
        raise
    except RecursionError as error:
        raise ValueError(f"it nests too deep: the limit is {DEEPEST} levels") from error
    except _DAMAGE as error:
        raise ValueError(
            "it is not a jaxctrl file, or it is truncated or damaged, or it holds more than it "
            "describes"
        ) from error
    if version > _VERSION:
        raise ValueError(f"it is in format version {version}, which needs a newer jaxctrl")
    stored, migrated = tree["value"], lambda _, fields: fields
    if version == 1:
        stored = migrations.description_of_format_1(stored)
        migrated = migrations.fields_of_format_1
    supplied = {} if like is None else supplied_by(like, stored)
    return Builder(lambda node: arrays[node["index"]], supplied, migrated).built(stored)


def _arrays(archive: zipfile.ZipFile, description: Node) -> dict[int, np.ndarray]:
    nodes = [node for node in _nodes(description, 0) if "index" in node]
    if len({node["index"] for node in nodes}) < len(nodes):
        raise ValueError("An array is used twice.")
    sizes = [archive.getinfo(f"arr_{node['index']}.npy").file_size for node in nodes]
    require_memory(sum(sizes), "This file", "Open it on a larger machine.")
    arrays = {}
    for node in nodes:
        room = node.get("bytes", prod(node["shape"]) * _WIDEST_ENTRY)
        arrays[node["index"]] = _array(archive, f"arr_{node['index']}", room, tuple(node["shape"]))
    return arrays


def _nodes(node: Node, depth: int) -> Iterator[Node]:
    if depth > DEEPEST:
        raise RecursionError
    yield node
    for _, inner in node.get("items", ()):
        yield from _nodes(inner, depth + 1)


def _array(archive: zipfile.ZipFile, name: str, room: int, shape: tuple = ()) -> np.ndarray:
    """One array, which is refused before it is inflated unless it is what was described."""
    member, layout = archive.getinfo(f"{name}.npy"), np.lib.format
    with archive.open(member) as file:
        is_short = layout.read_magic(file) == (1, 0)
        found, _, dtype = (
            layout.read_array_header_1_0 if is_short else layout.read_array_header_2_0
        )(file)
        if found != shape or max(prod(shape) * dtype.itemsize, member.file_size - _HEADER) > room:
            raise ValueError(f"{name} is not what was described.")
        file.seek(0)
        return layout.read_array(file, allow_pickle=False)
