"""Jumps of a plant's state, located inside the sample.

Time is counted here as a share of the sample. An event is placed just after its guard has turned
negative, so that it cannot fire again until the guard has come back.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from equinox.internal import unvmap_any
from jax import lax
from jaxtyping import Array, Bool, Float

from .bounds import in_bounds
from .checks import as_channels, require_like
from .failure import Failure
from .part import Part
from .plant import Plant
from .solvers import partial_step

States = Float[Array, " states"]
Share = Float[Array, ""]
Guards = Float[Array, " events"]

MOST_EVENTS = 32
_MOST_TRIALS = 100
# A guard rests on zero if it starts this near, and this slowly, beside how far it then sinks.
_RESTING = 1e-3


class Event(Part):
    """When the number `guard(t, x, p)` falls through zero, x becomes `reset(t, x, p)`.

    p is the plant's `params` if it has any, and otherwise the plant. The event is located inside
    the sample, and gradients pass through its time.
    """

    guard: Callable[..., Any]
    reset: Callable[..., Any]

    def validate(self) -> None:
        if not (callable(self.guard) and callable(self.reset)):
            raise TypeError("An Event takes two functions of (t, x, p): its guard and its reset.")


class Events(NamedTuple):
    """All the events of a plant, as two functions of (t, x)."""

    guards: Callable[[Array, States], Guards]
    resets: Sequence[Callable[[Array, States], States]]


def events_of(plant: Plant) -> Events | None:
    given: Any = plant.events() if callable(plant.events) else plant.events
    events, p = [given] if isinstance(given, Event) else given, getattr(plant, "params", plant)
    if not all(isinstance(event, Event) for event in events):
        raise TypeError(f"The events of {type(plant).__name__} must be a list of jaxctrl.Event.")

    def guard(event: Event, t: Array, x: States) -> Array:
        value = as_channels(in_bounds(plant, event.guard, t, x, p), plant, "guard")
        require_like(value, jnp.zeros(1), "An event's guard", "one number")
        return value

    def reset(event: Event, t: Array, x: States) -> States:
        following = as_channels(in_bounds(plant, event.reset, t, x, p), plant, "reset")
        require_like(following, x, "An event's reset", "the plant's x0")
        return following

    def guards(t: Array, x: States) -> Guards:
        return jnp.concatenate([guard(event, t, x) for event in events])

    return Events(guards, [partial(reset, event) for event in events]) if events else None


class _Point(NamedTuple):
    at: Share
    x: States


class _Rest(NamedTuple):
    """What is left of a sample: from `start` to the `end` that it reaches if nothing jumps."""

    start: _Point
    end: States
    is_open: Bool[Array, ""]
    is_solved: Bool[Array, ""]
    is_stuck: Bool[Array, ""]


class _Signs(NamedTuple):
    """What each guard does over the rest of a sample, judged by its two ends."""

    first: Guards
    last: Guards
    turns: Bool[Array, " events"]
    """Whether it may have crossed zero and come back."""
    turning: Guards
    """Where, as a share of the sample."""
    sinks: Bool[Array, " events"]
    """Whether it rests on zero and then sinks, as a ball does that has stopped bouncing."""

    @property
    def falls(self) -> Bool[Array, " events"]:
        return (self.first >= 0) & (self.last < 0)

    @property
    def is_suspect(self) -> Bool[Array, ""]:
        return (self.falls | self.turns | self.sinks).any()


def with_events(
    events: Events,
    field: Callable[..., States],
    solver: Any,
    substeps: int | None,
    point: tuple[Array, States, Array],
    dt: float,
    undisturbed: tuple[Array, States, Any],
) -> tuple[States, dict[Failure, Any]]:
    """The state after a sample, given the time, state and success that it has without events."""
    (t, x, u), (following, end, is_solved) = point, undisturbed
    zero, one = jnp.zeros((), x.dtype), jnp.ones((), x.dtype)

    def time(at: Share) -> Array:
        # The next sample must see the same guard, to the last digit.
        return t + at * dt + jnp.where(at == 1, lax.stop_gradient(following - (t + dt)), 0)

    def moved(start: _Point, to: Share) -> tuple[States, Any]:
        point = time(start.at), start.x, u
        return partial_step(solver, substeps, field, point, (to - start.at) * dt)

    def signs(start: _Point, end: States) -> _Signs:
        def with_slope(at: Share, x: States) -> tuple[Guards, Guards]:
            length = (1 - start.at) * dt
            return jax.jvp(events.guards, (time(at), x), (length, length * field(time(at), x, u)))

        (first, leaving), (last, arriving) = lax.stop_gradient(
            (with_slope(*start), with_slope(one, end))
        )
        share = leaving / jnp.where(leaving == arriving, 1, leaving - arriving)
        is_peak, is_dip = (leaving > 0) & (arriving < 0), (leaving < 0) & (arriving > 0)
        turns = (is_peak & (last < 0) & (first + leaving >= 0)) | (
            is_dip & (first >= 0) & (first + leaving < 0)
        )
        margin = _RESTING * (first - last)
        sinks = (first < 0) & (first > -margin) & (leaving > -margin)
        return _Signs(first, last, turns, start.at + share * (1 - start.at), sinks)

    def after_next_event(rest: _Rest) -> _Rest:
        def guards_at(at: Share) -> Guards:
            return events.guards(time(at), moved(rest.start, at)[0])

        seen = signs(rest.start, rest.end)
        at, (before, after) = _first_crossing(guards_at, rest.start.at, seen)
        has_fired = (before >= 0) & (after < 0)
        which, is_found = has_fired.argmax(), has_fired.any()
        at = _with_derivatives(lambda at: guards_at(at)[which], at, is_found)
        x, is_reached = moved(rest.start, at)
        for reset, fires in zip(events.resets, has_fired, strict=True):
            x = lax.cond(fires, reset, lambda _, x: x, time(at), x)
        end, is_solved = moved(_Point(at, x), one)
        return _Rest(
            _Point(at, x),
            jnp.where(is_found, end, rest.end),
            is_open=is_found & signs(_Point(at, x), end).is_suspect,
            is_solved=jnp.where(is_found, is_reached & is_solved, rest.is_solved),
            is_stuck=~is_found & seen.sinks.any(),
        )

    def while_open(step: Callable[[_Rest], _Rest], rest: _Rest) -> _Rest:
        # Under `vmap`, a condition that differed between cases would run both branches.
        changed = lax.cond(unvmap_any(rest.is_open), jax.checkpoint(step), lambda rest: rest, rest)
        return jax.tree.map(partial(jnp.where, rest.is_open), changed, rest)

    def after_all_events(rest: _Rest) -> _Rest:
        return lax.fori_loop(0, MOST_EVENTS, lambda _, x: while_open(after_next_event, x), rest)

    start = _Point(zero, x)
    rest = _Rest(start, end, signs(start, end).is_suspect, jnp.asarray(is_solved), jnp.array(False))
    rest = while_open(after_all_events, rest)
    has_piled_up = rest.is_open | rest.is_stuck
    failures = {Failure.SOLVER: ~rest.is_solved, Failure.EVENTS: has_piled_up}
    return jnp.where(has_piled_up, jnp.nan, rest.end), failures


def _with_derivatives(guard: Callable[[Share], Array], root: Share, is_root: Array) -> Share:
    """The root as it is, with the derivatives that follow from the guard's being zero there."""

    def equation(at: Share) -> Array:
        return jnp.where(is_root, guard(at), at)

    return lax.custom_root(
        equation, root, lambda _, root: root, lambda slope, y: y / slope(jnp.ones_like(y))
    )


