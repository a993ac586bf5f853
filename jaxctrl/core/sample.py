"""What filters and controllers are told at each sample."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .channels import Channel, Choice, Named, choices, listed, names_of, position_in
from .signal import SignalLike, value_at


@dataclass(frozen=True)
class Clock:
    """The sample's number `k`, its time `t = k * dt`, its randomness, and the `channels`."""

    k: Int[Array, ""]
    t: Float[Array, ""]
    dt: float
    channels: Named
    _key: PRNGKeyArray | None

    @property
    def key(self) -> PRNGKeyArray:
        """A random key that belongs to this part and this sample alone."""
        if self._key is None:
            raise ValueError(
                "This loop has noise, so it needs a random key: pass `key=jax.random.key(0)` to "
                "`simulate`, or `seeds=` to `sweep`."
            )
        return jax.random.fold_in(self._key, self.k)

    def positions(self, channels: Choice | Sequence[Choice]) -> list[int]:
        """Where these channels are in the signal. Each is a name or a position."""
        return [position_in(self.channels, choice) for choice in choices(channels)]


class Actuation(NamedTuple):
    """What the controller knows of what became of its last command."""

    applied: Float[Array, " inputs"]
    cut: Float[Array, " inputs"]


@partial(
    jax.tree_util.register_dataclass,
    data_fields=["k", "t", "_key", "y", "_actuation", "_reference", "beside", "_also_known"],
    meta_fields=[
        "dt",
        "channels",
        "tracked",
        "sensor_delay",
        "actuator_delay",
        "is_limited",
        "is_plant_sampled",
    ],
)
@dataclass(frozen=True)
class Sample(Clock):
    """What a controller knows: the clock, the measurement `y`, the reference and its last input.

    The methods that start with `with_` give the sample for a controller inside another.

    Attributes:
        tracked: The channels that follow the reference.
        sensor_delay: The samples that the `Delay` filters of the sensor add up to.
        actuator_delay: The same for the actuator.
        is_limited: Whether the actuator has a limit at all.
        is_plant_sampled: Whether the plant is discrete. Only then can it hold a dead time itself.
        beside: What other controllers have added to the last input, beside what is `applied`.
    """

    y: Float[Array, " outputs"]
    tracked: Named
    sensor_delay: int
    actuator_delay: int
    is_limited: bool
    is_plant_sampled: bool
    _actuation: Actuation | None
    _reference: SignalLike
    beside: Any = 0.0
    _also_known: Mapping[str, Array] = dataclasses.field(default_factory=dict)

    @property
    def applied(self) -> Float[Array, " inputs"]:
        """The last input after the actuator's filters, less disturbances. At first it is `u0`."""
        return self._known().applied

    @property
    def cut(self) -> Float[Array, " inputs"]:
        """What limits such as `Saturation` added to the last input: zero unless one was reached."""
        return self._known().cut

    @property
    def knows_input(self) -> bool:
        """Whether `applied` and `cut` can be read, which in continuous time `output` cannot."""
        return self._actuation is not None

    def _known(self) -> Actuation:
        if self._actuation is None:
            raise ValueError(
                "In continuous time a controller's output cannot depend on the input that it "
                "causes. Use `applied` and `cut` in `derivative` only."
            )
        return self._actuation

    def reference(self, derivative: int = 0, *, ahead: Any = 0.0) -> Float[Array, " tracked"]:
        """The reference or one of its derivatives, now or `ahead` seconds from now."""
        is_now = isinstance(ahead, int | float) and ahead == 0
        return value_at(self._reference, self.t if is_now else self.t + ahead, derivative)

    def knows(self, name: str) -> bool:
        """Whether `channel` has a value for this name."""
        return name in (*names_of(self.channels), *self._also_known)

    def channel(self, choice: Choice) -> Float[Array, ""]:
        """One measured channel, by its name or by its position in `y`."""
        if choice in self._also_known:
            return self._also_known[str(choice)]
        return self.y[position_in(self.channels, choice)]

    def measured(self, count: int) -> Float[Array, "{count} tracked"]:
        """The first `count` of the tracked output and its derivatives (y, ẏ, …)."""
        names = [channel.name for channel in self.chain(count)]
        if names == names_of(self.channels[: len(names)]) and not set(names) & {*self._also_known}:
            return self.y[: len(names)].reshape(count, -1)
        return jnp.stack(list(map(self.channel, names))).reshape(count, -1)

    def errors(self, count: int) -> Float[Array, "{count} tracked"]:
        """The error and its derivatives (e, ė, …): the reference minus what is `measured`."""
        return jnp.stack([self.reference(order) for order in range(count)]) - self.measured(count)

    def chain(self, count: int) -> Named:
        """The channels of `measured(count)`. Rates without names follow their outputs in `y`."""
        by_name, size = {channel.name: channel for channel in self.channels}, len(self.tracked)
        if missing := [x for x in self.tracked if not self.knows(x.name)]:
            raise ValueError(
                f"The reference applies to {listed(missing)}, but the controller only sees "
                f"{listed(self.channels)}. Measure or observe it, or declare what is `tracked`."
            )
        found = [by_name.get(channel.name, channel) for channel in self.tracked]
        is_seen = all(channel.name in by_name for channel in found)
        while len(found) < count * size:
            rate, is_next = found[-size].rate, names_of(found) == list(by_name)[: len(found)]
            if rate in by_name:
                found.append(by_name[str(rate)])
            elif (not is_seen or (is_next and rate is None)) and len(found) < len(by_name):
                found.append(self.channels[len(found)])
            else:
                raise ValueError(
                    f"The controller needs {listed(self.tracked)} and {count - 1} derivative(s) of "
                    f"each, but the plant's output has shape {self.y.shape}: "
                    f"{listed(self.channels)}. `Observed(controller, HighGain(rate))` adds rates."
                )
        return tuple(found)

    def with_measurement(
        self,
        y: Float[Array, " outputs"],
        channels: Sequence[Channel | str] | None = None,
        also: Mapping[str, Array] | None = None,
    ) -> "Sample":
        """The sample with another `y`. Other channels that it had stay known to `channel`.

        Args:
            channels: Those of the new `y`. By default they are the same.
            also: More that is known, by name.
        """
        named = tuple(Channel(x) if isinstance(x, str) else x for x in channels or self.channels)
        if len(named) != len(y):
            raise ValueError(f"A y of shape {y.shape} cannot have the channels {listed(named)}.")
        known = dict(zip(names_of(self.channels), self.y, strict=True)) | dict(self._also_known)
        known = {name: value for name, value in known.items() if name not in names_of(named)}
        return dataclasses.replace(self, y=y, channels=named, _also_known=known | dict(also or {}))

    def with_reference(self, reference: SignalLike) -> "Sample":
        """The sample with another reference, which applies to the leading channels of `y`."""
        count = len(value_at(reference, self.t))
        if count > len(self.channels):
            raise ValueError(
                f"A reference of shape ({count},) is too long for {listed(self.channels)}."
            )
        return dataclasses.replace(self, tracked=self.channels[:count], _reference=reference)

    def with_input(self, applied: Array, cut: Array | None = None, beside: Any = 0.0) -> "Sample":
        """The sample of a controller whose output is not the plant's whole input."""
        actuation = Actuation(applied, jnp.zeros_like(applied) if cut is None else cut)
        return dataclasses.replace(self, _actuation=actuation, beside=beside)

    def with_period(self, samples: int) -> "Sample":
        """The sample of a controller that runs once in so many."""
        return dataclasses.replace(
            self,
            k=self.k // samples,
            dt=longer(self.dt, samples),
            sensor_delay=round(self.sensor_delay / samples),
            actuator_delay=round(self.actuator_delay / samples),
        )

    def with_key(self, number: int) -> "Sample":
        """The sample with randomness of its own, for one of several controllers."""
        key = None if self._key is None else jax.random.fold_in(self._key, number)
        return dataclasses.replace(self, _key=key)


def longer(dt: float, samples: int) -> float:
    """So many samples, as the decimal that one would type: 0.3 for three times 0.1."""
    return dt if samples == 1 else float(f"{samples * dt:.15g}")
