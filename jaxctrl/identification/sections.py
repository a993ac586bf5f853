"""Generalised orthonormal bases: cascades of all-pass sections with free stable poles.

The poles are given by *shapes*, numbers between −1 and 1. Each pair (b, c) is a Kautz section with
the denominator z² + b (c − 1) z − c, which covers every stable pair of poles, real or complex. An
odd one out is a Laguerre section with that pole. Equal real poles span the Laguerre basis.
"""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Shapes = Float[np.ndarray, " order"]


def denominators(shapes: Shapes) -> Iterator[np.ndarray]:
    for b, c in zip(shapes[::2], shapes[1::2], strict=False):
        yield np.array([1, b * (c - 1), -c])
    if len(shapes) % 2:
        yield np.array([1, -shapes[-1]])


def poles_of(shapes: Shapes) -> np.ndarray:
    return np.concatenate([np.roots(denominator) for denominator in denominators(shapes)])


def shapes_of(poles: np.ndarray) -> Shapes:
    """The inverse of `poles_of`, for stable poles that are real or in conjugate pairs."""
    real = np.sort(poles[poles.imag == 0].real)[::-1]
    pairs = [(p, p.conjugate()) for p in poles[poles.imag > 0]] + list(
        zip(real[::2], real[1::2], strict=False)
    )
    shapes = [((p + q).real / (1 + (p * q).real), -(p * q).real) for p, q in pairs]
    return np.append(shapes, real[-1:] if len(real) % 2 else [])


def filtered(
    shapes: Shapes, signals: Float[np.ndarray, "signals time"]
) -> Float[np.ndarray, "signals order time"]:
    """Each signal through each function of the basis. Entry k is the state after input k."""
    from scipy.signal import lfilter

    states = np.empty((len(signals), len(shapes), signals.shape[1]))
    row = 0
    for denominator in denominators(shapes):
        inner: Any = lfilter([np.sqrt(1 - denominator[-1] ** 2)], denominator, signals)
        if len(denominator) == 2:
            states[:, row] = inner
            break
        b = shapes[row]
        states[:, row, 0] = 0
        states[:, row, 1:] = np.sqrt(1 - b**2) * inner[:, :-1]
        states[:, row + 1] = inner
        states[:, row + 1, 1:] -= b * inner[:, :-1]
        row += 2
        if row < len(shapes):
            signals = np.asarray(lfilter(denominator[::-1], denominator, signals))
    return states


def realisation(shapes: Any) -> tuple[Float[Array, "order order"], Float[Array, " order"]]:
    """A and B of x ← A x + B u, whose states are those of `filtered`."""
    order = len(shapes)
    system = jnp.zeros((order, order + 1))
    signal = jnp.eye(order + 1)[-1]
    for row in range(0, order, 2):
        own, b = jnp.eye(order + 1)[row : row + 2], shapes[row]
        if row == order - 1:
            system = system.at[row].set(b * own[0] + jnp.sqrt(1 - b**2) * signal)
            break
        c = shapes[row + 1]
        b_rest, c_rest = jnp.sqrt(1 - b**2), jnp.sqrt(1 - c**2)
        turned = b_rest * own[0] - b * own[1]
        system = system.at[row].set(b * own[0] + b_rest * own[1])
        system = system.at[row + 1].set(c * turned + c_rest * signal)
        signal = c_rest * turned - c * signal
    return system[:, :-1], system[:, -1]


def steady_gains(shapes: Shapes) -> Float[np.ndarray, " order"]:
    """Each function's gain. An all-pass section passes a constant unchanged."""
    gains = []
    for b, c in zip(shapes[::2], shapes[1::2], strict=False):
        inner = np.sqrt(1 - c**2) / ((1 - b) * (1 - c))
        gains += [np.sqrt(1 - b**2) * inner, (1 - b) * inner]
    return np.append(gains, np.sqrt((1 + shapes[-1]) / (1 - shapes[-1])))[: len(shapes)]


def moved(shapes: Shapes, changes: np.ndarray, radius: float) -> Shapes:
    """The shapes once the denominators' coefficients have changed, with poles within `radius`."""
    results = []
    for denominator in denominators(shapes):
        (first, *second), changes = denominator[1:] + changes[: len(denominator) - 1], changes[2:]
        if not second:
            results.append(np.clip(-first, -radius, radius))
            break
        c = min(max(-second[0], -(radius**2)), radius**2)
        most = radius - c / radius
        results += [min(max(first, -most), most) / (c - 1), c]
    return np.array(results)
