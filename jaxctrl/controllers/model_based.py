"""Control through an inverse model: choose an acceleration, then ask the model for its force."""

from abc import abstractmethod
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.controller import ContinuousController
from ..core.part import PerChannel
from ..core.sample import Sample

Joints = Float[Array, " joints"]
Errors = Float[Array, "3 joints"]

# Lag compensation differences the model over this many samples on each side.
_LEAD_SAMPLES = 5


class ModelBased(ContinuousController):
    """u = `model.inverse_dynamics(q, q̇, q̈_des)`, with q̈_des from the errors (∫e, e, ė)."""

    model: Any
    actuator_rate: PerChannel | None = eqx.field(default=None, kw_only=True)

    @abstractmethod
    def feedback(self, errors: Errors) -> Joints:
        """What to add to the reference's acceleration."""

    def validate(self) -> None:
        if not hasattr(self.model, "inverse_dynamics"):
            raise TypeError(
                f"The model of {type(self).__name__} must be a mechanical plant or a learned "
                f"inverse model, and {type(self.model).__name__} has no `inverse_dynamics`."
            )
        if self.actuator_rate is not None:
            self.require_positive("actuator_rate")

    def init(self, sample: Sample) -> Joints:
        self.require_channels(len(sample.reference()))
        return jnp.zeros_like(sample.reference())

    def derivative(self, state: Joints, sample: Sample) -> Joints:
        return sample.errors(2)[0]

    def output(self, state: Joints, sample: Sample) -> Joints:
        return self.model.inverse_dynamics(*sample.measured(2), self._desired(state, sample))

    def signals(self, state: Joints, sample: Sample) -> dict[str, Array]:
        return {"integral": state, "acceleration": self._desired(state, sample)}

    def _desired(self, state: Joints, sample: Sample) -> Joints:
        return sample.reference(2) + self.feedback(jnp.vstack([state, sample.errors(2)]))


class ComputedTorque(ModelBased):
    """q̈_des = q̈_ref + Λ³∫e + 3Λ²e + 3Λė, which puts all three poles of the error at −Λ.

    `model` is a mechanical plant or a learned inverse model, and `Lambda` is one number or one
    for each joint.
    """

    Lambda: PerChannel

    def feedback(self, errors: Errors) -> Joints:
        integral, e, de = errors
        return self.Lambda**3 * integral + 3 * self.Lambda**2 * e + 3 * self.Lambda * de


class SlidingMode(ModelBased):
    """q̈_des = q̈_ref + Λ²e + 2Λė + K tanh(S / w), on the surface S = Λ²∫e + 2Λe + ė.

    `K` is the acceleration that drives S to zero, and `w` the width of the layer in which that
    push is smooth. Each gain is one number or one for each joint.
    """

    Lambda: PerChannel
    K: PerChannel
    w: PerChannel

    def validate(self) -> None:
        self.require_positive("w")

    def feedback(self, errors: Errors) -> Joints:
        _, e, de = errors
        push = self.K * jnp.tanh(self._surface(errors) / self.w)
        return self.Lambda**2 * e + 2 * self.Lambda * de + push

    def signals(self, state: Joints, sample: Sample) -> dict[str, Array]:
        surface = self._surface(jnp.vstack([state, sample.errors(2)]))
        return super().signals(state, sample) | {"S": surface}

    def _surface(self, errors: Errors) -> Joints:
        integral, e, de = errors
        return self.Lambda**2 * integral + 2 * self.Lambda * e + de
