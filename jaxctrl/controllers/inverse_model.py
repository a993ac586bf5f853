"""Inverse models that can learn, and what a controller can observe to teach them."""

from abc import abstractmethod
from typing import Any, NamedTuple

from jaxtyping import Array, Bool, Float, PyTree

from ..core.part import Part
from ..core.sample import Clock, Sample
from ..filters import Delay

Joints = Float[Array, " joints"]
Motion = Float[Array, "3 joints"]
"""(q, q̇, q̈)."""


class Observation(NamedTuple):
    """The latest interval that the sensors have seen, with the force that was held over it."""

    before: Float[Array, "2 joints"]
    """(q, q̇) at its start."""
    after: Float[Array, "2 joints"]
    force: Joints
    is_valid: Bool[Array, ""]
    """False until a whole interval has been seen."""
    clock: Clock

    @property
    def acceleration(self) -> Joints:
        return (self.after[1] - self.before[1]) / self.clock.dt


class IntervalMemory(NamedTuple):
    """What must be remembered to form an `Observation`."""

    last: Float[Array, "2 joints"]
    forces: Float[Array, "delay joints"]

    @classmethod
    def starting(cls, sample: Sample) -> "IntervalMemory":
        return cls(sample.measured(2), Delay(sample.sensor_delay).init(sample.applied))

    def step(self, sample: Sample) -> tuple[Observation, "IntervalMemory"]:
        force, forces = Delay(sample.sensor_delay).step(self.forces, sample.applied, sample)
        now = sample.measured(2)
        is_valid = sample.k > sample.sensor_delay
        return Observation(self.last, now, force, is_valid, sample), IntervalMemory(now, forces)


class InverseModel(Part):
    """A model of the force for (q, q̇, q̈) that may learn during a run, in explicit state."""

    @abstractmethod
    def inverse_dynamics(self, q: Joints, dq: Joints, ddq: Joints) -> Joints:
        """The force that gives the acceleration `ddq`."""

    @property
    def learns(self) -> bool:
        return False

    @property
    def safe_accelerations(self) -> tuple[Joints | None, Joints | None]:
        """The lowest and highest `ddq` that it can be asked for, if there are such limits."""
        return None, None

    def init(self) -> PyTree:
        """What it has learned before the first sample."""
        return None

    def learn(self, learned: PyTree, seen: Observation) -> PyTree:
        """What it has learned after one more observation."""
        return learned

    def force(self, learned: PyTree, motion: Motion, planned: Motion) -> Joints:
        """The force to command for `motion`, while the reference is at `planned`."""
        return self.inverse_dynamics(*motion)

    def frozen(self, learned: PyTree) -> "InverseModel":
        """The model that holds what was learned, and learns no more."""
        return self


class Fixed(InverseModel):
    """Anything with an `inverse_dynamics`, such as a mechanical plant."""

    source: Any

    def inverse_dynamics(self, q: Joints, dq: Joints, ddq: Joints) -> Joints:
        return self.source.inverse_dynamics(q, dq, ddq)
