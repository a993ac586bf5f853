"""The models that `identify` returns."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..core.channels import Channels, names_of
from ..core.dynamics import Inputs, States
from ..core.part import Matrix, Scalar, Vector
from ..core.plant import DiscretePlant
from ..plots.drawing import add_legend, panels, plottable
from .experiments import columns, unbroken
from .network import StateNetwork, advanced, sensed
from .replay import replayed
from .sections import poles_of, realisation, steady_gains

POOR_FIT = 70.0
_RESTART = 50


class Validation(NamedTuple):
    """How the model was judged. `fit` is 100 (1 − ‖y − ŷ‖ / ‖y − ȳ‖), on data not fitted."""

    fit: float
    method: str
    deviations: tuple[tuple[float, ...], ...]
    gain_deviations: tuple[float, ...] = ()
    doubts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class IdentifiedPlant(DiscretePlant):
    """A model of each output, as one plant. Its state is their bases, then the inputs under way."""

    @property
    @abstractmethod
    def parts(self) -> Sequence["Identified"]:
        """The model of each output."""

    @property
    def fit(self) -> float:
        """The validated fit in percent, as the mean over the outputs."""
        return float(np.mean([part.validation.fit for part in self.parts]))

    @property
    def is_poor(self) -> bool:
        """Whether there are any `doubts`."""
        return bool(self.doubts)

    @property
    def doubts(self) -> list[str]:
        """Why it cannot be relied on: a fit below 70%, or a closed loop that nothing excites."""
        poor = [
            f"The validated fit{of} is poor: {x.validation.fit:.1f}%. The output may be noisy or "
            "nonlinear, or depend on something that is not among the inputs."
            for x, name in zip(self.parts, self._output_names, strict=True)
            for of in [f" of {name}" * (len(self.parts) > 1)]
            if not x.validation.fit >= POOR_FIT
        ]
        return poor + list(dict.fromkeys(x for part in self.parts for x in part.validation.doubts))

    @property
    def is_nonlinear(self) -> bool:
        return any(part.network is not None for part in self.parts)

    def simulate(
        self,
        u: Float[ArrayLike, "time *inputs"],
        *,
        start: Float[ArrayLike, "rows *outputs"] | None = None,
        from_rest: bool = False,
    ) -> Float[np.ndarray, "time outputs"]:
        """The outputs for these inputs.

        It begins as the record did, or `from_rest` at u[0], or in the state that best explains
        `start`, the first rows of the outputs.
        """
        u = columns(u, "u", headings=self._input_names)
        if u.shape[1] != self.inputs:
            raise ValueError(f"The model has {self.inputs} input(s), but u has shape {u.shape}.")
        given: Any = [None] * len(self.parts)
        if start is not None:
            given = columns(start, "start", True, self._output_names).T
            if from_rest or len(given) != len(self.parts) or given.shape[1] > len(u):
                raise ValueError(
                    f"start must be up to {len(u)} rows of {len(self.parts)} output(s), and cannot "
                    f"go with from_rest. It has shape {np.shape(start)}."
                )
        pairs = zip(self.parts, given, strict=True)
        return np.column_stack([replayed(part, u, y, from_rest) for part, y in pairs])

    def plot(
        self, u: ArrayLike, y: ArrayLike, ax: Any = None, names: Sequence[str] | None = None
    ) -> Any:
        """Plot each output of a record beside its simulation, over the inputs. Returns the panels.

        `names` are those of the inputs' panel and then of the outputs.
        """
        axes, y = panels(ax, len(self.parts) + 1), columns(y, "y", True, self._output_names)
        u = columns(u, "u", True, self._input_names)
        t, names = self.dt * np.arange(len(y)), names or ["input", *self._output_names]
        rows = zip(axes, self.parts, y.T, self._across_gaps(u, y).T, names[1:], strict=False)
        for panel, part, measured, simulated, name in rows:
            panel.plot(t, measured, color="0.6", linewidth=1, label="measured")
            panel.plot(t, plottable(simulated), linewidth=1.1, label="simulated")
            panel.set_title(f"validated fit {part.fit:.1f}%{' (poor)' * part.is_poor}", loc="left")
            panel.set_ylabel(name, parse_math=False)
        lines = axes[-1].plot(t, u, linewidth=1.1)
        for line, channel in zip(
            lines, self.channels.inputs if self.channels else (), strict=False
        ):
            line.set_label(channel.name)
        axes[-1].set_ylabel(names[0], parse_math=False)
        axes[-1].set_xlabel("time")
        add_legend(axes[0])
        add_legend(axes[-1])
        return axes

    def _across_gaps(self, u: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The simulation of a record. After a gap it starts again, from the outputs there."""
        simulated = np.full(y.shape, np.nan)
        for piece in unbroken(u, y)[0]:
            start = piece.y[:_RESTART] if piece.first else None
            simulated[piece.first :][: len(piece.u)] = self.simulate(piece.u, start=start)
        return simulated

    @property
    def inputs(self) -> int:
        return len(self.parts[0].delays)

    def next_state(self, t: Float[Array, ""], x: States, u: Inputs) -> States:
        bases, lines = self._split(x)
        levels = self.parts[0].levels
        lines = [jnp.append(new, line) for new, line in zip(u - levels, lines, strict=True)]
        following = []
        for part, basis in zip(self.parts, bases, strict=True):
            pairs = zip(lines, part.delays, strict=True)
            arriving = jnp.stack([line[max(delay - 1, 0)] for line, delay in pairs])
            arriving += levels - part.levels
            A = realisation(part.shapes)[0]
            following.append(advanced(A, part.coefficients, part.network, basis, arriving))
        return jnp.concatenate([*following, *(line[:-1] for line in lines)])

    def output(self, t: Float[Array, ""], x: States) -> Float[Array, " outputs"]:
        pairs = zip(self.parts, self._split(x)[0], strict=True)
        return jnp.stack(
            [x.offset + sensed(realisation(x.shapes)[1], x.network, z) for x, z in pairs]
        )

    @property
    def _sizes(self) -> list[int]:
        lines = np.max([part.delays for part in self.parts], axis=0) - 1
        return [*(part.order for part in self.parts), *np.maximum(lines, 0)]

    def _split(self, x: States) -> tuple[list[Array], list[Array]]:
        pieces = jnp.split(x, np.cumsum(self._sizes[:-1]))
        return pieces[: len(self.parts)], pieces[len(self.parts) :]

    @property
    def _input_names(self) -> list[str]:
        return names_of(self.channels.inputs) if self.channels else []

    @property
    def _output_names(self) -> list[str]:
        own = ["output"] if len(self.parts) == 1 else [f"y[{i}]" for i in range(len(self.parts))]
        return names_of(self.channels.outputs) if self.channels else own


