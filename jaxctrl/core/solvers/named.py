"""The solver and the number of steps that the user has named, taken as they are."""

from collections.abc import Callable
from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import optimistix
from jax import lax
from jaxtyping import Array, Bool

from .field import Field, State
from .runge_kutta import explicit_step


def named_steps(
    solver: diffrax.AbstractSolver, count: int, field: Field, x: State, dt: float
) -> tuple[State, Bool[Any, ""]]:
    """The solver starts afresh each time, as the held input jumps between samples."""
    if isinstance(getattr(solver, "solver", solver), diffrax.LeapfrogMidpoint):
        raise ValueError(
            "LeapfrogMidpoint builds on its earlier steps, and a solver here starts afresh in each "
            "sample, where it would be Euler's method. Choose another, or leave `solver` out."
        )

    def step(x: State, t: Any) -> tuple[State, Any]:
        if type(solver).step is diffrax.AbstractERK.step and isinstance(
            solver, diffrax.AbstractERK
        ):
            return explicit_step(solver.tableau, field, t, x, dt / count)[0], True
        return _diffrax_step(solver, field, t, x, dt / count)

    if count == 1:
        return step(x, 0.0)
    x, is_solved = lax.scan(jax.checkpoint(step), x, jnp.arange(count) * (dt / count))
    return x, is_solved.all()


def _diffrax_step(solver: Any, field: Field, t: Any, x: State, h: float) -> tuple[State, Array]:
    """With the step as the unit of time, and each state in a unit of its own size.

    A root finder's tolerances then suit every problem.
    """
    has_root_finder = isinstance(solver, diffrax.AbstractImplicitSolver)
    unit = _sizes(*lax.stop_gradient((field, t, x)), h) if has_root_finder else 1.0
    solver = _prepared(solver)
    terms = as_terms(solver, lambda s, z: h * field(t + s * h, z * unit) / unit)
    start, end = jnp.zeros((), x.dtype), jnp.ones((), x.dtype)
    memory = solver.init(terms, start, end, x / unit, None)
    z, _, _, _, result = solver.step(terms, start, end, x / unit, None, memory, made_jump=False)
    is_solved = result == diffrax.RESULTS.successful
    return jnp.where(is_solved, z * unit, jnp.nan), is_solved


def _sizes(field: Field, t: Any, x: State, h: float) -> State:
    """How large each state is, or may become in this step through the terms of its equation."""
    coupling = abs(h * jax.jacfwd(field, 1)(t, x))
    damping = 1 + jnp.diagonal(coupling)
    sizes = abs(x) + abs(h * field(t, x)) / damping
    for _ in range(2):
        sizes += jnp.nan_to_num(coupling @ sizes / damping, posinf=0)
    # A power of two changes no digit.
    return jnp.exp2(
        jnp.round(jnp.log2(jnp.where(sizes > jnp.finfo(x.dtype).tiny ** 0.75, sizes, 1)))
    )


class _Newton(optimistix.Newton):
    """Ends when its steps are small. A stiff equation's residual never is, for rounding."""

    def terminate(self, fn: Any, y: Any, args: Any, options: Any, state: Any, tags: Any) -> Any:
        ignoring = eqx.tree_at(lambda s: s.f, state, jax.tree.map(jnp.zeros_like, state.f))
        return super().terminate(fn, y, args, options, ignoring, tags)


def as_terms(solver: diffrax.AbstractSolver, field: Callable[..., Any]) -> Any:
    """The equation in the form that this solver takes."""
    term = diffrax.ODETerm(lambda t, x, _: field(t, x))
    if isinstance(getattr(solver, "tableau", None), diffrax.MultiButcherTableau):
        nothing = diffrax.ODETerm(lambda _t, x, _: jnp.zeros_like(x))
        return diffrax.MultiTerm(nothing, term)  # An IMEX method treats all of it implicitly.
    return term


def require_solver(solver: Any) -> None:
    if solver is None:
        return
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


def _prepared(solver: Any) -> Any:
    """Give an implicit solver what `diffeqsolve` would: tolerances, and a differentiable loop."""
    finder = getattr(solver, "root_finder", None)
    if finder is not None and not isinstance(getattr(finder, "rtol", 0.0), float | int):
        # Newton's last step then squares the error.
        tolerance = float(jnp.finfo(jnp.result_type(float)).eps) ** 0.5
        newton = _Newton(rtol=tolerance, atol=tolerance)
        solver = eqx.tree_at(lambda s: (s.root_finder, s.root_find_max_steps), solver, (newton, 64))
    if getattr(solver, "scan_kind", "") is None:
        solver = eqx.tree_at(lambda s: s.scan_kind, solver, "bounded", is_leaf=lambda x: x is None)
    return solver
