"""Advancing a plant over one sample, with its input held."""

from collections.abc import Callable
from typing import Any

import diffrax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from .exact import exact_step, is_linear
from .field import Field, State
from .named import as_terms, named_steps, require_solver
from .runge_kutta import RK4
from .substeps import resolved_step

__all__ = ["RK4", "as_terms", "held_step", "partial_step", "require_solver"]


def held_step(
    solver: diffrax.AbstractSolver | None,
    substeps: int | None,
    vector_field: Callable[..., State],
    point: tuple[Array, State, Array],
    dt: float,
) -> tuple[State, Bool[Any, ""]]:
    """The state `dt` after the `point` (t, x, u), and whether the solver succeeded."""
    field, x = Field.traced(vector_field, *point), point[1]
    if solver is None and substeps is None and is_linear(field):
        return exact_step(field, x, dt), True
    return _in_steps(solver, substeps, field, x, dt)


def partial_step(
    solver: diffrax.AbstractSolver | None,
    substeps: int | None,
    vector_field: Callable[..., State],
    point: tuple[Array, State, Array],
    length: Array,
) -> tuple[State, Bool[Any, ""]]:
    """The same over a time that is only known during the run, which serves as the unit of time."""
    t, x, u = point

    def scaled(share: Array, x: State, u: Array) -> State:
        return length * vector_field(t + share * length, x, u)

    return _in_steps(solver, substeps, Field.traced(scaled, jnp.zeros_like(t), x, u), x, 1.0)


def _in_steps(
    solver: Any, substeps: int | None, field: Field, x: State, dt: float
) -> tuple[State, Bool[Any, ""]]:
    if solver is None and substeps is None:
        return resolved_step(field, x, dt)
    return named_steps(solver or RK4(), substeps or 1, field, x, dt)
