"""A value as a JSON tree and a list of arrays, and back. No code is in either."""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from ..core.part import Part
from .tags import tag_of, tagged

Node = dict[str, Any]
Place = tuple[Any, ...]
"""The keys that lead to a node."""

DEEPEST = 100
_SEQUENCES = {"tuple": tuple, "list": list}
_MAPPINGS = {"dict": dict, "OrderedDict": OrderedDict}
_ARRAYS = {"numpy": np.asarray, "number": lambda array: array[()], "jax": jnp.asarray}
_ARRAYS |= {"strings": lambda array: array.astype(object)}


def _shown(place: Place) -> str:
    return ".".join(map(str, place)) or "the value"


class Describer:
    """Describes one value.

    Attributes:
        arrays: The arrays that the description refers to by their `index`.
        supplied: The classes and functions at each place, for `like`.
    """

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.supplied: dict[Place, Any] = {}

    def described(self, value: Any, place: Place = ()) -> Node:
        if len(place) > DEEPEST:
            raise ValueError(f"The value is nested more than {DEEPEST} deep, or holds itself.")

        def holding(kind: str, items: Any) -> Node:
            return {"kind": kind, "items": [[k, self.described(x, (*place, k))] for k, x in items]}

        kind = type(value).__name__
        if value is None or type(value) in (bool, int, float, str):
            return {"kind": "plain", "value": value}
        if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            return holding(
                "key", enumerate([jax.random.key_data(value), str(jax.random.key_impl(value))])
            )
        if isinstance(value, jax.Array | np.generic) or type(value) is np.ndarray:
            return self._array(value, place)
        if type(value) in _SEQUENCES.values():
            return holding(kind, enumerate(value))
        if type(value) in _MAPPINGS.values() and all(type(key) in (str, int) for key in value):
            return holding(kind, value.items())
        if kind in ("DataArray", "Dataset"):
            return holding(kind, cast(Any, value).to_dict(data="array").items())
        if isinstance(value, partial):
            self.supplied[place] = value
            kind = "partial" if isinstance(value, jax.tree_util.Partial) else "plain partial"
            return holding(kind, enumerate([value.func, value.args, value.keywords]))

        is_record = dataclasses.is_dataclass(value) or hasattr(value, "_fields")
        is_record = is_record and not isinstance(value, type)
        if not (is_record or callable(value)):
            raise TypeError(f"{_shown(place)} is a {kind}, which cannot be saved.")
        self.supplied[place] = owner = type(value) if is_record else value
        named = {"name": getattr(owner, "__name__", "function"), "tag": tag_of(owner)}
        if isinstance(value, diffrax.AbstractSolver):
            self.supplied[place] = value
            return _solver(value) | named
        if not is_record:
            return {"kind": "code"} | named
        return holding("record", ((name, getattr(value, name)) for name in _fields(owner))) | named

    def _array(self, value: Any, place: Place) -> Node:
        kind = (
            "jax" if isinstance(value, jax.Array) else "number" if np.isscalar(value) else "numpy"
        )
        array = np.asarray(value)
        if array.dtype == object:
            if not all(isinstance(entry, str) for entry in array.flat):
                raise TypeError(f"{_shown(place)} is an array of objects, which cannot be saved.")
            kind, array = "strings", array.astype(str)
        node = {"kind": kind, "index": len(self.arrays), "shape": list(array.shape)}
        if array.dtype.isbuiltin == 2:  # NumPy's files do not know bfloat16 and its kin.
            node["dtype"], array = array.dtype.name, array.view(f"u{array.itemsize}")
        self.arrays.append(array)
        return node | {"bytes": array.nbytes}


def _fields(record: Any) -> list[str]:
    return getattr(record, "_fields", None) or [field.name for field in dataclasses.fields(record)]


def _solver(solver: Any) -> Node:
    """Its settings may hold functions, so only a solver with the default ones can be made anew."""
    has_defaults = len(_defaults(type(solver))) == len(_fields(solver))
    if has_defaults and solver == type(solver)():
        return {"kind": "solver"}
    numbers = [leaf for leaf in jax.tree.leaves(solver) if type(leaf) in (int, float)]
    return {"kind": "code", "settings": numbers}


