"""The networks that each estimate one coefficient."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

Features = Float[Array, " features"]


class PublishedNetwork(eqx.Module):
    """Dense 128, PReLU, Dense 64 and PReLU, added to a parallel Dense 64.

    Then come softmax, Dense 16, PReLU and Dense 1.
    """

    deep: tuple[Any, ...]
    parallel: eqx.nn.Linear
    head: tuple[Any, ...]

    def __init__(self, features: int, key: PRNGKeyArray) -> None:
        sizes = (features, 128), (128, 64), (features, 64), (64, 16), (16, 1)
        keys = jax.random.split(key, len(sizes))
        dense = [_glorot(*size, key) for size, key in zip(sizes, keys, strict=True)]
        slopes = [eqx.nn.PReLU(jnp.full(width, 0.25)) for width in (128, 64, 16)]
        self.deep = (dense[0], slopes[0], dense[1], slopes[1])
        self.parallel = dense[2]
        self.head = dense[3], slopes[2], dense[4]

    def __call__(self, x: Features) -> Float[Array, ""]:
        return _through(self.head, jax.nn.softmax(_through(self.deep, x) + self.parallel(x)))[0]


class SmallNetwork(eqx.Module):
    """Two layers of 64. Its output starts at zero, so training can only add to a linear fit."""

    layers: tuple[eqx.nn.Linear, ...]

    def __init__(self, features: int, key: PRNGKeyArray) -> None:
        sizes = ((features, 64), (64, 64), (64, 1))
        keys = jax.random.split(key, 3)
        *hidden, last = (
            eqx.nn.Linear(*size, key=key) for size, key in zip(sizes, keys, strict=True)
        )
        self.layers = (*hidden, jax.tree.map(jnp.zeros_like, last))

    def __call__(self, x: Features) -> Float[Array, ""]:
        for layer in self.layers[:-1]:
            x = jax.nn.silu(layer(x))
        return self.layers[-1](x)[0]


def _glorot(inputs: int, outputs: int, key: PRNGKeyArray) -> eqx.nn.Linear:
    """A dense layer as the source's toolbox starts it."""
    start = jax.nn.initializers.glorot_uniform()(key, (outputs, inputs), float), jnp.zeros(outputs)
    return eqx.tree_at(
        lambda layer: (layer.weight, layer.bias), eqx.nn.Linear(inputs, outputs, key=key), start
    )


def _through(layers: tuple[Any, ...], x: Array) -> Array:
    for layer in layers:
        x = layer(x)
    return x


def outputs(
    networks: Any, features: Float[Array, "examples features"]
) -> Float[Array, "examples order"]:
    """The outputs of networks that are stacked along a leading axis."""
    return jax.vmap(lambda network: jax.vmap(network)(features), out_axes=1)(networks)
