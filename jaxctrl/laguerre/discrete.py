"""The discrete Laguerre functions, with the transforms √(1 − a²) (z⁻¹ − a)ⁱ⁻¹ / (1 − a z⁻¹)ⁱ."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ..core.numbers import concrete, floats, whole_number
from ..core.part import Part, Scalar


class DiscreteLaguerre(Part):
    """The first `order` discrete Laguerre functions, orthonormal on k ≥ 0, for −1 < `pole` < 1."""

    order: int = eqx.field(static=True)
    pole: Scalar

    def validate(self) -> None:
        object.__setattr__(self, "order", whole_number(self.order, "The order", least=1))
        if (pole := concrete(self.pole)) is not None and not abs(pole) < 1:
            raise ValueError(f"A discrete pole must be between −1 and 1, not {pole}.")

    def __call__(self, count: int) -> Float[Array, "{count} order"]:
        """The functions at the samples 0 to `count` − 1."""
        A, start = self.state_space()
        return lax.scan(lambda L, _: (A @ L, L), start, length=whole_number(count, "count", 0))[1]

    def state_space(self) -> tuple[Float[Array, "order order"], Float[Array, " order"]]:
        """A and L(0) of L(k + 1) = A L(k)."""
        powers = jnp.cumprod(jnp.full(self.order, -self.pole).at[0].set(1))
        below = np.subtract.outer(np.arange(self.order), np.arange(self.order))
        spare = 1 - self.pole**2
        A = jnp.where(below > 0, spare * powers[np.maximum(below - 1, 0)], self.pole * (below == 0))
        return A, jnp.sqrt(spare) * powers

    def from_impulse(
        self, response: Float[ArrayLike, "*systems time"]
    ) -> Float[Array, "*systems order"]:
        """The coefficients Σ lᵢ(k) h(k) of an impulse response."""
        response = floats(response)
        return response @ self(response.shape[-1])
