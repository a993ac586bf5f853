"""The linear-quadratic regulator."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..core.controller import ContinuousController
from ..core.equilibrium import drift, equilibrium, sizes
from ..core.numbers import concrete
from ..core.part import Vector
from ..core.plant import DiscretePlant, Plant
from ..core.sample import Sample
from ..core.state_space import state_space
from .riccati import continuous_gain, discrete_gain


class LQR(ContinuousController):
    """Optimal state feedback for `model`, linearised at the equilibrium (`x_eq`, `u_eq`).

    `x_eq` defaults to zero, and `u_eq` to the input that holds it, such as the thrust to hover.
    `Q` and `R` are matrices, diagonals or single numbers, and can be tuned. A sampled loop gets
    the optimal gain for its `dt`. The plant must output its whole state, whose leading channels
    follow the reference; the reference and its first two derivatives are fed forward.
    """

    model: Plant
    Q: Any = 1.0
    R: Any = 1.0
    x_eq: Vector | None = None
    u_eq: Vector | None = None

    def validate(self) -> None:
        states, inputs = sizes(*self._point)
        Q = concrete(as_matrix(self.Q, states, "LQR.Q"))
        R = concrete(as_matrix(self.R, inputs, "LQR.R"))
        if Q is not None and not np.linalg.eigvalsh(Q)[0] >= -1e-6 * abs(Q).max():
            raise ValueError("LQR.Q must be positive semidefinite.")
        if R is not None and not np.linalg.eigvalsh(R)[0] > 0:
            raise ValueError("LQR.R must be positive definite.")

    def gain(self, dt: float | None = None) -> Float[Array, "inputs states"]:
        """The K of u = −K x: for samples every `dt`, or else for continuous time."""
        A, B, _ = state_space(self.model, *equilibrium(*self._point), dt)
        Q = as_matrix(self.Q, len(A), "LQR.Q")
        R = as_matrix(self.R, B.shape[1], "LQR.R")
        return (continuous_gain if dt is None else discrete_gain)(A, B, Q, R)

    def output(self, state: None, sample: Sample) -> Float[Array, " inputs"]:
        return self._control(self.gain(), sample)

    def step(self, state: None, sample: Sample) -> tuple[Float[Array, " inputs"], None]:
        return self._control(self.gain(sample.dt), sample), None

    def _control(self, gain: Array, sample: Sample) -> Float[Array, " inputs"]:
        x, u = equilibrium(*self._point)
        tracked = len(sample.reference())
        if sample.y.shape != x.shape:
            raise ValueError(
                f"LQR needs all {len(x)} states, but the output has shape {sample.y.shape}."
            )
        if isinstance(self.model, DiscretePlant):
            A, B, _ = state_space(self.model, x, u, sample.dt)
            A, B = (A - jnp.eye(len(A))) / sample.dt, B / sample.dt
        else:
            A, B, _ = state_space(self.model, x, u)
        # Each derivative of the reference adds the motion (x, u) that sustains the one before.
        inverse = jnp.linalg.pinv(jnp.block([[A, B], [jnp.eye(tracked, len(x) + len(u))]]))
        motion = inverse[:, len(x) :]
        wanted = jnp.append(x, u) - inverse[:, : len(x)] @ drift(self.model, x, u)
        for order in range(3):
            wanted += motion @ (sample.reference(order) - (0 if order else x[:tracked]))
            motion = inverse[:, : len(x)] @ motion[: len(x)]
        return wanted[len(x) :] + gain @ (wanted[: len(x)] - sample.y)

    @property
    def _point(self) -> tuple[Plant, Array | None, Array | None, int]:
        return self.model, self.x_eq, self.u_eq, len(self.R) if np.ndim(self.R) else 1


def as_matrix(weight: Any, size: int, label: str) -> Float[Array, "{size} {size}"]:
    """A symmetric weight, from a matrix, a diagonal or one number."""
    if jnp.shape(weight) not in ((), (size,), (size, size)):
        raise ValueError(f"{label} has shape {jnp.shape(weight)}, but it weighs {size} channel(s).")
    return (weight + weight.T) / 2 if jnp.ndim(weight) == 2 else weight * jnp.eye(size)
