"""A long loop in pieces, each of which is recomputed from its first carry when it is needed."""

from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from .loops import scan
from .primitive import Scan

Arrays = list[Array]


def in_pieces(loop: Scan, operands: Arrays, piece: int) -> Arrays:
    """The same results as the loop, computed in checkpointed pieces of `piece` steps."""
    constants = operands[: loop.constant_count]
    carry = operands[loop.constant_count :]
    count, rest = divmod(loop.length, piece)

    @partial(jax.checkpoint, static_argnums=2, prevent_cse=False)
    def run(carry: Arrays, offset: Array, length: int) -> tuple[Arrays, Arrays]:
        def step(carry: Arrays, index: Array) -> tuple[Arrays, Arrays]:
            results = loop.step.pasted(*constants, *carry, offset + index)
            return results[: loop.carry_count], results[loop.carry_count :]

        carry, rows = scan(step, carry, length, native=loop.is_native)
        return carry, [
            jnp.take(row, _saved_from(offset, steps, piece), axis=0, mode="clip")
            for row, steps in zip(rows, loop.saved, strict=True)
        ]

    offsets = piece * np.arange(count + bool(rest), dtype=np.int32)
    carry, rows = lax.scan(lambda carry, offset: run(carry, offset, piece), carry, offsets[:count])
    if rest:
        carry, last = run(carry, jnp.asarray(offsets[-1]), rest)
        rows = [jnp.concatenate([a, b[None]]) for a, b in zip(rows, last, strict=True)]

    def select(rows: Array, steps: range) -> Array:
        slots = _saved_from(offsets[:, None], steps, piece)
        is_saved = (slots < piece) & (offsets[:, None] + slots < loop.length)
        rows = rows.reshape(prod(rows.shape[:2]), *rows.shape[2:])
        return rows[: len(steps)] if steps.step == 1 else rows[np.flatnonzero(is_saved)]

    return [*carry, *map(select, rows, loop.saved)]


def _saved_from(offset: Any, steps: range, piece: int) -> Any:
    """Where the saved steps fall in the piece that starts at `offset`. Some may lie beyond it."""
    return (steps.start - offset) % steps.step + np.arange(0, piece, steps.step)
