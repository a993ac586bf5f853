"""RBF adaptive control where g is unknown as well."""

import dataclasses
from typing import TYPE_CHECKING, Any, cast

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..controllers.linearising import require_hurwitz, tracking
from ..core.numbers import concrete, norm
from ..core.part import PerChannel, Scalar
from ..core.sample import Sample
from .adaptive import Adaptive, Inputs, Memory
from .basis import GaussianBasis
from .laws import Features, GradientLaw, Law, Lesson
from .modifications import EModification, SigmaModification


def _leaky(F: float) -> Any:
    return eqx.field(default_factory=lambda: GradientLaw(F, [SigmaModification(0.005)]))


class LearnsGain(Adaptive):
    """Estimates g as ĝ = P̂ᵀψ at the rate `G`, from `g0`. The law's leak pulls it back there."""

    if TYPE_CHECKING:  # A checker takes an abstract field for an argument of `__init__`.
        Lambda = cast(Any, ...)
        g0 = cast(Any, ...)
    else:
        Lambda: eqx.AbstractVar[Any]
        g0: eqx.AbstractVar[Any]

    def validate(self) -> None:
        self.require_positive("g_low")
        self.require_positive("G", or_zero=True)

    def lesson(self, sample: Sample) -> Lesson:
        return Lesson(self.basis(sample.y), tracking(self.Lambda, sample).r, None, sample)

    def gain_features(self, sample: Sample) -> Features:
        return dataclasses.replace(self.basis, normalised=True)(sample.y)

    def signals(self, state: Memory, sample: Sample) -> dict[str, Array]:
        gain = jnp.tensordot(self.gain_features(sample), state.gain, 1)
        return super().signals(state, sample) | {"g": gain}

    def frozen_gain(self, gain: Array) -> dict[str, Any]:
        return {"g0": gain, "G": 0.0}


class RBFUnknownGain(LearnsGain):
    """u = (v − Ŵᵀφ) / ĝ for one input, knowing only that g ≥ `g_low` > 0.

    ψ is the normalised basis and each of its weights is held at `g_low` or more, so ĝ is too.
    They follow dP̂/dt = −G ψ u r from `g0`, which defaults to twice `g_low`. `"g"` can be recorded.

    With `lecture=True`, ψ is the basis as given, adaptation only stops while ĝ ≤ g_low and u r > 0,
    and the input gains the term |ĝ u| sgn(r) / g_low. That chatters, and ĝ can fall below `g_low`.
    """

    basis: GaussianBasis
    Kv: PerChannel
    Lambda: Any
    g_low: Scalar
    G: Scalar = 5.0
    g0: Any = None
    law: Law = _leaky(50)
    lecture: bool = eqx.field(static=True, default=False)

    def validate(self) -> None:
        require_hurwitz(self.Lambda, self.basis.centres.shape[1], 1)
        start, low = concrete(self._start), concrete(self.g_low)
        if not self.lecture and start is not None and low is not None and np.any(start < low):
            raise ValueError(f"g0 must be at least g_low = {low}, but it is {start}.")

    def gain_features(self, sample: Sample) -> Features:
        return self.basis(sample.y) if self.lecture else super().gain_features(sample)

    def first_gain(self, sample: Sample) -> Features:
        if len(sample.reference()) != 1:
            raise ValueError("RBFUnknownGain is for one input. Use RBFPassivity or RBFRegularised.")
        psi = self.gain_features(sample)
        return jnp.full(
            psi.shape, self._start / (psi.sum() if self.lecture and not self._start.ndim else 1)
        )

    def control(self, estimate: Array, gain: Features, sample: Sample) -> tuple[Inputs, Features]:
        r, drift = tracking(self.Lambda, sample)
        psi = self.gain_features(sample)
        g = gain @ psi
        u = (self.Kv * r + drift - estimate) / g
        rate = -self.G * (psi * u * r + self.law.leak(gain - self._start, r))
        if self.lecture:
            is_stopped = (g <= self.g_low) & (u * r > 0)
            return u + abs(g * u) / self.g_low * jnp.sign(r), jnp.where(is_stopped, 0, rate)
        return u, jnp.where((gain <= self.g_low) & (rate < 0), 0, rate)

    def next_gain(self, gain: Features, rate: Features, sample: Sample) -> Features:
        gain = super().next_gain(gain, rate, sample)
        return gain if self.lecture else jnp.maximum(gain, self.g_low)

    @property
    def _start(self) -> Array:
        return 2 * self.g_low if self.g0 is None else self.g0


