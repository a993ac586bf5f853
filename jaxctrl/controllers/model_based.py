"""Control through an inverse model: choose an acceleration, then ask the model for its force."""

from abc import abstractmethod
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ..core.controller import ContinuousController
from ..core.part import PerChannel
from ..core.paths import replace
from ..core.sample import Sample
from ..core.trajectory import Trajectory
from .coordinates import require_coordinates
from .inverse_model import Fixed, IntervalMemory, InverseModel, Joints, Motion, Observation

Errors = Float[Array, "3 joints"]

# Lag compensation differences the model over this many samples on each side.
_LEAD_SAMPLES = 5


class ModelBasedState(NamedTuple):
    """The state of a model-based controller. Only the integral is always there."""

    integral: Joints
    observer: IntervalMemory | None = None
    learned: PyTree = None
    commands: PyTree = None


class ModelBased(ContinuousController):
    """u = `model.inverse_dynamics(q, q̇, q̈_des)`, with q̈_des from the errors (∫e, e, ė).

    With an `actuator_rate` it adds the rate of change of the model's force along the reference,
    divided by that rate. This cancels the lag of such a `LowPass`, and that of the hold.
    With `anti_windup` a joint's error is not integrated while a limit keeps its input from acting
    on that error.
    """

    model: Any
    actuator_rate: PerChannel | None = eqx.field(default=None, kw_only=True)
    anti_windup: bool = eqx.field(default=True, static=True, kw_only=True)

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

    @property
    def sampled_part(self) -> str | None:
        return f"The learning of {type(self.model).__name__}" if self._model.learns else None

    def init(self, sample: Sample) -> ModelBasedState:
        self.require_channels(len(sample.reference()))
        require_coordinates(type(self).__name__, self.model, sample)
        observer = IntervalMemory.starting(sample) if self.sampled_part else None
        return ModelBasedState(jnp.zeros_like(sample.reference()), observer, self._model.init())

    def derivative(self, state: ModelBasedState, sample: Sample) -> ModelBasedState:
        return ModelBasedState(self._integrated(sample))

    def output(self, state: ModelBasedState, sample: Sample) -> Joints:
        return self._force(state, sample, self._desired(state, sample))

    def step(self, state: ModelBasedState, sample: Sample) -> tuple[Joints, ModelBasedState]:
        acceleration = self._desired(state, sample)
        if state.observer is not None:
            seen, observer = state.observer.step(sample)
            state = state._replace(
                observer=observer, learned=self._model.learn(state.learned, seen)
            )
            acceleration, state = self._adapted(acceleration, state, seen)
        integral = state.integral + sample.dt * self._integrated(sample)
        return self._force(state, sample, acceleration), state._replace(integral=integral)

    def signals(self, state: ModelBasedState, sample: Sample) -> dict[str, Array]:
        return {"integral": state.integral, "acceleration": self._desired(state, sample)}

    def frozen(self, run: Trajectory) -> Self:
        """This controller with what its model learned in `run`, and no further learning."""
        if not run.ok:
            raise ValueError("The run diverged, so nothing that it learned can be kept.")
        if not self._model.learns:
            return self
        return replace(self, {"model": self.model.frozen(run.final.controller.learned)})

    @property
    def _model(self) -> InverseModel:
        return self.model if isinstance(self.model, InverseModel) else Fixed(self.model)

    def _integrated(self, sample: Sample) -> Joints:
        error = sample.errors(2)[0]
        if not (self.anti_windup and sample.is_limited):
            return error
        return jnp.where(sample.cut * error < 0, 0, error)

    def _desired(self, state: ModelBasedState, sample: Sample) -> Joints:
        return sample.reference(2) + self.feedback(jnp.vstack([state.integral, sample.errors(2)]))

    def _adapted(
        self, desired: Joints, state: ModelBasedState, seen: Observation
    ) -> tuple[Joints, ModelBasedState]:
        """The acceleration to ask the model for, given how the plant last responded."""
        return desired, state

    def _force(self, state: ModelBasedState, sample: Sample, acceleration: Joints) -> Joints:
        def planned(ahead: float) -> Motion:
            return jnp.stack([sample.reference(order, ahead=ahead) for order in range(3)])

        model, lead = self._model, _LEAD_SAMPLES * sample.dt
        force = model.force(
            state.learned, jnp.vstack([sample.measured(2), acceleration]), planned(0)
        )
        if self.actuator_rate is None:
            return force
        later, earlier = (model.force(state.learned, m, m) for m in map(planned, (lead, -lead)))
        return force + (later - earlier) / (2 * lead * self.actuator_rate)


def three_poles(Lambda: PerChannel, errors: Errors) -> Joints:
    integral, e, de = errors
    return Lambda**3 * integral + 3 * Lambda**2 * e + 3 * Lambda * de


class ComputedTorque(ModelBased):
    """q̈_des = q̈_ref + Λ³∫e + 3Λ²e + 3Λė, which puts all three poles of the error at −Λ.

    `model` is a mechanical plant or a learned inverse model, and `Lambda` is one number or one
    for each joint. `actuator_rate` compensates for a `LowPass` of that rate.
    """

    Lambda: PerChannel

    def feedback(self, errors: Errors) -> Joints:
        return three_poles(self.Lambda, errors)


class SlidingMode(ModelBased):
    """q̈_des = q̈_ref + Λ²e + 2Λė + K tanh(S / w), on the surface S = Λ²∫e + 2Λe + ė.

    `K` is the acceleration that drives S to zero, and `w` the width of the layer in which that
    push is smooth. Each gain is one number or one for each joint. `actuator_rate` compensates for a
    `LowPass` of that rate.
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

    def signals(self, state: ModelBasedState, sample: Sample) -> dict[str, Array]:
        surface = self._surface(jnp.vstack([state.integral, sample.errors(2)]))
        return super().signals(state, sample) | {"S": surface}

    def _surface(self, errors: Errors) -> Joints:
        integral, e, de = errors
        return self.Lambda**2 * integral + 2 * self.Lambda * e + de
