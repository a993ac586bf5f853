"""Checks on the point at which a linear design takes its model.

A design at a wrong point still gives a gain, and a loop that quietly ignores its reference.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.core
import numpy as np
from jaxtyping import Array, Bool

from ..core.plant import Plant
from .equilibrium import equilibrium, is_still
from .state_space import StateSpace, state_space

_REMEDY = "Give `x_eq`: `trim(model, y).x` is the state that rests at the output y."


class Local(NamedTuple):
    """A model's linearisation, with the rates of change of its state as A and B."""

    system: StateSpace
    is_steered: Bool[np.ndarray, " states"]
    """Whether any chain of nonzero entries leads from an input to each state."""


def checked(model: Plant, x: Array | None, u: Array | None, owner: str) -> Local | None:
    """Refuses a point that is no equilibrium, unless its input was given. `None` while tracing."""
    system, is_resting = _linearised(model, x, u)
    if isinstance(is_resting, jax.core.Tracer):
        return None
    A, B, C, _ = map(np.asarray, system)
    where = f"{owner} linearises {type(model).__name__} at {'x = 0' if x is None else 'x_eq'}"
    if not all(np.isfinite(matrix).all() for matrix in (A, B, C)):
        raise ValueError(f"{where}, where its equations are not finite. {_REMEDY}")
    if not is_resting and u is None:
        raise ValueError(f"{where}, which is not an equilibrium. {_REMEDY}")
    is_steered = np.any(B, axis=1)
    for _ in A:
        is_steered = is_steered | np.any(A[:, is_steered], axis=1)
    return Local(system, is_steered)


@eqx.filter_jit
def _linearised(model: Plant, x: Array | None, u: Array | None) -> tuple[StateSpace, Array]:
    point = equilibrium(model, x, u)
    return state_space(model, *point), is_still(model, point)
