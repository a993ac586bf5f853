"""The linear-quadratic regulator."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..core.controller import ContinuousController
from ..core.part import Vector, concrete
from ..core.plant import Plant
from ..core.sample import Sample
from .riccati import continuous_gain, discrete_gain, held


class LQR(ContinuousController):
    """Optimal state feedback for `model`, linearised at the equilibrium (`x_eq`, `u_eq`).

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
        if not isinstance(self.model, Plant):
            raise TypeError(f"The model of LQR must be a plant, not {type(self.model).__name__}.")
        x, u = self._equilibrium()
        if x.shape != jnp.shape(self.model.x0):
            raise ValueError(
                f"LQR.x_eq has shape {x.shape}, but the model has {self.model.x0.shape}."
            )
        Q, R = (
            concrete(as_matrix(self.Q, len(x), "LQR.Q")),
            concrete(as_matrix(self.R, len(u), "LQR.R")),
        )
        if Q is not None and not np.linalg.eigvalsh(Q)[0] >= -1e-6 * abs(Q).max():
            raise ValueError("LQR.Q must be positive semidefinite.")
        if R is not None and not np.linalg.eigvalsh(R)[0] > 0:
            raise ValueError("LQR.R must be positive definite.")

    def gain(self, dt: float | None = None) -> Float[Array, "inputs states"]:
        """The K of u = −K x: for samples every `dt`, or else for continuous time."""
        A, B = self._linearised()
        Q, R = as_matrix(self.Q, len(A), "LQR.Q"), as_matrix(self.R, B.shape[1], "LQR.R")
        return continuous_gain(A, B, Q, R) if dt is None else discrete_gain(*held(A, B, dt), Q, R)

    def output(self, state: None, sample: Sample) -> Float[Array, " inputs"]:
        return self._control(self.gain(), sample)

    def step(self, state: None, sample: Sample) -> tuple[Float[Array, " inputs"], None]:
        return self._control(self.gain(sample.dt), sample), None

    def _control(self, gain: Array, sample: Sample) -> Float[Array, " inputs"]:
        (x, u), (A, B), tracked = self._equilibrium(), self._linearised(), len(sample.reference())
        if sample.y.shape != x.shape:
            raise ValueError(
                f"LQR needs all {len(x)} states, but the output has shape {sample.y.shape}."
            )
        # Each derivative of the reference adds the motion (x, u) that sustains the one before.
        system = jnp.block([[A, B], [jnp.eye(tracked, len(x) + len(u))]])
        inverse, offset = jnp.linalg.pinv(system), x[:tracked]
        motion = inverse[:, len(x) :]
        for order in range(3):
            wanted = motion @ (sample.reference(order) - (offset if order == 0 else 0))
            x, u, motion = (
                x + wanted[: len(x)],
                u + wanted[len(x) :],
                inverse[:, : len(x)] @ motion[: len(x)],
            )
        return u + gain @ (x - sample.y)

    def _equilibrium(self) -> tuple[Array, Array]:
        x = jnp.zeros_like(self.model.x0) if self.x_eq is None else self.x_eq
        inputs = self.model.inputs or (1 if np.ndim(self.R) == 0 else len(self.R))
        return x, jnp.zeros(inputs) if self.u_eq is None else self.u_eq

    def _linearised(self) -> tuple[Array, Array]:
        def field(x: Array, u: Array) -> Array:
            return jnp.asarray(self.model.vector_field(jnp.zeros(()), x, u))

        return jax.jacfwd(field, (0, 1))(*self._equilibrium())


def as_matrix(weight: Any, size: int, label: str) -> Float[Array, "{size} {size}"]:
    """A symmetric weight, from a matrix, a diagonal or one number."""
    if jnp.shape(weight) not in ((), (size,), (size, size)):
        raise ValueError(f"{label} has shape {jnp.shape(weight)}, but it weighs {size} channel(s).")
    return (weight + weight.T) / 2 if jnp.ndim(weight) == 2 else weight * jnp.eye(size)
