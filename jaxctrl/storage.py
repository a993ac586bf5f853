"""Saving and loading: a zip of NumPy arrays with a JSON description. No code is in the file."""

import dataclasses
import json
import os
import sys
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from .core.part import Part
from .experiments.tune import Tuned
from .laguerre.family import real_poles

_FORMAT, _VERSION = "jaxctrl", 1
_LIBRARIES = ("jaxctrl", "equinox", "diffrax")


def save(path: str | os.PathLike, value: Any) -> None:
    """Write a loop, a part, a model or a result. The file is replaced whole or not at all."""
    arrays: list[np.ndarray] = []
    description = {
        "format": _FORMAT,
        "version": _VERSION,
        "value": _described(value, "", arrays, {}),
    }
    path = Path(path)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            np.savez_compressed(
                file, *arrays, description=json.dumps(description).encode(), allow_pickle=False
            )
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike, like: Any = None) -> Any:
    """Read what `save` wrote.

    Your own classes and functions are not in the file. `like` supplies them: a value of the same
    structure, whose numbers do not matter. For a dict it needs only the entries with your code,
    and for the result of `tune` only the loop.
    """
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            description = json.loads(archive["description"].item())
            if description["format"] != _FORMAT:
                raise KeyError("format")
            is_newer = description["version"] > _VERSION
            arrays = [] if is_newer else [archive[f"arr_{i}"] for i in range(len(archive) - 1)]
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, EOFError) as error:
        raise ValueError(f"{path} is not a jaxctrl file, or it is truncated or damaged.") from error
    if is_newer:
        raise ValueError(
            f"{path} is in format version {description['version']}, which needs a newer jaxctrl."
        )
    supplied: dict[str, Any] = {}
    if like is not None:
        like = _shaped_like(description["value"], like)
        template = _described(like, "", [], supplied)
        if differences := list(_differences(description["value"], template, "")):
            raise ValueError(f"{path} does not match `like` at {'; '.join(differences[:8])}.")
    return _rebuilt(description["value"], "", arrays, supplied)


def _inside(path: str, name: Any) -> str:
    return f"{path}.{name}" if path else str(name)


def _described(
    value: Any, path: str, arrays: list[np.ndarray], supplied: dict[str, Any]
) -> dict[str, Any]:
    """A value as JSON. Arrays go to `arrays`, and what only code can give goes to `supplied`."""

    def holding(kind: str, items: Any, **more: Any) -> dict[str, Any]:
        parts = [[key, _described(x, _inside(path, key), arrays, supplied)] for key, x in items]
        return {"kind": kind, "items": parts, **more}

    if value is None or type(value) in (bool, int, float, str):
        return {"kind": "plain", "value": value}
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return holding(
            "key", enumerate([jax.random.key_data(value), str(jax.random.key_impl(value))])
        )
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        arrays.append(np.asarray(value, str if value.dtype == object else None))
        return {
            "kind": "jax" if isinstance(value, jax.Array) else "numpy",
            "index": len(arrays) - 1,
            "shape": list(value.shape),
        }
    if type(value) in (tuple, list):
        return holding(type(value).__name__, enumerate(value))
    if isinstance(value, dict) and all(type(key) in (str, int) for key in value):
        return holding("dict", value.items())
    if type(value).__name__ in ("DataArray", "Dataset"):
        return holding(type(value).__name__, cast(Any, value).to_dict(data="array").items())
    if isinstance(value, jax.tree_util.Partial):
        return holding("partial", enumerate([value.func, value.args, value.keywords]))

    is_solver = isinstance(value, diffrax.AbstractSolver)
    owner = value if not dataclasses.is_dataclass(value) and callable(value) else type(value)
    name = {
        "module": getattr(owner, "__module__", ""),
        "name": getattr(owner, "__name__", "function"),
    }
    supplied[path] = owner
    if is_solver:
        # Its settings may hold functions, so only a solver with the default ones is named.
        supplied[path] = value
        is_default = all(
            f.default is not dataclasses.MISSING or f.default_factory is not dataclasses.MISSING
            for f in dataclasses.fields(cast(Any, value))
        )
        return {"kind": "solver" if is_default and value == owner() else "code", **name}
    if dataclasses.is_dataclass(value):
        return holding(
            "record", ((f.name, getattr(value, f.name)) for f in dataclasses.fields(value)), **name
        )
    if names := getattr(value, "_fields", None):
        return holding("record", ((key, getattr(value, key)) for key in names), **name)
    if callable(value):
        return {"kind": "code", **name}
    raise TypeError(f"{path or 'The value'} is a {type(value).__name__}, which cannot be saved.")


