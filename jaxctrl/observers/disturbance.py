"""The disturbance observer."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.channels import listed
from ..core.dynamics import Inputs, States, advance
from ..core.part import PerChannel
from ..core.plant import Plant
from ..core.sample import Sample
from ..filters import Delay
from ..linear.equilibrium import drift
from .observed import Observer


class DisturbanceState(NamedTuple):
    disturbance: Inputs
    last: States
    inputs: Float[Array, "delay inputs"]


class DisturbanceObserver(Observer):
    """Estimates what has been added to the input, from how the state departs from the `model`.

    W.-H. Chen, J. Yang, L. Guo and S. Li, "Disturbance-observer-based control and related methods:
    an overview", IEEE Trans. Ind. Electron. 63, 2016. The estimate follows the disturbance as a
    `LowPass` of this `rate` would, and can be recorded as `"disturbance"`. With `cancels` it is
    subtracted from the controller's output. It needs the whole state, measured or `Observed`.
    """

    model: Plant
    rate: PerChannel
    cancels: bool = eqx.field(default=True, static=True, kw_only=True)

    def validate(self) -> None:
        if not isinstance(self.model, Plant):
            raise TypeError(f"The model must be a plant, not {type(self.model).__name__}.")
        self.require_positive("rate")

    def init(self, sample: Sample) -> DisturbanceState:
        self.require_channels(len(sample.applied))
        if len(sample.y) != jnp.size(self.model.x0):
            raise ValueError(
                f"DisturbanceObserver needs all {jnp.size(self.model.x0)} states, but it sees "
                f"{listed(sample.channels)}. Put it inside another `Observed`."
            )
        inputs = Delay(sample.sensor_delay).init(sample.applied)
        return DisturbanceState(jnp.zeros_like(sample.applied), sample.y, inputs)

    def step(self, state: DisturbanceState, sample: Sample) -> tuple[States, DisturbanceState]:
        delay, dt = sample.sensor_delay, sample.dt
        u, inputs = Delay(delay).step(state.inputs, sample.applied, sample)
        u += state.disturbance
        miss = sample.y - advance(self.model, sample.t - (delay + 1) * dt, state.last, u, dt)
        B = dt * jax.jacfwd(drift, 2)(self.model, state.last, u)
        # Each state counts by how far the inputs move it, so its unit does not matter.
        reach = (B**2).sum(1)
        weighted = B.T / jnp.where(reach > 0, reach, 1)
        unexplained = jnp.linalg.solve(weighted @ B, weighted @ miss)
        change = jnp.where(sample.k > delay, -jnp.expm1(-self.rate * dt) * unexplained, 0)
        return sample.y, DisturbanceState(state.disturbance + change, sample.y, inputs)

    def compensation(self, state: DisturbanceState) -> Inputs | None:
        return -state.disturbance if self.cancels else None

    def signals(self, state: DisturbanceState) -> dict[str, Array]:
        return {"disturbance": state.disturbance}
