"""An error for an index past the end of an array, which JAX would clamp without a word."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax

_OPTION = "jax_check_static_indices"
# The option is the same for all threads, so the last one to leave restores it.
_lock, _before = threading.Lock(), list[bool]()


@contextmanager
def _checking() -> Iterator[None]:
    with _lock:
        _before.append(getattr(jax.config, _OPTION))
        jax.config.update(_OPTION, True)
    try:
        yield
    finally:
        with _lock:
            jax.config.update(_OPTION, _before.pop())


def in_bounds(part: Any, method: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a part's method, so that `u[1]` of a single input fails instead of giving `u[0]`."""
    try:
        with _checking():
            return method(*arguments)
    except IndexError as error:
        if isinstance(error.__cause__, IndexError):  # A model inside this part is already named.
            raise
        raise IndexError(
            f"{type(part).__name__} reads a channel that it was not given: {error}. Check the "
            "sizes of x0, the reference and the input."
        ) from error
