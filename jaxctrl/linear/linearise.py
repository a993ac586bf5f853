"""Linear analysis of a plant or a whole loop, by autodiff."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike

from ..core.closures import up_to_date
from ..core.filter import Filter
from ..core.loop import Loop
from ..core.naming import input_channels
from ..core.numbers import concrete, floats, in_full_precision
from ..core.part import partitioned
from ..core.paths import replace
from ..core.plant import DiscretePlant, Plant
from ..core.sample import longer
from ..core.trajectory import Trajectory
from ..core.wiring import Instant, State
from ..filters import Quantiser
from ..machine import require_memory
from .equilibrium import equilibrium
from .invariance import is_invariant
from .linearisation import Linearisation
from .state_space import state_space

# A sample number by which every part has got over its start.
_LATE = 1_000_003
_LONGEST_PERIOD = 100_000


def linearise(
    system: Plant | Loop,
    x: ArrayLike | None = None,
    u: ArrayLike | None = None,
    *,
    after: Trajectory | None = None,
) -> Linearisation:
    """Linearise a plant at (`x`, `u`), or a loop at its start or where the run `after` ended.

    A plant's `x` defaults to its `x0`, and `u` to the input that comes nearest to holding it there.
    A loop's noise, disturbances and quantisers are left out. One with several rates is taken over
    their common period.
    """
    if isinstance(system, Loop):
        if u is not None:
            raise TypeError("A loop chooses its own input. Give `x` or `after`, not `u`.")
        loop = system if x is None else replace(system, {"plant.x0": x})
        with up_to_date(partitioned(loop)[1]):
            matrices, cut, is_steady = _broken_at_input(loop, after)
        if (known := concrete(is_steady)) is not None and not known:
            raise ValueError(
                "This loop's law changes from one sample to the next, so no one sample shows "
                "whether it is stable. Slow a law down with `Every`, or linearise a `frozen` one."
            )
        if (known := concrete(cut)) is not None and known.any():
            raise ValueError(
                "The actuator is at a limit here, so the loop is open. Linearise at a steady "
                "state, such as `after` a run that has settled."
            )
        A, B, C = (matrix[0] if len(matrix) == 1 else matrix for matrix in matrices)
        inputs = input_channels(loop.plant, B.shape[-1])
        return Linearisation(
            A, B, C, longer(loop.dt, loop.controller.common_period), True, inputs=inputs
        )
    if not isinstance(system, Plant):
        raise TypeError(f"linearise takes a plant or a Loop, not {type(system).__name__}.")
    state = jnp.atleast_1d(floats(system.x0 if x is None else x))
    point = equilibrium(system, state, None if u is None else jnp.atleast_1d(floats(u)))
    dt = system.dt if isinstance(system, DiscretePlant) else None
    A, B, C, D = state_space(system, *point, dt)
    return Linearisation(A, B, C, dt, False, D, input_channels(system, B.shape[1]))


@eqx.filter_jit
@in_full_precision
def _broken_at_input(loop: Loop, after: Trajectory | None) -> tuple[Any, Array, Array]:
    """The loop gain in each sample of a period, what limits cut, and whether periods are alike."""

    def is_left_out(stage: Filter) -> bool:
        return stage.is_disturbance or isinstance(stage, Quantiser)

    def calm(chain: Any, states: Any) -> tuple[Any, ...]:
        return tuple(x for stage, x in zip(chain, states, strict=True) if not is_left_out(stage))

    period, earlier, t, phase = loop.controller.common_period, None, jnp.zeros(()), 0
    if period > _LONGEST_PERIOD:
        raise ValueError(
            f"The rates repeat after {period:,} samples, and the limit is {_LONGEST_PERIOD:,}."
        )
    if after is not None:
        after.require_dt(loop.dt)
        final, t, phase = after.final, after.samples * loop.dt, after.samples % period
        earlier = final._replace(
            sensor=calm(loop.sensor, final.sensor), actuator=calm(loop.actuator, final.actuator)
        )
    chains = {
        side: calm(getattr(loop, side), getattr(loop, side)) for side in ("sensor", "actuator")
    }
    now = Instant.first(replace(loop, chains)).at(jnp.int32(_LATE // period * period + phase), t)
    first, _ = now.initial_state(earlier)
    size = len(_flattened(first))
    require_memory(32 * period * size**2, f"A linearisation of {size:,} states", "Shorten delays.")

    def linearised(state: State, index: Array) -> tuple[State, Any]:
        numbers, others = eqx.partition(state, eqx.is_inexact_array)
        start, unravel = ravel_pytree(numbers)
        later = now.at(now.k + index, t + index * loop.dt)

        def sample(vector: Array, u: Any) -> tuple[tuple[Array, Array], State]:
            state, row, _ = later.around(eqx.combine(unravel(vector), others), ())
            u = row["u"] if u is None else u
            # What the controller sees as applied is on the plant's side of the break.
            state = state._replace(actuation=state.actuation._replace(applied=u))
            state = later.advanced(state, u)[0]
            return (_flattened(state), row["u"]), state

        (_, u), following = sample(start, None)
        ((A, B), (C, _)), _ = jax.jacfwd(sample, (0, 1), has_aux=True)(start, u)
        return following, (A, B, C, following.actuation.cut)

    A, B, C, cut = lax.scan(linearised, first, jnp.arange(period, dtype=jnp.int32))[1]
    # A part's state that never changes, such as an integral without a gain, is no mode of the loop.
    is_constant = (jnp.eye(size) == A).all((0, 2)) & (B == 0).all((0, 2))
    is_idle = is_constant & (jnp.arange(size) >= len(first.x))
    # Under a transformation nothing can be refused, and NaN poles are not stable.
    is_steady = jnp.asarray(is_invariant(now, first, period))
    A = jnp.where(is_steady, jnp.where(is_idle[:, None], 0, A), jnp.nan)
    return (A, B, -C), cut, is_steady


def _flattened(state: State) -> Array:
    return ravel_pytree(eqx.filter(state, eqx.is_inexact_array))[0]
