"""Noticing a change to a global or a closure that the user's code in a loop reads.

`jax.jit` knows a function by its identity, so it would go on with the old value. Tracing the loop
again for each call would take longer than the run. Instead each call looks at what the code can
reach by name, and a change starts a new edition, for which JAX traces everything afresh.
"""

import dataclasses
import dis
import hashlib
import inspect
import itertools
import sys
import weakref
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np

from ..origin import is_users_file

_edition = jax.make_user_context(0)
_numbers = itertools.count(1)


@dataclasses.dataclass
class _Watch:
    roots: list[Any]
    """The user's classes and functions in one structure of loop."""
    seen: list[Any] | None = None
    edition: int = 0


@contextmanager
def up_to_date(structure: Hashable) -> Iterator[None]:
    """Inside this, `jit` is right for a loop with this structure, the rest of `partitioned`."""
    watch = _watch(structure)
    if not watch.roots:
        yield
        return
    if watch.seen not in (None, _snapshot(watch.roots)):
        watch.edition = next(_numbers)
    with _edition(watch.edition):
        yield
    watch.seen = _snapshot(
        watch.roots
    )  # What tracing itself changes, such as a counter, is no news.


@lru_cache(maxsize=4096)
def _watch(structure: Any) -> _Watch:
    definition, others = structure
    found, waiting = (
        [],
        [definition.unflatten([None] * definition.num_leaves), *dict(others).values()],
    )
    while waiting:
        node = waiting.pop()
        if dataclasses.is_dataclass(node) and not isinstance(node, type):
            found += [type(node)] * _is_users(type(node))
            waiting += vars(node).values()
        elif isinstance(node, dict | list | tuple):
            waiting += node.values() if isinstance(node, dict) else node
        elif callable(node):
            found.append(node)
    return _Watch(found)


def _is_users(owner: Any) -> bool:
    module = owner if isinstance(owner, ModuleType) else sys.modules.get(owner.__module__)
    if getattr(module, "__name__", "__main__") == "__main__":
        return True
    return is_users_file(getattr(module, "__file__", None) or np.__file__)


class _Same:
    """Equal to another of the same object, which it does not keep alive."""

    def __init__(self, value: Any) -> None:
        self._value = weakref.ref(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self._value() is other._value() is not None


def _snapshot(roots: list[Any]) -> list[Any]:
    """Everything that these functions and classes can read by name, in a form that compares."""
    values, visited, waiting = [], {}, [(root, frozenset()) for root in roots]
    while waiting:
        node, names = waiting.pop()
        if node is None or isinstance(node, Number | str | bytes | range | slice):
            values.append(repr(node))
        elif isinstance(node, jax.Array):
            values.append(_Same(node))
        elif hasattr(type(node), "__array__") and not isinstance(node, type):
            array = np.asarray(node)
            values.append((array.shape, hashlib.sha1(array.tobytes()).digest()))
        elif (key := (id(node), names if isinstance(node, ModuleType) else None)) not in visited:
            visited[key] = node  # Which keeps its id in use.
            values.append(getattr(node, "__code__", None) or getattr(node, "__name__", type(node)))
            names = _names(node.__code__) if isinstance(node, FunctionType) else names
            waiting += [(inner, names) for inner in _reachable(node, names)]
    return values


def _reachable(node: Any, names: frozenset[str]) -> list[Any]:
    """What a value holds. Of a module, only the `names` that the code at hand mentions."""
    if isinstance(node, dict):
        return [*node, *node.values()]
    if isinstance(node, list | tuple | set | frozenset):
        return list(node)
    if isinstance(node, partial):
        return [node.func, node.args, node.keywords]
    if isinstance(node, MethodType):
        return [node.__func__, node.__self__]
    if isinstance(node, property):
        return [node.fget]
    if isinstance(node, ModuleType):
        return [vars(node).get(name) for name in sorted(names)] if _is_users(node) else []
    if isinstance(node, type):
        owners = filter(_is_users, node.__mro__)
        return [x for own in owners for name, x in vars(own).items() if _is_member(name)]
    if isinstance(node, FunctionType) and is_users_file(node.__code__.co_filename):
        read = [node.__globals__.get(name) for name in _globals(node.__code__)]
        cells = [_contents(cell) for cell in node.__closure__ or ()]
        return [*read, *cells, node.__defaults__, node.__kwdefaults__]
    if (wrapped := inspect.getattr_static(node, "__wrapped__", None)) is not None:  # By `jax.jit`.
        return [wrapped]
    is_record = dataclasses.is_dataclass(node) or isinstance(node, SimpleNamespace)
    return (
        [type(node), getattr(node, "__dict__", None)] if is_record or _is_users(type(node)) else []
    )


def _is_member(name: str) -> bool:
    return name == "__call__" or not name.startswith(("__", "_abc"))


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # A variable that has no value yet.
        return None


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


@lru_cache(maxsize=4096)
def _names(code: CodeType) -> frozenset[str]:
    return frozenset(name for part in _with_inner_code(code) for name in part.co_names)


@lru_cache(maxsize=4096)
def _globals(code: CodeType) -> list[str]:
    """Its names include attributes, and `self.k` has nothing to do with a global `k`."""
    steps = (step for part in _with_inner_code(code) for step in dis.get_instructions(part))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
