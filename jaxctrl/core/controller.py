"""What a controller is."""

from abc import abstractmethod
from typing import Any

import jax
from jaxtyping import Array, Bool, Float, PyTree

from .part import Part
from .sample import Sample


class Controller(Part):
    """A sampled control law. Gains are fields, and what changes during a run is explicit state."""

    def init(self, sample: Sample) -> PyTree:
        """The state before the first sample. A controller without memory has none."""
        return None

    @abstractmethod
    def step(self, state: PyTree, sample: Sample) -> tuple[Float[Array, " inputs"], PyTree]:
        """The input to hold until the next sample, and the next state."""

    def signals(self, state: PyTree, sample: Sample) -> dict[str, Array]:
        """Inner values that `simulate(..., record=names)` can keep."""
        return {}

    def is_singular(self, state: PyTree, sample: Sample) -> Bool[Any, ""]:
        """Whether the law must invert an input gain that has lost rank. The run then fails."""
        return False


class ContinuousController(Controller):
    """A law u = `output(state, sample)` whose state follows a differential equation.

    It is sampled with Euler's method, unless it overrides `step` with a better one.
    """

    @abstractmethod
    def output(self, state: PyTree, sample: Sample) -> Float[Array, " inputs"]:
        """The input to the plant."""

    def derivative(self, state: PyTree, sample: Sample) -> PyTree:
        """The rate of change of the state."""
        return None

    @property
    def sampled_part(self) -> str | None:
        """The name of anything inside it that only exists in samples."""
        return None

    def step(self, state: PyTree, sample: Sample) -> tuple[Float[Array, " inputs"], PyTree]:
        return self.output(state, sample), euler(state, self.derivative(state, sample), sample.dt)


def euler(state: PyTree, rate: PyTree, dt: float) -> PyTree:
    return jax.tree.map(lambda value, change: value + dt * change, state, rate)
