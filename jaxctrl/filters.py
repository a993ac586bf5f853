"""Filters for a loop's `sensor` and `actuator` chains."""

from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PyTree

from .core.channels import Choice, Named, choices, position_in
from .core.checks import entries
from .core.filter import ContinuousFilter, Filter, Values
from .core.numbers import concrete, whole_number
from .core.part import PerChannel
from .core.sample import Clock
from .core.signal import SignalLike, require_signal, value_at
from .machine import require_memory


class LowPass(ContinuousFilter):
    """The first-order lag ds/dt = rate (signal − s), with `rate` in rad/s.

    It is sampled exactly, and passes on its new value: s ← s + (1 − exp(−rate dt)) (signal − s).
    """

    rate: PerChannel

    def validate(self) -> None:
        self.require_positive("rate")

    def init(self, resting: Values) -> Values:
        return resting

    def output(self, state: Values, signal: Values, clock: Clock) -> Values:
        return state

    def derivative(self, state: Values, signal: Values, clock: Clock) -> Values:
        return self.rate * (signal - state)

    def step(self, state: Values, signal: Values, clock: Clock) -> tuple[Values, Values]:
        state = state - jnp.expm1(-self.rate * clock.dt) * (signal - state)
        return state, state


def low_passed(
    stages: Sequence[PyTree], signals: PyTree, rate: Array, clock: Clock
) -> list[PyTree]:
    """The next states of `LowPass` filters in series. The last is their output."""

    def smoothed(state: Array, signal: Array) -> Array:
        return LowPass(rate).step(state, signal, clock)[0]

    following = []
    for stage in stages:
        signals = jax.tree.map(smoothed, stage, signals)
        following.append(signals)
    return following


class Delay(Filter):
    """A delay of exactly `steps` samples."""

    steps: int = eqx.field(static=True)

    def validate(self) -> None:
        object.__setattr__(self, "steps", whole_number(self.steps, "Delay.steps", least=0))

    @property
    def delay(self) -> int:
        return self.steps

    def init(self, resting: Values) -> Float[Array, "steps channels"]:
        return jnp.tile(resting, (self.steps, 1))

    def step(
        self, state: Float[Array, "steps channels"], signal: Values, clock: Clock
    ) -> tuple[Values, Float[Array, "steps channels"]]:
        if not self.steps:
            return signal, state
        # In this form the compiler sees a delay line, and keeps a long one as a ring.
        return state[0], jnp.concatenate([state[1:], signal[None]])


class DeadTime(Filter):
    """A delay in `seconds`, for all channels or for each, that can be swept and differentiated.

    Between samples it interpolates linearly. Unlike a `Delay`, it is unknown to the controller.

    Attributes:
        longest: The most that `seconds` may be. Only a `vmap` or `jit` of your own needs it, and
            gives NaN beyond it; `sweep`, `tune` and `replace` make room by themselves.
        room: The seconds of history that it keeps.
    """

    seconds: PerChannel = eqx.field(metadata={"sets_room": True})
    longest: float | None = eqx.field(static=True, default=None)
    room: float = eqx.field(static=True, default=0.0, kw_only=True)

    def validate(self) -> None:
        object.__setattr__(self, "room", self.room_for("seconds", self.longest, self.room))

    def init_with_clock(self, resting: Values, clock: Clock) -> Float[Array, "steps channels"]:
        return Delay(rows_for(self.room, clock.dt) + 1).init(resting)

    def step(
        self, state: Float[Array, "steps channels"], signal: Values, clock: Clock
    ) -> tuple[Values, Float[Array, "steps channels"]]:
        whole, fraction = in_samples(self.seconds, clock.dt, len(state) - 1)

        def earlier(steps: Array) -> Values:
            rows = enumerate(jnp.broadcast_to(len(state) - steps, len(signal)))
            stored = [lax.dynamic_slice(state, (row, jnp.int32(i)), (1, 1))[0] for i, row in rows]
            return jnp.where(steps == 0, signal, jnp.concatenate(stored))

        delayed = (1 - fraction) * earlier(whole) + fraction * earlier(whole + 1)
        return delayed, Delay(len(state)).step(state, signal, clock)[1]


