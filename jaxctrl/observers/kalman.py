"""The Kalman filter."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..core.channels import choices, listed, names_of, position_in
from ..core.dynamics import Inputs, States, advance, output_of
from ..core.naming import output_channels, state_channels
from ..core.numbers import in_full_precision
from ..core.plant import Plant
from ..core.sample import Sample
from ..core.spectrum import Square
from ..filters import Delay
from ..linear.equilibrium import equilibrium
from ..linear.riccati import predicted_covariance
from ..linear.state_space import state_space
from ..linear.weights import as_matrix, require_definite
from .observed import Observer

# The default `P0` is the covariance after 2ⁿ samples. It must end, as some states are never seen.
_DOUBLINGS = 14


class KalmanState(NamedTuple):
    x: States
    """The estimate for the time of the last measurement."""
    P: Square
    inputs: Float[Array, "delay inputs"]
    """Those that a delayed sensor has not shown yet."""


class Kalman(Observer):
    """The Kalman filter for `model`, extended by autodiff if that is nonlinear.

    R. E. Kalman, "A new approach to linear filtering and prediction problems", J. Basic Eng. 82,
    1960. The controller sees the model's whole state, and the estimate starts at its `x0`. A
    `Delay` of the sensor is allowed for. A run can record `"covariance"`.

    Attributes:
        process: The covariance of what disturbs the state in one sample. Like `noise` and `P0`,
            it is a matrix, a diagonal or one number.
        noise: The covariance of the measurement's noise: the square of a `Noise.std`.
        P0: The covariance of `x0`. By default the filter starts as it would be after a long time.
        substeps: The steps of RK4 in each prediction. By default it takes as many as are needed.
    """

    model: Plant
    process: Any
    noise: Any
    P0: Any = eqx.field(default=None, kw_only=True)
    substeps: int | None = eqx.field(default=None, static=True, kw_only=True)

    def validate(self) -> None:
        if not isinstance(self.model, Plant):
            raise TypeError(f"Kalman.model must be a plant, not {type(self.model).__name__}.")
        require_definite(self._covariance("process"), "Kalman.process", or_semi=True)
        measured = len(jnp.atleast_1d(self.noise))
        require_definite(self._covariance("noise", measured), "Kalman.noise")
        if self.P0 is not None:
            require_definite(self._covariance("P0"), "Kalman.P0", or_semi=True)

    @in_full_precision
    def gain(self, dt: float, measured: Any = None) -> Float[Array, "states measured"]:
        """The steady K of x̂ ← x̂ + K (y − ŷ) at `x0`, for all outputs or those `measured`."""
        point = equilibrium(self.model, self._x0, None)
        outputs = output_channels(self.model, len(point.u))
        chosen = range(len(outputs)) if measured is None else choices(measured)
        return self._settled(point.u, dt, [position_in(outputs, x) for x in chosen], 48)[0]

    def init(self, sample: Sample) -> KalmanState:
        if self.P0 is None:
            P = self._settled(sample.applied, sample.dt, self._rows(sample), _DOUBLINGS)[1]
        else:
            P = self._covariance("P0")
        return KalmanState(self._x0, P, Delay(sample.sensor_delay).init(sample.applied))

    def step(self, state: KalmanState, sample: Sample) -> tuple[States, KalmanState]:
        delay, dt = sample.sensor_delay, sample.dt
        u, inputs = Delay(delay).step(state.inputs, sample.applied, sample)
        then, has_moved = sample.t - delay * dt, sample.k > delay

        def moved(x: States, t: Array, u: Inputs) -> States:
            return advance(self.model, t, x, u, dt, substeps=self.substeps)

        def measured(x: States) -> Array:
            return output_of(self.model, then, x, u)[jnp.array(self._rows(sample))]

        x, A = _with_jacobian(lambda x: moved(x, then - dt, u), state.x)
        x, P = jnp.where(has_moved, x, state.x), A @ state.P @ A.T + self._covariance("process")
        P = P if self.P0 is None else jnp.where(has_moved, P, state.P)
        expected, C = _with_jacobian(measured, x)
        K, corrected = _corrected(P, C, self._covariance("noise", len(C)))
        # A delayed sensor repeats its first measurement, which counts once.
        is_news = has_moved | (sample.k == 0) if delay else True
        x = jnp.where(is_news, x + K @ (sample.y - expected), x)
        following = KalmanState(x, jnp.where(is_news, corrected, state.P), inputs)

        def onwards(i: Array, x: States) -> States:
            return jnp.where(sample.k + i >= delay, moved(x, then + i * dt, inputs[i]), x)

        return lax.fori_loop(0, delay, onwards, x) if delay else x, following

    def seen(self, estimate: States, sample: Sample) -> Sample:
        u = sample.applied + sample.beside
        y, outputs = (
            output_of(self.model, sample.t, estimate, u),
            output_channels(self.model, len(u)),
        )
        known = dict(zip(names_of(outputs), y, strict=True))
        known |= {
            x.name: y[row] for x, row in zip(sample.channels, self._rows(sample), strict=True)
        }
        sample = sample.with_measurement(estimate, state_channels(self.model), known)
        return dataclasses.replace(sample, sensor_delay=0)

    def signals(self, state: KalmanState) -> dict[str, Array]:
        return {"covariance": state.P}

    @property
    def _x0(self) -> States:
        return jnp.ravel(self.model.x0)

    def _covariance(self, name: str, size: int | None = None) -> Square:
        return as_matrix(getattr(self, name), size or len(self._x0), f"Kalman.{name}")

    def _rows(self, sample: Sample) -> list[int]:
        """Which outputs of the model are measured: by their names, or else by their positions."""
        outputs = names_of(output_channels(self.model, len(sample.applied)))
        origins = [channel.origin for channel in sample.channels]
        if set(names_of(sample.channels)) <= set(outputs):
            return [outputs.index(channel.name) for channel in sample.channels]
        if all(origin is not None and origin < len(outputs) for origin in origins):
            return [origin or 0 for origin in origins]
        if len(outputs) == len(sample.y):
            return list(range(len(outputs)))
        raise ValueError(
            f"Kalman's model has the outputs ({', '.join(outputs)}), but the loop measures "
            f"{listed(sample.channels)}. Give both plants the same `Channels`."
        )

    def _settled(
        self, u: Inputs, dt: float, rows: list[int], doublings: int
    ) -> tuple[Array, Array]:
        A, _, C, _ = state_space(self.model, self._x0, u, dt)
        C, R = C[jnp.array(rows)], self._covariance("noise", len(rows))
        return _corrected(
            predicted_covariance(A, C, self._covariance("process"), R, doublings), C, R
        )


def _with_jacobian(function: Any, x: States) -> tuple[Array, Array]:
    slope, value = jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(x)
    return value, slope


def _corrected(P: Square, C: Array, R: Array) -> tuple[Float[Array, "states measured"], Square]:
    """The gain, and the covariance after a measurement, in Joseph's form, which stays positive."""
    K = jnp.linalg.solve(C @ P @ C.T + R, C @ P).T
    kept = jnp.eye(len(P)) - K @ C
    P = kept @ P @ kept.T + K @ R @ K.T
    return K, (P + P.T) / 2
