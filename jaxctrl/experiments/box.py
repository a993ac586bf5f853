"""The bounds of a tuning, as a unit box."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from ..core.paths import is_parameter, lookup, parameters

# A coordinate is linear up to this many times the size of its start.
_LINEAR = 4
# Of up to this many numbers without bounds, each takes full steps. More of them share as much.
_FEW = 9


class Box(NamedTuple):
    """One coordinate from 0 to 1 for each tuned number.

    It is logarithmic if the bounds are positive. Otherwise it is linear within `size` of zero and
    logarithmic beyond, so that wide bounds do not make the steps coarse. The coordinate of a
    number without bounds has none either, and within `size` of zero it is the number itself.
    """

    shapes: dict[str, tuple[int, ...]]
    low: Float[np.ndarray, " numbers"]
    high: Float[np.ndarray, " numbers"]
    start: Float[np.ndarray, " numbers"]
    size: Float[np.ndarray, " numbers"]

    @classmethod
    def around(cls, loop: PyTree, bounds: Mapping[str, Any]) -> "Box":
        if not bounds:
            raise ValueError("There is nothing to tune. Give {path: (low, high)} for each number.")
        entries = {
            inner: _entry(loop, inner, pair)
            for path, pair in bounds.items()
            for inner in _numbers_at(loop, path)
        }
        columns = (
            np.concatenate([x.ravel() for x in column])
            for column in zip(*entries.values(), strict=True)
        )
        return cls({path: entry[0].shape for path, entry in entries.items()}, *columns)

    @property
    def is_free(self) -> Bool[np.ndarray, " numbers"]:
        return np.isinf(self.high)

    @property
    def spans(self) -> Float[np.ndarray, " numbers"]:
        """What a coordinate's unit amounts to, in factors of e where it is logarithmic."""
        ends = (self._scaled(np.where(self.is_free, 0, x)) for x in (self.high, self.low))
        return np.where(self.is_free, 1 / self.size, np.subtract(*ends))

    @property
    def widths(self) -> Float[np.ndarray, " numbers"]:
        """How far it is worth looking along each coordinate: across the box, if there is one."""
        return np.where(self.is_free, 8 * self.size * (1 + self.is_free.sum() / _FEW) ** -0.5, 1)

    @property
    def origin(self) -> Float[np.ndarray, " numbers"]:
        """The coordinates of the start."""
        spans = np.where(self.spans > 0, self.spans, 1)
        return (
            self._scaled(self.start) - self._scaled(np.where(self.is_free, 0, self.low))
        ) / spans

    def clipped(self, points: Any) -> Any:
        """The nearest points in the box. On a bound the gradient passes whole."""
        xp: Any = np if isinstance(points, np.ndarray) else jnp
        return xp.where(self.is_free | (abs(points - 0.5) <= 0.5), points, points > 0)

    def values(self, point: Float[ArrayLike, " numbers"]) -> dict[str, Array]:
        """The numbers at a point of the box, by path. The origin gives the start exactly."""
        move, is_log = (jnp.asarray(point) - self.origin) * self.spans, self.low > 0
        up, down = jnp.expm1(move), jnp.expm1(-move)
        # size · sinh(asinh(start / size) + move), in a form that keeps the start's digits.
        length = np.hypot(self.start, self.size)
        flat = self.start + ((length + self.start) * up - (length - self.start) * down) / 2
        flat = jnp.where(is_log, self.start * jnp.exp(move), flat)
        # Rounding must not pass a bound, and the clip must not hide the gradient on it.
        flat = _clipped(flat, self.low, self.high)
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])
        parts = zip(self.shapes.items(), jnp.split(flat, ends[:-1]), strict=True)
        return {path: part.reshape(shape) for (path, shape), part in parts}

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return np.log(values, out=np.arcsinh(values / self.size), where=self.low > 0)


def _clipped(values: Array, low: np.ndarray, high: np.ndarray) -> Array:
    fixed = lax.stop_gradient(values)
    return jnp.clip(fixed, low, high) + (values - fixed)


def _numbers_at(loop: PyTree, path: str) -> list[str]:
    """The path itself, or for a whole part such as a network, every number inside it."""
    if is_parameter(loop, path):
        return [path]
    if inner := [known for known in parameters(loop) if known.startswith(f"{path}.")]:
        return inner
    raise ValueError(f"{path!r} is structure, so it has no gradient and cannot be tuned. Sweep it.")


def _entry(loop: PyTree, path: str, pair: Any) -> list[np.ndarray]:
    """The low bound, the high bound, the start and the size of one path, in one shape."""
    dtype, start = jnp.result_type(float), lookup(loop, path)
    try:
        low, high = (np.asarray(x, float) for x in ((-np.inf, np.inf) if pair is None else pair))
        low, high, start = np.broadcast_arrays(low, high, np.asarray(start, dtype))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The bounds of {path!r} must be (low, high) and suit its shape {np.shape(start)}, "
            f"not {pair!r}."
        ) from error
    if pair is not None and not (np.isfinite(high - low).all() and np.all(low <= high)):
        raise ValueError(
            f"The bounds of {path!r} must be finite, low then high, or else None, not {pair!r}."
        )
    # In float32, round the bounds inwards.
    inner = [bound.astype(dtype) for bound in (low, high)]
    low = np.where(inner[0] < low, np.nextafter(inner[0], inner[1]), inner[0])
    high = np.where(inner[1] > high, np.nextafter(inner[1], inner[0]), inner[1])
    start = np.clip(start, low, high)
    # A start of zero says nothing of the number's size, so only very wide bounds are distrusted.
    typical = np.maximum(abs(start), np.sqrt(np.mean(np.square(start, dtype=float))))
    size = _LINEAR * np.where(typical > 0, typical, np.clip(high - low, 1e-30, 1))
    return [
        low,
        high,
        start,
        np.maximum(size, 0 if pair is None else 1e-24 * (high - low)).astype(dtype),
    ]
