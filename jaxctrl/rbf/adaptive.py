"""What all RBF adaptive controllers share, and the one that knows g."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from ..controllers import linearising
from ..core.checks import as_channels
from ..core.controller import ContinuousController, euler
from ..core.numbers import norm
from ..core.part import Matrix, PerChannel
from ..core.paths import replace
from ..core.plant import ControlAffine
from ..core.sample import Sample
from ..core.trajectory import Trajectory
from ..plots.drawing import add_legend, draw_channels, panels
from .basis import GaussianBasis
from .composite_law import CompositeLaw
from .laws import Adaptation, GradientLaw, Law, Lesson

Inputs = Float[Array, " inputs"]


class AdaptiveState(NamedTuple):
    adaptation: Adaptation
    gain: PyTree = None
    """What else the controller keeps: about g, or the state of a reference model."""


class Adaptive(ContinuousController):
    """A controller with an estimate Ŵᵀφ, whose weights follow a `law`.

    They start at `weights`, `(neurons, outputs)`, or else at zero. Each sample updates them before
    it uses them. A run can record `"r"`, `"weights"`, `"weight_norm"` and `"estimate"`. With
    `anti_windup` they do not learn from an error on which a limit keeps the input from acting.
    """

    if TYPE_CHECKING:  # A checker takes an abstract field for an argument of `__init__`.
        basis = cast(GaussianBasis, ...)
        law = cast(Any, ...)
    else:
        basis: eqx.AbstractVar[GaussianBasis]
        law: eqx.AbstractVar[Any]
    weights: Matrix | None = eqx.field(default=None, kw_only=True)
    anti_windup: bool = eqx.field(default=True, static=True, kw_only=True)

    @abstractmethod
    def lesson(self, gain: PyTree, sample: Sample) -> Lesson:
        """The features and the filtered error."""

    @abstractmethod
    def control(self, estimate: Array, gain: PyTree, sample: Sample) -> tuple[Inputs, PyTree]:
        """The input, and the rate of change of what is kept about g."""

    def first_gain(self, sample: Sample) -> PyTree:
        return None

    def next_gain(self, gain: PyTree, rate: PyTree, sample: Sample) -> PyTree:
        return euler(gain, rate, sample.dt)

    def validate(self) -> None:
        if not callable(self.basis) or not isinstance(self.law, Law | None):
            name = "law" if callable(self.basis) else "basis"
            found = type(getattr(self, name)).__name__
            raise TypeError(f"{type(self).__name__}.{name} cannot be a {found}.")

    @property
    def sampled_part(self) -> str | None:
        return type(self._law).__name__ if self._law.is_sampled else None

    def init(self, sample: Sample) -> AdaptiveState:
        self.require_channels(len(sample.reference()))
        gain = self.first_gain(sample)
        lesson = self.lesson(gain, sample)
        shape = len(lesson.features), len(lesson.r)
        weights = jnp.zeros(shape) if self.weights is None else self.weights
        if weights.shape != shape:
            raise ValueError(f"weights must have shape {shape}, not {weights.shape}.")
        return AdaptiveState(self._law.init(weights.T, lesson), gain)

    def output(self, state: AdaptiveState, sample: Sample) -> Inputs:
        return self.control(self._estimate(state, sample), state.gain, sample)[0]

    def derivative(self, state: AdaptiveState, sample: Sample) -> AdaptiveState:
        _, rate = self.control(self._estimate(state, sample), state.gain, sample)
        lesson, rate = self.within_limits(self.lesson(state.gain, sample), rate)
        return AdaptiveState(self._law.derivative(state.adaptation, lesson), rate)

    def step(self, state: AdaptiveState, sample: Sample) -> tuple[Inputs, AdaptiveState]:
        lesson = self.lesson(state.gain, sample)
        adaptation = self._law.step(state.adaptation, self.within_limits(lesson, None)[0])
        u, rate = self.control(adaptation.weights @ lesson.features, state.gain, sample)
        rate = self.within_limits(lesson, rate)[1]
        return u, AdaptiveState(adaptation, self.next_gain(state.gain, rate, sample))

    def shortfall(self, lesson: Lesson) -> Array:
        """What the limits have cut, in the direction in which it changes `lesson.r`."""
        return -lesson.sample.cut if lesson.gain is None else -lesson.gain @ lesson.sample.cut

    def within_limits(self, lesson: Lesson, rate: PyTree) -> tuple[Lesson, PyTree]:
        """The lesson and the rate of what is kept about g, without what a limit has caused."""
        if not (self.anti_windup and lesson.sample.is_limited):
            return lesson, rate
        is_held = self.shortfall(lesson) * lesson.r > 0
        rate = jax.tree.map(lambda x: jnp.where(is_held.any(), 0, x), rate)
        return lesson._replace(r=jnp.where(is_held, 0, lesson.r)), rate

    def signals(self, state: AdaptiveState, sample: Sample) -> dict[str, Array]:
        weights = state.adaptation.weights
        signals = {"weights": weights.T, "weight_norm": norm(weights)}
        r = self.lesson(state.gain, sample).r
        return signals | {"r": r, "estimate": self._estimate(state, sample)}

    def frozen(self, run: Trajectory) -> Self:
        """This controller with the weights that `run` ended on, and no further adaptation."""
        if not run.ok:
            raise ValueError("The run diverged, so nothing that it learned can be kept.")
        state = run.final.controller
        changes = {"weights": state.adaptation.weights.T, "law": GradientLaw(0)}
        return replace(self, changes | self.frozen_gain(state.gain))

    def frozen_gain(self, gain: PyTree) -> dict[str, Any]:
        """The changes that hold what was learned about g."""
        return {}

    def plot_estimate(self, run: Trajectory, plant: ControlAffine, ax: Any = None) -> Any:
        """Plot the recorded `"estimate"` against the plant's true f, one panel for each channel."""
        estimate = recorded(run, "estimate")
        truth = np.reshape(jax.vmap(lambda x: jnp.asarray(plant.f(x)))(run.x), estimate.shape)
        axes = panels(ax, estimate.shape[1])
        for channel, panel in enumerate(axes):
            draw_channels(panel, run.t, estimate[:, channel], "estimate")
            panel.plot(run.t, truth[:, channel], "k--", linewidth=0.8, label="true f")
            panel.set_ylabel(f"f, channel {channel}")
        axes[-1].set_xlabel("time (s)")
        add_legend(axes[0])
        return axes

    @property
    def _law(self) -> Law:
        return self.law

    def _estimate(self, state: AdaptiveState, sample: Sample) -> Array:
        return state.adaptation.weights @ self.lesson(state.gain, sample).features


