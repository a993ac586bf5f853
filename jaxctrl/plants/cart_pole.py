"""A pole balanced on a cart."""

from typing import Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.channels import Channels
from ..core.part import Scalar, Vector
from ..core.plant import Plant


class CartPole(Plant):
    """A uniform pole of length 2 `half_length` on a cart that is pushed by u.

    `x0` is (p, θ, ṗ, θ̇), with θ from upright and positive when the pole leans towards −p, so that
    a positive force raises θ̈. With `track="cart"` the output is the whole state. With
    `track="pole"` it is (θ, θ̇), a chain for feedback linearisation, and the cart runs free.
    """

    cart_mass: Scalar = 1.0
    pole_mass: Scalar = 0.1
    half_length: Scalar = 0.5
    gravity: Scalar = 9.8
    x0: Vector = (0.0, 0.0, 0.0, 0.0)
    track: Literal["cart", "pole"] = eqx.field(static=True, default="cart")
    channels = Channels(
        states={"p": "m", "theta": "rad", "dp": "m/s", "dtheta": "rad/s"}, inputs={"force": "N"}
    )

    def validate(self) -> None:
        self.require_positive("cart_mass", "pole_mass", "half_length")
        if self.track not in ("cart", "pole"):
            raise ValueError(f"CartPole.track must be 'cart' or 'pole', not {self.track!r}.")
        if self.x0.shape != (4,):
            raise ValueError(f"CartPole.x0 must be (p, θ, dp, dθ), not shape {self.x0.shape}.")

    @property
    def inputs(self) -> int:
        return 1

    def vector_field(
        self, t: Float[Array, ""], x: Float[Array, "4"], u: Float[Array, "1"]
    ) -> Float[Array, "4"]:
        sine = jnp.sin(x[1])
        cosine = jnp.cos(x[1])
        moment = self.pole_mass * self.half_length
        total = self.cart_mass + self.pole_mass
        push = (u[0] - moment * x[3] ** 2 * sine) / total
        arm = 4 / 3 * self.half_length - moment * cosine**2 / total
        turning = (self.gravity * sine + cosine * push) / arm
        return jnp.array([x[2], x[3], push + moment * turning * cosine / total, turning])

    def output(self, t: Float[Array, ""], x: Float[Array, "4"]) -> Float[Array, " outputs"]:
        return x if self.track == "cart" else x[1::2]
