"""A plant's linearisation, by autodiff."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.dynamics import output_of
from ..core.numbers import in_full_precision
from ..core.plant import DiscretePlant, Plant
from ..core.spectrum import exponential
from .equilibrium import at_start, drift


class StateSpace(NamedTuple):
    A: Float[Array, "states states"]
    B: Float[Array, "states inputs"]
    C: Float[Array, "outputs states"]
    D: Float[Array, "outputs inputs"]


@in_full_precision
def state_space(plant: Plant, x: Array, u: Array, dt: float | None = None) -> StateSpace:
    """The matrices at (x, u) and t = 0: for an input held over `dt`, or else as rates of change."""
    is_sampled = False
    dynamics = partial(drift, plant)
    if isinstance(plant, DiscretePlant) and dt is not None:
        plant.require_dt(dt)
        is_sampled, dynamics = True, partial(at_start, plant, plant.next_state)
    A, B = jax.jacfwd(dynamics, (0, 1))(x, u)
    C, D = jax.jacfwd(partial(output_of, plant, jnp.zeros(())), (0, 1))(x, u)
    return StateSpace(*((A, B) if dt is None or is_sampled else held(A, B, dt)), C, D)


def held(A: Array, B: Array, dt: float | Array) -> tuple[Array, Array]:
    """The exact discrete system for an input that is held over `dt`."""
    states, inputs = B.shape
    block = exponential(dt * jnp.block([[A, B], [jnp.zeros((inputs, states + inputs))]]))
    return block[:states, :states], block[:states, states:]
