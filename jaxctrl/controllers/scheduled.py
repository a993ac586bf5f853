"""Gain scheduling."""

from math import lcm
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from ..core.channels import Choice
from ..core.checks import as_state, require_like
from ..core.controller import ContinuousController, Controller, response, sampled_part, stepped
from ..core.numbers import concrete
from ..core.part import Vector
from ..core.paths import replace
from ..core.sample import Sample
from ..core.trajectory import Trajectory
from .composite import Inputs


class Scheduled(ContinuousController):
    """Interpolates between `controllers` of one kind, each designed for one of the `points`.

    They share one state, so an integral carries over without a bump. For a `PID` or an `LQR` this
    is the same as interpolating the gains. Beyond the points the nearest controller acts alone.

    Attributes:
        by: The measured channel to schedule on, or a function of the sample, such as
            `lambda sample: sample.reference()[0]`. It can be recorded as `"schedule"`.
    """

    controllers: tuple[Controller, ...]
    points: Vector
    by: Any = eqx.field(static=True)

    def validate(self) -> None:
        given = self.controllers
        if not (isinstance(given, tuple) and all(isinstance(x, Controller) for x in given)):
            raise TypeError("Scheduled takes a list of controllers, one for each point.")
        if len(given) != len(self.points):
            raise ValueError(f"There are {len(given)} controllers for {len(self.points)} points.")
        if (points := concrete(self.points)) is not None and not np.all(np.diff(points) > 0):
            raise ValueError(f"Scheduled.points must increase, but they are {points}.")
        if not (callable(self.by) or isinstance(self.by, Choice)):
            raise TypeError(f"Scheduled.by is a channel or a function, not {self.by!r}.")

    @property
    def common_period(self) -> int:
        return lcm(*(controller.common_period for controller in self.controllers))

    @property
    def sampled_part(self) -> str | None:
        return next(filter(None, map(sampled_part, self.controllers)), None)

    def init(self, sample: Sample) -> PyTree:
        states = [as_state(controller.init(sample)) for controller in self.controllers]
        for state in states:
            require_like(state, states[0], "The state of one scheduled controller", "the first")
        return self._blended(states, sample)

    def step(self, state: PyTree, sample: Sample) -> tuple[Inputs, PyTree]:
        return self._blended(
            [response(stepped, x, state, sample) for x in self.controllers], sample
        )

    def output(self, state: PyTree, sample: Sample) -> Inputs:
        return self._blended([x.output(state, sample) for x in self._continuous], sample)

    def derivative(self, state: PyTree, sample: Sample) -> PyTree:
        return self._blended([x.derivative(state, sample) for x in self._continuous], sample)

    def signals(self, state: PyTree, sample: Sample) -> dict[str, Array]:
        signals = self._blended([x.signals(state, sample) for x in self.controllers], sample)
        return signals | {"schedule": self._schedule(sample)}

    def is_singular(self, state: PyTree, sample: Sample) -> Any:
        verdicts = jnp.array([x.is_singular(state, sample) for x in self.controllers])
        return (verdicts & (self._weights(sample) > 0)).any()

    def frozen(self, run: Trajectory) -> Self:
        return replace(self, {"controllers": [x.frozen(run) for x in self.controllers]})

    @property
    def _continuous(self) -> Any:
        return self.controllers

    def _schedule(self, sample: Sample) -> Float[Array, ""]:
        value: Any = self.by(sample) if callable(self.by) else sample.channel(self.by)
        if jnp.size(value) != 1:
            raise ValueError(f"Scheduled.by must give one number, not shape {jnp.shape(value)}.")
        return jnp.reshape(value, ())

    def _weights(self, sample: Sample) -> Float[Array, " points"]:
        shares = (self._schedule(sample) - self.points[:-1]) / jnp.diff(self.points)
        passed = jnp.where(shares < 0, 0, jnp.where(shares >= 1, 1, shares))
        return jnp.append(1, passed) - jnp.append(passed, 0)

    def _blended(self, results: list[PyTree], sample: Sample) -> PyTree:
        weights = self._weights(sample)

        def blend(*options: Any) -> Array:
            stacked = jnp.stack([jnp.asarray(option) for option in options], -1)
            if not eqx.is_inexact_array(stacked):
                return stacked[..., weights.argmax()]
            # A controller far from its point may give anything, NaN included.
            return jnp.where((weights == 0) & ~jnp.isfinite(stacked), 0, stacked) @ weights

        return jax.tree.map(blend, *results)
