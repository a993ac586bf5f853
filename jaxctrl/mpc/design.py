"""The matrices of predictive control, for one linear model."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int

from ..compiler import in_64_bits
from ..linear.riccati import cost_root
from .increments import Increments, later
from .prediction import Prediction, Weighting, is_near_optimal
from .scales import BITS, Scales, lengths

# The cost after the horizon covers 2ⁿ samples. It must outlast the slowest zero. With more tracked
# outputs than inputs some error stays for ever, and a long sum of that would drown the rest.
_TAIL_DOUBLINGS, _SHORT_TAIL = 20, 12
# A default horizon gets this many more functions, with poles from the user's down to its own pace.
_SLOW_FUNCTIONS = 5
# Limits are checked at so many samples: half of them in a row, and then ever more sparsely.
_CHECKS, _MOST_CHECKS = 48, 256
# Breaking a soft limit costs this many times what a tracking error of that size does.
_HARDNESS = 1e4
# Each stretch of the horizon has its own slack. With only one, a limit that is broken already
# would forbid any move that makes it worse before it makes it better.
_STRETCHES = 3
# The observer's scale is what a step does within so many samples after the dead time.
_OBSERVED = 100


class Roles(NamedTuple):
    """What the loop makes of the model's channels."""

    moved: list[int]
    tracked: list[int]
    delay: int = 0
    preview: int = 0


class Design(NamedTuple):
    """The variables are v = factor η, in which the cost is ‖v + `pull` (x, d)‖², and the slacks."""

    system: Increments
    observer: Float[Array, "augmented outputs"]
    pull: Float[Array, "variables known"]
    previewed: Float[Array, "preview tracked variables"]
    """What a rise of the reference at each later sample adds to the best v."""
    moves: Float[Array, "checks moved variables"]
    totals: Float[Array, "checks moved variables"]
    forced: Float[Array, "checks outputs variables"]
    free: Float[Array, "checks outputs known"]
    slacks: Float[Array, "checks outputs slacks"]
    reach: Float[Array, "outputs moved"]
    """A bound on what inputs within a range of one can do to each output."""
    ahead: Float[Array, "augmented augmented+delayed"]
    """The state after the loop's delay, from the state and the moves that are under way."""


def designed(settings: Any, system: Increments, scales: Scales, roles: Roles) -> Design:
    """`settings` is the controller, and `scales` are those of the inputs that it moves."""
    moved, tracked = roles.moved, np.array(roles.tracked)
    Q, R = jnp.broadcast_to(settings.Q, len(tracked)), jnp.broadcast_to(settings.R, len(moved))
    units = scales.inputs if settings.relative else jnp.ones(len(moved))
    if settings.relative:
        Q, R = Q / scales.outputs[tracked] ** 2, R / scales.moves**2
    weights = Weighting.of(system, roles.tracked, Q, R)
    # In float32 the Riccati equations of an unstable model need the digits of a native loop.
    widely = (lambda f, *x: f(*x)) if settings.relinearise else in_64_bits
    tail, pushing = None, system.B[:, np.array(moved)]
    doublings = _SHORT_TAIL if len(tracked) > len(moved) else _TAIL_DOUBLINGS
    if settings.terminal:
        best_cost = partial(cost_root, doublings=doublings)
        tail = widely(best_cost, system.A, pushing / weights.moves, weights.errors)
    bits = BITS if settings.horizon is None else (settings.horizon + len(system.A)).bit_length()

    def planned(poles: Array, horizon: Array) -> Any:
        prediction = Prediction.of(system, moved, poles)
        return prediction, prediction.cost(weights, tail, horizon, bits), horizon

    poles, horizon = _basis(settings, scales)
    if settings.horizon is None and tail is not None:
        # Single moves over a horizon as short as their number give the optimal gain itself.
        options = jnp.stack([poles, 0 * poles]), jnp.stack([horizon, jnp.int32(len(poles))])
        options = jax.vmap(planned)(*options)
        prediction, cost, _ = jax.tree.map(lambda x: x[0], options)
        gain = prediction.gain(cost)
        is_good = is_near_optimal(system, moved, weights, gain, tail, doublings)
        prediction, cost, horizon = jax.tree.map(lambda x: jnp.where(is_good, *x), options)
    else:
        prediction, cost, horizon = planned(poles, horizon)

    def of_variables(rows: Array) -> Array:
        flat = rows[..., : len(cost.factor)].reshape(-1, len(cost.factor))
        return solve_triangular(cost.factor, flat.T, trans="T").T.reshape(*rows.shape[:-1], -1)

    of_inputs, of_outputs, stretch = _schedule(settings, horizon, scales.dead_times)
    moves, totals = prediction.moves(of_inputs - 1, bits)
    outputs = prediction.outputs(system.C, of_outputs, bits)
    previewed = jnp.zeros((0, len(tracked), len(cost.factor)))
    if roles.preview:
        times = jnp.tile(jnp.arange(1, roles.preview + 1, dtype=jnp.int32)[:, None], len(tracked))
        rows = prediction.outputs(system.C[tracked], jnp.minimum(times, horizon), bits)
        previewed = of_variables(rows) * (Q * (times <= horizon))[..., None]

    steps = _steps(settings, system, pushing, scales, horizon, bits)
    sizes = lengths(abs(steps).max(0) * units)
    weight = _HARDNESS * horizon * jnp.sum(Q * sizes[tracked] ** 2) + jnp.sum(R * units**2)
    slacks = jnp.kron(np.eye(_STRETCHES)[stretch], jnp.diag(-sizes / jnp.sqrt(weight)))
    whole = (
        scales.steps * (scales.times < horizon)[:, None, None]
        if settings.horizon is None
        else steps
    )
    return Design(
        system,
        widely(_observer, system.A, pushing * units, system.C, sizes, settings.noise),
        cost.pull,
        previewed,
        *map(of_variables, (moves, totals, outputs)),
        free=outputs[..., len(cost.factor) :],
        slacks=slacks.reshape(len(stretch), len(sizes), -1),
        reach=abs(jnp.diff(whole, axis=0, prepend=0)).sum(0),
        ahead=_ahead(system, roles.delay),
    )