def _defaults(record: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(record):
        return record._field_defaults
    defaults, missing = {}, dataclasses.MISSING
    for field in dataclasses.fields(record):
        if field.default is not missing or field.default_factory is not missing:
            defaults[field.name] = (
                field.default if field.default_factory is missing else field.default_factory()
            )
    return defaults


def supplied_by(like: Any, stored: Node) -> dict[Place, Any]:
    """The user's classes and functions in `like`, which must have the structure that is stored."""
    describer = Describer()
    template = describer.described(_shaped_like(stored, like))
    if differences := list(_differences(stored, template, ())):
        raise ValueError(f"it does not match `like` at {'; '.join(differences[:8])}")
    return describer.supplied


def _shaped_like(stored: Node, like: Any) -> Any:
    """`like`, with each loop that stands for the result of tuning it as that result's field."""
    if stored.get("tag") == "Tuned" and tag_of(type(like)) != "Tuned":
        return {"loop": like}
    if stored["kind"] == "dict" and isinstance(like, dict):
        return like | {key: _shaped_like(x, like[key]) for key, x in stored["items"] if key in like}
    return like


def _differences(stored: Node, like: Node, place: Place) -> Iterator[str]:
    """The outermost places at which `like` would change what was stored."""
    is_selection = like["kind"] == "dict" and stored["kind"] in ("dict", "record")
    if _is_as_in_format_1(stored, like):
        return
    both = [node.get("settings", ()) for node in (stored, like)]
    has_other_settings = len(both[0]) == len(both[1]) and both[0] != both[1]
    if not is_selection and (_outline(stored) != _outline(like) or has_other_settings):
        outlines = (f"{_outline(node)}{node.get('settings') or ''}" for node in (stored, like))
        yield "{} ({} in the file, {} in `like`)".format(_shown(place), *outlines)
        return
    theirs, ours = dict(stored.get("items", ())), dict(like.get("items", ()))
    # A dict may leave entries out, and a class may have gained fields.
    keys = ours if is_selection else theirs if stored["kind"] == "record" else theirs | ours
    absent = {"kind": "absent"}
    for key in keys:
        yield from _differences(theirs.get(key, absent), ours.get(key, absent), (*place, key))


def _is_as_in_format_1(stored: Node, like: Node) -> bool:
    """Whether `like` differs only as the same code would have in the release of format 1."""
    if like["kind"] == "tuple":  # A field of `tuple[int, ...]` became an array.
        is_plain = all(entry["kind"] == "plain" for _, entry in like["items"])
        return is_plain and stored.get("shape") == [len(like["items"])]
    if like["kind"] == "plain partial":  # It was not looked into.
        return stored.get("name") == "function"
    return stored.get("tag") == "RK4" and like["kind"] == "plain"  # It was the default solver.


def _outline(node: Node) -> str:
    """What a value is, without its numbers."""
    if "shape" in node:
        return f"shape {tuple(node['shape'])}"
    if node["kind"] in ("plain", "OrderedDict"):
        return "a setting" if node["kind"] == "plain" else "dict"
    return getattr(tagged(node.get("tag")), "__name__", None) or node.get("name") or node["kind"]


@dataclasses.dataclass
class Builder:
    """Makes the value of a description, from its arrays and what `like` has supplied."""

    array: Callable[[Node], np.ndarray]
    supplied: dict[Place, Any]
    migrated: Callable[[str | None, dict[str, Any]], dict[str, Any]]

    def built(self, node: Node, place: Place = ()) -> Any:
        items = {key: self.built(x, (*place, key)) for key, x in node.get("items", ())}
        match kind := node["kind"]:
            case "plain":
                return node["value"]
            case _ if kind in _ARRAYS:
                array = self.array(node)
                return _ARRAYS[kind](
                    array.view(jnp.dtype(node["dtype"])) if "dtype" in node else array
                )
            case _ if kind in _SEQUENCES:
                return _SEQUENCES[kind](items.values())
            case _ if kind in _MAPPINGS:
                return _MAPPINGS[kind](items)
            case "key":
                return jax.random.wrap_key_data(items[0], impl=items[1])
            case "DataArray" | "Dataset":
                import xarray

                return getattr(xarray, kind).from_dict(items)
            case "partial" | "plain partial":
                maker = jax.tree_util.Partial if kind == "partial" else partial
                return maker(items[0], *items[1], **items[2])
            case "solver":
                found = tagged(node["tag"])
                is_ours = isinstance(found, type) and issubclass(found, diffrax.AbstractSolver)
                return found() if is_ours else self._supplied(node, place)
            case "code":
                is_ours = callable(found := tagged(node["tag"])) and not isinstance(found, type)
                return found if is_ours else self._supplied(node, place)
            case "record":
                found = tagged(node["tag"])
                owner = found if isinstance(found, type) else self._supplied(node, place)
                return _record(owner, self.migrated(node["tag"], items))
        raise ValueError(f"{_shown(place)} is of the unknown kind {kind!r}")

    def _supplied(self, node: Node, place: Place) -> Any:
        if place not in self.supplied:
            raise ValueError(
                f"{_shown(place)} is your own {node['name']}, and a file holds no code. Pass "
                "`like`, a value of the same structure"
            )
        return self.supplied[place]


def _record(owner: Any, fields: dict[str, Any]) -> Any:
    fields = _defaults(owner) | fields
    if strays := set(fields) ^ set(_fields(owner)):
        raise ValueError(f"its {owner.__name__} differs in the fields {strays}")
    if issubclass(owner, tuple):
        return owner(**fields)
    record = object.__new__(owner)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    if isinstance(record, Part):
        Part.__check_init__(record)
    return record
