"""What a filter is."""

from abc import abstractmethod
from typing import ClassVar

from jaxtyping import Array, Float, PyTree

from .channels import Named
from .controller import euler
from .part import Part
from .sample import Clock

Values = Float[Array, " channels"]


class Filter(Part):
    """One stage between the plant and the controller, on either side."""

    is_disturbance: ClassVar[bool] = False
    """Whether the controller is left unaware of what this filter does to the input."""
    is_limit: ClassVar[bool] = False
    """Whether it passes the signal unchanged up to a limit. Anti-windup acts on what it cuts."""

    @property
    def delay(self) -> int:
        """The whole samples by which it delays, for controllers that match cause with effect."""
        return 0

    def channels_after(self, channels: Named) -> Named:
        """The channels that come out of it, if these go in. By default they are the same."""
        return channels

    def init(self, resting: Values) -> PyTree:
        """The state after a long time at `resting`: a sensor's first output, or else `u0`."""
        return None

    def init_with_clock(self, resting: Values, clock: Clock) -> PyTree:
        """`init`, for a filter whose state depends on `clock.dt`."""
        return self.init(resting)

    @abstractmethod
    def step(self, state: PyTree, signal: Values, clock: Clock) -> tuple[Array, PyTree]:
        """The filtered signal, and the next state."""


class ContinuousFilter(Filter):
    """A filter whose state, if it has one, follows a differential equation.

    It is sampled with Euler's method, unless it overrides `step` with a better one.
    """

    @abstractmethod
    def output(self, state: PyTree, signal: Values, clock: Clock) -> Array:
        """The filtered signal."""

    def derivative(self, state: PyTree, signal: Values, clock: Clock) -> PyTree:
        """The rate of change of the state."""
        return None

    def step(self, state: PyTree, signal: Values, clock: Clock) -> tuple[Array, PyTree]:
        rate = self.derivative(state, signal, clock)
        return self.output(state, signal, clock), euler(state, rate, clock.dt)
