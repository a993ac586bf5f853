"""Explicit Runge–Kutta steps, which run and differentiate far faster than diffrax's own loop."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .field import Field, State


class RK4(diffrax.AbstractERK):
    """The classical fourth-order Runge–Kutta method, as a diffrax solver for fixed steps."""

    tableau: ClassVar[Any] = diffrax.ButcherTableau(
        c=np.array([1 / 2, 1 / 2, 1]),
        b_sol=np.array([1 / 6, 1 / 3, 1 / 3, 1 / 6]),
        b_error=np.array([1 / 6, -2 / 3, 1 / 3, 1 / 6]),  # Against the midpoint rule.
        a_lower=(np.array([1 / 2]), np.array([0, 1 / 2]), np.array([0, 0, 1.0])),
    )
    interpolation_cls: ClassVar[Callable[..., Any]] = (
        diffrax.ThirdOrderHermitePolynomialInterpolation.from_k
    )

    def order(self, terms: Any) -> int:
        return 4

    def error_order(self, terms: Any) -> int:
        return 3


def explicit_step(
    tableau: Any, field: Field, t: Any, x: State, h: Any
) -> tuple[State, Sequence[State]]:
    """The state `h` after the time `t`, and the slope of each stage."""

    def moved(weights: np.ndarray, slopes: Any) -> State:
        terms = [h * float(w) * slope for w, slope in zip(weights, slopes, strict=True) if w]
        return x + sum(terms[1:], terms[0])

    if field.is_long:
        slopes = list(_looped_slopes(tableau, field, t, x, h))
    else:
        slopes = [field(t, x)]
        for weights, fraction in zip(tableau.a_lower, tableau.c, strict=True):
            slopes.append(field(t + float(fraction) * h, moved(weights, slopes)))
    return moved(tableau.b_sol, slopes), slopes


def _looped_slopes(tableau: Any, field: Field, t: Any, x: State, h: Any) -> State:
    count = len(tableau.b_sol)
    weights = np.array([np.pad(row, (0, count - len(row))) for row in ([], *tableau.a_lower)])

    @jax.checkpoint  # The reverse pass then keeps one state for each stage, and nothing else.
    def stage(slopes: State, number: Any) -> tuple[State, None]:
        fraction = jnp.asarray(np.append(0, tableau.c), x.dtype)[number]
        slope = field(t + fraction * h, x + h * (jnp.asarray(weights, x.dtype)[number] @ slopes))
        return lax.dynamic_update_index_in_dim(slopes, slope, number, 0), None

    return lax.scan(stage, jnp.zeros((count, len(x)), x.dtype), jnp.arange(count))[0]
