"""A two-link arm in a vertical plane."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ..core.part import Scalar, Vector
from ..core.plant import Mechanical
from ..core.signal import SignalLike, require_signal, value_at

Pair = Float[Array, "2"]


class TwoLinkArm(Mechanical):
    """The arm of the RBF benchmark, with `x0` = (q1, q2, q̇1, q̇2) and q1 from the horizontal.

        M = [[a1 + a2 cos q2, a3 + a2 cos q2 / 2], [a3 + a2 cos q2 / 2, a3]]
        C = (a2 sin q2 / 2) [[−q̇2, −q̇1 − q̇2], [q̇1, 0]]
        gravity = [a4 cos q1 + a5 cos(q1 + q2), a5 cos(q1 + q2)]

    `payload` is a mass at the tip, as a constant or a function of time such as `Step(5, at=8)`,
    on links of this `length`. A controller that has the arm as its model knows the payload at
    t = 0 only.
    """

    a: Vector = (3.82, 2.12, 0.71, 81.82, 24.06)
    x0: Vector = (0.0, 0.0, 0.0, 0.0)
    payload: SignalLike = 0.0
    length: Scalar = 0.432
    units: ClassVar[dict[str, str]] = {"y": "rad", "u": "N·m"}

    def validate(self) -> None:
        require_signal(self.payload, "TwoLinkArm.payload")
        if self.a.shape != (5,):
            raise ValueError(f"TwoLinkArm.a must have 5 entries, but it has shape {self.a.shape}.")

    @property
    def tracked(self) -> int:
        return 2

    def mass_matrix(self, q: Pair) -> Float[Array, "2 2"]:
        a1, a2, a3, _, _ = self._loaded(0.0)
        coupling = a2 / 2 * jnp.cos(q[1])
        return jnp.array([[a1 + 2 * coupling, a3 + coupling], [a3 + coupling, a3]])

    def bias_force(self, q: Pair, dq: Pair) -> Pair:
        _, a2, _, a4, a5 = self._loaded(0.0)
        swing, tip = a2 / 2 * jnp.sin(q[1]), a5 * jnp.cos(q[0] + q[1])
        shoulder = a4 * jnp.cos(q[0]) - swing * dq[1] * (2 * dq[0] + dq[1])
        return jnp.array([shoulder, swing * dq[0] ** 2]) + tip

    def vector_field(self, t: Float[Array, ""], x: Float[Array, "4"], u: Pair) -> Float[Array, "4"]:
        now = dataclasses.replace(self, payload=value_at(self.payload, t))
        return Mechanical.vector_field(now, t, x, u)

    def _loaded(self, t: Float[ArrayLike, ""]) -> Float[Array, "5"]:
        length = self.length
        per_kilogram = jnp.array(
            [2 * length**2, 2 * length**2, length**2, 9.81 * length, 9.81 * length]
        )
        return self.a + value_at(self.payload, t) * per_kilogram
