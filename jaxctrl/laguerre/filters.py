"""Laguerre networks as filters for a loop."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.filter import ContinuousFilter, Filter, Values
from ..core.part import Vector
from ..core.sample import Clock
from ..linear.state_space import held
from .basis import Laguerre
from .discrete import DiscreteLaguerre

Stages = Float[Array, "order channels"]


def _combined(stages: Stages, coefficients: Array | None) -> Array:
    if coefficients is None:
        return stages.ravel()
    if len(coefficients) != len(stages):
        raise ValueError(f"There must be {len(stages)} coefficients, not {len(coefficients)}.")
    return coefficients @ stages


class LaguerreFilter(ContinuousFilter):
    """Filters each channel by Σ cᵢ Lᵢ(s), exactly for a held signal.

    Without `coefficients` it gives the output of every stage, the first stage's channels first.
    """

    basis: Laguerre
    coefficients: Vector | None = None

    def init(self, resting: Values) -> Stages:
        A, B = self.basis.state_space()
        return -jnp.outer(jnp.linalg.solve(A, B), resting)

    def output(self, state: Stages, signal: Values, clock: Clock) -> Array:
        return _combined(state, self.coefficients)

    def derivative(self, state: Stages, signal: Values, clock: Clock) -> Stages:
        A, B = self.basis.state_space()
        return A @ state + jnp.outer(B, signal)

    def step(self, state: Stages, signal: Values, clock: Clock) -> tuple[Array, Stages]:
        A, B = self.basis.state_space()
        A, B = held(A, B[:, None], clock.dt)
        return self.output(state, signal, clock), A @ state + B * signal


class DiscreteLaguerreFilter(Filter):
    """Filters each channel by Σ cᵢ Lᵢ(z), or without `coefficients` gives every stage's output."""

    basis: DiscreteLaguerre
    coefficients: Vector | None = None

    def init(self, resting: Values) -> Stages:
        A, B = self.basis.state_space()
        return jnp.outer(jnp.linalg.solve(jnp.eye(len(A)) - A, B), resting)

    def step(self, state: Stages, signal: Values, clock: Clock) -> tuple[Array, Stages]:
        A, B = self.basis.state_space()
        state = A @ state + jnp.outer(B, signal)
        return _combined(state, self.coefficients), state
