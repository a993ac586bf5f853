"""The point at which a plant is linearised."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .bounds import in_bounds
from .plant import DiscretePlant, Plant

States = Float[Array, " states"]
Inputs = Float[Array, " inputs"]

_MOST_INPUTS = 16
_MOST_NEWTON_STEPS = 60


def equilibrium(
    plant: Plant, x: Array | None, u: Array | None, inputs: int
) -> tuple[States, Inputs]:
    """(x, u): by default the zero state, and the input that comes nearest to holding x still.

    `inputs` is a guess at their number, for a plant that does not say.
    """
    shapes = sizes(plant, x, u, inputs)
    x = jnp.zeros(shapes[0]) if x is None else x
    return x, _holding(plant, x, shapes[1]) if u is None else u


def sizes(plant: Plant, x: Array | None, u: Array | None, inputs: int) -> tuple[int, int]:
    """The numbers of states and inputs, once `x` and `u` are seen to suit them."""
    if not isinstance(plant, Plant):
        raise TypeError(f"The model must be a plant, not {type(plant).__name__}.")
    counts = jnp.size(plant.x0), plant.inputs or (_counted(plant, inputs) if u is None else len(u))
    for name, given, count in zip(("state", "input"), (x, u), counts, strict=True):
        if given is not None and given.shape != (count,):
            raise ValueError(f"The plant's {name} has shape ({count},), not {given.shape}.")
    return counts


def drift(plant: Plant, x: States, u: Inputs) -> States:
    """The state's rate of change at t = 0, which is zero at an equilibrium."""
    t = jnp.zeros(())
    if isinstance(plant, DiscretePlant):
        return (jnp.ravel(jnp.asarray(in_bounds(plant, plant.next_state, t, x, u))) - x) / plant.dt
    return jnp.ravel(jnp.asarray(in_bounds(plant, plant.vector_field, t, x, u), float))


def _counted(plant: Plant, guess: int) -> int:
    """The guess if the plant's equations take so many inputs, or else the fewest that they take."""

    def tried(count: int) -> int:
        jax.eval_shape(lambda: drift(plant, jnp.ravel(plant.x0), jnp.zeros(count)))
        return count

    for count in (guess, *range(1, _MOST_INPUTS + 1)):
        with suppress(IndexError, TypeError, ValueError):
            return tried(count)
    return tried(guess)  # The fault lies elsewhere, and this raises it.


@eqx.filter_jit
def _holding(plant: Plant, x: States, inputs: int) -> Inputs:
    """Searched from 0 and from 1, since an input that acts as its square is flat at 0."""
    numbers, rest = eqx.partition(plant, eqx.is_inexact_array)
    fixed = partial(drift, eqx.combine(lax.stop_gradient(numbers), rest), lax.stop_gradient(x))
    found, misses = lax.map(partial(_search, fixed), jnp.outer(jnp.arange(2.0), jnp.ones(inputs)))
    best = jnp.where(misses[1] < misses[0] / 2, found[1], found[0])
    return _newton_step(partial(drift, plant, x), best)  # From the solution, for its derivatives.


def _search(residual: Callable[[Inputs], States], start: Inputs) -> tuple[Inputs, Array]:
    """Where Gauss–Newton ends, and the size of what is left."""

    def is_moving(search: tuple[Inputs, Inputs, Array]) -> Array:
        u, before, steps = search
        tolerance = jnp.finfo(u.dtype).eps ** 0.75 * abs(u).max()
        return (abs(u - before).max() > tolerance) & (steps < _MOST_NEWTON_STEPS)

    def step(search: tuple[Inputs, Inputs, Array]) -> tuple[Inputs, Inputs, Array]:
        u, _, steps = search
        return _newton_step(residual, u), u, steps + 1

    u, _, _ = lax.while_loop(is_moving, step, (start, start + 1, jnp.int32(0)))
    return u, jnp.nan_to_num(jnp.linalg.norm(residual(u)), nan=jnp.inf)


def _newton_step(residual: Callable[[Inputs], States], u: Inputs) -> Inputs:
    """The smallest input that the linearisation at `u` takes for best."""
    slope = jax.jacfwd(residual)(u)
    return jnp.linalg.pinv(slope) @ (slope @ u - residual(u))
