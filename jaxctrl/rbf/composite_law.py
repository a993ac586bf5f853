"""The composite adaptation law."""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.filter import Values
from ..core.numbers import whole_number
from ..core.part import Scalar
from .laws import Adaptation, Features, Law, Lesson
from .modifications import Modification, SigmaModification, Weights
from .observation import Filtered, Pairing, first_observation, now_of, observed


class _Regression(NamedTuple):
    P: Float[Array, "neurons neurons"]
    stages: list[Filtered]
    """In continuous time, the first target lacks what y⁽ⁿ⁻¹⁾ has changed since `last`."""
    last: tuple[Features, Values, Array]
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
        P = self.P0 * jnp.eye(len(lesson.features))
        return Adaptation(weights, _Regression(P, *first_observation(self, self.stages, lesson)))

    def plain_derivative(self, state: Adaptation, lesson: Lesson) -> Adaptation:
        weights, (P, (first, *later), last, _) = state
        _, highest, gain = now_of(lesson)
        stages = [first._replace(target=first.target + self.rate * (highest - last[1])), *later]
        goals = [
            Filtered(lesson.features, -gain @ lesson.sample.applied - lesson.drift),
            *stages[:-1],
        ]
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
        weights, (P, *earlier) = state
        sample = lesson.sample
        stages, last, inputs = observed(Pairing(*earlier), self.rate, lesson)
        features, target = stages[-1]
        direction = features @ P
        share = 1 / (1 / (self.gamma * sample.dt) + features @ direction)
        weights = weights + jnp.outer(share * (target - weights @ features), direction)
        # A product of equal factors keeps P exactly symmetric, which float32 needs.
        P = P - share * jnp.outer(direction, direction)
        P = P + sample.dt * self.beta * (self.P0 * jnp.eye(len(P)) - P)
        weights = weights - sample.dt * self._pull(weights, P, lesson)
        return Adaptation(weights, _Regression(P, stages, last, inputs))

    def _pull(self, weights: Weights, P: Array, lesson: Lesson) -> Weights:
        if not self.modifications:
            return jnp.outer(lesson.r, lesson.features @ P)
        return (jnp.outer(lesson.r, lesson.features) + self.leak(weights, lesson.r)) @ P
