"""One pass around the loop: measure, filter, control, filter."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from .channels import Named, listed, numbered
from .checks import as_channels, as_state, entries, require_like, shapes_of
from .controller import Respond, output_count, response, stepped
from .dynamics import advanced, output_of
from .failure import Failure
from .filter import Filter
from .loop import Loop
from .naming import input_channels, output_channels, tracked_channels
from .numbers import scaled
from .plant import DiscretePlant
from .sample import Actuation, Clock, Sample
from .signal import value_at


class State(NamedTuple):
    """Everything that a loop remembers from one sample to the next."""

    x: Float[Array, " states"]
    controller: PyTree
    sensor: tuple[PyTree, ...]
    actuator: tuple[PyTree, ...]
    undisturbed: tuple[PyTree, ...]
    """The actuator as the controller knows it, where that differs from the real one."""
    actuation: Actuation
    held: Float[Array, " inputs"] | None = None
    """The plant's last input, if its output reads that."""


class Pass(NamedTuple):
    """What one pass around the loop gives."""

    state: State
    """The next state of everything but the plant."""
    row: dict[str, Any]
    is_singular: Any


class ChainOutput(NamedTuple):
    """What comes out of a chain of filters."""

    actuation: Actuation
    channels: Named
    states: tuple[PyTree, ...]


