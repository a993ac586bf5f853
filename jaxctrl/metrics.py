"""The usual measures of a run, each one number over all channels, or one for each run of a batch.

`since` leaves out the time before it. All are NaN for a run that diverged or ends before `since`,
and all but `settling_time` are differentiable. Each takes `channel=`, to measure only that tracked
output, or for `effort` and `chattering` only that input.
"""

import dataclasses
from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .core.channels import position_in
from .core.numbers import root
from .core.trajectory import Trajectory

if TYPE_CHECKING:
    import pandas

__all__ = ["chattering", "effort", "iae", "itae", "overshoot", "rms", "settling_time", "table"]

Number = Float[Array, "*batch"]


def _metric(measure: Callable[..., Number]) -> Callable[..., Number]:
    """Makes a measure NaN wherever it would be a cost of nothing, which would win any search."""

    @wraps(measure)
    def guarded(
        run: Trajectory, since: float = 0.0, *options: Any, channel: Any = None, **named: Any
    ) -> Number:
        if run.t.ndim > 1:
            return jax.vmap(lambda x: guarded(x, since, *options, channel=channel, **named))(run)
        # Reading `run.ok` would tell a sweep that the function judges divergence itself.
        is_valid = ~jnp.isnan(run.error[0]).any() & _is_late(run.t, since).any()
        if channel is not None:
            signals = _signals_of(measure.__name__)
            i = position_in(run.channels.of(signals[0]), channel)
            run = dataclasses.replace(run, **{x: getattr(run, x)[:, i : i + 1] for x in signals})
        return jnp.where(is_valid, measure(run, since, *options, **named), jnp.nan)

    own, channel = (
        signature(measure),
        signature(guarded, follow_wrapped=False).parameters["channel"],
    )
    vars(guarded)["__signature__"] = own.replace(parameters=[*own.parameters.values(), channel])
    return jax.jit(guarded, static_argnames="channel")


def _signals_of(metric: str) -> tuple[str, ...]:
    return ("u",) if metric in ("effort", "chattering") else ("error", "reference")


def table(run: Trajectory, since: float = 0.0) -> "pandas.DataFrame":
    """Every measure of one run, with a row for each tracked output and each input."""
    import pandas

    if run.t.ndim > 1:
        raise ValueError("This is a batch of runs. Take one.")
    rows: dict[str, dict[str, Any]] = {}
    for metric in (rms, iae, itae, overshoot, settling_time, effort, chattering):
        for channel in run.channels.of(_signals_of(metric.__name__)[0]):
            row = rows.setdefault(channel.name, {"unit": channel.unit})
            row[metric.__name__] = float(metric(run, since, channel=channel.name))
    return pandas.DataFrame.from_dict(rows, orient="index")


@_metric
def rms(run: Trajectory, since: float = 0.0) -> Number:
    """The root mean square of the error."""
    return root(_mean(run.error**2, run.t, since))


@_metric
def iae(run: Trajectory, since: float = 0.0) -> Number:
    """∫ |e| dt."""
    return _integral(abs(run.error), run.t, since)


@_metric
def itae(run: Trajectory, since: float = 0.0) -> Number:
    """∫ (t − since) |e| dt."""
    return _integral((run.t - since)[:, None] * abs(run.error), run.t, since)


@_metric
def overshoot(run: Trajectory, since: float = 0.0) -> Number:
    """How far the output passes the reference, as a share of its step to the last reference."""
    above, below, size, direction = _step(run, since)
    passed = jnp.where(direction > 0, below, above) * (size > 0)
    return jnp.max(passed / jnp.where(size == 0, 1, size))


@_metric
def settling_time(run: Trajectory, since: float = 0.0, band: float = 0.02) -> Number:
    """The time from `since` until the error stays within `band` of that step, or infinity.

    A channel that makes no step is held to the band of the largest step.
    """
    size = _step(run, since)[2]
    is_outside = abs(run.error) > band * jnp.where(size > 0, size, size.max())
    is_outside &= _is_late(run.t, since)
    last = jnp.max(jnp.where(is_outside[:-1], run.t[1:, None] - since, 0))
    return jnp.where(is_outside[-1].any(), jnp.inf, last)


@_metric
def effort(run: Trajectory, since: float = 0.0) -> Number:
    """∫ u² dt, for the input as it is held."""
    steps = jnp.diff(run.t)[:, None] * _is_late(run.t[:-1], since)
    return jnp.sum(steps * run.u[:-1] ** 2)


@_metric
def chattering(run: Trajectory, since: float = 0.0) -> Number:
    """The root mean square of the input's change from one saved sample to the next."""
    return root(_mean(jnp.diff(run.u, axis=0) ** 2, run.t[:-1], since))


def _step(run: Trajectory, since: float) -> tuple[Array, Array, Array, Array]:
    """For each channel: the error's extremes on both sides, and the size and sign of the step."""
    error = _is_late(run.t, since) * run.error
    above, below = error.max(0).clip(0), (-error).max(0).clip(0)
    is_first = _is_late(run.t, since) & ~_is_late(jnp.append(-jnp.inf, run.t[:-1]), since)
    step = run.reference[-1:].sum(0) - (is_first * (run.reference - run.error)).sum(0)
    return above, below, abs(step), jnp.sign(step)


def _is_late(t: Array, since: float) -> Array:
    return (t >= since - 4 * jnp.finfo(t.dtype).eps * abs(since))[:, None]


def _mean(values: Array, t: Array, since: float) -> Number:
    return jnp.sum(values * _is_late(t, since)) / (_is_late(t, since).sum() * values.shape[1])


def _integral(values: Array, t: Array, since: float) -> Number:
    steps = jnp.diff(t)[:, None] * _is_late(t[:-1], since)
    return jnp.sum(steps * (values[1:] + values[:-1])) / 2
