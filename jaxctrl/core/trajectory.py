"""The result of a run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..plots.drawing import add_legend, draw_channels, panels, plottable, with_unit
from ..plots.runs import plot_runs
from .channels import Choice, Legend, names_of, position_in
from .failure import Failure
from .numbers import concrete
from .wiring import State

if TYPE_CHECKING:
    import pandas
    import xarray


class Trajectory(eqx.Module):
    """The signals of a run, each as `(time, channel)`. Row k of every signal belongs to `t[k]`.

    Attributes:
        t: The times.
        x: The plant's state.
        y: The output as measured, after the sensor's filters.
        u: The input as applied, after the actuator's filters.
        reference: What the tracked output should be.
        error: The reference minus the true tracked output. All NaN if the run is not `ok`.
        signals: The controller's own signals that `record` named.
        ok: Whether the run went through without a `failure`. `diagnosis` says more.
        failure: Its first `Failure`, as a number.
        failed_at: The time of that, or infinity.
        final: The state in which the next sample would start.
        samples: How many samples have been taken, earlier runs included.
        unsaved: How many of them came after the last row.
        dt: The loop's sample time.
        channels: The names and units of `x`, `y` and `u`, and of what is `tracked`.
    """

    t: Float[Array, "*batch time"]
    x: Float[Array, "*batch time states"]
    y: Float[Array, "*batch time outputs"]
    u: Float[Array, "*batch time inputs"]
    reference: Float[Array, "*batch time tracked"]
    error: Float[Array, "*batch time tracked"]
    signals: dict[str, Array]
    ok: Bool[Array, "*batch"]
    failure: Int[Array, "*batch"]
    failed_at: Float[Array, "*batch"]
    final: State
    samples: Int[Array, "*batch"]
    unsaved: int = eqx.field(static=True)
    dt: float = eqx.field(static=True)
    channels: Legend = eqx.field(static=True)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}{list(np.shape(x))}" for name, x in self._signals().items())
        has_failed = np.ndim(self.ok) == 0 and concrete(self.ok) == np.False_
        return f"Trajectory({shapes}, ok={self.ok})" + (f"\n{self.diagnosis}" if has_failed else "")

    @property
    def diagnosis(self) -> str:
        """Whether the run failed, and if so when, why, and what to do about it."""
        message = Failure(int(self._single().failure)).message
        return message if self.ok else f"The run failed at t = {self.failed_at:.6g} s. {message}"

    def to_xarray(self) -> "xarray.Dataset":
        """The signals as labelled data. Axes from `vmap` come first, as `run_0`, `run_1`, …"""
        return self.labelled([f"run_{axis}" for axis in range(self.ok.ndim)])

    def to_pandas(self) -> "pandas.DataFrame":
        """One run as a table for `.to_csv`, indexed by `t`.

        Its columns are such as `x.speed` if the plant declares its `channels`, and else `x.0`.
        Their units are in `attrs["units"]`.
        """
        import pandas

        columns, units = {}, {}
        for name, signal in jax.device_get(self._single())._signals().items():
            channels = self.channels.of(name)
            for index in np.ndindex(signal.shape[1:]):
                is_named = channels and self.channels.is_declared
                label = channels[index[0]].name if is_named else ".".join(map(str, index))
                columns[f"{name}.{label}"] = signal[:, *index]
                units[f"{name}.{label}"] = channels[index[0]].unit if channels else ""
        table = pandas.DataFrame(columns, pandas.Index(np.asarray(self.t), name="t"))
        table.attrs["units"] = units
        return table

    def labelled(self, runs: Sequence[str]) -> "xarray.Dataset":
        """`to_xarray`, with these names for the axes of the batch."""
        import xarray

        channels = {"x": "state", "y": "output", "u": "input"}
        channels |= {"reference": "tracked", "error": "tracked"}
        variables: dict[str, Any] = {"ok": (runs, np.asarray(self.ok))}
        for name, signal in self._signals().items():
            own = [f"{name}_{axis}" for axis in range(signal.ndim - self.t.ndim)]
            dimensions = [*runs, "t", *([channels[name]] if name in channels else own)]
            variables[name] = (dimensions, np.asarray(signal))
        times = np.asarray(self.t).reshape(-1, self.t.shape[-1])
        if not np.all(times == times[0]):
            raise ValueError("These runs have different times, so they cannot share one axis.")
        coordinates: dict[str, Any] = {"t": ("t", times[0], {"units": "s"})}
        for name, dimension in channels.items():
            # Without an index of names, `sel` goes by position.
            label = dimension if self.channels.is_declared else f"{dimension}_name"
            coordinates[label] = dimension, names_of(self.channels.of(name))
            coordinates[f"{dimension}_unit"] = dimension, [x.unit for x in self.channels.of(name)]
        return xarray.Dataset(variables, coordinates)

    def plot(self, *signals: str, ax: Any = None, label: str | None = None) -> Any:
        """Plot signals against time, one panel each, and return the panels.

        The default is `"tracking"` (the output with its reference), `"error"` and `"u"`. Any other
        signal can be named, recorded ones too, and so can a channel. To compare runs, pass the
        panels on as `ax`. A batch of runs is drawn as `plot_runs` draws it.
        """
        axes = plot_runs(self, *signals, ax=ax, label=label)
        if not self.ok.ndim and not self.ok:
            axes[0].set_title(f"failed at {self.failed_at:.4g} s", loc="left")
        return axes

    def plot_phase(
        self, states: tuple[Choice, Choice] | None = None, ax: Any = None, label: str | None = None
    ) -> Any:
        """Plot one of the `states` against another, and return the axes.

        The default is the first tracked output against its rate of change, with the reference.
        """
        (panel,) = panels(ax, 1)
        run = jax.device_get(self._single())
        if states is None:
            # The state's order is the plant's own, so the rate comes from differences.
            wanted = run.reference[:, 0]
            output = plottable(wanted - run.error[:, 0] if run.ok else run.y[:, 0])
            unit = self.channels.tracked[0].unit
            names = with_unit("position", unit), with_unit("velocity", unit and f"{unit}/s")
            if not panel.lines:
                rate = np.gradient(wanted, run.t, edge_order=2)
                panel.plot(wanted, rate, "k--", linewidth=0.8, zorder=3, label="reference")
            draw_channels(panel, output, np.gradient(output, run.t, edge_order=2), label)
        else:
            first, second = (position_in(self.channels.x, state) for state in states)
            names = [with_unit(*self.channels.x[position][:2]) for position in (first, second)]
            draw_channels(panel, plottable(run.x[:, first]), run.x[:, second], label)
        panel.set_xlabel(names[0], parse_math=False)
        panel.set_ylabel(names[1], parse_math=False)
        add_legend(panel)
        return panel

    def require_dt(self, dt: float) -> None:
        if dt != self.dt:
            raise ValueError(f"A run with dt = {self.dt} s cannot be continued with dt = {dt} s.")

    def _single(self) -> "Trajectory":
        if self.ok.ndim:
            raise ValueError("This is a batch of runs. Take one, or use `to_xarray()`.")
        return self

    def _signals(self) -> dict[str, Array]:
        names = ("x", "y", "u", "reference", "error")
        return self.signals | {name: getattr(self, name) for name in names}
