"""Numbers as users give them, and as JAX needs them."""

import math
from collections.abc import Callable
from functools import wraps
from numbers import Real
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

Function = TypeVar("Function", bound=Callable[..., Any])


def in_full_precision(function: Function) -> Function:
    """A GPU multiplies float32 matrices with ten bits unless it is asked for all."""

    @wraps(function)
    def precise(*arguments: Any, **options: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **options)

    return cast(Function, precise)


def concrete(value: Any) -> np.ndarray | None:
    """The value as a NumPy array, or `None` while JAX is tracing it."""
    return None if isinstance(value, jax.core.Tracer) else np.asarray(value)


def floats(value: Any) -> Float[Array, "..."]:
    """The value as an array of JAX's current float type."""
    if (
        isinstance(value, jax.Array)
        and value.dtype == jnp.result_type(float)
        and not value.weak_type
    ):
        return value
    if isinstance(value, int | float) or (
        hasattr(value, "__array__") and not isinstance(value, jax.Array)
    ):
        # JAX would compile the conversion, or share the memory of an array that may yet change.
        value = np.array(value, jnp.result_type(float))
    # A plain number stays concrete inside `jit`, so that it can still be checked.
    with jax.ensure_compile_time_eval():
        return jnp.asarray(value, jnp.result_type(float))


def whole_number(value: Any, label: str, least: int) -> int:
    """The value as an `int`, for arguments that set a size."""
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"{label} is structure, so it cannot be traced or differentiated.")
    if not (is_numeric(value) and np.ndim(value) == 0 and value >= least and value % 1 == 0):
        raise ValueError(f"{label} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def is_numeric(value: Any) -> bool:
    """Whether this is a real number, an array of them, or a list of either."""
    if isinstance(value, list | tuple | range):
        return len(value) > 0 and all(map(is_numeric, value))
    if hasattr(value, "__array__") and hasattr(value, "dtype"):
        return isinstance(value.dtype, np.dtype) and value.dtype.kind in "iuf"
    return isinstance(value, Real) and not isinstance(value, bool)


def seconds(value: Any, name: str, or_zero: bool = False) -> float:
    """A positive time, as the decimal that was typed even if it has been through float32."""
    if isinstance(value, jax.core.Tracer):
        raise TypeError(
            f"{name} is structure: it sets the number of samples, so it cannot be traced."
        )
    is_number = is_numeric(value) and np.ndim(value) == 0 and math.isfinite(value)
    if not (is_number and (value > 0 or (or_zero and value == 0))):
        raise ValueError(f"{name} must be a positive number of seconds, but it is {value!r}.")
    return float(str(np.asarray(value)[()]))


def scaled(x: Float[Array, "*shape"], factor: float) -> Float[Array, "*shape"]:
    """x times a factor that keeps 48 bits in float32, for a native loop's clock."""
    leading = float(np.asarray(factor, x.dtype))
    return x * leading + x * (factor - leading) if leading != factor else x * factor


def is_real_array(value: Any) -> bool:
    return eqx.is_array(value) and jnp.issubdtype(value.dtype, jnp.floating)


def root(square: Float[ArrayLike, "*shape"]) -> Float[Array, "*shape"]:
    """The square root, which at zero and below is zero with the gradient zero. NaN stays NaN."""
    is_zero = jnp.less_equal(square, 0)
    return jnp.where(is_zero, 0, jnp.sqrt(jnp.where(is_zero, 1, square)))


def norm(array: Array) -> Float[Array, ""]:
    """The Euclidean norm, with the gradient zero at zero."""
    return root(jnp.sum(array**2))
