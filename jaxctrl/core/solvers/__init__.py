"""Advancing a plant over one sample, with its input held."""

from collections.abc import Callable
from typing import Any

import diffrax
from jaxtyping import Array, Bool

from .exact import exact_step, is_linear
from .field import Field, State
from .named import as_terms, named_steps, require_solver
from .runge_kutta import RK4
from .substeps import resolved_step

__all__ = ["RK4", "advance", "as_terms", "require_solver"]


def advance(
    solver: diffrax.AbstractSolver | None,
    substeps: int | None,
    vector_field: Callable[..., State],
    point: tuple[Array, State, Array],
    dt: float,
) -> tuple[State, Bool[Any, ""]]:
    """The state `dt` after the `point` (t, x, u), and whether the solver succeeded."""
    field, x = Field.traced(vector_field, *point), point[1]
    if solver is not None or substeps is not None:
        return named_steps(solver or RK4(), substeps or 1, field, x, dt)
    if is_linear(field):
        return exact_step(field, x, dt), True
    return resolved_step(field, x, dt)
