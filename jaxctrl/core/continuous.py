"""Running a loop in continuous time, as one differential equation."""

from collections.abc import Sequence
from typing import Any, cast

import diffrax
import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from ..compiler import stayed_finite
from .closures import up_to_date
from .controller import sampled_part, with_derivative, with_state
from .dynamics import rate_of_change
from .events import events_of
from .failure import Failure, Health
from .filter import ContinuousFilter
from .loop import Loop
from .numbers import in_full_precision, seconds
from .part import combined, partitioned
from .simulate import checked_settings, finished, require_room
from .solvers import RK4, as_terms
from .trajectory import Trajectory
from .watching import reported
from .wiring import Instant, State

# The solver gives up after this many steps for each sample.
_MOST_STEPS = 256


def simulate_continuous(
    loop: Loop,
    duration: float,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    max_step: float | None = None,
    save_every: int = 1,
    record: Sequence[str] | str = (),
    adjoint: diffrax.AbstractAdjoint | None = None,
) -> Trajectory:
    """Integrate plant, controller and filters together, with an adaptive step and no hold.

    The solver is the loop's own, such as `diffrax.Kvaerno5()` for a stiff law, and by default
    `diffrax.Tsit5()`. Rows are saved every `loop.dt`, as by `simulate`. If the solver
    fails, the run is not `ok`.

    Args:
        rtol: The relative tolerance. The default is 1e-8 in float64 and 1e-5 in float32.
        atol: The absolute tolerance. The default is a hundredth of `rtol`.
        max_step: The longest step. The default, `loop.dt`, cannot jump over a short pulse.
        adjoint: How diffrax differentiates. The default serves `grad`, and `jacfwd` needs
            `diffrax.ForwardMode()`.
    """
    settings = checked_settings(loop, duration, save_every, record)
    _require_continuous(loop)
    rtol = rtol or (1e-8 if jnp.result_type(float) == jnp.float64 else 1e-5)
    longest = seconds(loop.dt if max_step is None else max_step, "max_step")
    steps = _Steps(rtol=rtol, atol=atol or rtol / 100, dtmax=longest, dtmin=1e-15 * longest)
    adjoint = adjoint or diffrax.RecursiveCheckpointAdjoint()
    numbers, structure = partitioned(loop)
    with up_to_date(structure):
        return reported(_integrated(combined(numbers, structure), steps, adjoint, *settings))


class _Steps(diffrax.PIDController):
    """Accepts the shortest step that the clock can resolve, as a jump in a signal needs in float32.

    A solution that blows up would crawl on at that step, so it stops once it is not finite.
    """

    def adapt_step_size(self, t0: Any, t1: Any, y0: Any, *rest: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        resolution = 2 * jnp.finfo(t1.dtype).eps * lax.stop_gradient(t1)
        shortest = jnp.maximum(resolution, cast(float, self.dtmin))
        limited = eqx.tree_at(lambda steps: steps.dtmin, self, shortest)
        *step, result = diffrax.PIDController.adapt_step_size(limited, t0, t1, y0, *rest)
        results = diffrax.RESULTS
        return *step, results.where(jnp.isfinite(y0).all(), result, results.dt_min_reached)


def _require_continuous(loop: Loop) -> None:
    sampled = [sampled_part(loop.controller)]
    if loop.plant.reads_input or events_of(loop.plant):
        sampled.append("A plant with events, or with an output that reads the input,")
    for side in ("sensor", "actuator"):
        for position, stage in enumerate(getattr(loop, side)):
            if not isinstance(stage, ContinuousFilter):
                sampled.append(f"{type(stage).__name__} ({side}.{position})")
    if name := next(filter(None, sampled), None):
        raise TypeError(f"{name} only exists in samples. Use `simulate`, or leave it out.")
    if not isinstance(loop.solver, diffrax.AbstractAdaptiveSolver | None):
        raise TypeError(
            f"{type(loop.solver).__name__} has no error estimate to adapt its step by. Give the "
            "loop a solver such as diffrax.Tsit5(), or diffrax.Kvaerno5() if it is stiff."
        )


@eqx.filter_jit
@in_full_precision
def _integrated(
    loop: Loop, controller: Any, adjoint: Any, steps: int, every: int, record: Sequence[str]
) -> Trajectory:
    first = Instant.first(loop)

    def instant(t: Array) -> Instant:
        return first.at(jnp.floor(t / loop.dt).astype(jnp.int32), t)

    start, measured = first.initial_state()
    require_room(first, start, record, steps // every + 1)
    vector, unravel = ravel_pytree(start._replace(actuation=None))

    def settled(t: Array, vector: Array) -> State:
        """The state together with the input that it causes."""
        state = unravel(vector)._replace(actuation=start.actuation)
        return instant(t).around(state, (), with_state).state

    def field(t: Array, vector: Array) -> Array:
        state = settled(t, vector)
        rates, row, _ = instant(t).around(state, (), with_derivative)
        rate = rate_of_change(loop.plant, t, state.x, row["u"])
        return ravel_pytree(rates._replace(x=rate, actuation=None))[0]

    def row(t: Array, vector: Array, _: None) -> PyTree:
        return instant(t).around(settled(t, vector), record, with_state).row

    solver = diffrax.Tsit5() if isinstance(loop.solver, RK4 | None) else loop.solver
    # Like a sampled run, it ends where the next sample would start.
    times, end = jnp.arange(0, steps + 1, every) * loop.dt, jnp.asarray(steps + 1) * loop.dt
    saved = diffrax.SubSaveAt(ts=times, fn=row), diffrax.SubSaveAt(t1=True)
    solution: Any = diffrax.diffeqsolve(
        as_terms(solver, field),
        solver,
        t0=times[0],
        t1=end,
        dt0=min(loop.dt, controller.dtmax) / 16,
        y0=vector,
        saveat=diffrax.SaveAt(subs=saved),
        stepsize_controller=controller,
        adjoint=adjoint,
        max_steps=min(_MOST_STEPS * round(16 + steps * max(loop.dt / controller.dtmax, 1)), 2**30),
        throw=False,
    )
    rows, (last,) = solution.ys
    final, reached = settled(end, last), jnp.isfinite(rows["x"]).all(1).sum(dtype=jnp.int32)
    is_solved = solution.result == diffrax.RESULTS.successful
    is_finite = stayed_finite(vector, last) & jnp.isfinite(rows["error"].sum() + rows["u"].sum())
    health = Health(jnp.int32(Failure.NONE), every * reached)
    health = health.noting(Failure.SOLVER, ~is_solved & jnp.isfinite(last).all())
    health = health.noting(Failure.DIVERGED, ~(is_solved & is_finite))
    failure, passed = health.judging_growth(rows["x"], rows["reference"], every)
    verdict, saved = (failure, passed * loop.dt), range(0, steps + 1, every)
    return finished(first, measured, times, rows, verdict, final, saved)
