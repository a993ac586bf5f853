"""Model-reference adaptive control."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..core.channels import listed, names_of
from ..core.dynamics import Inputs, States
from ..core.numbers import concrete, in_full_precision
from ..core.plant import DiscretePlant, Plant
from ..core.sample import Sample
from ..linear.equilibrium import input_count
from ..linear.riccati import lyapunov
from ..linear.state_space import held, state_space
from ..linear.weights import as_matrix, require_definite
from .adaptive import Adaptive, AdaptiveState, features_of
from .laws import Law, Lesson


class _Nominal(NamedTuple):
    A: Float[Array, "states states"]
    B: Float[Array, "states inputs"]
    K: Float[Array, "inputs states"]
    P: Float[Array, "states states"]


class MRAC(Adaptive):
    """u = −K x + K_r r − Ŵᵀφ(x), for a plant dx/dt = A x + B (u + Δ(x)) whose Δ is unknown.

    E. Lavretsky and K. Wise, "Robust and Adaptive Control", Springer 2013, chapter 11. A and B are
    those of `model` at zero. The state should follow the reference model dx_m/dt = (A − B K) x_m +
    B K_r r, which can be recorded as `"model"`. K_r makes it settle on a constant reference r. With
    `anti_windup`, what a limit cuts from the input is cut from the reference model too.

    Attributes:
        basis: A `GaussianBasis`, or any function of the state.
        K: The nominal gain, such as `LQR(model).gain()`.
        law: Any law, with its modifications. It learns from BᵀP (x_m − x).
        Q: That of (A − B K)ᵀP + P (A − B K) = −Q: a matrix, a diagonal or one number.
    """

    model: Plant
    basis: Any
    K: Any
    law: Law
    Q: Any = 1.0

    def validate(self) -> None:
        if not isinstance(self.model, Plant) or isinstance(self.model, DiscretePlant):
            raise TypeError(f"MRAC needs a continuous model, not {type(self.model).__name__}.")
        shape = input_count(self.model), jnp.size(self.model.x0)
        if jnp.atleast_2d(self.K).shape != shape:
            raise ValueError(f"MRAC.K must have shape {shape}, not {jnp.shape(self.K)}.")
        require_definite(as_matrix(self.Q, shape[1], "MRAC.Q"), "MRAC.Q")
        A, B, K, _ = self._nominal()
        if (known := concrete(A - B @ K)) is not None and np.linalg.eigvals(known).real.max() >= 0:
            raise ValueError("MRAC.K does not stabilise the model, so there is nothing to follow.")

    def first_gain(self, sample: Sample) -> States:
        if len(sample.y) != jnp.size(self.model.x0):
            raise ValueError(f"MRAC needs the whole state, but it sees {listed(sample.channels)}.")
        return sample.y

    def lesson(self, gain: States, sample: Sample) -> Lesson:
        (A, B, _, P), x = self._nominal(), sample.y
        matched, r = jnp.linalg.pinv(B), (B.T @ P) @ (gain - x)
        features = features_of(self.basis, x)
        return Lesson(features, r, jnp.eye(len(r)), sample, matched @ x, (matched @ A) @ x)

    def control(self, estimate: Array, gain: States, sample: Sample) -> tuple[Inputs, States]:
        A, B, K, _ = self._nominal()
        C = np.eye(len(A))[sample.positions(names_of(sample.tracked))]
        pushed = jnp.linalg.pinv(C @ jnp.linalg.solve(B @ K - A, B)) @ sample.reference()
        return pushed - K @ sample.y - estimate, A @ gain + B @ (pushed - K @ gain)

    def next_gain(self, gain: States, rate: States, sample: Sample) -> States:
        # The model's input is held as the plant's is, so a plant without a Δ follows it exactly.
        return gain + held(self._nominal().A, jnp.eye(len(gain)), sample.dt)[1] @ rate

    def within_limits(self, lesson: Lesson, rate: Any) -> tuple[Lesson, Any]:
        if rate is None or not (self.anti_windup and lesson.sample.is_limited):
            return lesson, rate
        return lesson, rate + self._nominal().B @ lesson.sample.cut

    def signals(self, state: AdaptiveState, sample: Sample) -> dict[str, Array]:
        return super().signals(state, sample) | {"model": state.gain}

    def _nominal(self) -> _Nominal:
        return _designed(self.model, jnp.atleast_2d(self.K), self.Q)


@eqx.filter_jit
@in_full_precision
def _designed(model: Plant, K: Array, Q: Any) -> _Nominal:
    A, B, _, _ = state_space(model, jnp.zeros(K.shape[1]), jnp.zeros(len(K)))
    return _Nominal(A, B, K, lyapunov(A - B @ K, as_matrix(Q, len(A), "MRAC.Q")))