def features_of(basis: Any, x: Array) -> Float[Array, " neurons"]:
    return as_channels(basis(x), basis, "features")


def recorded(run: Trajectory, name: str) -> Array:
    paths = [path for path in run.signals if f".{path}".endswith(f"controller.{name}")]
    name = name if name in run.signals or not paths else paths[0]
    if name not in run.signals:
        raise ValueError(f"This needs the signal {name!r}: simulate with `record` naming it.")
    return run.signals[name]


class RBFAdaptive(Adaptive):
    """u = g⁺(v − Ŵᵀφ(x)): feedback linearisation that learns f. `model` supplies g only.

    `basis` is a `GaussianBasis`, or any function of the state. `Kv` and `Lambda` are those of
    `FeedbackLinearisation`. The default `law` is
    `CompositeLaw.cautious` for this `Kv`, which does not drift under noise. With clean
    measurements `CompositeLaw()` is several times more accurate.
    """

    model: ControlAffine
    basis: Any
    Kv: PerChannel
    Lambda: Any
    law: Law | None = None

    def validate(self) -> None:
        linearising.require_chain(self.model, self.Lambda)
        if self.law is None:
            self.require_positive("Kv")

    @property
    def _law(self) -> Law:
        return self.law or CompositeLaw.cautious(self.Kv.mean())

    def lesson(self, gain: PyTree, sample: Sample) -> Lesson:
        r = linearising.tracking(self.Lambda, sample).r
        gain, x = linearising.gain_of(self.model, sample), linearising.state_of(sample)
        return Lesson(features_of(self.basis, x), r, gain, sample, x[-len(r) :])

    def first_gain(self, sample: Sample) -> PyTree:
        return linearising.watched_gain(self.model, sample)

    def next_gain(self, gain: PyTree, rate: PyTree, sample: Sample) -> PyTree:
        return self.first_gain(sample)

    def control(self, estimate: Array, gain: PyTree, sample: Sample) -> tuple[Inputs, PyTree]:
        r, drift = linearising.tracking(self.Lambda, sample)
        u = linearising.inverted(self.model, self.Kv * r + drift - estimate, gain, sample)
        return u, jax.tree.map(jnp.zeros_like, gain)

    def output(self, state: AdaptiveState, sample: Sample) -> Inputs:
        return super().output(state._replace(gain=linearising.first_if_square(state.gain)), sample)

    def is_singular(self, state: AdaptiveState, sample: Sample) -> Any:
        return linearising.has_lost_rank(self.model, state.gain, sample)

    def lyapunov(
        self, run: Trajectory, true_weights: Float[ArrayLike, "neurons outputs"]
    ) -> Float[Array, " time"]:
        """V = ½ rᵀr + ½ tr(W̃ᵀF⁻¹W̃) along a run that recorded `"r"` and `"weights"`.

        It never rises under the plain `GradientLaw` if f is exactly `true_weights`ᵀφ.
        """
        if not isinstance(self.law, GradientLaw):
            raise TypeError("This Lyapunov function is that of GradientLaw.")
        weights = recorded(run, "weights")
        miss = (weights - jnp.reshape(jnp.asarray(true_weights), weights.shape[1:])) ** 2
        return ((recorded(run, "r") ** 2).sum(1) + (miss.sum(2) / self.law.F).sum(1)) / 2

    def plot_lyapunov(self, run: Trajectory, true_weights: ArrayLike, ax: Any = None) -> Any:
        """Plot `lyapunov`, and return the axes."""
        (panel,) = panels(ax, 1)
        draw_channels(panel, run.t, self.lyapunov(run, true_weights), None)
        panel.set(xlabel="time (s)", ylabel="V")
        return panel