def _steps(
    settings: Any, system: Increments, B: Array, scales: Scales, horizon: Array, bits: int
) -> Array:
    """The responses to unit steps that set the observer's scale."""
    if settings.horizon is None:
        seen = jnp.minimum(horizon, scales.dead_times.max() + _OBSERVED)
        return scales.steps * (scales.times < seen)[:, None, None]
    times = jnp.maximum(
        _checks(min(settings.horizon, _MOST_CHECKS), horizon)[:, None], scales.dead_times
    )
    return later(system.C, system.A, times, bits) @ B


def _basis(settings: Any, scales: Scales) -> tuple[Float[Array, " functions"], Int[Array, ""]]:
    """The poles of the moves, and the horizon."""
    poles = jnp.full(settings.order, settings.pole)
    if settings.horizon is not None:
        most = scales.growth_time if settings.terminal else settings.horizon
        return poles, jnp.minimum(jnp.int32(settings.horizon), most)
    fastest = -jnp.log(jnp.maximum(abs(settings.pole), 0.3))
    slowest = jnp.minimum(fastest, 12 / jnp.maximum(scales.horizon - scales.dead_times.max(), 1))
    rates = fastest * (slowest / fastest) ** (jnp.arange(1, _SLOW_FUNCTIONS + 1) / _SLOW_FUNCTIONS)
    return jnp.append(poles, jnp.exp(-rates)), scales.horizon


def _schedule(settings: Any, horizon: Array, dead_times: Array) -> tuple[Array, Array, np.ndarray]:
    """When the limits are checked: those of the inputs, and of each output, with its stretch."""
    reach = jnp.maximum(horizon - dead_times, 1)
    if settings.checks and settings.horizon:
        spreads = (np.geomspace(1, settings.horizon, n * settings.checks) for n in (1, 3))
        inputs, outputs = (np.unique(x.round()).astype(np.int32) for x in spreads)
        stretch = np.arange(len(outputs)) * _STRETCHES // len(outputs)
        return jnp.asarray(inputs), dead_times + jnp.minimum(outputs[:, None], reach), stretch
    count = _CHECKS if settings.horizon is None else min(settings.horizon, _MOST_CHECKS)
    stretch = (_STRETCHES * np.log(np.arange(1, count + 1)) / np.log(count + 1)).astype(int)
    outputs = jax.vmap(partial(_checks, count), out_axes=1)(reach)
    return _checks(count, horizon), dead_times + outputs, stretch


def _checks(count: int, last: Array) -> Int[Array, " {count}"]:
    """Times from 1 to `last`: all of them if there are no more than `count`."""
    steps, dense, last = jnp.arange(1, count + 1), count // 2, jnp.maximum(last, 1)
    sparse = max(dense, 1) * (last / max(dense, 1)) ** ((steps - dense) / (count - dense))
    times = jnp.where((steps > dense) & (last > count), jnp.maximum(sparse.round(), steps), steps)
    return jnp.minimum(times, last).astype(jnp.int32)


def _observer(A: Array, B: Array, C: Array, sizes: Array, noise: Array) -> Array:
    """The steady Kalman gain for disturbances that wander at the inputs and at the outputs."""
    E = cost_root(A.T, C.T / (noise * sizes), jnp.vstack([B.T, 0.01 * sizes[:, None] * C]), 24)
    seen = E @ C.T / sizes
    return jnp.linalg.solve(seen.T @ seen + noise**2 * jnp.eye(len(sizes)), seen.T @ E).T / sizes


def _ahead(system: Increments, delay: int) -> Array:
    pushes = lax.scan(lambda B, _: (system.A @ B, B), system.B, length=delay, reverse=True)[1]
    pushes = jnp.swapaxes(pushes, 0, 1).reshape(len(system.A), -1)
    return jnp.hstack([jnp.linalg.matrix_power(system.A, delay), pushes])
