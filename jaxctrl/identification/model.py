"""The model that `identify` returns."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..core.part import Matrix, Scalar, Vector
from ..core.plant import DiscretePlant
from ..plots.drawing import add_legend, draw_channels, panels
from .sections import filtered, poles_of, realisation

POOR_FIT = 70.0


class Validation(NamedTuple):
    """How the model was judged. `fit` is 100 (1 − ‖y − ŷ‖ / ‖y − ȳ‖), on data not fitted."""

    fit: float
    method: str
    deviations: tuple[tuple[float, ...], ...]


class Identified(DiscretePlant):
    """A linear model in the data's own units, which is also a plant for a `Loop` of the same `dt`.

    y = `offset` + Σ cᵢⱼ Fᵢ(q) (uⱼ − `levels`ⱼ), delayed, where the Fᵢ are the orthonormal basis of
    its `poles`. That is the discrete Laguerre basis when they are all equal.

    Attributes:
        coefficients: cᵢⱼ, as `(order, inputs)`.
        delays: For each input, the samples until it first shows. In a loop the output is measured
            before the input is chosen, so there a delay of 0 acts as 1.
        levels: The inputs before the record began.
        x0: The state in which it began: the basis first, then the inputs that are under way.
    """

    shapes: Vector
    coefficients: Matrix
    offset: Scalar
    levels: Vector
    x0: Vector
    delays: tuple[int, ...] = eqx.field(static=True)
    dt: float = eqx.field(static=True)
    validation: Validation = eqx.field(static=True)

    def __repr__(self) -> str:
        with np.printoptions(precision=4):
            return (
                f"Identified(order={self.order}, poles={self.poles}, delays={self.delays}, "
                f"gain={self.gain}, dt={self.dt:g}, fit={self.fit:.1f}%{' (poor)' * self.is_poor})"
            )

    @property
    def order(self) -> int:
        return len(self.shapes)

    @property
    def poles(self) -> np.ndarray:
        """The discrete poles, the slowest first."""
        poles = poles_of(np.asarray(self.shapes, float))
        # Rounding splits a repeated pole into a pair that is not quite real.
        poles = np.where(
            abs(poles.imag) < 4 * jnp.finfo(jnp.result_type(float)).eps ** 0.5, poles.real, poles
        )
        return np.real_if_close(poles[np.argsort(-abs(poles), kind="stable")])

    @property
    def gain(self) -> Float[np.ndarray, " inputs"]:
        """The steady change of the output for a unit change of each input."""
        return self._steady() @ np.asarray(self.coefficients)

    @property
    def fit(self) -> float:
        """The validated fit, in percent."""
        return self.validation.fit

    @property
    def is_poor(self) -> bool:
        """Whether the fit is below 70%."""
        return not self.fit >= POOR_FIT

    @property
    def uncertainty(self) -> Float[np.ndarray, "order inputs"]:
        """The standard error of each coefficient, for these poles and delays."""
        return np.array(self.validation.deviations)

    def simulate(
        self, u: Float[ArrayLike, "time *inputs"], *, from_rest: bool = False
    ) -> Float[np.ndarray, "time 1"]:
        """The output for these inputs, from the start of the record or `from_rest` at u[0]."""
        u = columns(u, "u")
        if u.shape[1] != self.inputs:
            raise ValueError(f"The model has {self.inputs} input(s), but u has shape {u.shape}.")
        shapes, weights, levels = (
            np.asarray(x, float) for x in (self.shapes, self.coefficients, self.levels)
        )
        before = u[0] if from_rest else levels
        signals = [
            np.pad(x, (d, 0))[: len(u)] for x, d in zip((u - before).T, self.delays, strict=True)
        ]
        states = filtered(shapes, np.vstack([*signals, np.eye(1, len(u))]))
        start = np.zeros(self.order) if from_rest else np.asarray(self.x0[: self.order], float)
        y = np.tensordot(np.vstack([weights.T, start]), states, 2)
        return (y + float(self.offset) + self.gain @ (before - levels))[:, None]

    def plot(
        self,
        u: ArrayLike,
        y: ArrayLike,
        ax: Any = None,
        names: tuple[str, str] = ("input", "output"),
    ) -> Any:
        """Plot a record's output beside its simulation, over the inputs. Returns the two panels."""
        axes = outputs, inputs = panels(ax, 2)
        t = self.dt * np.arange(np.shape(u)[0])
        outputs.plot(t, columns(y, "y"), color="0.6", linewidth=1, label="measured")
        draw_channels(outputs, t, self.simulate(u), "simulated")
        draw_channels(inputs, t, u, None)
        outputs.set_title(f"validated fit {self.fit:.1f}%{' (poor)' * self.is_poor}", loc="left")
        for panel, name in zip((inputs, outputs), names, strict=True):
            panel.set_ylabel(name, parse_math=False)
            add_legend(panel)
        inputs.set_xlabel("time")
        return axes

    @property
    def inputs(self) -> int:
        return len(self.delays)

    def next_state(
        self, t: Float[Array, ""], x: Float[Array, " states"], u: Float[Array, " inputs"]
    ) -> Float[Array, " states"]:
        basis, *lines = jnp.split(
            x, np.cumsum([self.order, *(max(d - 1, 0) for d in self.delays[:-1])])
        )
        lines = [jnp.append(new, line) for new, line in zip(u - self.levels, lines, strict=True)]
        arriving = self.coefficients @ jnp.stack([line[-1] for line in lines])
        return jnp.concatenate(
            [basis @ realisation(self.shapes)[0] + arriving, *(line[:-1] for line in lines)]
        )

    def output(self, t: Float[Array, ""], x: Float[Array, " states"]) -> Float[Array, "1"]:
        return (self.offset + x[: self.order] @ realisation(self.shapes)[1])[None]

    def _steady(self) -> Float[np.ndarray, " order"]:
        """Each function's gain. An all-pass section passes a constant unchanged."""
        shapes, gains = np.asarray(self.shapes, float), []
        for b, c in zip(shapes[::2], shapes[1::2], strict=False):
            inner = np.sqrt(1 - c**2) / ((1 - b) * (1 - c))
            gains += [np.sqrt(1 - b**2) * inner, (1 - b) * inner]
        return np.append(gains, np.sqrt((1 + shapes[-1]) / (1 - shapes[-1])))[: len(shapes)]


def columns(values: Any, name: str) -> Float[np.ndarray, "time channels"]:
    """A signal as finite columns."""
    values = np.asarray(values, float)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(f"{name} must be (time,) or (time, channels), not shape {values.shape}.")
    values = values.reshape(len(values), -1)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise ValueError(f"{name} has a missing or infinite value in row {row}, column {column}.")
    return values
