"""A linear law on the error, and no feedback at all."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.controller import ContinuousController
from ..core.part import Matrix
from ..core.sample import Sample
from ..core.signal import SignalLike, require_signal, value_at
from ..linear import exchange
from ..linear.state_space import held

State = Float[Array, " states"]
Inputs = Float[Array, " inputs"]

# A mode that moves less than this in a sample counts as an integrator.
_SLOWEST = 1e-5


class LinearController(ContinuousController):
    """dz/dt = A z + B e and u = C z + D e, sampled exactly for a held error.

    With `anti_windup` its integrators stand still while they would push further into a limit.
    """

    A: Matrix
    B: Matrix
    C: Matrix
    D: Matrix
    anti_windup: bool = eqx.field(default=True, static=True, kw_only=True)

    def validate(self) -> None:
        states, (inputs, errors) = len(self.A), self.D.shape
        shapes = self.A.shape, self.B.shape, self.C.shape
        if shapes != ((states, states), (states, errors), (inputs, states)):
            raise ValueError(
                f"A, B and C of shapes {shapes} do not suit D of shape {self.D.shape}."
            )

    @classmethod
    def from_control(cls, system: Any) -> "LinearController":
        """A continuous system from python-control."""
        matrices, dt, _ = exchange.from_control(system)
        if dt:
            raise ValueError("A LinearController must be in continuous time. The loop samples it.")
        return cls(*matrices)

    def init(self, sample: Sample) -> State:
        if len(sample.reference()) != self.D.shape[1]:
            raise ValueError(f"D has shape {self.D.shape} for {len(sample.reference())} error(s).")
        return jnp.zeros(len(self.A))

    def output(self, state: State, sample: Sample) -> Inputs:
        return self.C @ state + self.D @ sample.errors(1)[0]

    def derivative(self, state: State, sample: Sample) -> State:
        rate = self.A @ state + self.B @ sample.errors(1)[0]
        return rate - self._winding(rate, sample)

    def step(self, state: State, sample: Sample) -> tuple[Inputs, State]:
        A, B = held(self.A, self.B, sample.dt)
        following = A @ state + B @ sample.errors(1)[0]
        return self.output(state, sample), following - self._winding(following - state, sample)

    def _winding(self, change: State, sample: Sample) -> State | float:
        """The part of a change of the state that would wind the integrators up."""
        if not (self.anti_windup and sample.is_limited and len(self.A)):
            return 0.0
        # A (A − ε)⁻¹ keeps the modes that are faster than ε. Its square drops a double integrator.
        shifted = self.A - _SLOWEST / sample.dt * jnp.eye(len(self.A))
        fast = jnp.linalg.solve(shifted, self.A)
        slow = change - (fast @ fast) @ change
        return jnp.where((sample.cut * (self.C @ slow) < 0).any(), slow, 0)


class OpenLoop(ContinuousController):
    """Applies `signal`, a constant or a function of time, whatever the plant does.

    With a recorded input here and the recorded output as the reference, both as `Samples`, a run's
    error is the plant's misfit, and `tune` fits the plant.
    """

    signal: SignalLike = 0.0

    def validate(self) -> None:
        require_signal(self.signal, "OpenLoop.signal")

    def output(self, state: None, sample: Sample) -> Inputs:
        return value_at(self.signal, sample.t)
