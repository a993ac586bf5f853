"""The default way to learn inside the loop: one correction that all cells share."""

import dataclasses
from itertools import combinations_with_replacement
from math import prod
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..controllers.inverse_model import Joints, Observation
from ..core.numbers import concrete, whole_number
from ..core.part import Derived, Scalar
from ..filters import low_passed
from .grid import Grid, Point
from .learning import Rule
from .rotation_cells import RotationCells

_KNOTS = 21
# The default rate and interval, as multiples of the grid's own frequency and of its inverse.
_RATE, _INTERVAL = 2.0, 0.2
# The features are nonlinear, so noise in them does not average out, and the differenced velocity's
# grows as samples come faster. So they are first smoothed at this many times the filters' rate.
_BRIEF = 50.0
# Velocity knots crowd towards zero, where friction changes fastest. Smaller crowds them more.
_CROWDING = 0.15
# Motion often uses a small part of the range of velocities, so their monomials are enlarged.
_EMPHASIS = 1.0, 6.0, 1.0
# The variance of the cubic's and the knots' weights over that of the residual. It starts low, so
# that noise cannot spoil a right model while data are few, and forgetting lets it rise to a cap.
_FIRST_VARIANCE = 0.7, 0.05
_MOST_VARIANCE = 3e4, 10.0


class Weights(NamedTuple):
    """One number for each feature, or a row of them for each joint."""

    cubic: Float[Array, "*joints monomials"]
    knots: Float[Array, "*joints knots"]


class Estimate(NamedTuple):
    weights: Weights
    root: Float[Array, "features features"]
    """A square root of the weights' covariance, which stays positive even in float32."""
    observed: tuple[Point, Joints]
    """The motion and the force, after a brief smoothing."""
    stages: tuple[tuple[Weights, Joints], ...]
    """The features and the residual, after each low-pass."""


