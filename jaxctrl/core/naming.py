"""The channels of a plant: as it declares them, or as its form and its equations imply."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..compiler.program import Operation
from ..compiler.scalar import moves
from .channels import Channel, Channels, Named, listed, names_of, numbered, position_in
from .dynamics import output_of
from .plant import ControlAffine, Mechanical, Plant
from .solvers.exact import is_linear
from .solvers.field import Field


def declared_by(plant: Plant) -> Channels:
    return plant.channels if isinstance(plant.channels, Channels) else Channels()


def state_channels(plant: Plant) -> Named:
    count, unit = jnp.size(plant.x0), plant.units.get("y", "")
    given = _fitting(plant, "states", count)
    if not isinstance(plant, ControlAffine):
        return given or numbered("x", count)
    tracked = plant.tracked
    given = given or chain("q" if isinstance(plant, Mechanical) else "y", tracked, count, unit)
    rates = [*names_of(given[tracked:]), *[None] * tracked]
    return tuple(x._replace(rate=rate) for x, rate in zip(given, rates, strict=False))


def chain(letter: str, tracked: int, count: int, unit: str = "") -> Named:
    """(q0, q1, dq0, dq1, …)"""
    channels = [Channel(f"{letter}{i if tracked > 1 else ''}", unit) for i in range(tracked)]
    while len(channels) < count:
        channels.append(rate_of(channels[-tracked]))
    return tuple(channels[:count])


def rate_of(channel: Channel) -> Channel:
    return Channel(channel.rate or f"d{channel.name}", channel.unit and f"{channel.unit}/s")


def input_channels(plant: Plant, count: int) -> Named:
    return _fitting(plant, "inputs", count) or numbered("u", count, plant.units.get("u", ""))


def output_channels(plant: Plant, inputs: int) -> Named:
    states = state_channels(plant)
    if type(plant).output is Plant.output:
        sources, is_nonlinear = list(range(len(states))), False
    else:
        point = jnp.zeros(()), jnp.zeros(len(states)), jnp.zeros(inputs)
        output = Field.traced(partial(output_of, plant), *point)
        sources = _copied_states(output, len(states))
        is_nonlinear = output.program is not None and not is_linear(output)
    implied = [
        states[source] if source is not None and sources.index(source) == position else other
        for position, (source, other) in enumerate(
            zip(sources, numbered("y", len(sources)), strict=True)
        )
    ]
    return tuple(
        channel._replace(origin=position, is_nonlinear=is_nonlinear and sources[position] is None)
        for position, channel in enumerate(_fitting(plant, "outputs", len(sources)) or implied)
    )


def tracked_channels(plant: Plant, outputs: Named, count: int) -> Named:
    """The outputs that follow a reference of `count` channels."""
    chosen = tuple(outputs[position_in(outputs, x)] for x in declared_by(plant).tracked)
    tracked = chosen or outputs[: plant.tracked or count]
    if len(tracked) != count:
        raise ValueError(
            f"The reference has shape ({count},), but {type(plant).__name__} has "
            f"{len(tracked)} output channel(s) to track: {listed(tracked)}."
        )
    return tuple(x._replace(unit=x.unit or plant.units.get("y", "")) for x in tracked)


def _fitting(plant: Plant, group: str, count: int) -> Named:
    given = getattr(declared_by(plant), group)
    if given and len(given) != count:
        raise ValueError(
            f"{type(plant).__name__} names the {group} {listed(given)}, but it has {count}."
        )
    return given


def _copied_states(output: Field, count: int) -> list[int | None]:
    """For each output, the state that it is a mere copy of."""
    if (program := output.program) is None:
        return [None] * len(output(0.0, jnp.zeros(count)))

    def unknown(aval: Any) -> Any:
        is_real = jnp.issubdtype(aval.dtype, jnp.inexact)
        return np.full(aval.shape, np.nan, aval.dtype) if is_real else None

    def moved(operation: Operation, *operands: Any) -> list[Any]:
        is_index = all(jnp.issubdtype(x.aval.dtype, jnp.integer) for x in operation.inputs)
        is_move = operation.name in (*moves.RULES, "gather", "select_n")
        if (is_move or is_index) and all(operand is not None for operand in operands):
            return operation.bind(*operands)
        return [unknown(value.aval) for value in operation.outputs]

    arguments = [unknown(value.aval) for value in program.inputs]
    # No constant in the equations is likely to pass for one of these.
    labels = arguments[-2] = (np.arange(count) + 0.703125).astype(program.inputs[-2].aval.dtype)
    with jax.ensure_compile_time_eval():
        copies = np.asarray(program(*arguments, apply=moved)[0])
    positions = {label: position for position, label in enumerate(labels)}
    return [positions.get(copy) for copy in copies]
