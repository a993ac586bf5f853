"""A plant's equations, checked, and its motion over one sample."""

from functools import partial
from typing import Any

import diffrax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .bounds import in_bounds
from .checks import as_channels, require_like
from .events import events_of, with_events
from .failure import Failure
from .numbers import floats, seconds
from .plant import DiscretePlant, Plant
from .solvers import held_step

States = Float[Array, " states"]
Inputs = Float[Array, " inputs"]


def output_of(plant: Plant, t: Array, x: States, u: Inputs | None) -> Float[Array, " outputs"]:
    point = (t, x, u) if plant.reads_input else (t, x)
    return as_channels(in_bounds(plant, plant.output, *point), plant, "output")


def rate_of_change(plant: Plant, t: Array, x: States, u: Inputs) -> States:
    rate = as_channels(in_bounds(plant, plant.vector_field, t, x, u), plant, "vector field")
    if rate.shape != x.shape:
        raise ValueError(
            f"The vector field of {type(plant).__name__} has shape {rate.shape}, but its "
            f"state x0 has shape {x.shape}."
        )
    return rate


def advance(
    plant: Plant,
    t: Float[ArrayLike, ""],
    x: Float[ArrayLike, " states"],
    u: Float[ArrayLike, " inputs"],
    dt: float,
    *,
    substeps: int | None = None,
) -> States:
    """A plant's state `dt` after (t, x) with u held, as in a `Loop`. NaN if the solver fails."""
    t, x, u, dt = floats(t), jnp.ravel(floats(x)), jnp.ravel(floats(u)), seconds(dt, "dt")
    return advanced(plant, (t, x, u), dt, t + dt, None, substeps)[0]


def advanced(
    plant: Plant,
    point: tuple[Array, States, Inputs],
    dt: float,
    end: Array,
    solver: diffrax.AbstractSolver | None,
    substeps: int | None,
) -> tuple[States, dict[Failure, Any]]:
    """The state at the time `end`, `dt` after the `point` (t, x, u), and what has gone wrong."""
    events, name = events_of(plant), type(plant).__name__
    if isinstance(plant, DiscretePlant):
        if events:
            raise TypeError(f"{name} has no time between samples for an event. Use `next_state`.")
        plant.require_dt(dt)
        following = as_channels(in_bounds(plant, plant.next_state, *point), plant, "next state")
        require_like(following, point[1], f"The next state of {name}", "its x0")
        return following, {}
    field = partial(rate_of_change, plant)
    x, is_solved = held_step(solver, substeps, field, point, dt)
    if events:
        return with_events(events, field, solver, substeps, point, dt, (end, x, is_solved))
    return x, {} if is_solved is True else {Failure.SOLVER: ~is_solved}
