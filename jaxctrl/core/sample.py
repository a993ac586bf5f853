"""What filters and controllers are told at each sample."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .signal import SignalLike, value_at


@dataclass(frozen=True)
class Clock:
    """The sample's number `k`, its time `t = k * dt`, and its randomness."""

    k: Int[Array, ""]
    t: Float[Array, ""]
    dt: float
    _key: PRNGKeyArray | None

    @property
    def key(self) -> PRNGKeyArray:
        """A random key that belongs to this part and this sample alone."""
        if self._key is None:
            raise ValueError(
                "This loop has noise, so it needs a random key: pass `key=jax.random.key(0)` to "
                "`simulate`, or `seeds=` to `sweep`."
            )
        return self._key


class Actuation(NamedTuple):
    """What the controller knows of what became of its last command."""

    applied: Float[Array, " inputs"]
    cut: Float[Array, " inputs"]


@dataclass(frozen=True)
class Sample(Clock):
    """What a controller knows: the clock, the measurement `y`, the reference and its last input.

    `sensor_delay` and `actuator_delay` are the samples that the loop's `Delay` filters add up to,
    and `is_limited` says whether the actuator has a limit at all.
    """

    y: Float[Array, " outputs"]
    sensor_delay: int
    actuator_delay: int
    is_limited: bool
    _actuation: Actuation | None
    _reference: SignalLike

    @property
    def applied(self) -> Float[Array, " inputs"]:
        """The last input after the actuator's filters, less disturbances. At first it is `u0`."""
        return self._known().applied

    @property
    def cut(self) -> Float[Array, " inputs"]:
        """What limits such as `Saturation` added to the last input: zero unless one was reached."""
        return self._known().cut

    def _known(self) -> Actuation:
        if self._actuation is None:
            raise ValueError(
                "In continuous time a controller's output cannot depend on the input that it "
                "causes. Use `applied` and `cut` in `derivative` only."
            )
        return self._actuation

    def reference(self, derivative: int = 0, *, ahead: float = 0.0) -> Float[Array, " tracked"]:
        """The reference or one of its derivatives, now or `ahead` seconds from now."""
        return value_at(self._reference, self.t + ahead if ahead else self.t, derivative)

    def measured(self, count: int) -> Float[Array, "{count} tracked"]:
        """The tracked output and its derivatives, for a measurement that starts (y, ẏ, …)."""
        tracked = len(self.reference())
        if len(self.y) < count * tracked:
            raise ValueError(
                f"The controller needs {tracked} tracked output(s) and {count - 1} derivative(s) "
                f"of each, but the plant's output has shape {self.y.shape}."
            )
        return self.y[: count * tracked].reshape(count, tracked)

    def errors(self, count: int) -> Float[Array, "{count} tracked"]:
        """The error and its derivatives (e, ė, …): the reference minus what is `measured`."""
        return jnp.stack([self.reference(order) for order in range(count)]) - self.measured(count)
