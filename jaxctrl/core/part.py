"""The base class of plants, controllers, filters and references."""

import dataclasses
import re
import textwrap
from collections.abc import Callable, Hashable
from functools import cache
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Integer, PyTree, UInt

from .numbers import concrete, floats, is_numeric, is_real_array, seconds

if TYPE_CHECKING:
    # Fields take numbers, lists or arrays and hold arrays, which no single static type says.
    Scalar = Vector = Matrix = PerChannel = Derived = Any
else:
    Scalar = Float[Array, ""]
    Vector = Float[Array, " length"]
    Matrix = Float[Array, "rows columns"]
    PerChannel = Scalar | Vector
    Derived = Scalar | None
    """A number that `fill_defaults` works out unless it is given."""

_SHAPES = {
    Scalar: ("one number", (0,)),
    Vector: ("a list of numbers", (1,)),
    Matrix: ("a matrix", (2,)),
    PerChannel: ("one number, or one for each channel", (0, 1)),
}
# An annotation made of these words alone, such as `tuple[int, ...] | None`, is one of structure.
_COUNTS, _CONTAINERS = {"int", "bool"}, {"tuple", "Tuple", "None", "Optional", "typing", "class"}


class Part(eqx.Module):
    """An Equinox module whose numbers are float arrays.

    Whatever number a field is given, it can be swept and differentiated, and a new value never
    recompiles. Fields that are static, or annotated `int`, `bool` or a tuple of those, are
    structure instead, and those annotated `Int[Array, ...]` stay integers.
    """

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if not is_structure(field):
                value = _checked(value, field.type, f"{type(self).__name__}.{field.name}")
            elif _is_count(field.type):
                value = _plain(value)
            object.__setattr__(self, field.name, value)
        for parent in reversed(type(self).__mro__):
            if "validate" in vars(parent):
                vars(parent)["validate"](self)

    def __repr__(self) -> str:
        values = {field.name: getattr(self, field.name, None) for field in dataclasses.fields(self)}
        items = [f"{name}={brief(value)}" for name, value in values.items() if value is not None]
        if len(line := f"{type(self).__name__}({', '.join(items)})") <= 88 and "\n" not in line:
            return line
        body = textwrap.indent(",\n".join(items), "    ")
        return f"{type(self).__name__}(\n{body},\n)"

    def validate(self) -> None:
        """Refuse bad fields. Each class's own runs when a part is made, and after `replace`."""

    def fill_defaults(self, **defaults: Callable[[], Any]) -> None:
        """In `validate`, work out those of these fields that are `None`, in this order."""
        for name, default in defaults.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, _converted(default()))

    def require_positive(self, *names: str, or_zero: bool = False) -> None:
        """Refuse these fields unless they are positive. Traced values cannot be checked."""
        for name in names:
            value = concrete(getattr(self, name))
            if value is not None and not np.all(value >= 0 if or_zero else value > 0):
                rule = "must not be negative" if or_zero else "must be positive"
                raise ValueError(f"{type(self).__name__}.{name} {rule}, but it is {value}.")

    def room_for(self, name: str, longest: float | None, room: float) -> float:
        """The seconds of history that the dead time in a field needs, if it has had `room`."""
        self.require_positive(name, or_zero=True)
        value, label = concrete(getattr(self, name)), f"{type(self).__name__}.{name}"
        if value is None and longest is None and not room:
            raise TypeError(f"{label} is being traced, so its size is unknown. Give `longest`.")
        needed = 0.0 if value is None else seconds(value.max(), label, or_zero=True)
        if longest is not None and needed > longest * (1 + 1e-6):
            raise ValueError(f"{label} is {needed:g} s, which is above `longest`, {longest:g} s.")
        # Even a dead time of zero has some room, and so a derivative.
        return max(needed, room, 1e-300) if longest is None else seconds(longest, "longest")

    def require_channels(self, count: int) -> None:
        """Refuse `PerChannel` fields that have neither one value nor `count`."""
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            kinds = (PerChannel, PerChannel | None)
            if field.type in kinds and value is not None and value.size not in (1, count):
                raise ValueError(
                    f"{type(self).__name__}.{field.name} has shape "
                    f"{value.shape}, but it acts on {count} channel(s). "
                    "Give one number, or one for each channel."
                )


