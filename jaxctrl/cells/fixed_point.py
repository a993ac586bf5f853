"""Fixed-point adaptive control."""

import jax.numpy as jnp

from ..controllers.inverse_model import Joints, Observation
from ..controllers.model_based import Errors, ModelBased, ModelBasedState, three_poles
from ..core.part import PerChannel, Scalar
from ..core.sample import Sample
from ..filters import Delay
from .rotation import Rotation

# Far above the accelerations, a larger radius changes nothing.
_RADIUS_MARGIN = 1e3


class FixedPoint(ModelBased):
    """Computed torque that deforms its request until the plant gives the acceleration it wants.

    At each sample it finds the rotation from the latest observed q̈ to q̈_des, and turns the
    request that caused that observation by a `fraction` of the angle. The loop's `Delay` filters
    tell it which request that was. Requests stay within ±`limit`. By default that is three
    quarters of the grid for cells that give zero outside it, and otherwise there is none.
    """

    Lambda: PerChannel
    fraction: Scalar = 0.5
    limit: PerChannel | None = None

    def validate(self) -> None:
        self.require_positive("fraction", *(() if self.limit is None else ("limit",)))

    @property
    def sampled_part(self) -> str:
        return "FixedPoint"

    def feedback(self, errors: Errors) -> Joints:
        return three_poles(self.Lambda, errors)

    def init(self, sample: Sample) -> ModelBasedState:
        state = super().init(sample)
        age = 1 + sample.sensor_delay + sample.actuator_delay
        return state._replace(commands=Delay(age).init(state.integral))

    def _adapted(
        self, desired: Joints, state: ModelBasedState, seen: Observation
    ) -> tuple[Joints, ModelBasedState]:
        age, observed = len(state.commands), seen.acceleration
        cause = state.commands[0]
        radius = _RADIUS_MARGIN * (1 + sum(abs(x).sum() for x in (cause, observed, desired)))
        whole = Rotation.between(observed, desired, radius)
        turned = Rotation.by(whole.e_a, whole.e_b, self.fraction * whole.angle)(cause, radius)[:-1]
        limits = self._model.safe_accelerations if self.limit is None else (-self.limit, self.limit)
        command = jnp.where(seen.clock.k >= age, jnp.clip(turned, *limits), desired)
        _, commands = Delay(age).step(state.commands, command, seen.clock)
        return command, state._replace(commands=commands)
