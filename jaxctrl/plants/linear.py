"""Linear plants in state space."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..core.channels import Channels
from ..core.dynamics import Inputs, States
from ..core.numbers import floats, seconds
from ..core.part import Matrix, Vector
from ..core.plant import DiscretePlant, Plant
from ..linear import exchange
from ..linear.realisation import companion, in_range, polynomial


class StateSpacePlant(Plant):
    """What continuous and discrete linear plants share."""

    A: Matrix
    B: Matrix
    C: Matrix = None
    x0: Vector = None
    D: Matrix | None = None
    channels: Channels | None = eqx.field(static=True, default=None)

    def __init__(
        self,
        A: Matrix,
        B: Matrix,
        C: Matrix = None,
        x0: Vector = None,
        *,
        D: Matrix = None,
        channels: Channels | None = None,
    ) -> None:
        self.A, B = jnp.atleast_2d(floats(A)), floats(B)
        self.B = B if B.ndim == 2 else B.reshape(-1, 1)
        self.C = np.eye(len(self.A)) if C is None else jnp.atleast_2d(floats(C))
        self.x0 = np.zeros(len(self.A)) if x0 is None else x0
        self.D = D if D is None or np.ndim(D) == 2 else floats(D).reshape(len(self.C), -1)
        if C is None and channels and not channels.outputs:
            channels = Channels(channels.states, channels.inputs, channels.states, channels.tracked)
        self.channels = channels

    def validate(self) -> None:
        if len({*self.A.shape, len(self.B), self.C.shape[1], len(self.x0)}) > 1:
            raise ValueError(
                "A, B, C and x0 must agree on the number of states, but their shapes are "
                f"{self.A.shape}, {self.B.shape}, {self.C.shape} and {self.x0.shape}."
            )
        if self.D is not None and self.D.shape != (len(self.C), self.inputs):
            raise ValueError(f"D must have shape {len(self.C), self.inputs}, not {self.D.shape}.")

    @classmethod
    def from_control(cls, system: Any) -> "Linear | DiscreteLinear":
        """A state-space system or a transfer matrix from python-control, continuous or discrete."""
        (A, B, C, D), dt, channels = exchange.from_control(system)
        if not len(A):
            A, B, C = -np.eye(1) * (not dt), np.zeros((1, D.shape[1])), np.zeros((len(D), 1))
        options = {"D": D if D.any() else None, "channels": channels}
        return DiscreteLinear(A, B, C, dt=dt, **options) if dt else Linear(A, B, C, **options)

    def to_control(self) -> Any:
        """The same system in python-control."""
        D = np.zeros((len(self.C), self.inputs)) if self.D is None else self.D
        dt = self.dt if isinstance(self, DiscretePlant) else None
        return exchange.to_control((self.A, self.B, self.C, D), dt, self.channels)

    @property
    def inputs(self) -> int:
        return self.B.shape[1]

    @property
    def reads_input(self) -> bool:
        return self.D is not None

    def output(self, t: Float[Array, ""], x: States, u: Any = None) -> Float[Array, " outputs"]:
        return self.C @ x if self.D is None else self.C @ x + self.D @ u


class Linear(StateSpacePlant):
    """dx/dt = A x + B u and y = C x + D u. By default y is the whole state, which starts at zero.

    A loop measures before it chooses its input, so D acts on the input held until then.
    """

    @classmethod
    def from_transfer_function(cls, num: Vector, den: Vector) -> "Linear":
        """num(s) / den(s), highest powers first, in controllable form.

        If its coefficients are beyond 10^±24, the states are scaled so that float32 can hold them.
        """
        num, den = polynomial(num), polynomial(den)
        if len(den) == 1:
            raise ValueError("The denominator has degree 0, and a plant needs a state.")
        A, B, C, D = companion(num, den)
        system = in_range(A, B, C) if isinstance(C, np.ndarray) else (A, B, C)
        return cls(*system, D=D if len(num) == len(den) else None)

    def vector_field(self, t: Float[Array, ""], x: States, u: Inputs) -> States:
        return self.A @ x + self.B @ u


class DiscreteLinear(StateSpacePlant, DiscretePlant):
    """x ← A x + B u every `dt` seconds, and y = C x + D u, with the defaults of `Linear`.

    A loop measures before it chooses its input, so there D acts on the last sample's input.
    """

    dt: float = eqx.field(static=True, kw_only=True)

    def __init__(
        self,
        A: Matrix,
        B: Matrix,
        C: Matrix = None,
        x0: Vector = None,
        *,
        dt: float,
        D: Matrix = None,
        channels: Channels | None = None,
    ) -> None:
        super().__init__(A, B, C, x0, D=D, channels=channels)
        self.dt = seconds(dt, "dt")

    def next_state(self, t: Float[Array, ""], x: States, u: Inputs) -> States:
        return self.A @ x + self.B @ u
