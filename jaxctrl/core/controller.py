"""What a controller is."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from .bounds import in_bounds
from .checks import as_channels, as_state, require_like
from .part import Part
from .sample import Sample

if TYPE_CHECKING:
    from .trajectory import Trajectory


class Controller(Part):
    """A sampled control law. Gains are fields, and what changes during a run is explicit state."""

    def resting_input(self, sample: Sample) -> Float[Array, " inputs"] | None:
        """The input before the run, if it knows one. It stands in for a `u0` of zero."""
        return None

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

    @property
    def common_period(self) -> int:
        """After how many samples its law repeats. `linearise` covers that many."""
        return 1

    def frozen(self, run: "Trajectory") -> Self:
        """This controller with what it learned in `run`, and no further learning."""
        return self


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


Respond = Callable[..., tuple[Array, PyTree]]
"""From a part, its state and its inputs to its output and something in the form of its state."""


def stepped(part: Any, state: PyTree, *inputs: Any) -> tuple[Array, PyTree]:
    return part.step(state, *inputs)


def with_state(part: Any, state: PyTree, *inputs: Any) -> tuple[Array, PyTree]:
    """The output in continuous time, which cannot know the input that it causes."""
    unaware = [
        dataclasses.replace(x, _actuation=None) if isinstance(x, Sample) else x for x in inputs
    ]
    return part.output(state, *unaware), state


def with_derivative(part: Any, state: PyTree, *inputs: Any) -> tuple[Array, PyTree]:
    return part.output(state, *inputs), part.derivative(state, *inputs)


def response(respond: Respond, part: Any, state: PyTree, *inputs: Any) -> tuple[Array, PyTree]:
    """What a part gives, checked."""
    name = type(part).__name__
    result = in_bounds(part, respond, part, state, *inputs)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError(f"{name}.step must return a pair: its output and its next state.")
    signal, following = result[0], as_state(result[1])
    require_like(following, state, f"The state that {name}.step returns", f"{name}.init")
    return as_channels(signal, part, "output"), following


def output_count(controller: Controller, sample: Sample, u0: Array) -> int:
    """How many channels a controller gives, where nothing else says so."""

    def first_command() -> Array:
        guess = sample.with_input(jnp.zeros(len(sample.tracked) if u0.size == 1 else u0.size))
        return response(stepped, controller, as_state(controller.init(guess)), guess)[0]

    return len(jax.eval_shape(first_command))


def sampled_part(controller: Controller) -> str | None:
    """The name of the controller, or of anything inside it, if that only exists in samples."""
    is_continuous = isinstance(controller, ContinuousController)
    return controller.sampled_part if is_continuous else type(controller).__name__
