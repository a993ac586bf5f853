"""References and disturbances: functions of time, constants, or lists of them side by side."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .numbers import is_numeric
from .part import Part

SignalLike = Callable[..., Any] | ArrayLike | tuple | list


class Signal(Part):
    """A function of time whose numbers have paths.

    Signals add, subtract and multiply: `2 * Sine(1, 2) * Step(at=1) - Step(1, at=5)`.
    """

    __array_ufunc__ = None  # So NumPy leaves `array * signal` to the signal.

    @abstractmethod
    def __call__(self, t: Float[ArrayLike, ""]) -> Float[Array, "*channels"]:
        """The value at time `t`."""

    def __add__(self, other: SignalLike) -> "Sum":
        return Sum((*_terms(self), *_terms(other)))

    def __radd__(self, other: SignalLike) -> "Signal":
        # The built-in `sum` starts from the integer 0.
        return self if isinstance(other, int) and other == 0 else Sum((other, *_terms(self)))

    def __mul__(self, other: SignalLike) -> "Product":
        return Product((self, other))

    def __rmul__(self, other: SignalLike) -> "Product":
        return Product((other, self))

    def __neg__(self) -> "Product":
        return -1 * self

    def __sub__(self, other: SignalLike) -> "Sum":
        return self + Product((-1, other))

    def __rsub__(self, other: SignalLike) -> "Signal":
        return -self + other


class Sum(Signal):
    """The sum of signals, functions and constants."""

    terms: tuple[SignalLike, ...]

    def __call__(self, t: Float[ArrayLike, ""]) -> Float[Array, " channels"]:
        return reduce(jnp.add, _values(self.terms, t))


class Product(Signal):
    """The product of signals, functions and constants."""

    factors: tuple[SignalLike, ...]

    def __call__(self, t: Float[ArrayLike, ""]) -> Float[Array, " channels"]:
        return reduce(jnp.multiply, _values(self.factors, t))


def _values(signals: tuple[SignalLike, ...], t: Float[ArrayLike, ""]) -> list[Array]:
    values = [value_at(signal, t) for signal in signals]
    if len({len(value) for value in values} - {1}) > 1:
        raise ValueError(f"Signals with {[len(v) for v in values]} channels cannot be combined.")
    return values


def _terms(signal: SignalLike) -> tuple[SignalLike, ...]:
    return signal.terms if isinstance(signal, Sum) else (signal,)


def require_signal(signal: Any, label: str) -> None:
    if isinstance(signal, list | tuple) and signal:
        for part in signal:
            require_signal(part, label)
    elif not (callable(signal) or is_numeric(signal)):
        raise TypeError(
            f"{label} must be a function of time, a constant or a list of those, not {signal!r}."
        )


def value_at(
    signal: SignalLike, t: Float[ArrayLike, ""], derivative: int = 0
) -> Float[Array, " channels"]:
    """A signal's value or one of its time derivatives, which come from autodiff."""
    if derivative:
        t = jnp.asarray(t, float)
        lower = partial(value_at, signal, derivative=derivative - 1)
        return jax.jvp(lower, (t,), (jnp.ones_like(t),))[1]
    if isinstance(signal, list | tuple):
        return jnp.concatenate([value_at(part, t) for part in signal])
    value = jnp.atleast_1d(jnp.asarray(signal(t) if callable(signal) else signal, float))
    if value.ndim != 1:
        raise ValueError(f"A signal gives one number for each channel, not shape {value.shape}.")
    return value
