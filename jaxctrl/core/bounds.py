"""An error for an index past the end of an array, which JAX would clamp without a word."""

from collections.abc import Callable
from typing import Any

# JAX's option `jax_check_static_indices`. Only this form of it is local to a thread.
from jax._src.config import check_static_indices


def in_bounds(part: Any, method: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a part's method, so that `u[1]` of a single input fails instead of giving `u[0]`."""
    try:
        with check_static_indices(True):
            return method(*arguments)
    except IndexError as error:
        if isinstance(error.__cause__, IndexError):  # A model inside this part is already named.
            raise
        raise IndexError(
            f"{type(part).__name__} reads a channel that it was not given: {error}. Check the "
            "sizes of x0, the reference and the input."
        ) from error
