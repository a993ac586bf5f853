"""The sizes and the times that a model's step responses show, from which the defaults follow."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int

from ..core.spectrum import log_radius
from .increments import Increments, later

BITS = 15
# An unstable model is only predicted until it has grown this much. More would cost all digits.
_MOST_GROWTH = 100.0
# Beyond the dead time: the shortest horizon, and that of a response that never settles.
_SHORTEST, _UNSETTLED = 64, 384
_SETTLED = 0.02
_NEARLY_STEADY = 1e-4
# The loop should answer in the time that the plant takes for this share of its step, within limits.
_RISE, _QUICKEST, _SLOWEST = 0.25, 2, 30
# The inputs of a new steady state should take no more than so many moves of their own size.
_PATIENCE = 30


class Scales(NamedTuple):
    """Times are in samples."""

    dead_times: Int[Array, " outputs"]
    """How many samples of each output no move can reach."""
    horizon: Int[Array, ""]
    growth_time: Int[Array, ""]
    inputs: Float[Array, " inputs"]
    """Steps of the inputs that move the outputs by about `outputs`."""
    outputs: Float[Array, " outputs"]
    moves: Float[Array, " inputs"]
    """Moves that weigh as much as errors of `outputs`."""
    steps: Float[Array, "times outputs inputs"]
    times: Int[Array, " times"]

    @classmethod
    def of(cls, system: Increments, tracked: list[int]) -> "Scales":
        dense = np.arange(len(system.A))
        times = jnp.asarray(
            np.union1d(dense, np.geomspace(1, 2 ** (BITS - 1), 85).round()), jnp.int32
        )
        growth = jnp.maximum(log_radius(system.model_matrix), 1e-6)
        growth_time = jnp.ceil(jnp.log(_MOST_GROWTH) / growth).astype(jnp.int32)
        # A delay line of the model may be longer than its growth allows, but is never this long.
        reached = jnp.minimum(times, 4 * growth_time + jnp.minimum(len(dense), 4 * growth_time))
        every = jnp.broadcast_to(reached[:, None], (len(times), len(system.C)))
        steps = later(system.C, system.A, every, BITS) @ system.B
        sizes = lax.stop_gradient(abs(steps))
        dead_times = jnp.where(sizes.any(0), times[(sizes > 0).argmax(0)], -1)
        longest = jnp.maximum(dead_times.max(), 0)

        end = lax.stop_gradient(steps[-1])
        is_moving = (abs(steps - end) > _SETTLED * sizes.max(0))[:, np.array(tracked)].any((1, 2))
        settling = jnp.max(times * is_moving)
        span = jnp.where(settling > times[-8], longest + _UNSETTLED, 3 * settling // 2)
        horizon = jnp.minimum(jnp.maximum(span, longest + _SHORTEST), longest + growth_time)

        peaks = lax.cummax(abs(steps) * (times <= horizon)[:, None, None])
        inputs = _balancing(peaks[-1, np.array(tracked)])
        outputs = lengths(peaks[-1] * inputs)
        reach = lengths(jnp.swapaxes((peaks / outputs[:, None])[:, np.array(tracked)], 1, 2), 0)
        first = times[(reach > 0).argmax(0)]
        rise = times[(reach >= _RISE * reach[-1]).argmax(0)] - first + 1
        rise = jnp.clip(jnp.minimum(rise, growth_time // 4), _QUICKEST, _SLOWEST)
        then = (times[:, None] >= first + rise - 1).argmax(0)
        moves = 1 / (rise * lengths(reach[then, np.arange(len(then)), None]))
        moves = jnp.maximum(moves, _steady_inputs(system, tracked, inputs, outputs) / _PATIENCE)
        nearest = jnp.where(dead_times < 0, longest, dead_times).min(1)
        return cls(nearest, horizon, growth_time, inputs, outputs, moves, steps, times)


def _steady_inputs(system: Increments, tracked: list[int], inputs: Array, outputs: Array) -> Array:
    """How far each input must go to shift the outputs by their size, which zeros may make far."""
    rows = (system.C / outputs[:, None])[np.array(tracked)]
    slowly = (1 + _NEARLY_STEADY) * jnp.eye(len(system.A)) - system.A
    gains = _NEARLY_STEADY * rows @ jnp.linalg.solve(slowly, system.B * inputs)
    orthonormal, triangle = jnp.linalg.qr(jnp.vstack([gains, 1e-3 * jnp.eye(len(inputs))]))
    inverse = solve_triangular(triangle, orthonormal[: len(gains)].T)
    return inputs * lengths(jnp.where(jnp.isfinite(inverse), inverse, 0), 0)


def _balancing(sizes: Float[Array, "outputs inputs"]) -> Float[Array, " inputs"]:
    """Units for the inputs in which each has the same effect, whatever the units were."""
    is_there = sizes > 0
    logarithms = jnp.log(jnp.where(is_there, sizes, 1))
    shares = is_there / jnp.maximum(is_there.sum(1, keepdims=True), 1)
    links = jnp.diag(is_there.sum(0) + 1e-5) - is_there.T.astype(float) @ shares
    start = jnp.linalg.solve(links, shares.T @ logarithms.sum(1) - logarithms.sum(0))

    def evened(_: Array, units: Array) -> Array:
        return 1 / lengths((sizes / lengths(sizes * units)[:, None]).T)

    return lax.fori_loop(0, 12, evened, jnp.exp(start - start.mean()))


def lengths(rows: Array, empty: float = 1.0) -> Array:
    """The norm of each row, or `empty` in place of 0."""
    largest = lax.stop_gradient(abs(rows).max(-1))
    is_there = largest > jnp.finfo(rows.dtype).tiny ** 0.9
    scaled = jnp.where(is_there[..., None], rows / jnp.where(is_there, largest, 1)[..., None], 1)
    return jnp.where(is_there, largest * jnp.linalg.norm(scaled, axis=-1), empty)
