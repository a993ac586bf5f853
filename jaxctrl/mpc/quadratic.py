"""The quadratic program of predictive control: the nearest point of a polyhedron.

Goldfarb and Idnani's dual method finds the binding constraints one at a time. The solution is then
a linear function of them, so it is exact and so are its derivatives. An interior-point solver needs
a tolerance, which blurs both.

A soft limit that cannot be met is almost a combination of hard ones. So the binding rows are only
ever turned by reflections: their normal equations would lose twice as many digits.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

Variables = Float[Array, " variables"]
Square = Float[Array, "variables variables"]
Bounds = Float[Array, " constraints"]
Rows = Float[Array, "constraints variables"]

_MOST_CHANGES_PER_VARIABLE = 20
# Anything below this many times the precision is taken for rounding.
_ROUNDING = 32


def nearest(point: Variables, G: Rows, h: Bounds) -> Variables:
    """The x nearest to `point` with G x ≤ h. The rows of G should have unit length."""
    binding, frame, mix = _binding(*map(lax.stop_gradient, (point, G, h)))
    rows = G[binding]
    spanning = frame + mix @ (rows - lax.stop_gradient(rows))
    x = point
    # One pass gives the value. Each further one removes rounding and makes a derivative exact.
    for _ in range(3):
        x = x - (mix @ (rows @ x - h[binding])) @ spanning
    return x


class _Binding(NamedTuple):
    """The binding constraints, in as many places as there are variables."""

    constraints: Int[Array, " variables"]
    """Their numbers, with −1 in the free places."""
    frame: Square
    """Orthonormal rows. Those in the taken places span the constraints' normals."""
    mix: Square
    """The combinations of the normals that give those rows, and zero in the free places."""

    def split(self, normal: Variables) -> tuple[Variables, Variables]:
        """A normal as shares of the binding ones, and the rest in the frame's coordinates."""
        along = self.frame @ normal
        return along @ self.mix, jnp.where(self.constraints < 0, along, 0)

    def joined(self, number: Array, place: Array, shares: Variables, rest: Variables) -> "_Binding":
        reflection, length = _onto(place, rest)
        mix = jnp.where(place[:, None], (place - shares) / length, self.mix)
        return _Binding(jnp.where(place, number, self.constraints), reflection @ self.frame, mix)

    def without(self, place: Bool[Array, " variables"]) -> "_Binding":
        # This column of the mix is the direction that no other binding constraint has a part in.
        reflection, _ = _onto(place, jnp.where(place, self.mix, 0).sum(1))
        mix = jnp.where(place | place[:, None], 0, reflection @ self.mix)
        return _Binding(jnp.where(place, -1, self.constraints), reflection @ self.frame, mix)


def _onto(place: Bool[Array, " variables"], vector: Variables) -> tuple[Square, Float[Array, ""]]:
    """Householder's reflection of a vector onto one axis, and what the vector becomes there."""
    length = -jnp.copysign(jnp.linalg.norm(vector), jnp.where(place, vector, 0).sum())
    mirror = vector - length * place
    return jnp.eye(len(vector)) - jnp.outer(mirror, 2 * mirror / (mirror @ mirror)), length


class _Search(NamedTuple):
    x: Variables
    binding: _Binding
    multipliers: Variables
    entering: Int[Array, ""]
    pressure: Float[Array, ""]
    """The multiplier of the entering constraint."""
    changes: Int[Array, ""]
    is_open: Bool[Array, ""]


def _binding(point: Variables, G: Rows, h: Bounds) -> _Binding:
    rounding = _ROUNDING * jnp.finfo(point.dtype).eps
    size = len(point)

    def most_violated(x: Variables, binding: _Binding) -> tuple[Array, Array]:
        excess = G @ x - h - rounding * (abs(G) @ (abs(x) + abs(point)) + abs(h))
        is_binding = (jnp.arange(len(h))[:, None] == binding.constraints).any(1)
        excess = jnp.where(is_binding, 0, excess)
        return excess.argmax(), excess.max() > 0

    def change(s: _Search) -> _Search:
        """Move until the entering constraint is met, or until a binding one lets go."""
        normal = G[s.entering]
        relief, rest = s.binding.split(normal)
        is_new = rest @ rest > rounding**2
        full = jnp.where(is_new, (normal @ s.x - h[s.entering]) / (rest @ rest), jnp.inf)
        partial = jnp.where(relief > rounding, s.multipliers / relief, jnp.inf)
        step = jnp.minimum(full, partial.min())
        is_met = full <= partial.min()
        is_stuck = ~jnp.isfinite(step)

        free = s.binding.constraints.argmin()
        place = jnp.arange(size) == jnp.where(is_met, free, partial.argmin())
        options = (
            s.binding,
            s.binding.joined(s.entering, place, relief, rest),
            s.binding.without(place),
        )
        binding = _Binding._make(
            jnp.where(is_stuck, same, jnp.where(is_met, more, fewer))
            for same, more, fewer in zip(*options, strict=True)
        )
        x = s.x - step * is_new * rest @ s.binding.frame
        pressure = s.pressure + step
        worst, is_violated = most_violated(x, binding)
        has_time = s.changes < _MOST_CHANGES_PER_VARIABLE * size
        return _Search(
            x,
            binding,
            multipliers=jnp.where(place, is_met * pressure, s.multipliers - step * relief),
            entering=jnp.where(is_met, worst, s.entering),
            pressure=~is_met * pressure,
            changes=s.changes + 1,
            is_open=(is_violated | ~is_met) & ~is_stuck & has_time,
        )

    none = _Binding(jnp.full(size, -1, int), jnp.eye(size), jnp.zeros((size, size)))
    worst, is_violated = most_violated(point, none)
    start = _Search(point, none, jnp.zeros(size), worst, jnp.zeros(()), jnp.int32(0), is_violated)
    return lax.while_loop(lambda s: s.is_open, change, start).binding