class Instant(NamedTuple):
    """A moment of a run, which hands each part its own random key."""

    loop: Loop
    k: Int[Array, ""]
    t: Float[Array, ""]
    key: PRNGKeyArray | None
    outputs: Named
    tracked: Named

    @classmethod
    def first(cls, loop: Loop, key: PRNGKeyArray | None = None) -> "Instant":
        t = jnp.zeros(())
        tracked = len(value_at(loop.reference, t))
        outputs = output_channels(loop.plant, _likely_inputs(loop, tracked))
        tracked = tracked_channels(loop.plant, outputs, tracked)
        return cls(loop, jnp.int32(0), t, key, outputs, tracked)

    def at(self, k: Int[Array, ""], t: Float[Array, ""] | None = None) -> "Instant":
        return self._replace(k=k, t=scaled(k.astype(float), self.loop.dt) if t is None else t)

    def clock(self, owner: int, channels: Named) -> Clock:
        key = None if self.key is None else jax.random.fold_in(self.key, owner)
        return Clock(self.k, self.t, self.loop.dt, channels, key)

    def sample(self, sensed: ChainOutput, actuation: Actuation | None) -> Sample:
        loop, channels = self.loop, sensed.channels
        before, after = (sum(f.delay for f in chain) for chain in (loop.sensor, loop.actuator))
        is_anonymous = all(channel.origin is None for channel in channels)
        return Sample(
            **vars(self.clock(0, channels)),
            y=sensed.actuation.applied,
            tracked=channels[: len(self.tracked)] if is_anonymous else self.tracked,
            sensor_delay=before,
            actuator_delay=after,
            is_limited=any(stage.is_limit for stage in loop.actuator),
            is_plant_sampled=isinstance(loop.plant, DiscretePlant),
            _actuation=actuation,
            _reference=loop.reference,
        )

    def filtered(
        self, side: str, states: Sequence[PyTree] | None, signal: Array, respond: Respond = stepped
    ) -> ChainOutput:
        """With `None` for the `states`, the filters are at rest on the signal, and stay so."""
        results, cut = [], jnp.zeros_like(signal)
        is_sensor = side == "sensor"
        channels = self.outputs if is_sensor else input_channels(self.loop.plant, len(signal))
        for position, stage in enumerate(_chain(self.loop, side)):
            clock = self.clock(2 * position + (1 if is_sensor else 2), channels)
            if states is None:
                stage.require_channels(len(signal))
                state, result = as_state(stage.init_with_clock(signal, clock)), signal
                if not stage.is_disturbance:
                    result, _ = response(stepped, stage, state, signal, clock)
            else:
                result, state = response(respond, stage, states[position], signal, clock)
            if stage.is_limit and not is_sensor:
                cut += result - signal
            signal, channels = result, stage.channels_after(channels)
            channels = channels if len(channels) == len(signal) else numbered("s", len(signal))
            results.append(state)
        return ChainOutput(Actuation(signal, cut), channels, tuple(results))

    def advanced(self, state: State, u: Array) -> tuple[State, dict[Failure, Any]]:
        """The state with the plant at the next sample, and what has gone wrong on the way."""
        loop, point = self.loop, (self.t, state.x, u)
        end = self.at(self.k + 1).t
        x, failures = advanced(loop.plant, point, loop.dt, end, loop.solver, loop.substeps)
        return state._replace(x=x, held=None if state.held is None else u), failures

    def around(self, state: State, record: Sequence[str], respond: Respond = stepped) -> Pass:
        plant, controller = self.loop.plant, self.loop.controller
        true = output_of(plant, self.t, state.x, state.held)
        sensed = self.filtered("sensor", state.sensor, true, respond)
        sample = self.sample(sensed, state.actuation)
        command, memory = response(respond, controller, state.controller, sample)
        if command.shape != sample.applied.shape:
            raise ValueError(
                f"{type(controller).__name__} gives an input of shape {command.shape}, but "
                f"{type(plant).__name__} takes shape {sample.applied.shape}: "
                f"{listed(input_channels(plant, len(sample.applied)))}."
            )
        known, _, actuator = self.filtered("actuator", state.actuator, command, respond)
        u, undisturbed = known.applied, ()
        if _is_disturbed(self.loop):
            known, _, undisturbed = self.filtered(
                "undisturbed", state.undisturbed, command, respond
            )
        reference = sample.reference()
        row = {"x": state.x, "y": sample.y, "u": u, "reference": reference}
        row |= {"error": reference - entries(true, [x.origin or 0 for x in self.tracked])}
        row |= {"signals": _recorded(controller, state.controller, sample, record)}
        following = State(state.x, memory, sensed.states, actuator, undisturbed, known, state.held)
        return Pass(following, row, controller.is_singular(state.controller, sample))

    def initial_state(self, earlier: State | None = None) -> tuple[State, Named]:
        """Every part at rest, or as it was `earlier` if that suits it; and what is measured."""
        loop = self.loop
        x = as_channels(loop.plant.x0, loop.plant, "x0")
        if earlier is not None:
            require_like(earlier.x, x, "The earlier run's plant", "this one")
            x = earlier.x

        def last_input(inputs: int) -> Array:
            is_continued = earlier is not None and len(earlier.actuation.applied) == inputs
            before = earlier.actuation.applied if earlier and is_continued else loop.u0
            loop.require_channels(inputs)
            return jnp.broadcast_to(before, inputs)

        inputs = _likely_inputs(loop, len(self.tracked))
        true = output_of(loop.plant, self.t, x, last_input(inputs))
        sensor = self.filtered("sensor", None, true).states
        sensed = self.filtered("sensor", sensor, true)
        sample = self.sample(sensed, None)
        applied = last_input(loop.plant.inputs or output_count(loop.controller, sample, loop.u0))
        resting = None if earlier else loop.controller.resting_input(sample.with_input(applied))
        if resting is not None and resting.shape == applied.shape:
            applied = jnp.where(applied.any(), applied, resting)
        sample = sample.with_input(applied)
        fresh = State(
            x,
            as_state(loop.controller.init(sample)),
            sensor,
            self.filtered("actuator", None, applied).states,
            self.filtered("undisturbed", None, applied).states if _is_disturbed(loop) else (),
            Actuation(applied, sample.cut),
            applied if loop.plant.reads_input else None,
        )
        pairs = zip(earlier or fresh, fresh, strict=True)
        kept = State._make(old if shapes_of(old) == shapes_of(new) else new for old, new in pairs)
        return kept, sensed.channels


def _likely_inputs(loop: Loop, tracked: int) -> int:
    """The number of inputs, or a guess at it until the controller has seen an output."""
    return loop.plant.inputs or (loop.u0.size if loop.u0.size > 1 else tracked)


def _chain(loop: Loop, side: str) -> Sequence[Filter]:
    if side == "undisturbed":
        return [stage for stage in loop.actuator if not stage.is_disturbance]
    return getattr(loop, side)


def _is_disturbed(loop: Loop) -> bool:
    return any(stage.is_disturbance for stage in loop.actuator)


def _recorded(controller: Any, state: PyTree, sample: Sample, names: Sequence[str]) -> PyTree:
    """A signal of an inner part is named by its path, or by as much of the end as tells it."""
    signals, recorded = controller.signals(state, sample) if names else {}, {}
    for name in names:
        found = [name] if name in signals else [x for x in signals if x.endswith(f".{name}")]
        if len(found) != 1:
            raise ValueError(
                f"{type(controller).__name__} has {'more than one' if found else 'no'} signal "
                f"{name!r} to record. It has {', '.join(map(repr, found or signals)) or 'none'}."
            )
        recorded[name] = jnp.atleast_1d(signals[found[0]])
    return recorded
