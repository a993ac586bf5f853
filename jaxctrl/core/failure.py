"""Why and when a run failed."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

# A run has exploded if its state is this many times its start and its reference…
_EXPLOSION = 1e12
# …and has grown by this factor in each of its last two eighths, or in both and is far larger.
_STILL_GROWING, _BEYOND_DOUBT = 5.0, 1e24


class Failure(IntEnum):
    """The values of `Trajectory.failure`: why a run is not `ok`."""

    NONE = 0
    DIVERGED = 1
    EXPLODED = 2
    SINGULAR = 3
    SOLVER = 4
    EVENTS = 5

    @property
    def message(self) -> str:
        """The cause, and what to do about it."""
        return _MESSAGES[self]


_MESSAGES = {
    Failure.NONE: "The run is ok.",
    Failure.DIVERGED: "It diverged: a number became infinite or NaN. Check the loop's stability "
    "with `linearise`, and the plant for a root, a logarithm or a division out of range.",
    Failure.EXPLODED: "It exploded: the state grew to 10¹² times its start and its reference. "
    "The loop is unstable; `linearise` shows the pole.",
    Failure.SINGULAR: "The input gain g became singular, so the controller could not invert it. "
    "Keep the reference away from there, or use RBFRegularised.",
    Failure.SOLVER: "The solver failed. For a stiff plant, give the loop an implicit solver such "
    "as diffrax.Kvaerno3(), more `substeps` or a shorter `dt`.",
    Failure.EVENTS: "Events piled up, as when a ball stops bouncing: more than 32 in a sample, "
    "or a guard that sinks from rest at zero. Let the reset switch to a resting mode.",
}


class Health(NamedTuple):
    """The first failure of a run so far, and how many samples came before it."""

    failure: Int[Array, ""]
    passed: Int[Array, ""]

    @classmethod
    def fresh(cls) -> "Health":
        return cls(jnp.int32(Failure.NONE), jnp.int32(0))

    def noting(self, failure: Failure, has_happened: Bool[Any, ""]) -> "Health":
        if has_happened is False:
            return self
        is_first = has_happened & (self.failure == Failure.NONE)
        return self._replace(failure=jnp.where(is_first, jnp.int32(failure), self.failure))

    def counted(self) -> "Health":
        return self._replace(passed=self.passed + (self.failure == Failure.NONE))

    def judging_growth(
        self, x: Float[Array, "looks states"], reference: Float[Array, "looks tracked"], stride: int
    ) -> "Health":
        """Note an explosion, from the state and the reference every `stride` samples.

        Only ratios count, so units do not. A state that is merely large, or that grows as a power
        of time, is no explosion.
        """
        # Behind the barrier a sweep leaves this work out of the loop, where every step would pay.
        x, reference = lax.optimization_barrier(lax.stop_gradient((x, reference)))
        sizes = abs(x).max(1, initial=0)
        given = jnp.maximum(sizes[0], abs(reference).max(initial=0))
        scale = jnp.where(given > 0, given, sizes[(sizes > 0).argmax()])
        early, late, last = (sizes[: 1 + (len(x) - 1) * part // 8].max() for part in (6, 7, 8))
        is_growing = (last > _STILL_GROWING * late) & (late > _STILL_GROWING * early)
        is_certain = (given > 0) & (last / _BEYOND_DOUBT > given) & (last > _STILL_GROWING * early)
        is_beyond = sizes / _EXPLOSION > scale
        has_exploded = (
            (last / _EXPLOSION > scale) & (is_growing | is_certain) & (self.failure == Failure.NONE)
        )
        when = jnp.where(has_exploded, stride * is_beyond.argmax(), self.passed)
        return Health(self.noting(Failure.EXPLODED, has_exploded).failure, when.astype(jnp.int32))
