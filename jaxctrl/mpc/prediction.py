"""What a linear model predicts for moves that are an orthonormal expansion, and what that costs.

The moves Δu(k + m) = L(m)ᵀη are the free response of a small linear system. So the coefficients η,
the model's state x and the disturbances' increments d form one state, z = (η, x, d), with no input.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from ..core.numbers import root
from ..core.spectrum import Square
from ..laguerre.discrete import cascade
from ..linear.riccati import joint_root
from .increments import Increments, later, summed_root


class Weighting(NamedTuple):
    errors: Float[Array, "tracked augmented"]
    """The rows that give the tracked outputs, each times the root of its Q."""
    moves: Float[Array, " moved"]
    """The root of each R."""

    @classmethod
    def of(cls, system: Increments, tracked: list[int], Q: Array, R: Array) -> "Weighting":
        return cls(root(Q)[:, None] * system.C[np.array(tracked)], jnp.sqrt(R))


class Cost(NamedTuple):
    """½ ‖`factor` η + `pull` (x, d)‖², with an upper triangular `factor`."""

    factor: Float[Array, "variables variables"]
    pull: Float[Array, "variables known"]


class Prediction(NamedTuple):
    """z ← `A` z, in which the present move is `move` η."""

    A: Square
    move: Float[Array, "moved variables"]

    @classmethod
    def of(
        cls, system: Increments, moved: list[int], poles: Float[Array, " order"]
    ) -> "Prediction":
        shift, start = cascade(poles)
        others = [i for i in range(system.B.shape[1]) if i not in moved]
        move = jnp.kron(jnp.eye(len(moved)), start)
        B, disturbing = (system.B[:, np.array(x, int)] for x in (moved, others))
        rest = len(system.A) + len(others)
        rows = [
            jnp.pad(jnp.kron(jnp.eye(len(moved)), shift.T), ((0, 0), (0, rest))),
            jnp.hstack([B @ move, system.A, disturbing]),
            jnp.zeros((len(others), move.shape[1] + rest)),
        ]
        return cls(jnp.vstack(rows), move)

    @property
    def variables(self) -> int:
        return self.move.shape[1]

    def of_z(self, rows: Float[Array, "*rows augmented"]) -> Float[Array, "*rows z"]:
        """Rows that act on x, as rows that act on z."""
        after = len(self.A) - self.variables - rows.shape[-1]
        return jnp.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(self.variables, after)])

    def cost(self, weights: Weighting, tail: Square | None, horizon: Array, bits: int) -> Cost:
        """By QR factorisations, as the normal equations of an integrator lose all of float32."""
        errors, count = self.of_z(weights.errors), self.variables
        # The tail starts with the last prediction's own error.
        within, power = summed_root(errors @ self.A, self.A, horizon - 1, bits)
        last = (errors if tail is None else self.of_z(tail)) @ self.A @ power
        effort = jnp.repeat(weights.moves, count // len(weights.moves))
        # The largest rows come first, which keeps the digits of the small ones.
        blocks = jnp.vstack([last, within, effort[:, None] * jnp.eye(count, len(self.A))])
        orthonormal, factor = jnp.linalg.qr(blocks[:, :count])
        return Cost(factor, orthonormal.T @ blocks[:, count:])

    def gain(self, cost: Cost) -> Float[Array, "moved known"]:
        return self.move @ solve_triangular(cost.factor, cost.pull)

    def outputs(self, C: Array, times: Int[Array, "checks outputs"], bits: int) -> Array:
        """The rows that give each output from z, at its own times."""
        return later(self.of_z(C), self.A, times, bits)

    def moves(self, times: Int[Array, " checks"], bits: int) -> tuple[Array, Array]:
        """The rows that give from η the move at each time, and the sum of the moves until then."""
        moved, count = self.move.shape
        shift = self.A[:count, :count]
        A = jnp.block([[shift, jnp.zeros((count, moved))], [self.move, jnp.eye(moved)]])
        rows = jnp.vstack([jnp.pad(self.move, ((0, 0), (0, moved))), A[count:]])
        rows = later(rows, A, jnp.broadcast_to(times[:, None], (len(times), 2 * moved)), bits)
        return rows[:, :moved, :count], rows[:, moved:, :count]


def is_near_optimal(
    system: Increments,
    moved: list[int],
    weights: Weighting,
    gain: Array,
    tail: Square,
    doublings: int,
) -> Bool[Array, ""]:
    """Whether steps of set-points and loads cost little more under a gain than they must."""
    B, gain = system.B[:, np.array(moved)], gain[:, : len(system.A)]
    E, closed = joint_root(weights.errors, weights.moves[:, None] * gain), system.A - B @ gain

    def doubled(_: Array, state: tuple[Square, Square]) -> tuple[Square, Square]:
        return joint_root(state[0] @ state[1], state[0]), state[1] @ state[1]

    E = lax.fori_loop(0, doublings, doubled, lax.stop_gradient((E, closed)))[0]
    starts = jnp.hstack([weights.errors.T, B])
    return (((E @ starts) ** 2).sum(0) <= 1.3 * ((tail @ starts) ** 2).sum(0)).all()
