"""A controller at a lower rate than its loop."""

from typing import Any

import equinox as eqx
from jax import lax

from ..compiler import prepared
from ..core.controller import Controller
from ..core.numbers import whole_number
from ..core.sample import Sample
from .composite import Call, Composite, CompositeState, Inputs


class Every(Composite):
    """Runs `controller` on every `n`-th sample, from the first, and holds its output in between.

    The controller sees n times the `dt`, and counts its own samples.
    """

    n: int = eqx.field(static=True)
    controller: Controller

    def validate(self) -> None:
        object.__setattr__(self, "n", whole_number(self.n, "Every.n", least=1))

    @property
    def members(self) -> list[str]:
        return ["controller"]

    @property
    def common_period(self) -> int:
        return self.n * self.controller.common_period

    @property
    def sampled_part(self) -> str:
        return "Every"

    def resting_input(self, sample: Sample) -> Inputs | None:
        return self.controller.resting_input(sample.with_period(self.n))

    def first(self, sample: Sample) -> Inputs:
        return sample.applied

    def route(self, own: Inputs, sample: Sample, call: Call) -> tuple[Inputs, Inputs]:
        u = call("controller", sample.with_period(self.n))
        return u, u

    def init(self, sample: Sample) -> CompositeState:
        state = super().init(sample)
        u, _ = eqx.filter_eval_shape(super().step, state, sample)
        # While the loop is counting the inputs, `applied` is only a guess.
        return state if u.shape == state.own.shape else state._replace(own=lax.full_like(u, 0))

    def step(self, state: CompositeState, sample: Sample) -> tuple[Inputs, CompositeState]:
        arrays, rest = eqx.partition(sample, eqx.is_array)

        def acted(state: CompositeState, arrays: Sample) -> CompositeState:
            return Composite.step(self, state, eqx.combine(arrays, rest))[1]

        acted = prepared(acted, state, arrays)
        state = lax.cond(self._is_due(sample), acted, lambda state, _: state, state, arrays)
        return state.own, state

    def is_singular(self, state: CompositeState, sample: Sample) -> Any:
        verdict = super().is_singular(state, sample)
        return verdict is not False and verdict & self._is_due(sample)

    def _is_due(self, sample: Sample) -> Any:
        return lax.rem(sample.k, lax.full_like(sample.k, self.n)) == 0