class Correction(Rule):
    """Adds to the cells a cubic in all inputs, and a broken line in each position and velocity.

    The cubic carries a change of parameters to cells that were never visited, and the lines
    hold what no polynomial can, such as friction. Their weights follow the cells' residual by
    recursive least squares. The correction is evaluated on the reference, as feedforward, so a
    poor estimate cannot change the gains of the feedback.

    Attributes:
        rate: The residual and the features pass twice through a `LowPass` of this rate, which
            takes the noise out of the differenced velocity. The default is twice the grid's own
            frequency: the largest ratio of the range of a rate to that of what it changes.
        forgetting: The weight that old data keep at each update.
        every: The samples between updates, in place of an `interval`.
        interval: The seconds between updates: by default 0.2 over the grid's frequency.
    """

    rate: Derived = None
    forgetting: Scalar = 0.9975
    every: int | None = eqx.field(static=True, default=None)
    interval: Derived = eqx.field(default=None, kw_only=True)

    def validate(self) -> None:
        self.require_positive(*(x for x in ("rate", "interval") if getattr(self, x) is not None))
        if self.every is not None:
            object.__setattr__(self, "every", whole_number(self.every, "Correction.every", least=1))
        if (kept := concrete(self.forgetting)) is not None and not 0.9 <= kept <= 1:
            raise ValueError(f"Correction.forgetting must be between 0.9 and 1, not {kept}.")

    def suited_to(self, cells: RotationCells) -> "Correction":
        if self.rate is not None and self.interval is not None:
            return self
        ranges = (cells.grid.high - cells.grid.low).reshape(3, -1)
        frequency = lax.stop_gradient((ranges[1:] / ranges[:-1]).max())
        rate = _RATE * frequency if self.rate is None else self.rate
        interval = _INTERVAL / frequency if self.interval is None else self.interval
        return dataclasses.replace(self, rate=rate, interval=interval)

    def init(self, cells: RotationCells) -> Estimate:
        blank = jax.tree.map(jnp.zeros_like, features(cells.grid, cells.grid.low))
        weights = jax.tree.map(lambda row: jnp.tile(row, (cells.outputs, 1)), blank)
        root = jnp.diag(jnp.sqrt(_for_each_weight(blank, _FIRST_VARIANCE)))
        force = jnp.zeros(cells.outputs)
        return Estimate(
            weights, root, (jnp.zeros_like(cells.grid.low), force), ((blank, force),) * 2
        )

    def learn(self, cells: RotationCells, state: Estimate, seen: Observation) -> Estimate:
        raw = jnp.append((seen.before + seen.after) / 2, seen.acceleration), seen.force
        share = jnp.minimum(_BRIEF * self.rate * seen.clock.dt, 1)
        x, force = (
            jnp.where(seen.is_valid, share * new + (1 - share) * old, old)
            for new, old in zip(raw, state.observed, strict=True)
        )
        signals = features(cells.grid, x), force - cells.answer(x)
        signals = jax.tree.map(lambda s: jnp.where(seen.is_valid, s, 0), signals)
        stages = low_passed(state.stages, signals, self.rate, seen.clock)
        row, residual = stages[-1]
        every = self.every or jnp.maximum(jnp.round(self.interval / seen.clock.dt), 1).astype(
            jnp.int32
        )
        weights, root = lax.cond(
            seen.clock.k % every == 0,
            lambda: self._updated(state, row, residual, seen.clock.k // every),
            lambda: (state.weights, state.root),
        )
        return Estimate(weights, root, (x, force), tuple(stages))

    def force(self, cells: RotationCells, state: Estimate, x: Point, planned: Point) -> Joints:
        return cells.answer(x) + correction(state.weights, features(cells.grid, planned))

    def frozen(self, cells: RotationCells, state: Estimate) -> tuple[RotationCells, Rule]:
        return cells, FrozenCorrection(state.weights)

    def _updated(
        self, state: Estimate, row: Weights, residual: Joints, count: Array
    ) -> tuple[Weights, Array]:
        weights, root, *_ = state
        gain, root = _measured(root, jnp.concatenate(row) @ root, 1.0)
        miss = residual - correction(weights, row)
        gains = jnp.split(gain, [len(row.cubic)])
        weights = Weights(*(w + jnp.outer(miss, g) for w, g in zip(weights, gains, strict=True)))
        # Forgetting alone would let unexcited directions grow without bound. So each weight in
        # turn is also taken to be observed at its present value, just enough to cap its variance.
        turn = count % len(root)
        precision = (1 - self.forgetting) * len(root) / _for_each_weight(row, _MOST_VARIANCE)[turn]
        return weights, _measured(root, root[turn], precision)[1] * lax.rsqrt(self.forgetting)


class FrozenCorrection(Rule):
    """What a `Correction` has learned, held fixed."""

    weights: Weights
    learns: ClassVar[bool] = False

    def force(self, cells: RotationCells, state: None, x: Point, planned: Point) -> Joints:
        return cells.answer(x) + correction(self.weights, features(cells.grid, planned))


def features(grid: Grid, x: Point) -> Weights:
    """The monomials up to degree 3, and the hat functions of the broken lines."""
    # Far outside the grid a cubic would explode.
    scaled = jnp.clip((2 * x - grid.low - grid.high) / (grid.high - grid.low), -2, 2).reshape(3, -1)
    factors = np.array(list(combinations_with_replacement(range(-1, len(x)), 3))).T
    emphasised = (scaled * np.array(_EMPHASIS)[:, None]).ravel()
    cubic = prod(_chosen(emphasised, choice) for choice in factors)

    speed = (x / jnp.maximum(-grid.low, grid.high)).reshape(3, -1)[1]
    crowded = speed * (1 + _CROWDING) / (abs(speed) + _CROWDING)
    along = jnp.clip(jnp.append(scaled[0], crowded), -1, 1)
    line, knot = np.divmod(np.arange(len(along) * _KNOTS), _KNOTS)
    distance = abs(_chosen((along + 1) * (_KNOTS - 1) / 2, line) - knot.astype(float))
    return Weights(jnp.asarray(cubic), jnp.maximum(1 - distance, 0))


def correction(weights: Weights, row: Weights) -> Joints:
    return weights.cubic @ row.cubic + weights.knots @ row.knots


def _chosen(values: Array, choice: np.ndarray) -> Array:
    """`values[choice]`, or 1 where the choice is −1, in a form that vectorises."""
    return sum((value * (choice == i) for i, value in enumerate(values)), jnp.asarray(choice < 0))


def _for_each_weight(row: Weights, values: tuple[float, float]) -> Array:
    return jnp.asarray(np.repeat(values, [len(part) for part in row]))


def _measured(root: Array, projected: Array, precision: Array | float) -> tuple[Array, Array]:
    """Potter's update for one measurement φᵀw, given `projected` = φᵀ`root`: gain and new root."""
    spread = 1 + precision * (projected @ projected)
    gain = precision / spread * (root @ projected)
    return gain, root - jnp.outer(gain / (1 + lax.rsqrt(spread)), projected)
