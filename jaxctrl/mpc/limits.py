"""The best move within the limits."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from .design import Design
from .quadratic import nearest
from .scales import lengths

# Stands for an infinite limit, whose derivative would be NaN.
_UNLIMITED = 1e15


def limited_input(
    settings: Any, design: Design, best: Array, known: Array, last: Array, dt: float
) -> Float[Array, " moved"]:
    """The input after `last`, if `best` are the variables that are best without limits."""
    reach = settings.u_rate * dt
    limits = [(design.moves, reach), (-design.moves, reach)]
    limits += [(design.totals, settings.u_max - last), (-design.totals, last - settings.u_min)]
    sides = [side for side in ((1, settings.y_max), (-1, settings.y_min)) if side[1] is not None]
    slacks = design.slacks.shape[2] * bool(sides)
    limits = [(jnp.pad(rows, ((0, 0), (0, 0), (0, slacks))), room) for rows, room in limits]
    for sign, limit in sides:
        free = sign * design.free @ known
        # A limit beyond the inputs' reach only costs digits, so it moves to the edge of that reach.
        span = (design.reach * jnp.minimum(settings.u_max - settings.u_min, _UNLIMITED)).sum(1)
        reachable = jnp.maximum(sign * limit, free.min(0) - span)
        limits.append((jnp.dstack([sign * design.forced, design.slacks]), reachable - free))

    G = jnp.concatenate([rows.reshape(-1, rows.shape[2]) for rows, _ in limits])
    h = jnp.concatenate([jnp.broadcast_to(room, rows.shape[:2]).ravel() for rows, room in limits])
    sizes = lengths(G)
    h = jnp.minimum(h, _UNLIMITED * sizes) / sizes
    move = design.moves[0] @ nearest(jnp.pad(best, (0, slacks)), G / sizes[:, None], h)[: len(best)]
    return jnp.clip(last + jnp.clip(move, -reach, reach), settings.u_min, settings.u_max)
