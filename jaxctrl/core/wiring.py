"""One pass around the loop: measure, filter, control, filter."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from .bounds import in_bounds
from .checks import as_channels, as_state, require_like, shapes_of
from .filter import Filter
from .loop import Loop
from .plant import DiscretePlant
from .sample import Actuation, Clock, Sample
from .signal import value_at
from .solvers import advance

Respond = Callable[..., tuple[Array, PyTree]]


class State(NamedTuple):
    """Everything that a loop remembers from one sample to the next."""

    x: Float[Array, " states"]
    controller: PyTree
    sensor: tuple[PyTree, ...]
    actuator: tuple[PyTree, ...]
    undisturbed: tuple[PyTree, ...]
    """The actuator as the controller knows it, where that differs from the real one."""
    actuation: Actuation


class Pass(NamedTuple):
    """What one pass around the loop gives."""

    state: State
    """The next state of everything but the plant."""
    row: dict[str, Any]
    is_singular: Any


def stepped(part: Any, state: PyTree, *inputs: Any) -> tuple[Array, PyTree]:
    return part.step(state, *inputs)


class Instant(NamedTuple):
    """A moment of a run, which hands each part its own random key."""

    loop: Loop
    k: Int[Array, ""]
    t: Float[Array, ""]
    key: PRNGKeyArray | None

    def clock(self, owner: int) -> Clock:
        key = self.key
        if key is not None:
            key = jax.random.fold_in(jax.random.fold_in(key, owner), self.k)
        return Clock(self.k, self.t, self.loop.dt, key)

    def sample(self, y: Array, actuation: Actuation) -> Sample:
        clock, loop = vars(self.clock(0)), self.loop
        before, after = (sum(f.delay for f in chain) for chain in (loop.sensor, loop.actuator))
        return Sample(
            **clock,
            y=y,
            sensor_delay=before,
            actuator_delay=after,
            is_limited=any(stage.is_limit for stage in loop.actuator),
            _actuation=actuation,
            _reference=loop.reference,
        )

    def filtered(
        self, side: str, states: Sequence[PyTree], signal: Array, respond: Respond = stepped
    ) -> tuple[Actuation, tuple[PyTree, ...]]:
        """What comes out of a chain of filters, and their next states."""
        results = []
        cut = jnp.zeros_like(signal)
        chain = _chain(self.loop, side)
        for position, (stage, state) in enumerate(zip(chain, states, strict=True)):
            clock = self.clock(2 * position + (1 if side == "sensor" else 2))
            result, state = _response(respond, stage, state, signal, clock)
            signal, cut = result, cut + (result - signal) if stage.is_limit else cut
            results.append(state)
        return Actuation(signal, cut), tuple(results)

    def output(self, x: Array) -> Array:
        plant = self.loop.plant
        return as_channels(in_bounds(plant, plant.output, self.t, x), plant, "output")

    def vector_field(self, t: Array, x: Array, u: Array) -> Array:
        plant = self.loop.plant
        rate = in_bounds(plant, plant.vector_field, t, x, u)
        rate = as_channels(rate, plant, "vector field")
        if rate.shape != x.shape:
            raise ValueError(
                f"The vector field of {type(plant).__name__} has shape {rate.shape}, but its "
                f"state x0 has shape {x.shape}."
            )
        return rate

    def advanced(self, x: Array, u: Array) -> tuple[Array, Any]:
        """The plant's state at the next sample, and whether the solver found it."""
        loop, plant = self.loop, self.loop.plant
        if not isinstance(plant, DiscretePlant):
            return advance(loop.solver, loop.substeps, self.vector_field, (self.t, x, u), loop.dt)
        following = as_channels(
            in_bounds(plant, plant.next_state, self.t, x, u), plant, "next state"
        )
        require_like(following, x, f"The next state of {type(plant).__name__}", "its x0")
        return following, True

    def around(self, state: State, record: Sequence[str], respond: Respond = stepped) -> Pass:
        controller, true = self.loop.controller, self.output(state.x)
        (y, _), sensor = self.filtered("sensor", state.sensor, true, respond)
        sample = self.sample(y, state.actuation)
        command, memory = _response(respond, controller, state.controller, sample)
        if command.shape != sample.applied.shape:
            raise ValueError(
                f"{type(controller).__name__} gives an input of shape {command.shape}, but "
                f"{type(self.loop.plant).__name__} takes shape {sample.applied.shape}."
            )
        known, actuator = self.filtered("actuator", state.actuator, command, respond)
        u, undisturbed = known.applied, ()
        if _is_disturbed(self.loop):
            known, undisturbed = self.filtered("undisturbed", state.undisturbed, command, respond)
        reference = sample.reference()
        row = {"x": state.x, "y": y, "u": u, "reference": reference}
        row |= {"error": reference - true[: len(reference)]}
        row |= {"signals": _recorded(controller, state.controller, sample, record)}
        following = State(state.x, memory, sensor, actuator, undisturbed, known)
        return Pass(following, row, controller.is_singular(state.controller, sample))

    def initial_state(self, earlier: State | None = None) -> State:
        """Every part at rest, or as it was `earlier` wherever that state still suits it."""
        loop = self.loop
        x = as_channels(self.loop.plant.x0, self.loop.plant, "x0")
        if earlier is not None:
            require_like(earlier.x, x, "The earlier run's plant", "this one")
            x = earlier.x
        true = self.output(x)
        tracked = len(value_at(loop.reference, self.t))
        if tracked > len(true) or loop.plant.tracked not in (None, tracked):
            raise ValueError(
                f"The reference has shape ({tracked},), but {type(loop.plant).__name__} has "
                f"{loop.plant.tracked or len(true)} output channel(s) to track."
            )
        sensor = self._at_rest("sensor", true)
        (y, _), _ = self.filtered("sensor", sensor, true)

        def started(applied: Array) -> tuple[Sample, PyTree]:
            sample = self.sample(y, Actuation(applied, jnp.zeros_like(applied)))
            return sample, as_state(loop.controller.init(sample))

        def first_command() -> Array:
            sample, state = started(jnp.zeros(tracked if loop.u0.size == 1 else loop.u0.size))
            return _response(stepped, loop.controller, state, sample)[0]

        inputs = loop.plant.inputs or len(jax.eval_shape(first_command))
        loop.require_channels(inputs)
        is_continued = earlier is not None and len(earlier.actuation.applied) == inputs
        before = earlier.actuation.applied if earlier and is_continued else loop.u0
        sample, controller = started(jnp.broadcast_to(before, inputs))
        actuator = self._at_rest("actuator", sample.applied)
        undisturbed = self._at_rest("undisturbed", sample.applied) if _is_disturbed(loop) else ()
        fresh = State(
            x, controller, sensor, actuator, undisturbed, Actuation(sample.applied, sample.cut)
        )
        pairs = zip(earlier or fresh, fresh, strict=True)
        return State._make(old if shapes_of(old) == shapes_of(new) else new for old, new in pairs)

    def _at_rest(self, side: str, signal: Array) -> tuple[PyTree, ...]:
        states = []
        for stage in _chain(self.loop, side):
            stage.require_channels(len(signal))
            states.append(as_state(stage.init(signal)))
            if not stage.is_disturbance:
                signal, _ = _response(stepped, stage, states[-1], signal, self.clock(0))
        return tuple(states)


def _chain(loop: Loop, side: str) -> Sequence[Filter]:
    if side == "undisturbed":
        return [stage for stage in loop.actuator if not stage.is_disturbance]
    return getattr(loop, side)


def _is_disturbed(loop: Loop) -> bool:
    return any(stage.is_disturbance for stage in loop.actuator)


def _response(respond: Respond, part: Any, state: PyTree, *inputs: Any) -> tuple[Array, PyTree]:
    name = type(part).__name__
    result = in_bounds(part, respond, part, state, *inputs)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError(f"{name}.step must return a pair: its output and its next state.")
    signal, following = result[0], as_state(result[1])
    require_like(following, state, f"The state that {name}.step returns", f"{name}.init")
    return as_channels(signal, part, "output"), following


def _recorded(controller: Any, state: PyTree, sample: Sample, names: Sequence[str]) -> PyTree:
    signals = controller.signals(state, sample) if names else {}
    for name in names:
        if name not in signals:
            raise ValueError(
                f"{type(controller).__name__} has no signal {name!r} to record. It has "
                f"{', '.join(map(repr, signals)) or 'none'}."
            )
    return {name: jnp.atleast_1d(signals[name]) for name in names}
