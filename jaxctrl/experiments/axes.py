"""The axes of a sweep."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from ..core.part import is_numeric
from ..core.paths import is_parameter, lookup


class Axis(NamedTuple):
    """The values that one path takes. An array is batched; a list is compiled value by value."""

    path: str
    values: np.ndarray | list[Any]
    labels: np.ndarray

    @property
    def is_batched(self) -> bool:
        return isinstance(self.values, np.ndarray)


def axis(loop: PyTree, path: str, given: Any) -> Axis:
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
    if isinstance(given, Mapping):
        labels = np.array(list(map(str, given)))
    elif is_table and np.ndim(values[0]) == 0:
        labels = np.asarray(values)
    else:
        labels = _names(values)
    if is_table and is_parameter(loop, path):
        return Axis(path, np.asarray(values, jnp.result_type(float)), labels)
    return Axis(path, values.tolist() if isinstance(values, np.ndarray) else values, labels)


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