def brief(value: Any) -> str:
    """A short description: small arrays by their numbers, large ones by their shape."""
    if isinstance(value, jax.tree_util.Partial):
        return getattr(value.func, "__name__", "function")
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name!r}: {brief(item)}' for name, item in value.items())}}}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(brief, value))}]"
    if not eqx.is_array(value):
        return (
            repr(value)
            if isinstance(value, Part) or not isinstance(value, eqx.Module)
            else type(value).__name__
        )
    if value.size > 6 or not is_numeric(value) or (known := concrete(value)) is None:
        return f"array{list(value.shape)}"
    return brief(list(known)) if known.ndim else f"{known:.6g}"


def is_structure(field: dataclasses.Field) -> bool:
    return field.metadata.get("static", False) or _is_count(field.type)


@cache
def _is_count(annotation: Any) -> bool:
    words = set(re.findall(r"\w+", str(annotation))) - _CONTAINERS
    return bool(words) and words <= _COUNTS


def partitioned(tree: PyTree) -> tuple[list[Any], Hashable]:
    """A tree's numbers, and the rest as a key for `jit`. It is quicker than `eqx.filter_jit`."""
    leaves, structure = jax.tree.flatten(tree)
    others = {}
    for position, leaf in enumerate(leaves):
        if not (isinstance(leaf, jax.Array | float) or eqx.is_array(leaf)):
            others[position], leaves[position] = leaf, None
    return leaves, (structure, tuple(others.items()))


def combined(numbers: list[Any], rest: Any) -> PyTree:
    """The inverse of `partitioned`, with all floats in JAX's current float type."""
    structure, others = rest[0], dict(rest[1])
    numbers = [floats(leaf) if is_real_array(leaf) else leaf for leaf in numbers]
    return structure.unflatten([others.get(i, leaf) for i, leaf in enumerate(numbers)])


def _plain(count: Any) -> Any:
    """A whole number, such as a sweep's best, as Python's own. JAX would trace NumPy's."""
    if isinstance(count, list | tuple) or (np.ndim(count) and concrete(count) is not None):
        return tuple(map(_plain, count))
    if hasattr(count, "item") and np.ndim(count) == 0 and concrete(count) is not None:
        count = count.item()
    return int(count) if isinstance(count, float) and count.is_integer() else count


def _checked(value: Any, annotation: Any, label: str) -> Any:
    if getattr(annotation, "dtype", Float) in (Int, UInt, Integer):
        return jnp.array(value)
    value = _converted(value)
    kinds = [kind for kind in _SHAPES if annotation in (kind, kind | None)]
    if not kinds or (value is None and annotation != kinds[0]):
        return value
    description, ranks = _SHAPES[kinds[0]]
    if not isinstance(value, jax.Array):
        raise TypeError(f"{label} must be {description}, not {value!r}.")
    if value.ndim == 0 and 0 not in ranks:
        value = value.reshape((1,) * ranks[0])
    if value.ndim not in ranks:
        raise ValueError(f"{label} must be {description}, but it has shape {value.shape}.")
    return value


def _converted(value: Any) -> Any:
    if hasattr(value, "_make"):  # A named tuple.
        return value._make(map(_converted, value))
    if isinstance(value, list | tuple):
        is_array = is_numeric(value) and _shape(value) is not None
        return floats(value) if is_array else tuple(map(_converted, value))
    if isinstance(value, dict):
        return {name: _converted(item) for name, item in value.items()}
    if isinstance(value, jax.Array) and value.dtype == np.uint32:
        return value  # A key from `jax.random.PRNGKey`.
    if is_numeric(value):
        return floats(value)
    if callable(value) and jax.tree_util.all_leaves([value]):
        return jax.tree_util.Partial(value)  # A pytree without leaves, which `jit` accepts.
    return value


def _shape(value: Any) -> tuple[int, ...] | None:
    """The shape of nested lists, or `None` if they are ragged."""
    if not isinstance(value, list | tuple):
        return np.shape(value)
    first, *others = set(map(_shape, value))
    return None if others or first is None else (len(value), *first)
