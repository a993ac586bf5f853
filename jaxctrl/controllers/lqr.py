"""The linear-quadratic regulator."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..compiler import in_64_bits
from ..core.channels import names_of
from ..core.controller import ContinuousController
from ..core.dynamics import output_of
from ..core.numbers import in_full_precision
from ..core.part import Vector
from ..core.plant import DiscretePlant, Plant
from ..core.sample import Sample
from ..linear.equilibrium import Equilibrium, drift, equilibrium, input_count
from ..linear.operating_point import checked
from ..linear.riccati import continuous_gain, discrete_gain
from ..linear.state_space import held, state_space
from ..linear.weights import as_matrix, require_definite


class LQR(ContinuousController):
    """Optimal state feedback for `model`, linearised at the equilibrium (`x_eq`, `u_eq`).

    `x_eq` defaults to zero, and `u_eq` to the input that holds it, such as the thrust to hover.
    `Q` and `R` are matrices, diagonals or single numbers, and can be tuned. A sampled loop gets
    the optimal gain for its `dt`. It needs the whole state, measured or `Observed`.
    The reference and its first two derivatives are fed forward.
    """

    model: Plant
    Q: Any = 1.0
    R: Any = 1.0
    x_eq: Vector | None = None
    u_eq: Vector | None = None

    def validate(self) -> None:
        inputs = input_count(self.model, self.u_eq)
        Q = require_definite(as_matrix(self.Q, jnp.size(self.model.x0), "LQR.Q"), "LQR.Q", True)
        R = require_definite(as_matrix(self.R, inputs, "LQR.R"), "LQR.R")
        local = checked(self.model, self.x_eq, self.u_eq, "LQR")
        if local is not None and Q is not None:
            lost = np.flatnonzero(~local.is_steered & (Q.diagonal() > 0))
            rates = np.linalg.eigvals(local.system.A[np.ix_(lost, lost)])
            if np.any(rates.real >= -1e-6 * np.linalg.norm(rates)):
                raise ValueError(
                    f"Where LQR linearises its model, no input reaches the states {lost}, and "
                    "they do not settle by themselves. Choose another `x_eq`, or set their Q to 0."
                )
        if local is not None and Q is not None and R is not None:
            _require_stabilisable(
                local.system.A,
                local.system.B,
                Q,
                isinstance(self.model, DiscretePlant) and self.model.dt,
            )

    def gain(self, dt: float | None = None) -> Float[Array, "inputs states"]:
        """The K of u = −K x: for samples every `dt`, or else for continuous time."""
        dt = self.model.dt if dt is None and isinstance(self.model, DiscretePlant) else dt
        return self._design(dt).gain

    def output(self, state: None, sample: Sample) -> Float[Array, " inputs"]:
        return self._design(None).control(sample)

    def step(self, state: None, sample: Sample) -> tuple[Float[Array, " inputs"], None]:
        return self._design(sample.dt).control(sample), None

    @eqx.filter_jit
    @in_full_precision
    def _design(self, dt: float | None) -> "_Design":
        point = equilibrium(self.model, self.x_eq, self.u_eq)
        A, B, C, _ = state_space(self.model, *point)
        Q, R = as_matrix(self.Q, len(A), "LQR.Q"), as_matrix(self.R, B.shape[1], "LQR.R")
        if is_discrete := isinstance(self.model, DiscretePlant):
            self.model.require_dt(dt or self.model.dt)

        def optimal(A: Array, B: Array, Q: Array, R: Array) -> Array:
            if dt is None:
                return continuous_gain(A, B, Q, R)
            sampled = (jnp.eye(len(A)) + dt * A, dt * B) if is_discrete else held(A, B, dt)
            return discrete_gain(*sampled, Q, R)

        gain = in_64_bits(optimal, A, B, Q, R)
        weights = jnp.where(Q.diagonal() > 0, Q.diagonal(), 1), R.diagonal()
        rate = drift(self.model, *point)
        y = output_of(self.model, jnp.zeros(()), *point)
        return _Design(point, y, C, rate, gain, B @ gain - A, B, *map(jnp.sqrt, weights))


class _Design(NamedTuple):
    """With u = v − K x, the deviations from `point` follow ẋ = `drift` − `decay` x + B v."""

    point: Equilibrium
    y: Float[Array, " outputs"]
    C: Float[Array, "outputs states"]
    drift: Float[Array, " states"]
    gain: Float[Array, "inputs states"]
    decay: Float[Array, "states states"]
    B: Float[Array, "states inputs"]
    state_weights: Float[Array, " states"]
    input_weights: Float[Array, " inputs"]

    def control(self, sample: Sample) -> Float[Array, " inputs"]:
        (x, u), tracked = self.point, len(sample.reference())
        if sample.y.shape != x.shape:
            raise ValueError(
                f"LQR needs all {len(x)} states, but the output has shape {sample.y.shape}. "
                "`Observed(controller, Kalman(...))` estimates them."
            )
        if set(names := names_of(sample.tracked)) <= set(names_of(sample.channels)):
            C = np.eye(len(x))[sample.positions(names)]
            y = C @ x
        else:  # An observer has replaced the output by the state.
            C, y = self.C[:tracked], self.y[:tracked]
        # The closed loop has a steady state even where the plant has none. The weights take the
        # units out of it, so that the pseudo-inverse drops no channel for being small.
        settled = jnp.linalg.inv(self.decay)
        settled = jnp.where(jnp.isfinite(settled).all(), settled, jnp.linalg.pinv(self.decay))
        steady, rows = settled @ self.B, 1 / (abs(C) @ (1 / self.state_weights))
        scaled = rows[:, None] * (C @ steady) / self.input_weights
        inverse = jnp.linalg.pinv(scaled) * rows / self.input_weights[:, None]

        # Each derivative of the reference adds the motion that sustains the one before.
        offset = sample.reference() - y - C @ settled @ self.drift
        push, motion = inverse @ offset, steady @ inverse
        for order in (1, 2):
            lag = settled @ motion
            share = inverse @ C @ lag
            push, motion = push + share @ sample.reference(order), steady @ share - lag
        return u + push - self.gain @ (sample.y - x)


def _require_stabilisable(A: Any, B: Any, Q: np.ndarray, dt: float) -> None:
    """Hautus's test, on the modes that grow. A and B are rates, over `dt` for a discrete plant."""
    from scipy.linalg import matrix_balance

    rounding = 100 * np.finfo(A.dtype).eps
    A, (units, _) = matrix_balance(np.asarray(A, float), permute=False, separate=True)
    B = np.asarray(B, float) / units[:, None]
    size = np.linalg.norm(A) or 1
    pushed = size * B / np.maximum(np.linalg.norm(B, axis=0), 1e-300)
    for pole in np.linalg.eigvals(A):
        growth = (abs(1 + dt * pole) - 1) / dt if dt else pole.real
        pencil = np.c_[A - pole * np.eye(len(A)), pushed]
        pencil /= np.maximum(np.linalg.norm(pencil, axis=1, keepdims=True), 1e-300)
        directions, values, _ = np.linalg.svd(pencil)
        is_weighted = Q.diagonal()[abs(directions[:, -1]) > 1e-6].any()
        if growth > rounding**0.5 * size and values[-1] < rounding and is_weighted:
            raise ValueError(
                f"LQR cannot stabilise its model: no input acts on the mode that grows at "
                f"{growth:.4g} per second. Add an input, or choose another `x_eq`."
            )
