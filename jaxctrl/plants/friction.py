"""A sliding mass with LuGre friction."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.channels import Channels
from ..core.part import Scalar, Vector
from ..core.plant import Plant

One = Float[Array, "1"]


class LuGreMass(Plant):
    """m q̈ = u − σ0 z − σ1 ż − σ2 q̇, where the bristles bend as ż = q̇ − σ0 |q̇| z / s(q̇).

    s(q̇) = coulomb + (static − coulomb) exp(−(q̇ / stribeck)²). `x0` is (q, q̇, z), and the output
    is (q, q̇).
    """

    m: Scalar = 1.0
    sigma0: Scalar = 1e3
    sigma1: Scalar = 30.0
    sigma2: Scalar = 0.4
    coulomb: Scalar = 1.0
    static: Scalar = 1.5
    stribeck: Scalar = 0.01
    x0: Vector = (0.0, 0.0, 0.0)
    channels = Channels(states={"q": "m", "dq": "m/s", "z": "m"}, inputs={"force": "N"})

    def validate(self) -> None:
        self.require_positive("m", "sigma0", "coulomb", "static", "stribeck")
        if self.x0.shape != (3,):
            raise ValueError(f"LuGreMass.x0 must be (q, dq, z), not shape {self.x0.shape}.")

    @property
    def inputs(self) -> int:
        return 1

    @property
    def tracked(self) -> int:
        return 1

    def vector_field(self, t: Float[Array, ""], x: Float[Array, "3"], u: One) -> Float[Array, "3"]:
        _, dq, z = x
        dz = dq - self.sigma0 * abs(dq) * z / self._level(dq)
        friction = self.sigma0 * z + self.sigma1 * dz + self.sigma2 * dq
        return jnp.array([dq, (u[0] - friction) / self.m, dz])

    def output(self, t: Float[Array, ""], x: Float[Array, "3"]) -> Float[Array, "2"]:
        return x[:2]

    def inverse_dynamics(self, q: One, dq: One, ddq: One) -> One:
        """The force for `ddq` in steady sliding, which is all that a controller can know."""
        return self.m * ddq + jnp.sign(dq) * self._level(dq) + self.sigma2 * dq

    def _level(self, dq: Array) -> Array:
        return self.coulomb + (self.static - self.coulomb) * jnp.exp(-((dq / self.stribeck) ** 2))