class _Bracket(NamedTuple):
    low: Share
    high: Share
    before: Guards
    after: Guards
    weights: Float[Array, "2"]
    trials: Array


def _first_crossing(
    guards_at: Callable[[Share], Guards], start: Share, signs: _Signs
) -> tuple[Share, tuple[Guards, Guards]]:
    """The first time at which a guard has fallen through zero, and the guards around that time.

    It looks at the guards' turning points, and then closes in by the Illinois method.
    """
    count, resolution = len(signs.first), 2 * jnp.finfo(start.dtype).eps
    turning = jnp.sort(jnp.where(signs.turns, signs.turning, 2))

    def trial(b: _Bracket) -> tuple[Share, Bool[Array, ""]]:
        is_inside = (turning > b.low) & (turning < b.high)
        falls = (b.before >= 0) & (b.after < 0)
        above, below = b.weights[0] * b.before, b.weights[1] * b.after
        share = jnp.where(falls, above / (above - below), 1).min()
        share = jnp.where(b.trials % 4 == 3, 0.5, share)
        at = jnp.clip(b.low + share * (b.high - b.low), b.low + resolution, b.high - resolution)
        goes_on = is_inside.any() | (falls.any() & (b.high - b.low > 2 * resolution))
        return jnp.where(is_inside.any(), turning[is_inside.argmax()], at), goes_on

    def narrowed(b: _Bracket) -> _Bracket:
        at = trial(b)[0]
        guards = lax.stop_gradient(guards_at(at))
        earlier = b._replace(high=at, after=guards, weights=jnp.array([b.weights[0] / 2, 1]))
        later = b._replace(low=at, before=guards, weights=jnp.array([1, b.weights[1] / 2]))
        has_fallen = ((b.before >= 0) & (guards < 0)).any()
        chosen = jax.tree.map(partial(jnp.where, has_fallen), earlier, later)
        return chosen._replace(trials=b.trials + 1)

    whole = _Bracket(
        start, jnp.ones_like(start), signs.first, signs.last, jnp.ones(2), jnp.int32(0)
    )
    found = lax.while_loop(
        lambda b: trial(b)[1] & (b.trials < _MOST_TRIALS + count),
        narrowed,
        lax.stop_gradient(whole),
    )
    return found.high, (found.before, found.after)
