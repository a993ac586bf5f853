"""Dotted paths, which name any number inside a loop: `controller.K`, `actuator.0.rate`."""

import dataclasses
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from .numbers import floats, is_numeric, is_real_array
from .part import Part, is_structure

Tree = TypeVar("Tree")


def parameters(tree: PyTree) -> dict[str, Float[Array, "..."]]:
    """Every number in `tree` that can be swept or tuned, by dotted path.

    An array is listed whole. Its entries have paths too, such as `plant.x0.1`.
    """
    return {path: floats(node) for path, node, fixed in _walk(tree) if _is_real(node) and not fixed}


def replace(tree: Tree, changes: Mapping[str, Any]) -> Tree:
    """A copy of `tree` with a new value at each dotted path.

    A path may name a number, an entry of an array, structure or a whole part. One number given
    for an array fills it. Nothing else changes: `plant.m` leaves the controller's model alone.
    """
    for path in changes:
        lookup(tree, path)
    return _changed(tree, {tuple(path.split(".")): value for path, value in changes.items()})


def with_room(tree: Tree, values: Mapping[str, Any]) -> Tree:
    """The tree, with room for each of these values of its paths.

    A field marked `sets_room`, such as a dead time, sizes a state by the most that it has been.
    """
    for path, given in values.items():
        names = path.split(".")
        owner = tree
        for name in names:
            if any(x.name == name and x.metadata.get("sets_room") for x in _fields(owner)):
                tree = replace(replace(tree, {path: np.max(given)}), {path: lookup(tree, path)})
            owner = _children(owner).get(name)
    return tree


def lookup(tree: PyTree, path: str) -> Any:
    """What is at a dotted path."""
    if not isinstance(path, str):
        raise TypeError(f"A path is a string such as 'controller.K', not {path!r}.")
    node, names = tree, path.split(".")
    for depth, name in enumerate(names):
        children = _children(node)
        if name in children:
            node = children[name]
        elif eqx.is_array(node) and node.ndim and name.isdecimal() and int(name) < len(node):
            node = node[int(name)]
        else:
            raise PathError(_mistyped(tree, path, ".".join(names[:depth]), node))
    return node


def is_parameter(tree: PyTree, path: str) -> bool:
    """Whether a path names numbers that can change without recompiling."""
    lookup(tree, path)
    return any(
        f"{path}.".startswith(f"{listed}.") and _is_real(node) and not fixed
        for listed, node, fixed in _walk(tree)
    )


class PathError(KeyError, ValueError):
    """A dotted path names nothing."""

    __str__ = Exception.__str__


def _mistyped(tree: PyTree, path: str, parent: str, node: Any) -> str:
    if eqx.is_array(node):
        return f"There is no {path!r}: {parent!r} has shape {node.shape}."
    paths = {known.lower(): known for known, _, _ in _walk(tree)}
    endings = [known for known in paths if known.endswith(f".{path.lower()}")]
    nearest = sorted(endings, key=len) or get_close_matches(path.lower(), paths, n=1, cutoff=0)
    hint = f" Did you mean {paths[nearest[0]]!r}?" if nearest else ""
    return f"There is no {path!r}.{hint} `parameters` lists the paths."


def _is_real(node: Any) -> bool:
    return isinstance(node, float) or is_real_array(node)


def _fields(node: Any) -> tuple[dataclasses.Field, ...]:
    return dataclasses.fields(node) if isinstance(node, eqx.Module) else ()


def _children(node: Any) -> dict[str, Any]:
    if isinstance(node, dict):
        return {str(name): child for name, child in node.items()}
    if isinstance(node, list | tuple):
        names = getattr(node, "_fields", map(str, range(len(node))))
        return dict(zip(names, node, strict=True))
    children = {}
    for field in _fields(node):
        child = getattr(node, field.name)
        children |= child if field.metadata.get("inline") else {field.name: child}
    return children


def _walk(node: Any, prefix: str = "", fixed: bool = False) -> Iterator[tuple[str, Any, bool]]:
    """Every path below a node, what is there, and whether that is structure."""
    structure = {field.name for field in _fields(node) if is_structure(field)}
    for name, child in _children(node).items():
        is_fixed = fixed or name in structure
        yield prefix + name, child, is_fixed
        if not is_fixed:
            yield from _walk(child, f"{prefix}{name}.", is_fixed)


def _changed(node: Any, changes: dict[tuple[str, ...], Any]) -> Any:
    """Apply all changes below a node at once, so that it is only checked in its final form."""
    if () in changes:
        value = changes[()]
        if is_real_array(node) and is_numeric(value):
            value = floats(value)
            value = jnp.full(node.shape, value) if value.ndim < min(node.ndim, 1) else value
        node = value
    below: dict[str, dict[tuple[str, ...], Any]] = {}
    for names, value in changes.items():
        if names:
            below.setdefault(names[0], {})[names[1:]] = value
    if not below:
        return node
    if eqx.is_array(node):
        for name, deeper in below.items():
            entry = _changed(node[int(name)], deeper)
            if jnp.shape(entry) != node.shape[1:]:
                raise ValueError(
                    f"Entry {name} has shape {node.shape[1:]}, but its new value has shape "
                    f"{jnp.shape(entry)}."
                )
            node = jnp.asarray(node).at[int(name)].set(entry)
        return node
    children = _children(node)
    return _rebuilt(node, children | {n: _changed(children[n], c) for n, c in below.items()})


def _rebuilt(node: Any, children: dict[str, Any]) -> Any:
    if isinstance(node, dict):
        return {name: children[str(name)] for name in node}
    if isinstance(node, list | tuple):
        return getattr(node, "_make", type(node))(children.values())
    # `copy.copy` would leave the module on Equinox's list of those being made, for ever.
    node, original = object.__new__(type(node)), node
    vars(node).update(vars(original))
    for field in _fields(node):
        if field.metadata.get("inline"):
            value = {name: children[name] for name in getattr(node, field.name)}
        else:
            value = children[field.name]
        if value is not getattr(node, field.name) and field.metadata.get("converter"):
            value = field.metadata["converter"](value)
        object.__setattr__(node, field.name, value)
    if isinstance(node, Part):
        for parent in type(node).__mro__:
            vars(parent).get("__check_init__", lambda _: None)(node)
    return node
