"""Filters for a loop's `sensor` and `actuator` chains."""

from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from .core.filter import Channels, ContinuousFilter, Filter
from .core.numbers import concrete, whole_number
from .core.part import PerChannel
from .core.sample import Clock
from .core.signal import SignalLike, require_signal, value_at


class LowPass(ContinuousFilter):
    """The first-order lag ds/dt = rate (signal − s), with `rate` in rad/s.

    It is sampled exactly, and passes on its new value: s ← s + (1 − exp(−rate dt)) (signal − s).
    """

    rate: PerChannel

    def validate(self) -> None:
        self.require_positive("rate")

    def init(self, resting: Channels) -> Channels:
        return resting

    def output(self, state: Channels, signal: Channels, clock: Clock) -> Channels:
        return state

    def derivative(self, state: Channels, signal: Channels, clock: Clock) -> Channels:
        return self.rate * (signal - state)

    def step(self, state: Channels, signal: Channels, clock: Clock) -> tuple[Channels, Channels]:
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

    def init(self, resting: Channels) -> Float[Array, "steps channels"]:
        return jnp.tile(resting, (self.steps, 1))

    def step(
        self, state: Float[Array, "steps channels"], signal: Channels, clock: Clock
    ) -> tuple[Channels, Float[Array, "steps channels"]]:
        if not self.steps:
            return signal, state
        # In this form the compiler sees a delay line, and keeps a long one as a ring.
        return state[0], jnp.concatenate([state[1:], signal[None]])


class Noise(Filter):
    """Adds white Gaussian noise of standard deviation `std`. The run then needs a `key`."""

    std: PerChannel
    is_disturbance: ClassVar[bool] = True

    def validate(self) -> None:
        self.require_positive("std", or_zero=True)

    def step(self, state: None, signal: Channels, clock: Clock) -> tuple[Channels, None]:
        return signal + self.std * jax.random.normal(clock.key, signal.shape, signal.dtype), None


class Disturbance(ContinuousFilter):
    """Adds `signal`, a function of time or a constant. The controller is not told of it."""

    signal: SignalLike
    is_disturbance: ClassVar[bool] = True

    def validate(self) -> None:
        require_signal(self.signal, "A disturbance")

    def output(self, state: None, signal: Channels, clock: Clock) -> Channels:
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

    def output(self, state: None, signal: Channels, clock: Clock) -> Channels:
        return jnp.clip(signal, self.low, self.high)


class RateLimit(Filter):
    """Lets the signal change by at most `rate` per second."""

    rate: PerChannel
    is_limit: ClassVar[bool] = True

    def validate(self) -> None:
        self.require_positive("rate")

    def init(self, resting: Channels) -> Channels:
        return resting

    def step(self, state: Channels, signal: Channels, clock: Clock) -> tuple[Channels, Channels]:
        state = jnp.clip(signal, state - self.rate * clock.dt, state + self.rate * clock.dt)
        return state, state


class Quantiser(ContinuousFilter):
    """Rounds to the nearest multiple of `resolution`. The gradient passes as through a wire."""

    resolution: PerChannel

    def validate(self) -> None:
        self.require_positive("resolution")

    def output(self, state: None, signal: Channels, clock: Clock) -> Channels:
        return self.resolution * _rounded(signal / self.resolution)


@jax.custom_jvp
def _rounded(x: Array) -> Array:
    return jnp.round(x)


_rounded.defjvps(lambda change, *_: change)
