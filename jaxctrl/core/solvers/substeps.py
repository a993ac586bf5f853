"""The default solver: RK4, with as many equal steps in each sample as the plant needs.

RK4's own stages show how fast the plant is. If z is the step times the fastest rate that is
excited, their differences grow by powers of z. Ratios of them have no unit, so no tolerance has to
be chosen. A sample whose z is too large is taken again in more steps.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from equinox.internal import unvmap_any
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Bool, Float, Int

from .field import Field, State
from .runge_kutta import RK4, explicit_step

_BLOCK = 32
_MOST_STEPS = _BLOCK**2
# RK4 errs by z⁴/120 in each radian of an oscillation, so by 4e-6 at most.
_AIM, _ENOUGH = 0.1, 0.15
# Friction that flips its sign looks like z = √2 at any step, so below this z a sample is refined
# only once. If only a few steps are still too long, they have met an impact, and get one more.
_SETTLED = 2.0
_IMPACT = 0.5
_STABLE = 2.7
# A step whose estimated error is above this share of its move counts as having the z after it.
_ROUGH = 0.02, 1.2
# A move counts as no smaller than this share of its state.
_SMALLEST_MOVE = 1e-3
_MOST_GROWTH = 16


class _Search(NamedTuple):
    steps: Int[Array, ""]
    done: Int[Array, ""]
    x: State
    squared: Float[Array, ""]
    """The largest z² of the steps done."""
    began_stable: Bool[Array, ""]
    too_long: Int[Array, ""]
    refinements: Int[Array, ""]
    """How many attempts in a row before this one had settled."""


def resolved_step(field: Field, x: State, dt: float) -> tuple[State, Bool[Array, ""]]:
    # Python runs the loop under `disable_jit`, and then differentiates it too.
    search = _searched if jax.config.jax_disable_jit else _with_derivative
    x, _, is_solved = search(dt, field, x)
    return x, is_solved


def _squared_speed(slopes: Any, x: State, h: Array) -> Float[Array, ""]:
    """z². With J the Jacobian, the three differences are hJ k/2, (hJ)² k/4 and (hJ)³ k/4."""
    k1, k2, k3, k4 = slopes
    largest = jnp.maximum(jnp.maximum(abs(k1), abs(k2)), jnp.maximum(abs(k3), abs(k4)))
    scale = h / (h * largest + _SMALLEST_MOVE * abs(x) + jnp.finfo(x.dtype).tiny)
    slope, first, second, third = (
        jnp.sum(abs(change) * scale) for change in (k1, k2 - k1, k3 - k2, k4 - 2 * k3 + k1)
    )
    tiny = jnp.finfo(x.dtype).eps
    squared = jnp.minimum(4 * second / (slope + tiny), 2 * third / (first + tiny))
    return jnp.maximum(squared, jnp.where(third > _ROUGH[0], _ROUGH[1] ** 2, 0))


def _searched(dt: float, field: Field, start: State) -> tuple[State, Array, Array]:
    """The state after the sample, the number of steps, and whether they sufficed."""

    def step(s: _Search) -> _Search:
        h = dt / s.steps.astype(start.dtype)
        x, slopes = explicit_step(RK4.tableau, field, s.done * h, s.x, h)
        own = lax.stop_gradient(_squared_speed(slopes, s.x, h))
        squared, too_long = jnp.maximum(s.squared, own), s.too_long + (own > _ENOUGH**2)
        began_stable = jnp.where(s.done == 0, ~(squared > _STABLE**2), s.began_stable)
        # A run that has diverged already is not worth another try.
        is_final = (s.steps == _MOST_STEPS) | ~jnp.isfinite(start).all() | jnp.isnan(field.u).any()
        is_settled = squared <= _SETTLED**2
        is_impact = (s.refinements == 1) & (s.done + 1 == s.steps) & (5 * too_long <= 2 * s.steps)
        is_refined = is_settled & (s.refinements > 0) & ~(is_impact & (squared >= _IMPACT**2))
        goes_on = (squared <= _ENOUGH**2) | is_refined | is_final
        onward = _Search(s.steps, s.done + 1, x, squared, began_stable, too_long, s.refinements)

        def again() -> _Search:
            growth = jnp.where(is_settled, jnp.sqrt(squared) / _AIM, _MOST_GROWTH)
            count = jnp.minimum(jnp.ceil(s.steps * growth), _MOST_STEPS).astype(jnp.int32)
            return first._replace(steps=count, refinements=is_settled * (s.refinements + 1))

        return lax.cond(goes_on, lambda: onward, again)

    zero, true = jnp.int32(0), jnp.array(True)
    first = _Search(zero + 1, zero, start, jnp.zeros((), start.dtype), true, zero, zero)
    end = lax.while_loop(lambda s: s.done < s.steps, step, first)
    is_stable = end.squared <= _STABLE**2
    # A plant that blows up within the sample has diverged, which is not the solver's failure.
    return jnp.where(is_stable, end.x, jnp.nan), end.steps, end.began_stable


def _in_steps(dt: float, count: Array, field: Field, x: State) -> State:
    """The same steps in loops of fixed length, as the reverse pass needs. Most are skipped."""
    h = dt / count.astype(x.dtype)

    def step(x: State, number: Any) -> State:
        return explicit_step(RK4.tableau, field, number * h, x, h)[0]

    def if_needed(function: Any, x: State, number: Any) -> State:
        # Under `vmap`, a condition that differed between cases would run both branches.
        is_needed = number < count
        changed = lax.cond(unvmap_any(is_needed), jax.checkpoint(function), _unchanged, x, number)
        return jnp.where(is_needed, changed, x)

    def repeated(function: Any, stride: int, x: State, number: Any) -> State:
        numbers = number + stride * jnp.arange(_BLOCK, dtype=jnp.int32)
        return lax.scan(lambda x, k: (if_needed(function, x, k), None), x, numbers)[0]

    rest = partial(repeated, partial(repeated, step, 1), _BLOCK)
    return if_needed(rest, step(x, 0.0), jnp.int32(1))


def _unchanged(x: State, _: Any) -> State:
    return x


_with_derivative = jax.custom_jvp(_searched, nondiff_argnums=(0,))


@partial(_with_derivative.defjvp, symbolic_zeros=True)
def _changes(dt: float, point: tuple[Field, State], changes: Any) -> tuple[Any, Any]:
    results = _with_derivative(dt, *point)
    leaves, structure = jax.tree.flatten(point)
    moved = {
        i: x for i, x in enumerate(jax.tree.leaves(changes)) if not isinstance(x, SymbolicZero)
    }

    def advanced(varied: dict[int, Array]) -> State:
        arguments = structure.unflatten([varied.get(i, leaf) for i, leaf in enumerate(leaves)])
        return _in_steps(dt, results[1], *arguments)

    change = jax.jvp(advanced, ({i: leaves[i] for i in moved},), (moved,))[1]
    return results, (change, *(SymbolicZero(jax.typeof(x).to_tangent_aval()) for x in results[1:]))