class RBFRegularised(LearnsGain):
    """For a square g whose symmetric part is at least `g_low` I, and is otherwise unknown.

        y = (ε I + ĝ ĝᵀ)⁻¹ (v − Ŵᵀφ)        u_c = ĝᵀ y        dP̂/dt = −G ψ ⊗ r u_cᵀ
        u = u_c + r ‖r‖ (ε_f + ε_g ‖u_c‖ + ε ‖y‖) / (g_low ‖r‖² + δ)

    The inverse exists even where ĝ is singular, and the second term covers what it leaves out.
    `epsilon_f` and `epsilon_g` bound the errors of the best approximations of f and g. `g0` is a
    multiple of the identity, or a matrix. `"g"` can be recorded.
    """

    basis: GaussianBasis
    Kv: PerChannel
    Lambda: PerChannel
    g_low: Scalar
    G: Scalar = 0.1
    g0: Any = 1.0
    law: Law = _leaky(200)
    epsilon: Scalar = 0.1
    delta: Scalar = 0.01
    epsilon_f: Scalar = 1.0
    epsilon_g: Scalar = 0.1

    def validate(self) -> None:
        self.require_positive("epsilon", "delta")
        require_hurwitz(self.Lambda, 2, self.Lambda.size)

    def first_gain(self, sample: Sample) -> Float[Array, "neurons tracked tracked"]:
        size = len(sample.reference())
        start = self.g0 if self.g0.ndim > 1 else self.g0 * jnp.eye(size)
        return jnp.broadcast_to(start, (len(self.basis.centres), size, size))

    def control(self, estimate: Array, gain: Array, sample: Sample) -> tuple[Inputs, Array]:
        r, drift = tracking(self.Lambda, sample)
        psi = self.gain_features(sample)
        g = jnp.tensordot(psi, gain, 1)
        y = jnp.linalg.solve(
            self.epsilon * jnp.eye(len(g)) + g @ g.T, self.Kv * r + drift - estimate
        )
        u = g.T @ y
        bound = self.epsilon_f + self.epsilon_g * norm(u) + self.epsilon * norm(y)
        pull = psi[:, None, None] * jnp.outer(r, u) + self.law.leak(
            gain - self.first_gain(sample), r
        )
        return u + r * norm(r) * bound / (self.g_low * (r @ r) + self.delta), -self.G * pull


class RBFPassivity(Adaptive):
    """u = Ŵᵀp + K r for a mechanical plant, with neither its mass matrix nor an inverse.

    p = φ(q) ⊗ [1, s q̈_r, s q̇ ⊗ q̇_r], where q̇_r = q̇_ref + Λe and s is `scale`. So the `basis` takes
    the positions only, and the network learns M(q), the Coriolis forces and gravity.
    """

    basis: GaussianBasis
    K: PerChannel
    Lambda: PerChannel
    law: Law = eqx.field(default_factory=lambda: GradientLaw(500, [EModification(1e-3)]))
    scale: Scalar = 0.1

    def validate(self) -> None:
        require_hurwitz(self.Lambda, 2, self.Lambda.size)

    def lesson(self, sample: Sample) -> Lesson:
        q, dq = sample.measured(2)
        r, ddq_r = tracking(self.Lambda, sample)
        rates = jnp.concatenate(
            [jnp.ones(1), self.scale * ddq_r, self.scale * jnp.outer(dq, dq + r).ravel()]
        )
        # The estimate is added to the input here, not taken from it, so the error changes sign.
        return Lesson(jnp.outer(rates, self.basis(q)).ravel(), -r, None, sample)

    def control(self, estimate: Array, gain: None, sample: Sample) -> tuple[Inputs, None]:
        return estimate + self.K * tracking(self.Lambda, sample).r, None

    def signals(self, state: Memory, sample: Sample) -> dict[str, Array]:
        return super().signals(state, sample) | {"r": tracking(self.Lambda, sample).r}
