"""PID control."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from ..core.controller import ContinuousController
from ..core.filter import Channels
from ..core.part import PerChannel
from ..core.sample import Sample
from ..filters import LowPass


class PIDState(NamedTuple):
    integral: Channels
    """The integral term, in the units of the input."""
    smoothed: Channels


class PID(ContinuousController):
    """u = Kp e + Ki ∫e + Kd ė, for each channel, with anti-windup.

    ė is the rate of change of e after a `LowPass` of this `rate`, 1/dt by default. Whatever a
    `Saturation` or `RateLimit` cuts from the input is fed back to the integral at the rate Ki/Kp.
    Within the limits it is the textbook linear law. The integral term starts at the loop's `u0`,
    or at the last input of a run that it takes over, so that there is no bump.
    """

    Kp: PerChannel
    Ki: PerChannel = 0.0
    Kd: PerChannel = 0.0
    rate: PerChannel | None = None

    def validate(self) -> None:
        if self.rate is not None:
            self.require_positive("rate")

    def init(self, sample: Sample) -> PIDState:
        (error,) = sample.errors(1)
        self.require_channels(len(error))
        if sample.applied.shape != error.shape:
            raise ValueError(
                f"PID gives an input for each tracked output, so of shape {error.shape}, but the "
                f"plant takes shape {sample.applied.shape}."
            )
        return PIDState(sample.applied, error)

    def output(self, state: PIDState, sample: Sample) -> Channels:
        (error,) = sample.errors(1)
        slope = self._filter(sample).derivative(state.smoothed, error, sample)
        return self.Kp * error + state.integral + self.Kd * slope

    def derivative(self, state: PIDState, sample: Sample) -> PIDState:
        (error,) = sample.errors(1)
        slope = self._filter(sample).derivative(state.smoothed, error, sample)
        return PIDState(self.Ki * error + self._unwinding(sample), slope)

    def step(self, state: PIDState, sample: Sample) -> tuple[Channels, PIDState]:
        (error,) = sample.errors(1)
        smoothed, _ = self._filter(sample).step(state.smoothed, error, sample)
        integral = state.integral + sample.dt * self._unwinding(sample)
        u = self.Kp * error + integral + self.Kd * (smoothed - state.smoothed) / sample.dt
        return u, PIDState(integral + sample.dt * self.Ki * error, smoothed)

    def signals(self, state: PIDState, sample: Sample) -> dict[str, Array]:
        return {"integral": state.integral}

    def _filter(self, sample: Sample) -> LowPass:
        return LowPass(1 / sample.dt if self.rate is None else self.rate)

    def _unwinding(self, sample: Sample) -> Channels:
        # The rate is zero without an integral gain, and never more than one sample can take.
        scale = jnp.maximum(abs(self.Kp), abs(self.Ki) * sample.dt)
        return abs(self.Ki) / jnp.where(scale > 0, scale, 1) * sample.cut
