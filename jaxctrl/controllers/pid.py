"""PID control."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from ..core.controller import ContinuousController
from ..core.filter import Values
from ..core.part import PerChannel
from ..core.sample import Sample
from ..filters import LowPass


class PIDState(NamedTuple):
    integral: Values
    """The integral term, in the units of the input."""
    smoothed: Values


class PID(ContinuousController):
    """u = Kp (b r − y) + Ki ∫(r − y) + Kd d(c r − y)/dt, for each channel, with anti-windup.

    With the set-point weight `c=0` the derivative acts on the measurement alone, so that a step of
    the reference r gives no kick. It is taken after a `LowPass` of this `rate`, 1/dt by default.
    Whatever a `Saturation` or `RateLimit` cuts from the input is fed back to the integral at the
    rate Ki/Kp. The integral term starts at the loop's `u0`, or at the last input of a run that it
    takes over, so that there is no bump.
    """

    Kp: PerChannel
    Ki: PerChannel = 0.0
    Kd: PerChannel = 0.0
    rate: PerChannel | None = None
    b: PerChannel = eqx.field(default=1.0, kw_only=True)
    c: PerChannel = eqx.field(default=1.0, kw_only=True)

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
        # At rest on the reference, the proportional term gives (b − 1) Kp y.
        offset = jnp.where(self.Ki == 0, 0, (1 - self.b) * self.Kp * sample.measured(1)[0])
        return PIDState(sample.applied + offset, _weighted(self.c, sample))

    def output(self, state: PIDState, sample: Sample) -> Values:
        slope = self._filter(sample).derivative(state.smoothed, _weighted(self.c, sample), sample)
        return self.Kp * _weighted(self.b, sample) + state.integral + self.Kd * slope

    def derivative(self, state: PIDState, sample: Sample) -> PIDState:
        slope = self._filter(sample).derivative(state.smoothed, _weighted(self.c, sample), sample)
        return PIDState(self.Ki * sample.errors(1)[0] + self._unwinding(sample), slope)

    def step(self, state: PIDState, sample: Sample) -> tuple[Values, PIDState]:
        smoothed, _ = self._filter(sample).step(state.smoothed, _weighted(self.c, sample), sample)
        integral = state.integral + sample.dt * self._unwinding(sample)
        slope = (smoothed - state.smoothed) / sample.dt
        u = self.Kp * _weighted(self.b, sample) + integral + self.Kd * slope
        return u, PIDState(integral + sample.dt * self.Ki * sample.errors(1)[0], smoothed)

    def signals(self, state: PIDState, sample: Sample) -> dict[str, Array]:
        return {"integral": state.integral}

    def _filter(self, sample: Sample) -> LowPass:
        return LowPass(1 / sample.dt if self.rate is None else self.rate)

    def _unwinding(self, sample: Sample) -> Values:
        # The rate is zero without an integral gain, and never more than one sample can take.
        scale = jnp.maximum(abs(self.Kp), abs(self.Ki) * sample.dt)
        return abs(self.Ki) / jnp.where(scale > 0, scale, 1) * sample.cut


def _weighted(weight: Array, sample: Sample) -> Values:
    return weight * sample.reference() - sample.measured(1)[0]
