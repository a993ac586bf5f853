"""Modifications that keep an adaptation law's weights from drifting under noise."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.filter import Values
from ..core.numbers import norm
from ..core.part import Part, Scalar

Weights = Float[Array, "outputs neurons"]

# In continuous time, projection sets in over this last share of its radius.
_BOUNDARY_LAYER = 0.01


class Modification(Part):
    """One change to dŴ/dt = −Γ φ rᵀ. A law takes any number of them."""

    def leak(self, r: Values) -> Float[Array, ""] | float:
        """The σ of an added term −Γ σ Ŵ."""
        return 0.0

    def rate(self, weights: Weights, rate: Weights, r: Values) -> Weights:
        """The rate of change of the weights, in continuous time."""
        return rate

    def step(self, old: Weights, new: Weights, r: Values) -> Weights:
        """The weights after a sample."""
        return new


class SigmaModification(Modification):
    """Adds −Γ σ Ŵ, a steady pull towards zero."""

    sigma: Scalar

    def validate(self) -> None:
        self.require_positive("sigma", or_zero=True)

    def leak(self, r: Values) -> Float[Array, ""]:
        return self.sigma


class EModification(Modification):
    """Adds −Γ κ ‖r‖ Ŵ, a pull that vanishes with the error."""

    kappa: Scalar

    def validate(self) -> None:
        self.require_positive("kappa", or_zero=True)

    def leak(self, r: Values) -> Float[Array, ""]:
        return self.kappa * norm(r)


class DeadZone(Modification):
    """Holds the weights while ‖r‖ is at most `size`, which should be above the noise."""

    size: Scalar

    def validate(self) -> None:
        self.require_positive("size", or_zero=True)

    def rate(self, weights: Weights, rate: Weights, r: Values) -> Weights:
        return jnp.where(norm(r) > self.size, rate, 0)

    def step(self, old: Weights, new: Weights, r: Values) -> Weights:
        return jnp.where(norm(r) > self.size, new, old)


class Projection(Modification):
    """Keeps the norm of all the weights together within `radius`."""

    radius: Scalar

    def validate(self) -> None:
        self.require_positive("radius")

    def rate(self, weights: Weights, rate: Weights, r: Values) -> Weights:
        size = norm(weights) / self.radius
        strength = jnp.maximum(size - 1 + _BOUNDARY_LAYER, 0) / _BOUNDARY_LAYER
        outwards = jnp.maximum(jnp.sum(weights * rate), 0)
        return rate - strength * outwards * weights / (self.radius * jnp.maximum(size, 0.5)) ** 2

    def step(self, old: Weights, new: Weights, r: Values) -> Weights:
        return new * (self.radius / jnp.maximum(norm(new), self.radius))
