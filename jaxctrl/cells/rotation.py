"""The rotation that takes one vector to another.

Both are padded to one length, and get one more component that brings their norm to R. The
rotation from B to A is then O = I + sin φ G + (1 − cos φ) G², with G = e_A e_Bᵀ − e_B e_Aᵀ.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from ..core.numbers import root

Radius = Float[ArrayLike, ""]


class Rotation(NamedTuple):
    """One rotation, or an array of them. The angle is kept as the two numbers that O needs."""

    e_a: Float[Array, "*cells size"]
    e_b: Float[Array, "*cells size"]
    sine: Float[Array, "*cells 1"]
    versine: Float[Array, "*cells 1"]

    @classmethod
    def by(cls, e_a: Array, e_b: Array, angle: Float[Array, "*cells 1"]) -> "Rotation":
        return cls(e_a, e_b, jnp.sin(angle), 2 * jnp.sin(angle / 2) ** 2)

    @classmethod
    def between(
        cls, source: Float[Array, " n"], target: Float[Array, " m"], radius: Radius
    ) -> "Rotation":
        """The rotation that takes `source` to `target`. Both norms must be below `radius`."""
        size = max(len(source), len(target)) + 1
        b = _lifted(source, size, radius)
        a = _lifted(target, size, radius)
        # The last components are both near R, so their plain difference would lose its digits.
        last = (target @ target - source @ source) / (a[-1] + b[-1])
        difference, e_a = jnp.append((b - a)[:-1], last), a / radius
        along = difference @ e_a
        across = difference - along * e_a
        is_turned = (squared := across @ across) > 0
        length = jnp.sqrt(jnp.where(is_turned, squared, 1))
        angle = jnp.arctan2(jnp.where(is_turned, length, 0), radius + along)
        return cls.by(e_a, across / length, angle[None])

    @classmethod
    def unpacked(cls, table: Float[Array, "*cells width"]) -> "Rotation":
        size = table.shape[-1] // 2 - 1
        return cls(*jnp.split(table, [size, 2 * size, 2 * size + 1], axis=-1))

    @property
    def packed(self) -> Float[Array, "*cells width"]:
        return jnp.concatenate(self, axis=-1)

    @property
    def angle(self) -> Float[Array, "*cells 1"]:
        return jnp.arctan2(self.sine, 1 - self.versine)

    @property
    def is_empty(self) -> Bool[Array, "*cells 1"]:
        """All zeros stands for no rotation at all: a real e_A never ends in zero."""
        return self.e_a[..., -1:] == 0

    def merged(self, new: "Rotation", alpha: Float[Array, ""]) -> "Rotation":
        """The published average: φ ← αφ + (1 − α)φ_new, and u ← αu + βu_new for unit vectors."""

        def unit(old: Array, new: Array) -> Array:
            overlap = alpha * (old @ new)
            return alpha * old + (root(overlap**2 + 1 - alpha**2) - overlap) * new

        angle = alpha * self.angle + (1 - alpha) * new.angle
        merged = Rotation.by(unit(self.e_a, new.e_a), unit(self.e_b, new.e_b), angle)
        # At α = 1 the formula for β would flip a vector that points away from the new one.
        return Rotation(*(jnp.where(alpha == 1, *pair) for pair in zip(self, merged, strict=True)))

    def __call__(self, x: Float[Array, " n"], radius: Radius) -> Float[Array, "*cells size"]:
        """O applied to the lifted `x`. The leading components are the answer."""

        def turned(vector: Array) -> Array:
            a, b = ((e * vector).sum(-1, keepdims=True) for e in (self.e_a, self.e_b))
            return self.e_a * b - self.e_b * a

        lifted = _lifted(x, self.e_a.shape[-1], radius)
        once = turned(lifted)
        return lifted + self.sine * once + self.versine * turned(once)


def _lifted(x: Float[Array, " n"], size: int, radius: Radius) -> Float[Array, " {size}"]:
    # Past the radius the last component stays at zero, so that extrapolation stays finite.
    last = root(radius**2 - x @ x)
    return jnp.concatenate([x, jnp.zeros(size - len(x) - 1), last[None]])
