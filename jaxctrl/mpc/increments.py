"""A linear model in increments, whose predictions have no offset, and powers of its matrix."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from ..core.spectrum import Square
from ..linear.riccati import joint_root
from ..linear.state_space import StateSpace

Rows = Float[Array, "*rows states"]


class Increments(NamedTuple):
    """x ← A x + B Δu, for x = (Δ of the model's state, y)."""

    A: Square
    B: Float[Array, "states inputs"]
    C: Float[Array, "outputs states"]

    @classmethod
    def of(cls, model: StateSpace) -> "Increments":
        states, outputs = len(model.A), len(model.C)
        A = jnp.block(
            [[model.A, jnp.zeros((states, outputs))], [model.C @ model.A, jnp.eye(outputs)]]
        )
        B = jnp.vstack([model.B, model.C @ model.B + model.D])
        return cls(A, B, jnp.eye(outputs, states + outputs, states))

    @property
    def model_matrix(self) -> Square:
        """The A of the model itself."""
        return self.A[: -len(self.C), : -len(self.C)]


def later(rows: Rows, A: Square, times: Int[Array, "*rows"], bits: int) -> Rows:
    """Each row times A to the power of its own time, which must be below 2^`bits`."""

    def with_bit(state: tuple[Rows, Square], bit: Array) -> tuple[tuple[Rows, Square], None]:
        rows, power = state
        rows = jnp.where((times >> bit & 1 == 1)[..., None], rows @ power, rows)
        # A power that no row needs might overflow, and spoil the derivative.
        return (rows, power @ jnp.where(times.max() >> bit > 1, power, 0)), None

    start = jnp.broadcast_to(rows, (*times.shape, len(A))), A
    return lax.scan(with_bit, start, jnp.arange(bits, dtype=times.dtype))[0][0]


def summed_root(C: Rows, A: Square, count: Int[Array, ""], bits: int) -> tuple[Square, Square]:
    """The E with ‖E x‖² = Σ ‖C Aᵏ x‖² over k below `count`, and A to the power of `count`."""

    def with_bit(state: tuple[Square, Square], bit: Array) -> tuple[tuple[Square, Square], None]:
        E, power = state
        twice, is_odd = power @ power, count >> bit & 1 == 1
        E = joint_root(E @ power, E, is_odd * C @ twice)
        return (E, jnp.where(is_odd, twice @ A, twice)), None

    start = jnp.zeros_like(A), jnp.eye(len(A))
    return lax.scan(with_bit, start, jnp.arange(bits, dtype=count.dtype), reverse=True)[0]
