"""The quadratic program of predictive control: the nearest point of a polyhedron.

Goldfarb and Idnani's dual method finds the binding constraints in a few small solves. The
solution is then a linear function of them, so it is exact and so are its derivatives. An
interior-point solver needs a tolerance, which blurs both.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

Variables = Float[Array, " variables"]
Bounds = Float[Array, " constraints"]
Rows = Float[Array, "constraints variables"]

_MOST_CHANGES_PER_VARIABLE = 20


def nearest(point: Variables, G: Rows, h: Bounds) -> Variables:
    """The x nearest to `point` with G x ≤ h. The rows of G should have unit length."""
    binding = _binding(*map(lax.stop_gradient, (point, G, h)))
    rows, x = _rows(G, binding), point
    for _ in range(2):  # The second pass removes the rounding of the first.
        x = x - _shares(rows, binding, rows @ x - jnp.where(binding >= 0, h[binding], 0)) @ rows
    return x


def _rows(G: Rows, binding: Int[Array, " variables"]) -> Float[Array, "variables variables"]:
    return jnp.where(binding[:, None] >= 0, G[binding], 0)


def _shares(rows: Array, binding: Array, products: Array) -> Array:
    """The combination of the rows that has these products with them."""
    return jnp.linalg.solve(rows @ rows.T + jnp.diag(binding < 0), products)


class _Search(NamedTuple):
    x: Variables
    binding: Int[Array, " variables"]
    """The binding constraints, with −1 in the free places."""
    multipliers: Variables
    entering: Int[Array, ""]
    pressure: Float[Array, ""]
    """The multiplier of the entering constraint."""
    changes: Int[Array, ""]
    is_stuck: Bool[Array, ""]


def _binding(point: Variables, G: Rows, h: Bounds) -> Int[Array, " variables"]:
    epsilon, size = jnp.finfo(point.dtype).eps, len(point)

    def excess(x: Variables, binding: Array) -> Bounds:
        is_binding = (jnp.arange(len(h))[:, None] == binding).any(1)
        return jnp.where(
            is_binding, 0, G @ x - h - 32 * epsilon * (abs(G) @ (abs(x) + abs(point)) + abs(h))
        )

    def is_open(s: _Search) -> Array:
        is_violated = excess(s.x, s.binding)[s.entering] > 0
        return is_violated & ~s.is_stuck & (s.changes < _MOST_CHANGES_PER_VARIABLE * size)

    def change(s: _Search) -> _Search:
        """Move until the entering constraint is met, or until a binding one lets go."""
        rows, normal = _rows(G, s.binding), G[s.entering]
        relief = _shares(rows, s.binding, rows @ normal)
        relief += _shares(rows, s.binding, rows @ (normal - relief @ rows))
        direction = normal - relief @ rows
        is_new = (direction @ direction > 16 * epsilon) & (s.binding.min() < 0)
        full = jnp.where(is_new, (normal @ s.x - h[s.entering]) / (direction @ direction), jnp.inf)
        partial = jnp.where(relief > 32 * epsilon, s.multipliers / relief, jnp.inf)
        step, is_met = jnp.minimum(full, partial.min()), full <= partial.min()
        place = jnp.arange(size) == jnp.where(is_met, s.binding.argmin(), partial.argmin())
        x, pressure = s.x - step * direction, s.pressure + step
        binding = jnp.where(place, jnp.where(is_met, s.entering, -1), s.binding)
        multipliers = jnp.where(place, is_met * pressure, s.multipliers - step * relief)
        entering = jnp.where(is_met, excess(x, binding).argmax(), s.entering)
        is_stuck = ~jnp.isfinite(step)
        binding = jnp.where(is_stuck, s.binding, binding)
        return _Search(
            x, binding, multipliers, entering, ~is_met * pressure, s.changes + 1, is_stuck
        )

    none, zero = jnp.full(size, -1, int), jnp.zeros(())
    start = point, none, jnp.zeros(size), excess(point, none).argmax(), zero, jnp.int32(0), zero > 0
    return lax.while_loop(is_open, change, _Search(*start)).binding
