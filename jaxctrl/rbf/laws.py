"""Adaptation laws: how the weights Ŵ of the estimate Ŵᵀφ change."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, cast

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ..core.controller import euler
from ..core.filter import Values
from ..core.part import Part, PerChannel
from ..core.sample import Sample
from .modifications import Modification, Weights

Features = Float[Array, " neurons"]


class Lesson(NamedTuple):
    """What a law learns from at one instant: the `features` φ, the error `r`, and the `sample`."""

    features: Features
    r: Values
    gain: Float[Array, "tracked inputs"] | None
    """g, if the controller knows it."""
    sample: Sample
    velocity: Values | None = None
    """The z of dz/dt = `drift` + g u + f, where f is what is learned. For a chain it is y⁽ⁿ⁻¹⁾."""
    drift: Any = 0.0


class Adaptation(NamedTuple):
    """A law's state: the `weights`, as `(outputs, neurons)`, and any `memory` of its own."""

    weights: Weights
    memory: PyTree = None


class Law(Part):
    """A differential equation for the weights, and its sampled step."""

    if TYPE_CHECKING:  # A checker takes an abstract field for an argument of `__init__`.
        modifications = cast(Sequence[Modification], ...)
    else:
        modifications: eqx.AbstractVar[Sequence[Modification]]
    is_sampled: ClassVar[bool] = False
    """Whether it only exists in samples."""

    def validate(self) -> None:
        given = self.modifications
        chain = given if isinstance(given, tuple) else (given,)
        if not all(isinstance(change, Modification) for change in chain):
            raise TypeError(f"modifications must be a list such as [Projection(3)], not {chain}.")
        object.__setattr__(self, "modifications", chain)

    def init(self, weights: Weights, lesson: Lesson) -> Adaptation:
        return Adaptation(weights)

    def derivative(self, state: Adaptation, lesson: Lesson) -> Adaptation:
        rate, memory = self.plain_derivative(state, lesson)
        for change in self.modifications:
            rate = change.rate(state.weights, rate, lesson.r)
        return Adaptation(rate, memory)

    def step(self, state: Adaptation, lesson: Lesson) -> Adaptation:
        weights, memory = self.plain_step(state, lesson)
        for change in self.modifications:
            weights = change.step(state.weights, weights, lesson.r)
        return Adaptation(weights, memory)

    @abstractmethod
    def plain_derivative(self, state: Adaptation, lesson: Lesson) -> Adaptation:
        """The rate of change of the state, with the `leak` but no other modification."""

    def plain_step(self, state: Adaptation, lesson: Lesson) -> Adaptation:
        """The next state, with the `leak` but no other modification. By default, Euler's step."""
        return euler(state, self.plain_derivative(state, lesson), lesson.sample.dt)

    def leak(self, weights: Weights, r: Values) -> Weights | float:
        """σ Ŵ, with the σ that the modifications add up to."""
        if not self.modifications:
            return 0.0
        return sum(change.leak(r) for change in self.modifications) * weights


class GradientLaw(Law):
    """dŴ/dt = −F φ rᵀ, with `F` one number or one for each neuron.

    Under noise its weights drift unless it has `modifications`.
    """

    F: PerChannel
    modifications: Sequence[Modification] = ()

    def validate(self) -> None:
        self.require_positive("F", or_zero=True)

    def init(self, weights: Weights, lesson: Lesson) -> Adaptation:
        self.require_channels(len(lesson.features))
        return Adaptation(weights)

    def plain_derivative(self, state: Adaptation, lesson: Lesson) -> Adaptation:
        pull = jnp.outer(lesson.r, lesson.features) + self.leak(state.weights, lesson.r)
        return Adaptation(-self.F * pull)
