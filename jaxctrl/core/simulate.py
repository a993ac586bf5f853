"""Running a loop."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from ..compiler import scan, stayed_finite
from ..compiler.explanation import Explanation, explained
from ..machine import require_memory
from .channels import Channels, Legend, Named
from .closures import up_to_date
from .failure import Failure, Health
from .loop import Loop
from .naming import declared_by, input_channels, state_channels
from .numbers import in_full_precision, seconds, whole_number
from .part import combined, partitioned
from .trajectory import Trajectory
from .watching import reported
from .wiring import Instant, State

_MOST_SAMPLES = 2**31 - 2
# How often a run notes the size of its state, to tell whether it explodes.
_LOOKS = 64


def simulate(
    loop: Loop,
    duration: float,
    *,
    key: PRNGKeyArray | None = None,
    save_every: int = 1,
    record: Sequence[str] | str = (),
    after: Trajectory | None = None,
    native: bool = True,
) -> Trajectory:
    """Run a loop for `duration` seconds, which must be a multiple of its `dt`.

    It compiles on the first call for each structure, and works under `jit`, `vmap`, `grad` and
    `jacfwd` for every number in the loop.

    Args:
        key: The source of all noise. A loop with noise needs one.
        save_every: Keep every n-th sample, starting with the first.
        record: Names of the controller's own signals to keep, in `Trajectory.signals`.
        after: An earlier run to continue. The new rows follow its last one, so the two
            together are what one longer run with the same key would give. The loop may have
            changed in all but `dt`: a controller or chain whose state has another form starts anew.
        native: Compile the loop to C where that can be done, which `explain` tells. `False` runs
            it as a plain `lax.scan`.
    """
    if key is not None and not eqx.is_array(key):
        raise TypeError(f"key must be a JAX random key such as jax.random.key(0), not {key!r}.")
    settings = _Settings(*checked_settings(loop, duration, save_every, record), native=bool(native))
    earlier = None
    if after is not None:
        after.require_dt(loop.dt)
        earlier = after.final, after.samples, after.failure, after.failed_at
        # The rows stay evenly spaced across the joint.
        settings = settings._replace(first_saved=-(after.unsaved + 1) % settings.save_every)
    numbers, structure = partitioned(loop)
    with up_to_date(structure):
        return reported(_compiled(numbers, structure, key, earlier, settings))


def explain(loop: Loop, *, record: Sequence[str] | str = ()) -> Explanation:
    """Say whether a loop runs as native C, and if not, which line of your code keeps it off.

    The result is a string, with the verdict in its attribute `is_native`.
    """
    checked_settings(loop, 0.0, 1, record)
    return explained(lambda: simulate(loop, loop.dt, key=jax.random.key(0), record=record))


def checked_settings(
    loop: Loop, duration: float, save_every: int, record: Sequence[str] | str
) -> tuple[int, int, tuple[str, ...]]:
    if not isinstance(loop, Loop):
        raise TypeError(f"A simulation takes a Loop, not {type(loop).__name__}.")
    names = (record,) if isinstance(record, str) else tuple(record)
    return _step_count(duration, loop.dt), whole_number(save_every, "save_every", least=1), names


def _step_count(duration: float, dt: float) -> int:
    ratio = seconds(duration, "The duration", or_zero=True) / dt
    if ratio > _MOST_SAMPLES:
        raise ValueError(
            f"{duration} s at dt = {dt} s is too long for memory and for the sample counter: "
            f"{ratio:.3g} samples, where the limit is {_MOST_SAMPLES:,}."
        )
    if not math.isclose(ratio, round(ratio), rel_tol=1e-11, abs_tol=1e-6):
        raise ValueError(
            f"The duration {duration} s is not a multiple of dt = {dt} s. The nearest multiples "
            f"are {math.floor(ratio) * dt:.12g} and {math.ceil(ratio) * dt:.12g}."
        )
    return round(ratio)


class _Settings(NamedTuple):
    steps: int
    save_every: int
    record: tuple[str, ...]
    first_saved: int = 0
    native: bool = True


@partial(jax.jit, static_argnums=(1, 4))
@in_full_precision
def _compiled(
    numbers: list[Any], rest: Any, key: Any, after: Any, settings: _Settings
) -> Trajectory:
    instant = Instant.first(combined(numbers, rest), key).at
    earlier, first, *failed = after or (None, jnp.int32(0))
    length = settings.steps if after else settings.steps + 1
    saved = range(settings.first_saved, length, settings.save_every)
    if not saved:
        raise ValueError("A run that continues another must be long enough to save one row.")
    state, measured = instant(first).initial_state(earlier)

    def sample(carry: tuple[State, Health], index: Array) -> tuple[Any, PyTree]:
        (state, health), now = carry, instant(first + index)
        state, row, is_singular = now.around(state, settings.record)
        state, failures = now.advanced(state, row["u"])
        health = health.noting(Failure.SINGULAR, is_singular)
        health = health.noting(Failure.DIVERGED, ~jnp.isfinite(row["error"].sum() + row["u"].sum()))
        for failure, has_happened in failures.items():
            health = health.noting(failure, has_happened)
        return (state, health.counted()), (row, (row["x"], row["reference"]))

    require_room(instant(first), state, settings.record, len(saved))
    looks = range(0, length, max(length // _LOOKS, 1))
    start, options = (state, Health.fresh()), {"native": settings.native, "guarded": True}
    (final, health), (rows, looked) = scan(sample, start, length, (saved, looks), **options)
    health = health.noting(Failure.DIVERGED, ~stayed_finite(state, final))
    failure, passed = health.judging_growth(*looked, looks.step)
    failed_at = instant(first + passed).t
    if failed:  # An earlier failure stands.
        failure, failed_at = (
            jnp.where(failed[0], *pair) for pair in zip(failed, (failure, failed_at), strict=True)
        )
    t = instant(first + jnp.arange(saved.start, saved.stop, saved.step, dtype=jnp.int32)).t
    return finished(instant(first), measured, t, rows, (failure, failed_at), final, saved)


def require_room(now: Instant, state: State, record: Sequence[str], rows: int) -> None:
    row = jax.eval_shape(lambda: now.around(state, record).row)
    require_memory(
        rows * (1 + sum(leaf.size for leaf in jax.tree.leaves(row))) * state.x.itemsize,
        f"Saving {rows:,} samples",
        "Keep fewer with `save_every`, or shorten the run.",
        on_device=True,
    )


def finished(
    start: Instant,
    measured: Named,
    t: Array,
    rows: PyTree,
    verdict: Any,
    final: State,
    saved: range,
) -> Trajectory:
    """The run that began at `start`, and kept the rows `saved` of those that it took.

    Its `verdict` is a `Failure` and the time of it.
    """
    ok, plant = verdict[0] == Failure.NONE, start.loop.plant
    return Trajectory(
        t=t,
        **rows | {"error": jnp.where(ok, rows["error"], jnp.nan)},
        ok=ok,
        failure=verdict[0],
        failed_at=jnp.where(ok, jnp.inf, verdict[1]),
        final=final,
        samples=start.k + saved.stop,
        unsaved=saved.stop - 1 - saved[-1],
        dt=start.loop.dt,
        channels=Legend(
            x=state_channels(plant),
            y=measured,
            u=input_channels(plant, rows["u"].shape[-1]),
            tracked=start.tracked,
            is_declared=declared_by(plant) != Channels(),
        ),
    )
