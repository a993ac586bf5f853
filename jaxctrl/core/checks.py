"""What a part returns, in the form that a loop needs, or an error that names the part."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree


def as_channels(value: Any, part: Any, what: str) -> Float[Array, " channels"]:
    value = jnp.atleast_1d(jnp.asarray(value, float))
    if value.ndim != 1:
        raise ValueError(
            f"The {what} of {type(part).__name__} must be 1-D, not shape {value.shape}."
        )
    return value


def as_state(state: PyTree) -> PyTree:
    """A state whose Python numbers are floats, as they are in a part's fields."""

    def array(leaf: Any) -> Array:
        is_real = type(leaf) is int or jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.asarray(leaf, jnp.result_type(float)) if is_real else jnp.asarray(leaf)

    return jax.tree.map(array, state)


def shapes_of(state: PyTree) -> str:
    return str(jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", state))


def require_like(state: PyTree, model: PyTree, what: str, source: str) -> None:
    if shapes_of(state) != shapes_of(model):
        raise ValueError(
            f"{what} has the shapes {shapes_of(state)}, but {source} gives {shapes_of(model)}."
        )


def entries(signal: Float[Array, " channels"], positions: list[int]) -> Float[Array, " chosen"]:
    """Some entries of a signal, by slices, which cost less to trace and to run than a gather."""
    first = positions[0]
    if positions == list(range(first, first + len(positions))):
        return signal[first : first + len(positions)]
    return jnp.stack([signal[position] for position in positions])
