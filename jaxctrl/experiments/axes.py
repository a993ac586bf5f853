"""The axes of a sweep."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from math import prod
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from ..core.numbers import is_numeric, whole_number
from ..core.paths import is_parameter, lookup, replace
from ..core.watching import Watched, watched
from .cases import Cases


class Axis(NamedTuple):
    """One dimension. Arrays of values are batched; a list is compiled value by value."""

    name: str
    values: dict[str, Any]
    """The values of each path that moves along it."""
    labels: np.ndarray

    @property
    def is_batched(self) -> bool:
        return all(isinstance(values, np.ndarray) for values in self.values.values())


def seed_axis(seeds: int, first: int = 0) -> Axis:
    numbers = first + np.arange(whole_number(seeds, "seeds", least=1))
    return Axis("seed", {"seed": numbers.astype(np.uint32)}, numbers)


def axes_of(
    loop: PyTree, values: Mapping[str, Any] | Cases, seeds: int | None, first_seed: int = 0
) -> tuple[list[Axis], dict[str, Any]]:
    """The axes of a sweep, and their coordinates for xarray."""
    axes, coordinates = [], {}
    for name, given in ({"case": values} if isinstance(values, Cases) else values).items():
        if isinstance(given, Cases):
            parts = [_axis(loop, *item, is_named=False) for item in given.values.items()]
            together = {part.name: part.values[part.name] for part in parts}
            axes.append(Axis(name, together, np.arange(len(given))))
            for part in parts:
                coordinates |= _entries(part, name) or {part.name: (name, part.labels)}
        else:
            axes.append(_axis(loop, name, given))
            coordinates |= _entries(axes[-1], name)
    axes += [] if seeds is None else [seed_axis(seeds, first_seed)]
    paths = Counter(path for axis in axes for path in axis.values)
    if paths and (most := paths.most_common(1)[0])[1] > 1:
        raise ValueError(f"{most[0]!r} is on more than one axis.")
    return axes, {axis.name: axis.labels for axis in axes} | coordinates


def changes_at(axes: list[Axis], indices: Any) -> dict[str, Any]:
    """The value of each path at these indices, one for each axis."""
    return {
        path: values[index]
        for axis, index in zip(axes, indices, strict=True)
        for path, values in axis.values.items()
    }


def grid_cases(axes: list[Axis], numbers: np.ndarray) -> dict[str, np.ndarray]:
    """The values of the cases with these numbers, counted in C order over batched axes."""
    sizes = [len(axis.labels) for axis in axes]
    return changes_at(axes, np.unravel_index(numbers, sizes) if axes else ())


def all_cases(axes: list[Axis]) -> dict[str, np.ndarray]:
    return grid_cases(axes, np.arange(prod(len(axis.labels) for axis in axes)))


def watched_case(
    fn: Callable[..., Any], loop: PyTree, changes: dict[str, Any], is_staged: bool = False
) -> Watched:
    """`fn` on the changed loop, with a key if the case has a seed."""
    keys = [jax.random.key(changes["seed"])] if "seed" in changes else []
    changed = replace(loop, {path: x for path, x in changes.items() if path != "seed"})
    return watched(fn, changed, *keys, is_staged=is_staged)


def _entries(axis: Axis, dimension: str) -> dict[str, Any]:
    """If the values are arrays, a coordinate for each of their entries, named by its path."""
    values = axis.values[axis.name]
    if not axis.is_batched or values.ndim == 1:
        return {}
    return {
        ".".join(map(str, (axis.name, *index))): (dimension, values[:, *index])
        for index in np.ndindex(values.shape[1:])
    }


def _axis(loop: PyTree, path: str, given: Any, is_named: bool = True) -> Axis:
    lookup(loop, path)
    is_array = hasattr(given, "__array__")
    if not np.iterable(given) or isinstance(given, str):
        raise TypeError(f"The values of {path!r} must be a list or an array, not {given!r}.")
    if is_array:
        values = np.asarray(given)
    else:
        values = list(given.values() if isinstance(given, Mapping) else given)
    if not len(values):
        raise ValueError(f"There are no values for {path!r}.")

    is_table = is_numeric(values) and (is_array or len(set(map(np.shape, values))) == 1)
    is_numbers = is_table and is_parameter(loop, path)
    if isinstance(given, Mapping):
        labels = np.array(list(map(str, given)))
    elif is_table and np.ndim(values[0]) == 0:
        labels = np.asarray(values)
    else:
        labels = _names(values) if is_named or not is_numbers else np.arange(len(values))
    if is_numbers:
        return Axis(path, {path: np.asarray(values, jnp.result_type(float))}, labels)
    return Axis(path, {path: values.tolist() if isinstance(values, np.ndarray) else values}, labels)


def _names(values: Iterable[Any]) -> np.ndarray:
    names = list(map(_name, values))
    counts = Counter(names)
    return np.array([name if counts[name] == 1 else f"{name} {i}" for i, name in enumerate(names)])


def _name(value: Any) -> str:
    if is_numeric(value):
        return ", ".join(f"{entry:g}" for entry in np.ravel(value))
    if isinstance(value, list | tuple):
        return ", ".join(map(_name, value)) or "none"
    if isinstance(value, eqx.Module):
        return type(value).__name__
    return getattr(value, "__name__", str(value))
