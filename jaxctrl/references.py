"""References. Any function of time is one too, and so is a constant."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from .compiler.rounding import epsilon
from .core.numbers import concrete, scaled, seconds
from .core.part import PerChannel, Vector
from .core.signal import Signal


class Sine(Signal):
    """`amplitude * sin(omega * t + phase)`, with `omega` in rad/s. Arrays give several channels."""

    amplitude: PerChannel
    omega: PerChannel
    phase: PerChannel = 0.0

    def validate(self) -> None:
        self.require_channels(max(self.amplitude.size, self.omega.size, self.phase.size))

    def __call__(self, t: Float[ArrayLike, ""]) -> Float[Array, "*channels"]:
        return self.amplitude * jnp.sin(self.omega * t + self.phase)


class Step(Signal):
    """Zero before the time `at`, and `size` from then on."""

    size: PerChannel = 1.0
    at: PerChannel = 0.0

    def validate(self) -> None:
        self.require_channels(max(self.size.size, self.at.size))

    def __call__(self, t: Float[ArrayLike, ""]) -> Float[Array, "*channels"]:
        # k * dt may round to just below the time that was meant.
        rounding = 2 * jnp.finfo(self.at.dtype).eps * abs(self.at)
        return jnp.where(t >= self.at - rounding, self.size, 0)


class Samples(Signal):
    """Recorded `values`, as `(time,)` or `(time, channel)`, each held for `dt`."""

    values: Float[ArrayLike, "time *channels"]
    dt: float = eqx.field(static=True, converter=lambda dt: seconds(dt, "Samples.dt"))

    def validate(self) -> None:
        if np.ndim(self.values) not in (1, 2) or not np.size(self.values):
            raise ValueError(
                f"Samples must be (time,) or (time, channel), not {np.shape(self.values)}."
            )
        _require_finite(self.values, "Samples.values")

    def __call__(self, t: Float[ArrayLike, ""]) -> Float[Array, "*channels"]:
        last = np.shape(self.values)[0] - 1
        position = scaled(jnp.asarray(t, float), 1 / self.dt)
        # k * dt may round to just below the sample that was meant.
        position += 4 * epsilon(position) * position
        # In two parts, since a native float32 loop rounds a number to 24 bits before it truncates.
        near = jnp.clip(position, 0, last).astype(int)
        row = near + jnp.floor(jnp.clip(position - near, -last, last)).astype(int)
        return jnp.asarray(self.values)[jnp.clip(row, 0, last)]


def _require_finite(values: ArrayLike, label: str) -> None:
    if (known := concrete(values)) is not None and not np.isfinite(known).all():
        raise ValueError(
            f"{label} must be finite, but row {np.argwhere(~np.isfinite(known))[0, 0]} is not."
        )


class Spline(Signal):
    """The cubic spline through `values`, given as `(time,)` or `(time, channel)`.

    Its velocity and acceleration are continuous, and its ends are SciPy's "not-a-knot". Outside
    `times` it holds the nearest value. With `at_rest` it starts and ends with no velocity.
    """

    times: Vector
    values: Float[ArrayLike, "time *channels"]
    at_rest: bool = eqx.field(static=True, default=False, kw_only=True)

    def validate(self) -> None:
        shape, times = np.shape(self.values), concrete(self.times)
        if len(self.times) < 2 or len(shape) not in (1, 2) or shape[0] != len(self.times):
            raise ValueError(
                "A Spline needs two or more times and a row of values for each, but times has "
                f"shape {self.times.shape} and values has shape {shape}."
            )
        if times is not None and not np.all(rising := np.diff(times) > 0):
            raise ValueError(
                f"Spline.times must increase, but entry {rising.argmin() + 1} does not."
            )
        _require_finite(self.values, "Spline.values")

    def __call__(self, t: Float[ArrayLike, ""]) -> Float[Array, " channels"]:
        times = self.times
        values = jnp.reshape(self.values, (len(self.times), -1))
        widths = jnp.diff(times)[:, None]
        chords = jnp.diff(values, axis=0) / widths
        slopes = _slopes(widths, chords, self.at_rest)
        excess = (slopes[:-1] + slopes[1:] - 2 * chords) / widths
        bend = (chords - slopes[:-1]) / widths - excess
        cubics = jnp.stack([excess / widths, bend, slopes[:-1], values[:-1]], axis=1)

        t = jnp.where(t < times[0], times[0], jnp.where(t > times[-1], times[-1], t))
        piece = jnp.searchsorted(times[:-1], t, side="right", method="scan_unrolled") - 1
        (a, b, c, d), since = cubics[piece], t - times[piece]
        return ((a * since + b) * since + c) * since + d


def _slopes(
    widths: Float[Array, "pieces 1"], chords: Float[Array, "pieces channels"], at_rest: bool
) -> Float[Array, "pieces+1 channels"]:
    """The slopes at the knots that make the second derivative continuous."""
    if len(widths) == 1:
        return jnp.concatenate([chords, chords]) * (not at_rest)

    def end(h: Array, chord: Array) -> tuple[Array, Array, Array]:
        if at_rest:
            return h[1], 0 * h[1], 0 * chord[0]
        if len(h) == 2:  # Three points lie on one parabola.
            return h[1], h[1], 2 * h[1] * chord[0]
        span = h[0] + h[1]
        return h[1], span, ((h[0] + 2 * span) * h[1] * chord[0] + h[0] ** 2 * chord[1]) / span

    first = end(widths, chords)
    last = end(widths[::-1], chords[::-1])
    zero = jnp.zeros(1)
    before, after = widths[:-1], widths[1:]
    return lax.linalg.tridiagonal_solve(
        jnp.concatenate([zero, after[:, 0], last[1]]),
        jnp.concatenate([first[0], 2 * (before + after)[:, 0], last[0]]),
        jnp.concatenate([first[1], before[:, 0], zero]),
        jnp.vstack([first[2], 3 * (after * chords[:-1] + before * chords[1:]), last[2]]),
    )
