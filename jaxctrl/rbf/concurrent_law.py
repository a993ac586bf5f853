"""Concurrent learning."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..core.numbers import whole_number
from ..core.part import PerChannel, Scalar
from .laws import Adaptation, Law, Lesson
from .modifications import Modification, Weights
from .observation import Filtered, Pairing, first_observation, observed

# A pair is stored if it raises the determinant of Σ φⱼφⱼᵀ by this factor.
_WORTH_STORING = 1.05
# Directions that are weaker than this share of the strongest count as not yet seen.
_UNSEEN = 1e-6


class Stack(NamedTuple):
    features: Float[Array, "size neurons"]
    targets: Float[Array, "size outputs"]
    duals: Float[Array, "size neurons"]
    """Each φⱼ times `inverse`."""
    inverse: Float[Array, "neurons neurons"]
    """Of Σ φⱼφⱼᵀ."""


class ConcurrentLaw(Law):
    """Learns from the tracking error and, all the while, from a stack of `size` stored pairs.

        dŴ/dt = −F φ rᵀ + γ F Σⱼ φⱼ (fⱼ − Ŵᵀφⱼ)ᵀ

    G. Chowdhary and E. Johnson, "Concurrent learning for convergence in adaptive control without
    persistency of excitation", CDC 2010. So the weights converge once the stored φⱼ span the
    features, however still the plant is afterwards. fⱼ is y⁽ⁿ⁾ − g u, and both it and φⱼ have been
    through two `LowPass` filters of this `rate`. A new pair replaces the one that adds least to
    the determinant of Σ φⱼφⱼᵀ.
    """

    F: PerChannel
    gamma: Scalar = 1.0
    rate: Scalar = 20.0
    size: int = eqx.field(static=True, default=30)
    modifications: Sequence[Modification] = ()
    is_sampled: ClassVar[bool] = True

    def validate(self) -> None:
        object.__setattr__(self, "size", whole_number(self.size, "ConcurrentLaw.size", least=1))
        self.require_positive("F", "gamma", or_zero=True)
        self.require_positive("rate")

    def init(self, weights: Weights, lesson: Lesson) -> Adaptation:
        self.require_channels(neurons := len(lesson.features))
        features, targets = jnp.zeros((self.size, neurons)), jnp.zeros((self.size, len(lesson.r)))
        stack = Stack(features, targets, features, jnp.zeros((neurons, neurons)))
        return Adaptation(weights, (first_observation(self, 2, lesson), stack))

    def plain_derivative(self, state: Adaptation, lesson: Lesson) -> Adaptation:
        raise TypeError("ConcurrentLaw only exists in samples.")

    def plain_step(self, state: Adaptation, lesson: Lesson) -> Adaptation:
        weights, (earlier, stack) = state
        pairing: Pairing = observed(earlier, self.rate, lesson)
        stack, dt = _offered(stack, pairing.stages[-1]), lesson.sample.dt
        recalled = (stack.targets - stack.features @ weights.T).T @ stack.features
        # Scaled by a bound on its fastest rate, this term is stable at any gain.
        recalled *= self.gamma / (1 + dt * self.gamma * jnp.sum(self.F * stack.features**2))
        pull = jnp.outer(lesson.r, lesson.features) + self.leak(weights, lesson.r)
        return Adaptation(weights + dt * self.F * (recalled - pull), (pairing, stack))


def _offered(stack: Stack, pair: Filtered) -> Stack:
    """The stack, with the pair in it if that is worth a place."""
    new = lax.stop_gradient(pair.features)
    kept = 1 - (stack.duals * stack.features).sum(1)
    ratios = (1 + new @ stack.inverse @ new) * kept + (stack.duals @ new) ** 2
    is_first = (stack.inverse[0, 0] == 0) & (new != 0).any()

    def stored(stack: Stack) -> Stack:
        features = stack.features.at[ratios.argmax()].set(pair.features)
        gram = lax.stop_gradient(features.T @ features)
        inverse = jnp.linalg.inv(gram + _UNSEEN * gram.diagonal().max() * jnp.eye(len(gram)))
        targets = stack.targets.at[ratios.argmax()].set(pair.target)
        return Stack(features, targets, lax.stop_gradient(features) @ inverse, inverse)

    return lax.cond(is_first | (ratios.max() > _WORTH_STORING), stored, lambda same: same, stack)
