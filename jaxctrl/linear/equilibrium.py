"""States and inputs at which a plant stays still."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from ..core.bounds import in_bounds
from ..core.channels import position_in
from ..core.checks import entries
from ..core.dynamics import output_of
from ..core.naming import declared_by, output_channels
from ..core.numbers import concrete, floats, in_full_precision
from ..core.plant import DiscretePlant, Plant

States = Float[Array, " states"]
Inputs = Float[Array, " inputs"]
Unknowns = Float[Array, " unknowns"]
Residual = Callable[[Unknowns], Array]
Slope = Float[Array, "equations unknowns"]
Scaling = Callable[[Slope], tuple[Float[Array, " equations"], Unknowns]]

_MOST_INPUTS = 16
_MOST_NEWTON_STEPS = 60
# The share of its terms that an equation may be out by. It allows for a point typed to 4 digits.
_TOLERANCE = 1e-3


class Equilibrium(NamedTuple):
    x: States
    u: Inputs


def trim(plant: Plant, y: ArrayLike | list | tuple) -> Equilibrium:
    """The state `x` and input `u` at which a plant rests with its tracked outputs at `y`.

    It is searched from the plant's `x0`, and is differentiable. If there is none, that is an
    error, or NaN under `jit`.
    """
    point, is_found = _trimmed(plant, jnp.atleast_1d(floats(y)), input_count(plant))
    if (known := concrete(is_found)) is not None and not known:
        raise ValueError(
            f"No equilibrium of {type(plant).__name__} with the output {y} was found from its x0."
        )
    return point


def equilibrium(plant: Plant, x: Array | None, u: Array | None) -> Equilibrium:
    """The given point: by default the zero state, and the input that best holds the state still."""
    inputs, states = input_count(plant, u), jnp.size(plant.x0)
    for name, given, count in (("state", x, states), ("input", u, inputs)):
        if given is not None and given.shape != (count,):
            raise ValueError(f"The plant's {name} has shape ({count},), not {given.shape}.")
    x = jnp.zeros(states) if x is None else x
    return Equilibrium(x, _holding(plant, x, inputs) if u is None else u)


def drift(plant: Plant, x: States, u: Inputs) -> States:
    """The state's rate of change at t = 0, which is zero at an equilibrium."""
    if isinstance(plant, DiscretePlant):
        return (at_start(plant, plant.next_state, x, u) - x) / plant.dt
    return at_start(plant, plant.vector_field, x, u)


def at_start(plant: Plant, method: Callable[..., Any], *point: Array) -> Float[Array, " channels"]:
    return jnp.ravel(jnp.asarray(in_bounds(plant, method, jnp.zeros(()), *point), float))


def is_still(plant: Plant, point: Equilibrium) -> Bool[Array, ""]:
    return _is_root(lambda z: drift(plant, *jnp.split(z, [len(point.x)])), jnp.concatenate(point))


def input_count(plant: Plant, u: Array | None = None) -> int:
    """As many as the plant says, or as `u` has, or else the fewest that its equations take."""
    if not isinstance(plant, Plant):
        raise TypeError(f"The model must be a plant, not {type(plant).__name__}.")
    if count := plant.inputs or (0 if u is None else u.size):
        return count

    def size(count: int) -> int:
        return jax.eval_shape(lambda: drift(plant, jnp.ravel(plant.x0), jnp.zeros(count))).size

    def takes(count: int) -> bool:
        try:
            return size(count) == jnp.size(plant.x0)
        except (IndexError, TypeError, ValueError):
            return False

    counts = filter(takes, range(1, _MOST_INPUTS + 1))
    fewest = next(counts, None)
    if fewest is None:
        raise ValueError(
            f"The vector field of {type(plant).__name__} has {size(1)} entries, but its state x0 "
            f"has {jnp.size(plant.x0)}."
        )
    # Equations that index their input take any number more. Those that broadcast it take one other.
    if not takes(_MOST_INPUTS) and (other := next(counts, None)):
        raise ValueError(
            f"The equations of {type(plant).__name__} work with {fewest} and with {other} inputs. "
            f"Say which: give FromFunction `inputs={other}`, or your class `inputs = {other}`."
        )
    return fewest


@eqx.filter_jit
@in_full_precision
def _holding(plant: Plant, x: States, inputs: int) -> Inputs:
    return _root(drift, (plant, x), jnp.zeros(inputs), _equations_alike)


