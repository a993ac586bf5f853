"""A `Scan` as a real `lax.scan`, with nothing rewritten."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .primitive import Scan


def run(loop: Scan, *operands: Any, unroll: int = 1) -> list[Array]:
    if loop.batches:
        size, mapped = loop.batches[-1]
        inner = partial(run, replace(loop, batches=loop.batches[:-1]), unroll=unroll)
        return jax.vmap(
            inner, last_axes(mapped), list(last_axes(loop.reached(mapped))), axis_size=size
        )(*operands)

    prelude, body = loop.step.hoisted(loop.constant_count)
    constants, start = prelude(*operands[: loop.constant_count]), operands[loop.constant_count :]
    sparse = {i: steps for i, steps in enumerate(loop.saved) if steps != range(loop.length)}

    def step(state: Any, _: None) -> tuple[Any, dict[int, Array]]:
        index, carry, kept = state
        results = body(*constants, *carry, index)
        rows = dict(enumerate(results[loop.carry_count :]))
        # Every step writes to the row of the next saved step, which is the last to write there.
        for i, steps in sparse.items():
            position = jnp.maximum(index - steps.start + steps.step - 1, 0) // steps.step
            kept = kept | {i: lax.dynamic_update_index_in_dim(kept[i], rows.pop(i), position, 0)}
        return (index + 1, results[: loop.carry_count], kept), rows

    room = {
        i: jnp.zeros((len(steps) + 1, *loop.rows[i].aval.shape), loop.rows[i].aval.dtype)
        for i, steps in sparse.items()
    }
    state = jnp.int32(0), list(start), room
    (_, carry, kept), rows = lax.scan(step, state, None, loop.length, unroll=unroll)
    rows |= {i: array[:-1] for i, array in kept.items()}
    return [*carry, *(rows[i] for i in range(len(rows)))]


def last_axes(mapped: Any) -> tuple[int | None, ...]:
    return tuple(-1 if is_mapped else None for is_mapped in mapped)