class Identified(IdentifiedPlant):
    """A model of one output in the data's own units, and a plant for a `Loop` of the same `dt`.

    y = `offset` + Σ cᵢⱼ Fᵢ(q) (uⱼ − `levels`ⱼ), delayed, where the Fᵢ are the orthonormal basis of
    its `poles`. That is the discrete Laguerre basis when they are all equal.

    Attributes:
        coefficients: cᵢⱼ, as `(order, inputs)`.
        delays: For each input, the samples until it first shows. In a loop the output is measured
            before the input is chosen, so there a delay of 0 acts as 1.
        levels: The inputs before the record began.
        x0: The state in which it began: the basis first, then the inputs that are under way.
        network: What a nonlinear model adds. `poles` and `gain` are those of its linear part.
    """

    shapes: Vector
    coefficients: Matrix
    offset: Scalar
    levels: Vector
    x0: Vector
    delays: tuple[int, ...] = eqx.field(static=True)
    dt: float = eqx.field(static=True)
    validation: Validation = eqx.field(static=True)
    channels: Channels | None = eqx.field(static=True, default=None)
    network: StateNetwork | None = None

    def __repr__(self) -> str:
        with np.printoptions(precision=4):
            return (
                f"Identified(order={self.order}, poles={self.poles}, delays={self.delays}, "
                f"gain={self.gain} ± {self.gain_uncertainty}, {'nonlinear, ' * self.is_nonlinear}"
                f"dt={self.dt:g}, fit={self.fit:.1f}%{' (poor)' * self.is_poor})"
            )

    @property
    def parts(self) -> Sequence["Identified"]:
        return [self]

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
        return steady_gains(np.asarray(self.shapes, float)) @ np.asarray(self.coefficients)

    @property
    def gain_uncertainty(self) -> Float[np.ndarray, " inputs"]:
        """The standard error of each gain, with that of the poles allowed for."""
        return np.array(self.validation.gain_deviations or [np.nan] * self.inputs)

    @property
    def uncertainty(self) -> Float[np.ndarray, "order inputs"]:
        """The standard error of each coefficient, for these poles and delays."""
        return np.array(self.validation.deviations)

    @property
    def notes(self) -> list[str]:
        """What was left out, and what the tests of the record and of the residuals have found."""
        return list(self.validation.notes)


class IdentifiedOutputs(IdentifiedPlant):
    """The `models` of several outputs, each an `Identified`, as one plant.

    `gain`, `gain_uncertainty` and `delays` have a row for each output.
    """

    models: tuple[Identified, ...]
    x0: Vector | None = None

    def validate(self) -> None:
        def start() -> Array:
            bases = [part.x0[: part.order] for part in self.models]
            return jnp.concatenate([*bases, jnp.zeros(sum(self._sizes[len(bases) :]))])

        self.fill_defaults(x0=start)

    def __repr__(self) -> str:
        rows = (
            f"    {x}: {part!r}," for x, part in zip(self._output_names, self.models, strict=True)
        )
        return "\n".join(["IdentifiedOutputs(", *rows, ")"])

    @property
    def parts(self) -> Sequence[Identified]:
        return self.models

    @property
    def dt(self) -> float:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.models[0].dt

    @property
    def channels(self) -> Channels | None:
        named = [part.channels for part in self.models if part.channels]
        return (
            Channels(inputs=named[0].inputs, outputs=[x.outputs[0] for x in named])
            if named
            else None
        )

    @property
    def levels(self) -> Float[Array, " inputs"]:
        """The inputs before the record began."""
        return self.models[0].levels

    @property
    def gain(self) -> Float[np.ndarray, "outputs inputs"]:
        return np.array([part.gain for part in self.models])

    @property
    def gain_uncertainty(self) -> Float[np.ndarray, "outputs inputs"]:
        return np.array([part.gain_uncertainty for part in self.models])

    @property
    def delays(self) -> tuple[tuple[int, ...], ...]:
        return tuple(part.delays for part in self.models)

    @property
    def notes(self) -> list[str]:
        """The notes on each output."""
        pairs = zip(self._output_names, self.models, strict=True)
        return [f"{name}: {note}" for name, part in pairs for note in part.notes]