@eqx.filter_jit
@in_full_precision
def _trimmed(plant: Plant, y: Array, inputs: int) -> tuple[Equilibrium, Bool[Array, ""]]:
    states, outputs = jnp.size(plant.x0), output_channels(plant, inputs)
    chosen = [position_in(outputs, x) for x in declared_by(plant).tracked]
    rows = chosen if len(chosen) == len(y) else list(range(len(y)))

    def residual(plant: Plant, y: Array, z: Unknowns) -> Array:
        output = output_of(plant, jnp.zeros(()), z[:states], z[states:])
        if y.ndim != 1 or len(y) > len(output):
            raise ValueError(f"y has shape {y.shape}, but the plant has {len(output)} output(s).")
        return jnp.append(drift(plant, z[:states], z[states:]), entries(output, rows) - y)

    z = _root(residual, (plant, y), jnp.append(plant.x0, jnp.zeros(inputs)), _all_alike)
    is_reached = (y == 0) | (abs(residual(plant, y, z)[states:]) <= _TOLERANCE * abs(y))
    is_found = _is_root(partial(residual, plant, y), z) & is_reached.all()
    return Equilibrium(*jnp.split(jnp.where(is_found, z, jnp.nan), [states])), is_found


def _root(
    residual: Callable[..., Array], arguments: tuple[Any, ...], start: Unknowns, scaling: Scaling
) -> Unknowns:
    """The z near `start` at which `residual(*arguments, z)` is least."""
    numbers, rest = eqx.partition(arguments, eqx.is_inexact_array)
    fixed = partial(residual, *eqx.combine(lax.stop_gradient(numbers), rest))
    # A current that acts as its square is flat at zero, so a second search starts from one.
    starts = lax.stop_gradient(jnp.stack([start, jnp.where(start == 0, 1, start)]))
    first, second = lax.map(partial(_searched, fixed, scaling), starts)
    best = jnp.where(_is_root(fixed, second) & ~_is_root(fixed, first), second, first)
    # This step gives the derivatives.
    return _newton_step(partial(residual, *arguments), scaling, best)


def _searched(residual: Residual, scaling: Scaling, start: Unknowns) -> Unknowns:
    def is_moving(search: tuple[Unknowns, Unknowns, Array]) -> Array:
        z, before, steps = search
        tolerance = jnp.finfo(z.dtype).eps ** 0.75 * abs(z)
        return (abs(z - before) > tolerance).any() & (steps < _MOST_NEWTON_STEPS)

    def step(search: tuple[Unknowns, Unknowns, Array]) -> tuple[Unknowns, Unknowns, Array]:
        z, _, steps = search
        return _newton_step(residual, scaling, z), z, steps + 1

    return lax.while_loop(is_moving, step, (start, 2 * abs(start) + 1, jnp.int32(0)))[0]


def _newton_step(residual: Residual, scaling: Scaling, z: Unknowns) -> Unknowns:
    """Gauss–Newton, scaled so that units hide no equation and no unknown."""
    slope = jax.jacfwd(residual)(z)
    rows, columns = scaling(lax.stop_gradient(abs(slope)))
    return z - jnp.linalg.pinv(slope / rows[:, None] / columns) @ (residual(z) / rows) / columns


def _equations_alike(sizes: Slope) -> tuple[Array, Array]:
    """Within limits: an equation that cannot be met must not take over through a rounding error."""
    rows = sizes.max(1)
    return jnp.maximum(rows, 1e-4 * rows.max()) + (rows.max() == 0), jnp.ones(sizes.shape[1])


def _all_alike(sizes: Slope) -> tuple[Array, Array]:
    """Sinkhorn's iteration, after which the rows have equal sums, and the columns too."""

    def improved(_: Array, scales: tuple[Array, Array]) -> tuple[Array, Array]:
        rows = sizes @ (1 / scales[1])
        rows = jnp.where(rows > 0, rows, 1)
        columns = (1 / rows) @ sizes * sizes.shape[1] / len(sizes)
        return rows, jnp.where(columns > 0, columns, 1)

    return lax.fori_loop(0, 30, improved, (jnp.ones(len(sizes)), jnp.ones(sizes.shape[1])))


def _is_root(residual: Residual, z: Unknowns) -> Bool[Array, ""]:
    slack = _TOLERANCE * abs(z) + 8 * jnp.finfo(z.dtype).eps * jnp.maximum(abs(z).max(), 1)
    slope = jax.jacfwd(residual)(z)
    return jnp.isfinite(slope).all() & (abs(residual(z)) <= abs(slope) @ slack).all()
