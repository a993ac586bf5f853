"""What an observer is, and the controller that looks through one."""

from abc import abstractmethod

from jaxtyping import Array, Float, PyTree

from ..controllers.composite import Call, Composite, Inputs
from ..core.channels import numbered
from ..core.controller import Controller, response, stepped
from ..core.part import Part
from ..core.sample import Sample

Estimate = Float[Array, " estimated"]


class Observer(Part):
    """Estimates from the measurement `sample.y` and the last input `sample.applied`."""

    def init(self, sample: Sample) -> PyTree:
        """The state before the first sample."""
        return None

    @abstractmethod
    def step(self, state: PyTree, sample: Sample) -> tuple[Estimate, PyTree]:
        """The estimate for now, and the next state."""

    def seen(self, estimate: Estimate, sample: Sample) -> Sample:
        """The controller's sample. An estimate of another size than y starts as tracked."""
        if len(estimate) == len(sample.y):
            return sample.with_measurement(estimate)
        tracked = [channel._replace(rate=None) for channel in sample.tracked]
        others = numbered("estimate", len(estimate))[len(tracked) :]
        return sample.with_measurement(estimate, [*tracked, *others])

    def compensation(self, state: PyTree) -> Inputs | None:
        """What to add to the controller's output, if anything."""
        return None

    def signals(self, state: PyTree) -> dict[str, Array]:
        """More values to record, from the state that `step` has returned."""
        return {}


class Observed(Composite):
    """The `controller` sees the estimate of the `observer` in place of the measurement.

    The estimate can be recorded as `"observer.estimate"`.
    """

    controller: Controller
    observer: Observer

    def validate(self) -> None:
        if not isinstance(self.observer, Observer):
            found = type(self.observer).__name__
            raise TypeError(f"Observed.observer must be a jaxctrl.Observer, not {found}.")

    @property
    def members(self) -> list[str]:
        return ["controller"]

    @property
    def sampled_part(self) -> str:
        return type(self.observer).__name__

    def first(self, sample: Sample) -> PyTree:
        return self.observer.init(_whole_input(sample))

    def route(self, own: PyTree, sample: Sample, call: Call) -> tuple[Inputs, PyTree]:
        estimate, following = response(stepped, self.observer, own, _whole_input(sample))
        seen = self.observer.seen(estimate, sample)
        added, adding = map(self.observer.compensation, (own, following))
        if added is None or adding is None:
            return call("controller", seen), following
        seen = seen.with_input(sample.applied - added, sample.cut, sample.beside + added)
        return call("controller", seen) + adding, following

    def signals(self, state: PyTree, sample: Sample) -> dict[str, Array]:
        estimate, following = response(stepped, self.observer, state.own, _whole_input(sample))
        own = {"estimate": estimate} | self.observer.signals(following)
        return {f"observer.{name}": x for name, x in own.items()} | super().signals(state, sample)


def _whole_input(sample: Sample) -> Sample:
    return sample.with_input(sample.applied + sample.beside, sample.cut).with_key(0)
