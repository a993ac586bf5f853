"""Advancing a plant over one sample, with any diffrax solver."""

from collections.abc import Callable
from typing import Any, ClassVar

import diffrax
import equinox as eqx
import jax.numpy as jnp
import numpy as np
import optimistix
from jaxtyping import Array, Float

State = Float[Array, " states"]
Field = Callable[[Any, State], State]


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


def advance(solver: diffrax.AbstractSolver, field: Field, x: State, dt: float) -> State:
    """The state after `dt`, or NaN if the solver fails. `field` takes the time since the start.

    Counting time from the sample keeps the step exactly `dt` however late in a run it comes.
    The solver starts afresh each time, as the held input jumps between samples.
    """
    if type(solver).step is diffrax.AbstractERK.step and isinstance(solver, diffrax.AbstractERK):
        return _explicit_step(solver.tableau, field, x, dt)
    # With the sample as the unit of time, a root finder's tolerances suit every time scale.
    solver, terms = _prepared(solver), as_terms(solver, lambda s, x: dt * field(s * dt, x))
    start, end = jnp.zeros((), x.dtype), jnp.ones((), x.dtype)
    memory = solver.init(terms, start, end, x, None)
    x, _, _, _, result = solver.step(terms, start, end, x, None, memory, made_jump=False)
    return jnp.where(result == diffrax.RESULTS.successful, x, jnp.nan)


def as_terms(solver: diffrax.AbstractSolver, field: Callable[..., Any]) -> Any:
    """The equation in the form that this solver takes."""
    term = diffrax.ODETerm(lambda t, x, _: field(t, x))
    if isinstance(getattr(solver, "tableau", None), diffrax.MultiButcherTableau):
        nothing = diffrax.ODETerm(lambda _t, x, _: jnp.zeros_like(x))
        return diffrax.MultiTerm(nothing, term)  # An IMEX method treats all of it implicitly.
    return term


def require_solver(solver: Any) -> None:
    if not isinstance(solver, diffrax.AbstractSolver):
        raise TypeError(
            f"The solver must be a diffrax solver such as diffrax.Euler(), not {solver!r}."
        )
    is_imex = isinstance(getattr(solver, "tableau", None), diffrax.MultiButcherTableau)
    if solver.term_structure is not diffrax.AbstractTerm and not is_imex:
        raise ValueError(
            f"{type(solver).__name__} is for separable or stochastic equations, and a plant is "
            "one ordinary differential equation."
        )


def _explicit_step(tableau: Any, field: Field, x: State, dt: float) -> State:
    """The stages written out, which run and differentiate far faster than diffrax's loop."""
    slopes = [field(0.0, x)]

    def moved(weights: np.ndarray) -> State:
        terms = [float(dt * w) * slope for w, slope in zip(weights, slopes, strict=True) if w]
        return x + sum(terms[1:], terms[0])

    for weights, fraction in zip(tableau.a_lower, tableau.c, strict=True):
        slopes.append(field(float(fraction * dt), moved(weights)))
    return moved(tableau.b_sol)


def _prepared(solver: Any) -> Any:
    """Give an implicit solver what `diffeqsolve` would: tolerances, and a differentiable loop."""
    finder = getattr(solver, "root_finder", None)
    if finder is not None and not isinstance(getattr(finder, "rtol", 0.0), float | int):
        # Newton's last step then squares the error.
        tolerance = float(jnp.finfo(jnp.result_type(float)).eps) ** 0.5
        newton = optimistix.Newton(rtol=tolerance, atol=tolerance)
        solver = eqx.tree_at(lambda s: (s.root_finder, s.root_find_max_steps), solver, (newton, 32))
    if getattr(solver, "scan_kind", "") is None:
        solver = eqx.tree_at(lambda s: s.scan_kind, solver, "bounded", is_leaf=lambda x: x is None)
    return solver
