"""Linear plants."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..core.numbers import concrete, floats
from ..core.part import Matrix, Vector
from ..core.plant import Plant
from ..linear.realisation import in_range


class Linear(Plant):
    """dx/dt = A x + B u and y = C x. By default y is the whole state, which starts at zero."""

    A: Matrix
    B: Matrix
    C: Matrix
    x0: Vector

    def __init__(self, A: Matrix, B: Matrix, C: Matrix = None, x0: Vector = None) -> None:
        self.A, B = jnp.atleast_2d(floats(A)), floats(B)
        self.B = B if B.ndim == 2 else B.reshape(-1, 1)
        self.C = np.eye(len(self.A)) if C is None else jnp.atleast_2d(floats(C))
        self.x0 = np.zeros(len(self.A)) if x0 is None else x0

    def validate(self) -> None:
        if len({*self.A.shape, len(self.B), self.C.shape[1], len(self.x0)}) > 1:
            raise ValueError(
                "A, B, C and x0 must agree on the number of states, but their shapes are "
                f"{self.A.shape}, {self.B.shape}, {self.C.shape} and {self.x0.shape}."
            )

    @classmethod
    def from_transfer_function(cls, num: Vector, den: Vector) -> "Linear":
        """The strictly proper num(s) / den(s), highest powers first, in controllable form.

        If its coefficients are beyond 10^±24, the states are scaled so that float32 can hold them.
        """
        num, den = (_polynomial(coefficients) for coefficients in (num, den))
        if len(num) >= len(den):
            raise ValueError(
                f"The numerator has degree {len(num) - 1} and the denominator {len(den) - 1}. A "
                "plant must be strictly proper, so that its output does not depend on its input."
            )
        order = len(den) - 1
        is_known = isinstance(num, np.ndarray) and isinstance(den, np.ndarray)
        xp: Any = np if is_known else jnp
        A = xp.vstack([-den[1:] / den[0], np.eye(order - 1, order)])
        system = A, np.eye(order, 1), xp.pad(num, (order - len(num), 0))[None] / den[0]
        return cls(*(in_range(*system) if is_known else system))

    @classmethod
    def from_control(cls, system: Any) -> "Linear":
        """A continuous, strictly proper system from python-control."""
        import control

        system = control.ss(system)
        if system.isdtime(strict=True) or np.any(system.D):
            raise ValueError("A linear plant must be in continuous time and strictly proper.")
        return cls(*in_range(system.A, system.B, system.C))

    @property
    def inputs(self) -> int:
        return self.B.shape[1]

    def vector_field(
        self, t: Float[Array, ""], x: Float[Array, " states"], u: Float[Array, " inputs"]
    ) -> Float[Array, " states"]:
        return self.A @ x + self.B @ u

    def output(self, t: Float[Array, ""], x: Float[Array, " states"]) -> Float[Array, " outputs"]:
        return self.C @ x


def _polynomial(coefficients: Any) -> Any:
    """In NumPy's float64 and without leading zeros, unless it is being traced."""
    is_traced = any(concrete(leaf) is None for leaf in jax.tree.leaves(coefficients))
    array = (
        jnp.atleast_1d(floats(coefficients))
        if is_traced
        else np.array(coefficients, float, ndmin=1)
    )
    if array.ndim != 1:
        raise ValueError(f"A polynomial is a list of numbers, not shape {array.shape}.")
    return array if is_traced else array[np.argmax(array != 0) :]
