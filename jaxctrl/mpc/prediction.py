"""What a linear model predicts for moves that are a Laguerre expansion, and what that costs."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..core.numbers import root
from ..core.spectrum import log_radius
from ..linear.riccati import cost_root
from ..linear.state_space import StateSpace

# An unstable model is only predicted until it has grown this much. More would cost all digits.
_MOST_GROWTH = 100.0
# The cost after the horizon covers 2ⁿ samples. It must end, as some errors can never be removed.
_TAIL_DOUBLINGS = 12


class Cost(NamedTuple):
    """½ ‖`factor` η + `pull` x‖², with an upper triangular `factor`."""

    factor: Float[Array, "variables variables"]
    pull: Float[Array, "variables augmented"]


class Prediction(NamedTuple):
    """The model in the state x = (Δx, y), and its future outputs as `free` x + `forced` η."""

    A: Float[Array, "augmented augmented"]
    B: Float[Array, "augmented inputs"]
    moves: Float[Array, "horizon inputs variables"]
    free: Float[Array, "horizon outputs augmented"]
    forced: Float[Array, "horizon outputs variables"]
    is_predicted: Float[Array, " horizon"]
    """Where it is not, the last prediction is repeated."""
    last: Float[Array, "augmented variables+augmented"]
    """The last state, from (η, x)."""

    @classmethod
    def of(
        cls, model: StateSpace, functions: Float[Array, "horizon order"], stops_early: bool
    ) -> "Prediction":
        (states, inputs), outputs = model.B.shape, len(model.C)
        A = jnp.block(
            [[model.A, jnp.zeros((states, outputs))], [model.C @ model.A, jnp.eye(outputs)]]
        )
        B = jnp.vstack([model.B, model.C @ model.B])
        horizon, variables = len(functions), inputs * functions.shape[1]
        moves = jnp.einsum("ij,mn->mijn", jnp.eye(inputs), functions).reshape(horizon, inputs, -1)
        growth = jnp.arange(horizon) * (log_radius(model.A) if stops_early else 0.0)
        is_predicted = growth < jnp.log(_MOST_GROWTH)

        def advance(state: Array, sample: tuple[Array, Array]) -> tuple[Array, Array]:
            move, goes_on = sample
            pushed = jnp.pad(B @ move, ((0, 0), (0, len(A))))
            state = jnp.where(goes_on, A @ state + pushed, state)
            return state, state[states:]

        start = jnp.eye(len(A), variables + len(A), variables)
        last, rows = lax.scan(advance, start, (moves, is_predicted))
        return cls(A, B, moves, rows[..., variables:], rows[..., :variables], is_predicted, last)

    @property
    def output_scales(self) -> Float[Array, " outputs"]:
        """The most that a unit step of the inputs does to each output within the horizon."""
        return lengths(abs(self.free @ self.B).max(axis=0))

    def cost(self, Q: Float[Array, " tracked"], R: Float[Array, " inputs"], has_tail: bool) -> Cost:
        """By a QR factorisation, as the normal equations of an integrator lose all of float32."""
        variables, states = self.moves.shape[2], len(self.A)
        errors = jnp.concatenate([self.forced, self.free], axis=2)[:, : len(Q)]
        # The tail starts with the last prediction's own error.
        counts = jnp.append(self.is_predicted[1:], not has_tail)
        errors = root(Q)[:, None] * errors * counts[:, None, None]
        effort = jnp.repeat(jnp.sqrt(R), variables // len(R))
        # The largest rows come first, which keeps the digits of the small ones.
        blocks = [
            self._tail(Q, R) @ self.last if has_tail else jnp.zeros((0, variables + states)),
            errors[::-1].reshape(-1, variables + states),
            jnp.pad(jnp.diag(effort), ((0, 0), (0, states))),
        ]
        forced, free = jnp.split(jnp.vstack(blocks), [variables], axis=1)
        orthonormal, factor = jnp.linalg.qr(forced)
        return Cost(factor, orthonormal.T @ free)

    def observer(self, noise: Float[Array, ""]) -> Float[Array, "augmented outputs"]:
        """The steady Kalman gain for disturbances that wander at the inputs and at the outputs."""
        C, scales = self._C, self.output_scales
        wander = jnp.vstack([self.B.T, 0.01 * scales[:, None] * C])
        E = cost_root(self.A.T, C.T / (noise * scales), wander)
        seen = E @ C.T
        return jnp.linalg.solve(seen.T @ seen + jnp.diag((noise * scales) ** 2), seen.T @ E).T

    @property
    def _C(self) -> Float[Array, "outputs augmented"]:
        _, outputs, states = self.free.shape
        return jnp.eye(outputs, states, states - outputs)

    def _tail(self, Q: Array, R: Array) -> Float[Array, "augmented augmented"]:
        """A square root of what the best moves without limits cost from the last state on."""
        weighted = root(Q)[:, None] * self._C[: len(Q)]
        return cost_root(self.A, self.B / jnp.sqrt(R), weighted, _TAIL_DOUBLINGS)


def lengths(rows: Array) -> Array:
    """The norm of each row, or 1 in place of 0."""
    squares = jnp.sum(rows**2, axis=-1)
    return jnp.sqrt(jnp.where(squares > 1e-30, squares, 1))
