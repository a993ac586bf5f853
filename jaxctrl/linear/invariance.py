"""Whether a loop's law is the same in every period, as its linearisation assumes.

A law that acts on every tenth sample, by `sample.k`, by the time or by a counter of its own, has
no one matrix. So the clock and such counters are run on, with everything else held, to see whether
the response to one small push changes.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from ..compiler import scan
from ..compiler.primitive import Scan
from ..compiler.program import trace
from ..core.paths import replace
from ..core.signal import value_at
from ..core.wiring import Instant, State

_SAMPLES = 2048
# The samples lie around a multiple of most round periods, so that longer ones are met too.
_FIRST = 2**8 * 3**2 * 5**4 * 7 * 11 * 13 - _SAMPLES // 2
# A gain that is scheduled on the time changes by less than this share from one sample to the next.
_SMOOTH = 1e-2


def is_invariant(now: Instant, state: State, period: int) -> Bool[Any, ""]:
    loop = replace(now.loop, {"reference": value_at(now.loop.reference, now.t)})
    leaves, structure = jax.tree.flatten(state)

    def sample(leaves: list[Array], index: Array) -> list[Array]:
        later = now._replace(loop=loop).at(_FIRST + index, now.t + index.astype(float) * loop.dt)
        following, row, _ = later.around(structure.unflatten(leaves), ())
        return jax.tree.leaves(now.advanced(following, row["u"])[0])

    is_clock = _clocks(sample, leaves)
    moving = [i for i, leaf in enumerate(leaves) if eqx.is_inexact_array(leaf) and not is_clock[i]]
    generator = np.random.default_rng(0)
    push = [jnp.asarray(generator.uniform(1, 2, leaves[i].shape), leaves[i].dtype) for i in moving]

    def response(clocks: dict[int, Array], index: Array) -> tuple[dict[int, Array], Array]:
        def moved(varied: list[Array]) -> tuple[list[Array], list[Array]]:
            given = dict(enumerate(leaves)) | clocks | dict(zip(moving, varied, strict=True))
            results = sample(list(given.values()), index)
            return [results[i] for i in moving], results

        _, changes, results = jax.jvp(moved, ([leaves[i] for i in moving],), (push,), has_aux=True)
        return {i: results[i] for i in clocks}, jnp.array([change.sum() for change in changes])

    start = {i: leaf for i, leaf in enumerate(leaves) if is_clock[i]}
    program, captured, _, _ = trace(lambda *x: response(*x)[1], start, jnp.int32(0))
    if program.outputs[0] not in program.depending_on(program.inputs[len(captured) :]):
        return True
    responses = jax.lax.stop_gradient(scan(response, start, _SAMPLES + period)[1])
    changes = abs(responses[period:] - responses[:-period])
    return ~(changes > _SMOOTH * abs(responses).max(0)).any()


def _clocks(sample: Callable[..., list[Array]], leaves: list[Array]) -> list[bool]:
    """Which leaves of the state the plant, which is the first, has no effect on."""
    program, captured, _, _ = trace(sample, leaves, jnp.int32(0))
    from_plant = (False,) * len(captured) + (True,) + (False,) * (len(leaves) - 1)
    return [not is_reached for is_reached in Scan(program, 1, ()).reached(from_plant)]
