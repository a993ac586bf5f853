"""Optimal gains of linear systems, differentiable in every matrix."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Square = Float[Array, "states states"]
Tall = Float[Array, "states inputs"]

# Each doubling squares the horizon's contraction, so these cover 2^48 samples.
_DOUBLINGS = 48


def discrete_gain(A: Square, B: Tall, Q: Square, R: Array) -> Float[Array, "inputs states"]:
    """The K of u = −K x that minimises Σ xᵀQx + uᵀRu."""
    P = doubled(A, B @ jnp.linalg.solve(R, B.T), Q)
    return jnp.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)


def continuous_gain(A: Square, B: Tall, Q: Square, R: Array) -> Float[Array, "inputs states"]:
    """The K of u = −K x that minimises ∫ xᵀQx + uᵀRu, by a Cayley transform to discrete time."""
    G, identity = B @ jnp.linalg.solve(R, B.T), jnp.eye(len(A))
    norm_a, norm_gq = (jnp.linalg.norm(lax.stop_gradient(x)) for x in (A, G @ Q))
    shift = 2 * norm_a + jnp.sqrt(norm_gq)
    inverse = jnp.linalg.inv(A - shift * identity)
    W = 2 * shift * jnp.linalg.inv(A - shift * identity + G @ inverse.T @ Q)
    return jnp.linalg.solve(R, B.T @ doubled(identity + W, W @ G @ inverse.T, W.T @ Q @ inverse))


def doubled(A: Square, G: Square, H: Square) -> Square:
    """The solution of P = H + AᵀP(I + GP)⁻¹A, by the structure-preserving doubling algorithm."""

    def double(_: Array, matrices: tuple[Square, Square, Square]) -> tuple[Square, Square, Square]:
        A, G, H = matrices
        WA, WG = jnp.split(jnp.linalg.solve(jnp.eye(len(A)) + G @ H, jnp.hstack([A, G])), 2, axis=1)
        return A @ WA, G + A @ WG @ A.T, H + A.T @ H @ WA

    return lax.fori_loop(0, _DOUBLINGS, double, (A, G, H))[2]
