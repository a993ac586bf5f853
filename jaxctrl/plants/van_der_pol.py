"""The van der Pol oscillator."""

from typing import ClassVar

from jaxtyping import Array, Float

from ..core.part import Scalar, Vector
from ..core.plant import Mechanical


class VanDerPol(Mechanical):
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
    units: ClassVar[dict[str, str]] = {"y": "m", "u": "N"}

    def validate(self) -> None:
        self.require_positive("m")

    @property
    def tracked(self) -> int:
        return 1

    def mass_matrix(self, q: Float[Array, "1"]) -> Float[Array, ""]:
        return self.m

    def bias_force(self, q: Float[Array, "1"], dq: Float[Array, "1"]) -> Float[Array, "1"]:
        return self.k * q + (self.b2 - self.b1 * (self.a**2 - q**2)) * dq
