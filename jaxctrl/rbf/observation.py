"""Pairs of features and of the function that they should give, from the motion alone.

Both pass through the same `LowPass` filters, so the highest derivative need not be measured.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from ..core.filter import Values
from ..filters import Delay, low_passed
from .laws import Features, Law, Lesson


class Filtered(NamedTuple):
    features: Features
    target: Values
    """y⁽ⁿ⁾ − g u."""


class Pairing(NamedTuple):
    stages: list[Filtered]
    last: tuple[Features, Values, Array]
    """φ and g at the last sample, and between them the y⁽ⁿ⁻¹⁾ that its drift leads to."""
    inputs: Array


def first_observation(law: Law, stages: int, lesson: Lesson) -> Pairing:
    if lesson.gain is None:
        raise TypeError(
            f"{type(law).__name__} needs a known g. Use GradientLaw with this controller."
        )
    blank = Filtered(jnp.zeros_like(lesson.features), jnp.zeros_like(lesson.r))
    inputs = Delay(lesson.sample.sensor_delay).init(lesson.sample.applied)
    return Pairing(stages * [blank], now_of(lesson), inputs)


def observed(earlier: Pairing, rate: Array, lesson: Lesson) -> Pairing:
    """The pairing after one more sample. Its last stage is the pair to learn from."""
    sample, (features, velocity, gain) = lesson.sample, now_of(lesson)
    applied, inputs = Delay(sample.sensor_delay).step(earlier.inputs, sample.applied, sample)
    target = (velocity - earlier.last[1]) / sample.dt - earlier.last[2] @ applied
    has_seen = sample.k > sample.sensor_delay
    pair = Filtered(jnp.where(has_seen, earlier.last[0], 0), jnp.where(has_seen, target, 0))
    last = features, velocity + sample.dt * lesson.drift, gain
    return Pairing(low_passed(earlier.stages, pair, rate, sample), last, inputs)


def now_of(lesson: Lesson) -> tuple[Features, Any, Any]:
    return lesson.features, lesson.velocity, lesson.gain