def rows_for(seconds: float, dt: float) -> int:
    """The most whole samples in a dead time of up to so many seconds."""
    rows = int(seconds / dt * (1 + 1e-6))
    require_memory(64 * rows, f"A dead time of {rows:,} samples", "Use a longer `dt`.")
    return rows


def in_samples(seconds: Array, dt: float, most: int) -> tuple[Array, Array]:
    """A dead time as whole samples and a fraction, which is NaN beyond the `most` whole ones."""
    samples = seconds / dt
    whole = jnp.floor(lax.stop_gradient(samples) * (1 + 4 * jnp.finfo(samples.dtype).eps))
    is_kept = (whole >= 0) & (whole <= most)
    return jnp.clip(whole, 0, most).astype(jnp.int32), jnp.where(is_kept, samples - whole, jnp.nan)


class Select(ContinuousFilter):
    """Keeps these `channels`, given by their names or positions, in this order."""

    channels: Any = eqx.field(static=True, converter=choices)

    def validate(self) -> None:
        if not self.channels or not all(isinstance(x, Choice) for x in self.channels):
            raise ValueError(f"Select takes names or positions of channels, not {self.channels}.")

    def channels_after(self, channels: Named) -> Named:
        return tuple(channels[position_in(channels, choice)] for choice in self.channels)

    def output(self, state: None, signal: Values, clock: Clock) -> Values:
        return entries(signal, clock.positions(self.channels))


class Noise(Filter):
    """Adds white Gaussian noise of standard deviation `std`. The run then needs a `key`."""

    std: PerChannel
    is_disturbance: ClassVar[bool] = True

    def validate(self) -> None:
        self.require_positive("std", or_zero=True)

    def step(self, state: None, signal: Values, clock: Clock) -> tuple[Values, None]:
        return signal + self.std * jax.random.normal(clock.key, signal.shape, signal.dtype), None


class Disturbance(ContinuousFilter):
    """Adds `signal`, a function of time or a constant. The controller is not told of it."""

    signal: SignalLike
    is_disturbance: ClassVar[bool] = True

    def validate(self) -> None:
        require_signal(self.signal, "A disturbance")

    def output(self, state: None, signal: Values, clock: Clock) -> Values:
        added = value_at(self.signal, clock.t)
        if len(added) not in (1, len(signal)):
            raise ValueError(
                f"The Disturbance has shape {added.shape}, but it acts on {len(signal)} channel(s)."
            )
        return signal + added


class Saturation(ContinuousFilter):
    """Keeps the signal between `low` and `high`."""

    low: PerChannel
    high: PerChannel
    is_limit: ClassVar[bool] = True

    def validate(self) -> None:
        self.require_channels(max(self.low.size, self.high.size))
        low, high = concrete(self.low), concrete(self.high)
        if low is not None and high is not None and not np.all(low <= high):
            raise ValueError(f"Saturation.low ({low}) must not be above high ({high}).")

    def output(self, state: None, signal: Values, clock: Clock) -> Values:
        return jnp.clip(signal, self.low, self.high)


class RateLimit(Filter):
    """Lets the signal change by at most `rate` per second."""

    rate: PerChannel
    is_limit: ClassVar[bool] = True

    def validate(self) -> None:
        self.require_positive("rate")

    def init(self, resting: Values) -> Values:
        return resting

    def step(self, state: Values, signal: Values, clock: Clock) -> tuple[Values, Values]:
        state = jnp.clip(signal, state - self.rate * clock.dt, state + self.rate * clock.dt)
        return state, state


class Quantiser(ContinuousFilter):
    """Rounds to the nearest multiple of `resolution`. The gradient passes as through a wire."""

    resolution: PerChannel

    def validate(self) -> None:
        self.require_positive("resolution")

    def output(self, state: None, signal: Values, clock: Clock) -> Values:
        return self.resolution * _rounded(signal / self.resolution)


@jax.custom_jvp
def _rounded(x: Array) -> Array:
    return jnp.round(x)


_rounded.defjvps(lambda change, *_: change)
