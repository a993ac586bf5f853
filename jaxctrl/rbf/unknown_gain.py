"""RBF adaptive control where g is unknown as well."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..controllers.linearising import require_hurwitz, state_of, tracking
from ..core.numbers import concrete, norm
from ..core.part import Derived, PerChannel, Scalar
from ..core.sample import Sample
from .adaptive import Adaptive, AdaptiveState, Inputs
from .basis import GaussianBasis
from .laws import Features, GradientLaw, Law, Lesson
from .modifications import EModification, SigmaModification

# The numbers in the defaults have no unit. They were chosen on the pole of a cart and on the
# two-link arm, and each is multiplied by the gains and sizes that its unit calls for.


class LearnsGain(Adaptive):
    """Estimates g as ĝ = P̂ᵀψ at the rate `G`, from `g0`.

    The law's leak pulls it back there, at `G` times `gain_leak`.
    """

    if TYPE_CHECKING:  # A checker takes an abstract field for an argument of `__init__`.
        Lambda = cast(Any, ...)
        g0 = cast(Any, ...)
        G = cast(Any, ...)
        Kv = cast(Any, ...)
    else:
        Lambda: eqx.AbstractVar[Any]
        g0: eqx.AbstractVar[Any]
        G: eqx.AbstractVar[Any]
        Kv: eqx.AbstractVar[Any]
    gain_leak: Derived = eqx.field(default=None, kw_only=True)

    def validate(self) -> None:
        _require_gaussian(self)
        self.require_positive("g_low")

    def fill_rates(self, F: float, sigma: float, G: Callable[[], Array], leak: float) -> None:
        """The default law, `G` and `gain_leak`, from their values for a `Kv` of one."""
        is_default = self.G is None
        self.fill_defaults(
            law=lambda: GradientLaw(F * self._Kv**2, [SigmaModification(sigma / self._Kv)]),
            G=G,
            gain_leak=lambda: leak * self._Kv**2 / self.G if is_default else 1,
        )
        self.require_positive("G", "gain_leak", or_zero=True)

    def leak(self, excess: Array, r: Array) -> Array:
        return self.gain_leak * self.law.leak(excess, r)

    @property
    def _Kv(self) -> Array:
        self.require_positive("Kv")
        return self.Kv.mean()

    def lesson(self, gain: Any, sample: Sample) -> Lesson:
        return Lesson(self.basis(state_of(sample)), tracking(self.Lambda, sample).r, None, sample)

    def gain_features(self, sample: Sample) -> Features:
        return dataclasses.replace(self.basis, normalised=True)(state_of(sample))

    def signals(self, state: AdaptiveState, sample: Sample) -> dict[str, Array]:
        gain = jnp.tensordot(self.gain_features(sample), state.gain, 1)
        return super().signals(state, sample) | {"g": gain}

    def frozen_gain(self, gain: Array) -> dict[str, Any]:
        return {"g0": gain, "G": 0.0}


class RBFUnknownGain(LearnsGain):
    """u = (v − Ŵᵀφ) / ĝ for one input, knowing only that g ≥ `g_low` > 0.

    ψ is the normalised basis and each of its weights is held at `g_low` or more, so ĝ is too.
    They follow dP̂/dt = −G ψ u r from `g0`, which defaults to twice `g_low`. `"g"` can be recorded.
    The default `G` and `law` take their scale from `Kv`, `g_low` and the basis.

    With `lecture=True`, ψ is the basis as given, adaptation only stops while ĝ ≤ g_low and u r > 0,
    and the input gains the term |ĝ u| sgn(r) / g_low. That chatters, and ĝ can fall below `g_low`.
    """

    basis: GaussianBasis
    Kv: PerChannel
    Lambda: Any
    g_low: Scalar
    G: Derived = None
    g0: Any = None
    law: Any = None
    lecture: bool = eqx.field(static=True, default=False)

    def validate(self) -> None:
        require_hurwitz(self.Lambda, self.basis.centres.shape[1], 1)
        self.fill_rates(2, 0.025, lambda: 2.8125 * (self.g_low / self.basis.reach[-1]) ** 2, 0.2)
        start, low = concrete(self._start), concrete(self.g_low)
        if not self.lecture and start is not None and low is not None and np.any(start < low):
            raise ValueError(f"g0 must be at least g_low = {low}, but it is {start}.")

    def gain_features(self, sample: Sample) -> Features:
        return self.basis(state_of(sample)) if self.lecture else super().gain_features(sample)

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
        rate = -self.G * (psi * u * r + self.leak(gain - self._start, r))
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
    multiple of the identity, or a matrix. `"g"` can be recorded. All defaults take their scale
    from `Kv`, `g_low` and the basis.
    """

    basis: GaussianBasis
    Kv: PerChannel
    Lambda: PerChannel
    g_low: Scalar
    G: Derived = None
    g0: Any = None
    law: Any = None
    epsilon: Derived = None
    delta: Derived = None
    epsilon_f: Derived = None
    epsilon_g: Derived = None

    def validate(self) -> None:
        def speed() -> Array:
            return self.basis.reach[self.basis.centres.shape[1] // 2 :].mean()

        self.fill_rates(2 / 9, 0.15, lambda: 3.34 * (self.g_low / speed()) ** 2, 1 / 9000)
        self.fill_defaults(
            g0=lambda: 12.5 * self.g_low,
            epsilon=lambda: 15.625 * self.g_low**2,
            delta=lambda: 0.584 * self.g_low * speed() ** 2,
            epsilon_f=lambda: 0.0721 * self._Kv * speed(),
            epsilon_g=lambda: 1.25 * self.g_low,
        )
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
        pull = psi[:, None, None] * jnp.outer(r, u) + self.leak(gain - self.first_gain(sample), r)
        return u + r * norm(r) * bound / (self.g_low * (r @ r) + self.delta), -self.G * pull


class RBFPassivity(Adaptive):
    """u = Ŵᵀp + K r for a mechanical plant, with neither its mass matrix nor an inverse.

    p = φ(q) ⊗ [1, s q̈_r, s q̇ ⊗ q̇_r / `length`], where q̇_r = q̇_ref + Λe and s is `scale`. So the
    `basis` takes the positions only, and the network learns M(q), the Coriolis forces and gravity.
    The defaults take their scale from `K`, `Lambda` and the basis.
    """

    basis: GaussianBasis
    K: PerChannel
    Lambda: PerChannel
    law: Any = None
    scale: Derived = None
    length: Derived = eqx.field(default=None, kw_only=True)

    def validate(self) -> None:
        _require_gaussian(self)

        def law() -> Law:
            F = self.K.mean() * self.Lambda.mean() / 3.6
            return GradientLaw(F, [EModification(0.243 / (F * self.basis.reach.mean()))])

        require_hurwitz(self.Lambda, 2, self.Lambda.size)
        self.fill_defaults(
            law=law,
            length=lambda: self.basis.reach.mean() / 0.486 if self.scale is None else 1,
            scale=lambda: 19.4 / (self.Lambda.mean() ** 2 * self.basis.reach.mean()),
        )

    def lesson(self, gain: Any, sample: Sample) -> Lesson:
        q, dq = sample.measured(2)
        r, ddq_r = tracking(self.Lambda, sample)
        products = jnp.outer(dq, dq + r).ravel() / self.length
        rates = jnp.concatenate([jnp.ones(1), self.scale * ddq_r, self.scale * products])
        # The estimate is added to the input here, not taken from it, so the error changes sign.
        return Lesson(jnp.outer(rates, self.basis(q)).ravel(), -r, None, sample)

    def shortfall(self, lesson: Lesson) -> Array:
        return lesson.sample.cut

    def control(self, estimate: Array, gain: None, sample: Sample) -> tuple[Inputs, None]:
        return estimate + self.K * tracking(self.Lambda, sample).r, None

    def signals(self, state: AdaptiveState, sample: Sample) -> dict[str, Array]:
        return super().signals(state, sample) | {"r": tracking(self.Lambda, sample).r}


def _require_gaussian(controller: Adaptive) -> None:
    if not isinstance(controller.basis, GaussianBasis):
        raise TypeError(f"{type(controller).__name__} takes its scales from a GaussianBasis.")
