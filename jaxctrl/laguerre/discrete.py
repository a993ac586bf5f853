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
        return cascade(jnp.full(self.order, self.pole))

    def from_impulse(
        self, response: Float[ArrayLike, "*systems time"]
    ) -> Float[Array, "*systems order"]:
        """The coefficients Σ lᵢ(k) h(k) of an impulse response."""
        response = floats(response)
        return response @ self(response.shape[-1])


def cascade(poles: Float[Array, " order"]) -> tuple[Array, Array]:
    """A and L(0) of the orthonormal functions with these real poles, which need not be equal."""
    size, spare = len(poles), jnp.sqrt(1 - poles**2)
    # Entry (i, j) is the product of −pole over the sections from j up to, but without, i.
    factors = jnp.where(np.tri(size, size + 1, dtype=bool), -poles[:, None], 1)
    passed = jnp.cumprod(jnp.vstack([jnp.ones(size + 1), factors[:-1]]), axis=0)
    A = jnp.tril(jnp.outer(spare, spare) * passed[:, 1:], -1) + jnp.diag(poles)
    return A, spare * passed[:, 0]
