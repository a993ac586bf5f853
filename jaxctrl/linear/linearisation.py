"""A linear system, with its poles and its margins."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Complex

from ..core.channels import Choice, Named, numbered, position_in
from ..core.numbers import in_full_precision
from ..core.spectrum import eigenvalues
from . import exchange
from .disk_margins import DiskMargins, weakest
from .joint_margins import joint_margins
from .margins import Margins, margins, search_grid

Responses = Complex[np.ndarray, "frequencies outputs inputs"]

_MOST_LIFTED = 256


@dataclasses.dataclass(frozen=True, repr=False)
class Linearisation:
    """A linear system (A, B, C, D), sampled every `dt` or else continuous.

    For a loop it is the loop gain L, broken at the plant's input, and `poles` are those of the
    closed loop. If the loop has several rates, `dt` is their common period, and A, B and C have a
    first axis over the samples in it. `response` and `to_control` then stack those samples' inputs.
    """

    A: Array
    B: Array
    C: Array
    dt: float | None
    is_loop: bool
    D: Any = 0.0
    inputs: Named = ()

    def __repr__(self) -> str:
        with np.printoptions(precision=4, suppress=True):
            return f"Linearisation(poles={self.poles}, dt={self.dt})"

    @property
    @in_full_precision
    def poles(self) -> Complex[Array, " states"]:
        """The poles in 1/s, the least stable first. A sampled pole z counts as log(z) / dt."""
        feedback = self.B @ self.C if self.is_loop else 0
        if self.dt is None:
            poles = eigenvalues(self.A - feedback)
        else:
            # Poles crowd around z = 1, where only their distance from it keeps its digits.
            excess = self.A - jnp.eye(self.A.shape[-1]) - feedback
            if excess.ndim == 3:
                excess = lax.scan(lambda a, b: (a + b + b @ a, None), excess[0], excess[1:])[0]
            offsets = eigenvalues(excess)
            # The pole of a delay is infinitely fast, and its derivative would spoil the others'.
            offsets = jnp.where(offsets == -1, lax.stop_gradient(offsets), offsets)
            poles = lax.complex(jnp.log1p(offsets).real / self.dt, jnp.angle(1 + offsets) / self.dt)
        return poles[jnp.argsort(-poles.real)]

    @property
    def is_stable(self) -> Array:
        return self.poles[0].real < 0

    def response(self, omega: ArrayLike) -> Responses:
        """The frequency response at `omega`, in rad/s."""
        (A, B, C, D), s = self._lifted(), 1j * np.ravel(omega)
        if self.dt is None:
            return _response(A, B, C, D)(s)
        return _response(A - np.eye(len(A)), B, C, D)(np.expm1(s * self.dt))

    def margins(self, channel: Choice | None = 0) -> Margins:
        """The smallest margins of gain, phase and delay at one input of a loop, the others closed.

        With `None` they are for the same change at all inputs. They mean little unless the loop
        `is_stable`. A gain margin below 1 is how far the gain may fall.
        """
        is_changed, dt = self._chosen(channel)
        A, B, C = self._phases()
        if len(A) == is_changed.sum() == 1:
            return margins(A[0], B[0], C[0], int(is_changed.argmax()), dt)
        return joint_margins(A, B, C, is_changed, dt / len(A))

    def disk_margins(self, channel: Choice | None = None, skew: float = 0.0) -> DiskMargins:
        """How far gain and phase may change together: at each input in its own way, or at one.

        A `skew` above 0 favours a rise of the gain, and one below 0 a fall. An unstable loop has
        the size 0. For a loop with several rates the margins err on the safe side.
        """
        is_changed, dt = self._chosen(channel)
        A, B, C, D = self._lifted()
        rows = np.flatnonzero(np.resize(is_changed, len(D)))
        closing = np.linalg.inv(np.eye(len(D)) + D)
        A = A - np.eye(len(A)) - B @ closing @ C
        offsets = np.linalg.eigvals(A)
        if (abs(1 + offsets) > 1 + 1e-10).any():
            return DiskMargins.of_size(0, skew, np.nan)
        through = closing[np.ix_(rows, rows)] + (skew - 1) / 2 * np.eye(len(rows))
        shifted = _response(A, B @ closing[:, rows], -closing[rows] @ C, through)
        angles, owners = np.append(search_grid(offsets), np.pi), np.arange(is_changed.sum())
        peak, angle = weakest(
            lambda x: shifted(np.expm1(1j * x)), angles, np.resize(owners, len(rows))
        )
        return DiskMargins.of_size(1 / peak, skew, angle / dt)

    def to_control(self) -> Any:
        """The same system in python-control, for Bode and Nyquist plots and the rest."""
        return exchange.to_control(self._lifted(), self.dt)

    def _chosen(self, channel: Choice | None) -> tuple[np.ndarray, float]:
        if not self.is_loop or self.dt is None:
            raise TypeError("Margins belong to a loop. Linearise the Loop, not its plant.")
        inputs = self.inputs or numbered("u", self.B.shape[-1])
        if channel is None:
            return np.ones(len(inputs), bool), self.dt
        return np.arange(len(inputs)) == position_in(inputs, channel), self.dt

    def _phases(self) -> list[np.ndarray]:
        return [np.array(matrix, float, ndmin=3) for matrix in (self.A, self.B, self.C)]

    def _lifted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The system from one period to the next."""
        A, B, C = self._phases()
        period, states, inputs = B.shape
        if period > 1 and period * inputs > _MOST_LIFTED:
            raise ValueError(
                f"The common period has {period * inputs:,} inputs in all, and the limit for a "
                f"frequency response is {_MOST_LIFTED}. `poles` and `margins` have no such limit."
            )
        x, outputs = np.eye(states, states + period * inputs), []
        for k in range(period):
            outputs.append(C[k] @ x)
            x = A[k] @ x
            x[:, states + k * inputs :][:, :inputs] = B[k]
        y = np.vstack(outputs)
        return x[:, :states], x[:, states:], y[:, :states], y[:, states:] + np.asarray(self.D)


def _response(A: Any, B: Any, C: Any, D: Any) -> Callable[[np.ndarray], Responses]:
    """C (s − A)⁻¹ B + D as a function of s. In Schur's form each s costs n², not n³."""
    from scipy.linalg import matrix_balance, schur, solve_triangular

    A, (units, _) = matrix_balance(A, permute=False, separate=True)
    triangle, turn = schur(A, output="complex")[:2]
    B, C, poles = turn.conj().T @ (B / units[:, None]), C * units @ turn, triangle.diagonal().copy()

    def at(s: complex) -> np.ndarray:
        if s in poles:
            return np.full(D.shape, np.inf)
        np.fill_diagonal(triangle, poles - s)
        return D - C @ solve_triangular(triangle, B, check_finite=False)

    return lambda points: np.stack(list(map(at, points)))
