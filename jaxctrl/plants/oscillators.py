"""Oscillators with one joint."""

from typing import TYPE_CHECKING, Any, ClassVar, cast

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.part import Scalar, Vector
from ..core.plant import Mechanical

One = Float[Array, "1"]


class OneJoint(Mechanical):
    """A mechanical plant with one joint and a positive mass `m`."""

    if TYPE_CHECKING:  # A checker takes an abstract field for an argument of `__init__`.
        m = cast(Any, ...)
    else:
        m: eqx.AbstractVar[Scalar]
    units: ClassVar[dict[str, str]] = {"y": "m", "u": "N"}

    def validate(self) -> None:
        self.require_positive("m")

    @property
    def tracked(self) -> int:
        return 1

    def mass_matrix(self, q: One) -> Float[Array, ""]:
        return self.m


class VanDerPol(OneJoint):
    """m q̈ = −k q + b1 (a² − q²) q̇ − b2 q̇ + u, with `x0` = (q, q̇).

    The defaults are those of the rotation-cell benchmark. Its source omits `a`; 0.8 is inferred
    from the size of its limit cycle.
    """

    m: Scalar = 1.5
    k: Scalar = 150.0
    b1: Scalar = 2.0
    b2: Scalar = 0.1
    a: Scalar = 0.8
    x0: Vector = (0.0, 0.0)

    def bias_force(self, q: One, dq: One) -> One:
        return self.k * q + (self.b2 - self.b1 * (self.a**2 - q**2)) * dq


class Duffing(OneJoint):
    """m q̈ = −k q − k3 q³ − damping q̇ + u, with `x0` = (q, q̇). A negative `k` gives two wells."""

    m: Scalar = 1.0
    k: Scalar = 1.0
    k3: Scalar = 1.0
    damping: Scalar = 0.2
    x0: Vector = (0.0, 0.0)

    def bias_force(self, q: One, dq: One) -> One:
        return self.k * q + self.k3 * q**3 + self.damping * dq


class Pendulum(OneJoint):
    """m l² q̈ = −m g l sin q − damping q̇ + u, with `x0` = (q, q̇) and q = 0 hanging down."""

    m: Scalar = 1.0
    length: Scalar = 1.0
    damping: Scalar = 0.0
    gravity: Scalar = 9.81
    x0: Vector = (0.0, 0.0)
    units: ClassVar[dict[str, str]] = {"y": "rad", "u": "N·m"}

    def validate(self) -> None:
        self.require_positive("length")

    def mass_matrix(self, q: One) -> Float[Array, ""]:
        return self.m * self.length**2

    def bias_force(self, q: One, dq: One) -> One:
        return self.m * self.gravity * self.length * jnp.sin(q) + self.damping * dq
