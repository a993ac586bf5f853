"""What all controllers that hold controllers share."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from math import lcm
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from ..core.checks import as_state
from ..core.controller import (
    ContinuousController,
    Controller,
    Respond,
    response,
    sampled_part,
    stepped,
    with_derivative,
    with_state,
)
from ..core.paths import lookup, replace
from ..core.sample import Sample
from ..core.trajectory import Trajectory

Inputs = Float[Array, " inputs"]
Call = Callable[[str, Sample], Inputs]
"""Runs the member at a path on a sample, and returns its output."""


class CompositeState(NamedTuple):
    own: PyTree
    members: dict[str, PyTree]


class Composite(ContinuousController):
    """A controller made of others. A subclass says how a sample is routed through its `members`.

    Their states, signals, failures, periods and `frozen` forms then follow. A member's signals are
    named by its path, as in `"inner.integral"`.
    """

    @property
    @abstractmethod
    def members(self) -> list[str]:
        """The paths of the controllers that it holds."""

    def first(self, sample: Sample) -> PyTree:
        """Its own state before the first sample."""
        return None

    @abstractmethod
    def route(self, own: PyTree, sample: Sample, call: Call) -> tuple[Inputs, PyTree]:
        """Its output and its own next state. `call(path, sample)` runs a member, once each."""

    def own_signals(self, own: PyTree, sample: Sample) -> dict[str, Array]:
        """Signals beside those of the members, given its own next state."""
        return {}

    def validate(self) -> None:
        for path in self.members:
            if not isinstance(member := lookup(self, path), Controller):
                raise TypeError(
                    f"{type(self).__name__}.{path} must be a jaxctrl.Controller, not "
                    f"{getattr(member, '__name__', type(member).__name__)}."
                )

    @property
    def common_period(self) -> int:
        return lcm(*(lookup(self, path).common_period for path in self.members))

    @property
    def sampled_part(self) -> str | None:
        return next(filter(None, (sampled_part(lookup(self, x)) for x in self.members)), None)

    def init(self, sample: Sample) -> CompositeState:
        states = {}

        def call(path: str, sample: Sample) -> Inputs:
            states[path] = as_state(lookup(self, path).init(sample))
            return response(stepped, lookup(self, path), states[path], sample)[0]

        own = as_state(self.first(sample))
        self.route(own, sample, call)
        return CompositeState(own, states)

    def step(self, state: CompositeState, sample: Sample) -> tuple[Inputs, CompositeState]:
        return self._routed(stepped, state, sample)[:2]

    def output(self, state: CompositeState, sample: Sample) -> Inputs:
        return self._routed(with_state, state, sample)[0]

    def derivative(self, state: CompositeState, sample: Sample) -> CompositeState:
        # Its own state holds the members' last outputs, which in continuous time are today's.
        own = self._routed(with_state, state, sample)[1].own
        rates = self._routed(with_derivative, state._replace(own=own), sample)[1]
        return rates._replace(own=jax.tree.map(jnp.zeros_like, own))

    def signals(self, state: CompositeState, sample: Sample) -> dict[str, Array]:
        _, following, samples = self._routed(stepped, state, sample)
        return self.own_signals(following.own, sample) | {
            f"{path}.{name}": signal
            for path, given in samples.items()
            for name, signal in lookup(self, path).signals(state.members[path], given).items()
        }

    def is_singular(self, state: CompositeState, sample: Sample) -> Any:
        verdict = False
        if _can_be_singular(self):
            for path, given in self._routed(stepped, state, sample)[2].items():
                verdict |= lookup(self, path).is_singular(state.members[path], given)
        return verdict

    def frozen(self, run: Trajectory) -> Self:
        states = run.final.controller.members
        return replace(self, {x: lookup(self, x).frozen(run_of(run, states[x])) for x in states})

    def _routed(
        self, respond: Respond, state: CompositeState, sample: Sample
    ) -> tuple[Inputs, CompositeState, dict[str, Sample]]:
        states, samples = {}, {}

        def call(path: str, sample: Sample) -> Inputs:
            samples[path] = sample
            u, states[path] = response(respond, lookup(self, path), state.members[path], sample)
            return u

        u, own = self.route(state.own, sample, call)
        return u, CompositeState(own, states), samples


def run_of(run: Trajectory, state: PyTree) -> Trajectory:
    """The run as a member of its controller had it."""
    return dataclasses.replace(run, final=run.final._replace(controller=state))


def _can_be_singular(controller: Controller) -> bool:
    if isinstance(controller, Composite):
        return any(_can_be_singular(lookup(controller, path)) for path in controller.members)
    return type(controller).is_singular is not Controller.is_singular
