"""Functions of a matrix that keep their digits whatever the units of its states.

In SI units or in a companion form, entries are many orders of magnitude apart. Whatever goes by
the matrix's norm then rounds the small ones away.
"""

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import expm
from jaxtyping import Array, Complex, Float

Square = Float[Array, "states states"]

_MOST_DOUBLINGS = 48


def exponential(matrix: Square) -> Square:
    ratios = _balancing(matrix)
    return expm(matrix * ratios, max_squarings=32) / ratios


def exponential_integral(matrix: Square) -> Square:
    """∫ exp(`matrix` s) ds from 0 to 1, by a series for a fraction of it and then by doubling."""
    ratios, identity = _balancing(matrix), jnp.eye(len(matrix), dtype=matrix.dtype)
    norm = abs(lax.stop_gradient(matrix) * ratios).sum(1).max(initial=0)
    doublings = jnp.clip(jnp.ceil(jnp.log2(2 * norm)), 0, _MOST_DOUBLINGS)
    small = matrix * ratios / 2.0**doublings

    def with_term(total: Square, order: Array) -> tuple[Square, None]:
        return identity + small @ total / order, None

    def doubled(number: Array, pair: tuple[Square, Square]) -> tuple[Square, Square]:
        """Of the exponential, only its distance from the identity keeps a slow mode's digits."""
        integral, excess = pair
        return lax.cond(
            number < doublings,
            lambda: (integral + excess @ integral / 2, 2 * excess + excess @ excess),
            lambda: pair,
        )

    integral = lax.scan(with_term, identity, jnp.arange(15, 1, -1, dtype=matrix.dtype))[0]
    return lax.fori_loop(0, _MOST_DOUBLINGS, doubled, (integral, small @ integral))[0] / ratios


def eigenvalues(matrix: Square) -> Complex[Array, " states"]:
    """LAPACK balances too, but SciPy 1.17's gets their size wrong from float32 entries of 1e16."""
    return jnp.linalg.eigvals(matrix * _balancing(matrix))


def log_radius(matrix: Square) -> Float[Array, ""]:
    """Roughly the logarithm of the spectral radius, by squaring, which works on every device."""

    def squared(n: Array, state: tuple[Square, Array]) -> tuple[Square, Array]:
        power, total = state
        size = jnp.maximum(abs(power).max(), jnp.finfo(power.dtype).tiny)
        return (power / size) @ (power / size), total + jnp.log(size) / 2.0**n

    balanced = lax.stop_gradient(matrix) * _balancing(matrix)
    return lax.fori_loop(0, 14, squared, (balanced, jnp.zeros((), matrix.dtype)))[1]


def _balancing(matrix: Square) -> Square:
    """Factors on the entries that amount to a change of units, and bring down those above 1."""
    sizes = lax.stop_gradient(abs(matrix)) * (1 - jnp.eye(len(matrix)))

    def improved(_: Array, units: Array) -> Array:
        scaled = sizes * (units / units[:, None])
        return units * jnp.sqrt(jnp.sqrt((1 + scaled.sum(1)) / (1 + scaled.sum(0))))

    units = lax.fori_loop(0, 40, improved, jnp.ones_like(sizes[0]))
    exact = 2.0 ** jnp.log2(units).round()
    return exact / exact[:, None]
