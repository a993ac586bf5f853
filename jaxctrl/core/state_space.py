"""A plant's linearisation, by autodiff."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import expm
from jaxtyping import Array, Float

from .bounds import in_bounds
from .plant import DiscretePlant, Plant


class StateSpace(NamedTuple):
    A: Float[Array, "states states"]
    B: Float[Array, "states inputs"]
    C: Float[Array, "outputs states"]


def state_space(plant: Plant, x: Array, u: Array, dt: float | None = None) -> StateSpace:
    """The matrices at (x, u) and t = 0: for an input held over `dt`, or else in continuous time."""
    t = jnp.zeros(())
    is_sampled = isinstance(plant, DiscretePlant) and dt is not None
    dynamics = plant.vector_field
    if isinstance(plant, DiscretePlant) and dt is not None:
        plant.require_dt(dt)
        dynamics = plant.next_state

    def flat(method: Callable[..., Any], *point: Array) -> Array:
        return jnp.ravel(jnp.asarray(in_bounds(plant, method, t, *point)))

    A, B = jax.jacfwd(partial(flat, dynamics), (0, 1))(x, u)
    C = jax.jacfwd(partial(flat, plant.output))(x)
    return StateSpace(*((A, B) if dt is None or is_sampled else held(A, B, dt)), C)


def held(A: Array, B: Array, dt: float | Array) -> tuple[Array, Array]:
    """The exact discrete system for an input that is held over `dt`."""
    states, inputs = B.shape
    block = expm(dt * jnp.block([[A, B], [jnp.zeros((inputs, states + inputs))]]), max_squarings=32)
    return block[:states, :states], block[:states, states:]
