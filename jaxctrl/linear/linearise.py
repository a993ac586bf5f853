"""Linear analysis of a plant or a whole loop, by autodiff."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Complex

from ..core.closures import up_to_date
from ..core.filter import Filter
from ..core.loop import Loop
from ..core.numbers import concrete, floats, in_full_precision
from ..core.part import partitioned
from ..core.paths import replace
from ..core.plant import DiscretePlant, Plant
from ..core.spectrum import eigenvalues
from ..core.trajectory import Trajectory
from ..core.wiring import Instant
from ..filters import Quantiser
from .equilibrium import equilibrium
from .invariance import is_invariant
from .margins import Margins, margins
from .state_space import StateSpace, state_space

# A sample number by which every part has got over its start.
_LATE = 1_000_003


@dataclasses.dataclass(frozen=True, repr=False)
class Linearisation:
    """A linear system (A, B, C), sampled every `dt` or else continuous.

    For a loop it is the loop gain L, broken at the plant's input, and `poles` are those of the
    closed loop.
    """

    A: Array
    B: Array
    C: Array
    dt: float | None
    is_loop: bool

    def __repr__(self) -> str:
        with np.printoptions(precision=4, suppress=True):
            return f"Linearisation(poles={self.poles}, dt={self.dt})"

    @property
    def poles(self) -> Complex[Array, " states"]:
        """The poles in 1/s, the least stable first. A sampled pole z counts as log(z) / dt."""
        feedback = self.B @ self.C if self.is_loop else 0
        if self.dt is None:
            poles = eigenvalues(self.A - feedback)
        else:
            # Poles crowd around z = 1, where only their distance from it keeps its digits.
            offsets = eigenvalues(self.A - jnp.eye(len(self.A)) - feedback)
            # The pole of a delay is infinitely fast, and its derivative would spoil the others'.
            offsets = jnp.where(offsets == -1, lax.stop_gradient(offsets), offsets)
            poles = lax.complex(jnp.log1p(offsets).real / self.dt, jnp.angle(1 + offsets) / self.dt)
        return poles[jnp.argsort(-poles.real)]

    @property
    def is_stable(self) -> Array:
        return self.poles[0].real < 0

    def response(self, omega: ArrayLike) -> Complex[np.ndarray, "frequencies outputs inputs"]:
        """The frequency response at `omega`, in rad/s."""
        A, B, C = (np.asarray(matrix, float) for matrix in (self.A, self.B, self.C))
        s = 1j * np.ravel(omega)
        points = s if self.dt is None else np.exp(s * self.dt)

        def at(point: complex) -> np.ndarray:
            try:
                return C @ np.linalg.solve(point * np.eye(len(A)) - A, B)
            except np.linalg.LinAlgError:
                return np.full((len(C), B.shape[1]), np.inf)  # On a pole.

        return np.stack(list(map(at, points)))

    def margins(self, channel: int = 0) -> Margins:
        """The smallest margins at one input of a loop, the others closed.

        They mean little unless the loop `is_stable`. A gain margin below 1 is how far the gain may
        fall.
        """
        if not self.is_loop or self.dt is None:
            raise TypeError("Margins belong to a loop. Linearise the Loop, not its plant.")
        A, B, C = (np.asarray(matrix, float) for matrix in (self.A, self.B, self.C))
        return margins(A, B, C, channel, self.dt)

    def to_control(self) -> Any:
        """The same system in python-control, for Bode and Nyquist plots and the rest."""
        import control

        return control.ss(
            *(np.asarray(matrix) for matrix in (self.A, self.B, self.C)), 0, self.dt or 0
        )


def linearise(
    system: Plant | Loop,
    x: ArrayLike | None = None,
    u: ArrayLike | None = None,
    *,
    after: Trajectory | None = None,
) -> Linearisation:
    """Linearise a plant at (`x`, `u`), or a loop at its start or where the run `after` ended.

    A plant's `x` defaults to its `x0`, and `u` to the input that comes nearest to holding it there.
    A loop's noise, disturbances and quantisers are left out.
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
                "whether it is stable. Linearise a loop at the law's own rate, or a `frozen` one."
            )
        if (known := concrete(cut)) is not None and known.any():
            raise ValueError(
                "The actuator is at a limit here, so the loop is open. Linearise at a steady "
                "state, such as `after` a run that has settled."
            )
        return Linearisation(*matrices, loop.dt, is_loop=True)
    if not isinstance(system, Plant):
        raise TypeError(f"linearise takes a plant or a Loop, not {type(system).__name__}.")
    state = jnp.atleast_1d(floats(system.x0 if x is None else x))
    point = equilibrium(system, state, None if u is None else jnp.atleast_1d(floats(u)))
    dt = system.dt if isinstance(system, DiscretePlant) else None
    return Linearisation(*state_space(system, *point, dt), dt, is_loop=False)


@eqx.filter_jit
@in_full_precision
def _broken_at_input(loop: Loop, after: Trajectory | None) -> tuple[StateSpace, Array, Array]:
    """The loop gain, what the limits cut from the input, and whether all samples are alike."""

    def is_left_out(stage: Filter) -> bool:
        return stage.is_disturbance or isinstance(stage, Quantiser)

    def calm(chain: Any, states: Any) -> tuple[Any, ...]:
        return tuple(x for stage, x in zip(chain, states, strict=True) if not is_left_out(stage))

    earlier, t = None, jnp.zeros(())
    if after is not None:
        after.require_dt(loop.dt)
        final, t = after.final, after.samples * loop.dt
        earlier = final._replace(
            sensor=calm(loop.sensor, final.sensor), actuator=calm(loop.actuator, final.actuator)
        )
    chains = {
        side: calm(getattr(loop, side), getattr(loop, side)) for side in ("sensor", "actuator")
    }
    now = Instant(replace(loop, chains), jnp.int32(_LATE), t, None)
    numbers, others = eqx.partition(first := now.initial_state(earlier), eqx.is_inexact_array)
    start, unravel = ravel_pytree(numbers)

    def sample(vector: Array, u: Any) -> tuple[tuple[Array, Array], Array]:
        state, row, _ = now.around(eqx.combine(unravel(vector), others), ())
        u = row["u"] if u is None else u
        # What the controller sees as applied is on the plant's side of the break.
        state = state._replace(
            x=now.advanced(state.x, u)[0], actuation=state.actuation._replace(applied=u)
        )
        following = ravel_pytree(eqx.filter(state, eqx.is_inexact_array))[0]
        return (following, row["u"]), state.actuation.cut

    (_, u), cut = sample(start, None)
    ((A, B), (C, _)), _ = jax.jacfwd(sample, (0, 1), has_aux=True)(start, u)
    # A part's state that never changes, such as an integral without a gain, is no mode of the loop.
    is_constant = (jnp.eye(len(A)) == A).all(1) & (B == 0).all(1)
    is_idle = is_constant & (jnp.arange(len(A)) >= len(numbers.x))
    # Under a transformation nothing can be refused, and NaN poles are not stable.
    is_steady = jnp.asarray(is_invariant(now, first))
    A = jnp.where(is_steady, jnp.where(is_idle[:, None], 0, A), jnp.nan)
    return StateSpace(A, B, -C), cut, is_steady
