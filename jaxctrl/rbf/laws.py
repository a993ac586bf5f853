"""Adaptation laws: how the weights Ŵ of the estimate Ŵᵀφ change."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ..core.controller import euler
from ..core.filter import Channels
from ..core.numbers import whole_number
from ..core.part import Part, PerChannel, Scalar
from ..core.sample import Sample
from ..filters import Delay, low_passed
from .modifications import Modification, SigmaModification, Weights

Features = Float[Array, " neurons"]


class Lesson(NamedTuple):
    """What a law learns from at one instant: the `features` φ, the error `r`, and the `sample`."""

    features: Features
    r: Channels
    gain: Float[Array, "tracked inputs"] | None
    """g, if the controller knows it."""
    sample: Sample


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

    def leak(self, weights: Weights, r: Channels) -> Weights | float:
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


class _Filtered(NamedTuple):
    features: Features
    target: Channels
    """y⁽ⁿ⁾ − g u."""


class _Regression(NamedTuple):
    P: Float[Array, "neurons neurons"]
    stages: list[_Filtered]
    """In continuous time, the first target lacks what y⁽ⁿ⁻¹⁾ has changed since `last`."""
    last: tuple[Features, Channels, Array]
    """φ, y⁽ⁿ⁻¹⁾ and g at the last sample."""
    inputs: Array


class CompositeLaw(Law):
    """Learns from the tracking error and, by least squares, from the error of its prediction.

        dŴ/dt = −P φ rᵀ + γ P φ_f (y_f − Ŵᵀφ_f)ᵀ
        dP/dt = β (P0 I − P) − γ P φ_f φ_fᵀ P

    φ_f and y_f are φ and y⁽ⁿ⁾ − g u after `stages` `LowPass` filters of this `rate`, so y⁽ⁿ⁾ is not
    measured. With only one, strong sensor noise is learned as f, since it is in both. The law is
    stiff, and its sampled step is a recursive least-squares update. The defaults suit clean
    measurements every millisecond.
    """

    P0: Scalar = 2000.0
    gamma: Scalar = 1e7
    beta: Scalar = 1e-3
    rate: Scalar = 100.0
    modifications: Sequence[Modification] = ()
    stages: int = eqx.field(static=True, default=1)

    def validate(self) -> None:
        stages = whole_number(self.stages, "CompositeLaw.stages", least=1)
        object.__setattr__(self, "stages", stages)
        self.require_positive("P0", "gamma", "rate")
        self.require_positive("beta", or_zero=True)

    @classmethod
    def cautious(cls, Kv: Scalar) -> "CompositeLaw":
        """Settings for noisy measurements in a loop of this gain: heavy filtering, and a leak.

        Each is the power of `Kv` that its unit calls for, so they suit any time scale.
        """
        leak = [SigmaModification(0.015 / Kv)]
        return cls(2.2 * Kv**2, 1e5 / Kv, 3e-5 * Kv, 2 / 3 * Kv, leak, stages=2)

    def init(self, weights: Weights, lesson: Lesson) -> Adaptation:
        if lesson.gain is None:
            raise TypeError("CompositeLaw needs a known g. Use GradientLaw with this controller.")
        features, sample = lesson.features, lesson.sample
        blank = _Filtered(jnp.zeros_like(features), jnp.zeros_like(lesson.r))
        inputs = Delay(sample.sensor_delay).init(sample.applied)
        P = self.P0 * jnp.eye(len(features))
        return Adaptation(weights, _Regression(P, self.stages * [blank], _now(lesson), inputs))

    def plain_derivative(self, state: Adaptation, lesson: Lesson) -> Adaptation:
        weights, (P, (first, *later), last, _) = state
        _, highest, gain = _now(lesson)
        stages = [first._replace(target=first.target + self.rate * (highest - last[1])), *later]
        goals = [_Filtered(lesson.features, -gain @ lesson.sample.applied), *stages[:-1]]
        features, target = stages[-1]
        direction = P @ features
        rate = self.gamma * jnp.outer(target - weights @ features, direction)
        memory = jax.tree.map(jnp.zeros_like, state.memory)._replace(
            P=self.beta * (self.P0 * jnp.eye(len(P)) - P)
            - self.gamma * jnp.outer(direction, direction),
            stages=jax.tree.map(lambda goal, value: self.rate * (goal - value), goals, stages),
        )
        return Adaptation(rate - self._pull(weights, P, lesson), memory)

    def plain_step(self, state: Adaptation, lesson: Lesson) -> Adaptation:
        weights, (P, before, last, inputs) = state
        sample = lesson.sample
        applied, inputs = Delay(sample.sensor_delay).step(inputs, sample.applied, sample)
        observed = (_now(lesson)[1] - last[1]) / sample.dt - last[2] @ applied
        has_seen = sample.k > sample.sensor_delay
        signals = _Filtered(jnp.where(has_seen, last[0], 0), jnp.where(has_seen, observed, 0))
        stages = low_passed(before, signals, self.rate, sample)
        features, target = stages[-1]
        direction = features @ P
        share = 1 / (1 / (self.gamma * sample.dt) + features @ direction)
        weights = weights + jnp.outer(share * (target - weights @ features), direction)
        # A product of equal factors keeps P exactly symmetric, which float32 needs.
        P = P - share * jnp.outer(direction, direction)
        P = P + sample.dt * self.beta * (self.P0 * jnp.eye(len(P)) - P)
        weights = weights - sample.dt * self._pull(weights, P, lesson)
        return Adaptation(weights, _Regression(P, stages, _now(lesson), inputs))

    def _pull(self, weights: Weights, P: Array, lesson: Lesson) -> Weights:
        if not self.modifications:
            return jnp.outer(lesson.r, lesson.features @ P)
        return (jnp.outer(lesson.r, lesson.features) + self.leak(weights, lesson.r)) @ P


def _now(lesson: Lesson) -> tuple[Features, Channels, Any]:
    return lesson.features, lesson.sample.y[-len(lesson.r) :], lesson.gain