def _shaped_like(stored: dict[str, Any], like: Any) -> Any:
    """`like`, with each loop that stands for the result of tuning it as that result's field."""
    if stored.get("name") == Tuned.__name__ and not isinstance(like, Tuned):
        return {"loop": like}
    if stored["kind"] == "dict" and isinstance(like, dict):
        return like | {key: _shaped_like(x, like[key]) for key, x in stored["items"] if key in like}
    return like


def _differences(stored: dict[str, Any], like: dict[str, Any], path: str) -> Iterator[str]:
    """The outermost places at which the structures differ. A dict may leave entries out."""
    is_selection = like["kind"] == "dict" and stored["kind"] in ("dict", "record")
    if not is_selection and _outline(stored) != _outline(like):
        yield f"{path or 'the value'} ({_outline(stored)} in the file, {_outline(like)} in `like`)"
        return
    ours, theirs = dict(like.get("items", ())), dict(stored.get("items", ()))
    absent = {"kind": "absent"}
    for key in ours if is_selection else theirs | ours:
        yield from _differences(theirs.get(key, absent), ours.get(key, absent), _inside(path, key))


def _outline(node: dict[str, Any]) -> str:
    """What a value is, without its numbers."""
    if "shape" in node:
        return f"shape {tuple(node['shape'])}"
    return {"plain": "a setting", "record": node.get("name")}.get(node["kind"]) or node["kind"]


def _known(node: dict[str, Any], path: str, supplied: dict[str, Any]) -> Any:
    """A class or function: from `like`, or from one of our libraries. Nothing is imported."""
    if path in supplied:
        return supplied[path]
    module = sys.modules.get(node["module"]) if node["module"].split(".")[0] in _LIBRARIES else None
    found = vars(module).get(node["name"]) if module else None
    is_data = dataclasses.is_dataclass(found) or hasattr(found, "_asdict")
    allowed = {
        "record": isinstance(found, type) and is_data,
        "solver": isinstance(found, type) and issubclass(found, diffrax.AbstractSolver),
        "code": found is real_poles,
    }
    if not allowed[node["kind"]] or found.__module__ != node["module"]:
        raise ValueError(
            f"{path or 'The value'} is your own {node['name']}, and a file holds no code. Pass "
            "`like`, a value of the same structure."
        )
    return found


def _rebuilt(
    node: dict[str, Any], path: str, arrays: list[np.ndarray], supplied: dict[str, Any]
) -> Any:
    items = {
        key: _rebuilt(x, _inside(path, key), arrays, supplied) for key, x in node.get("items", ())
    }
    match node["kind"]:
        case "plain":
            return node["value"]
        case "jax":
            return jnp.asarray(arrays[node["index"]])
        case "numpy":
            return arrays[node["index"]]
        case "key":
            return jax.random.wrap_key_data(items[0], impl=items[1])
        case "tuple" | "list":
            return (tuple if node["kind"] == "tuple" else list)(items.values())
        case "dict":
            return items
        case "DataArray" | "Dataset":
            import xarray

            return getattr(xarray, node["kind"]).from_dict(items)
        case "partial":
            return jax.tree_util.Partial(items[0], *items[1], **items[2])
        case "solver":
            is_own = node["module"].split(".")[0] not in _LIBRARIES
            return _known(node, path, supplied) if is_own else _known(node, path, {})()
        case "code":
            return _known(node, path, supplied)
        case "record":
            return _record(_known(node, path, supplied), items)
    raise ValueError(f"{path or 'The value'} is of the unknown kind {node['kind']!r}.")


def _record(cls: Any, fields: dict[str, Any]) -> Any:
    expected = getattr(cls, "_fields", None) or [field.name for field in dataclasses.fields(cls)]
    if set(fields) != set(expected):
        raise ValueError(
            f"The file's {cls.__name__} differs in the fields {set(fields) ^ set(expected)}."
        )
    if issubclass(cls, tuple):
        return cls(**fields)
    record = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    if isinstance(record, Part):
        Part.__check_init__(record)
    return record
