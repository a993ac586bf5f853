"""The result of a run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..plots.drawing import add_legend, draw_channels, panels, plottable, with_unit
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
    units: tuple[tuple[str, str], ...] = eqx.field(static=True, default=())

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
        """One run as a table for `.to_csv`, indexed by `t`, with columns such as `x.0`."""
        import pandas

        columns = {
            ".".join(map(str, (name, *channel))): signal[:, *channel]
            for name, signal in jax.device_get(self._single())._signals().items()
            for channel in np.ndindex(signal.shape[1:])
        }
        return pandas.DataFrame(columns, pandas.Index(np.asarray(self.t), name="t"))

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
        return xarray.Dataset(variables, coords={"t": ("t", times[0], {"units": "s"})})

    def plot(self, *signals: str, ax: Any = None, label: str | None = None) -> Any:
        """Plot signals against time, one panel each, and return the panels.

        The default is `"tracking"` (the output with its reference), `"error"` and `"u"`. Any other
        signal can be named, recorded ones too. To compare runs, pass the panels on as `ax`.
        """
        signals = signals or ("tracking", "error", "u")
        known = self._single()._signals() | {"tracking": self.y[:, : self.reference.shape[1]]}
        if unknown := [name for name in signals if name not in known]:
            raise ValueError(f"This run has no signal {unknown[0]!r}. It has {', '.join(known)}.")
        units, axes = dict(self.units), panels(ax, len(signals))
        titles = {"tracking": ("output", "y"), "error": ("error", "y"), "u": ("input", "u")}
        titles |= {"reference": ("reference", "y")}
        for panel, name in zip(axes, signals, strict=True):
            is_first = not panel.lines
            draw_channels(panel, self.t, known[name], label)
            if name == "tracking" and is_first:
                lines = panel.plot(self.t, self.reference, "k--", linewidth=0.8, zorder=3)
                lines[0].set_label("reference")
            title, quantity = titles.get(name, (name, name))
            panel.set_ylabel(with_unit(title, units.get(quantity)), parse_math=False)
        axes[-1].set_xlabel("time (s)")
        if not self.ok:
            axes[0].set_title(f"failed at {self.failed_at:.4g} s", loc="left")
        add_legend(axes[0])
        return axes

    def plot_phase(
        self, states: tuple[int, int] | None = None, ax: Any = None, label: str | None = None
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
            unit = dict(self.units).get("y")
            names = with_unit("position", unit), with_unit("velocity", unit and f"{unit}/s")
            if not panel.lines:
                rate = np.gradient(wanted, run.t, edge_order=2)
                panel.plot(wanted, rate, "k--", linewidth=0.8, zorder=3, label="reference")
            draw_channels(panel, output, np.gradient(output, run.t, edge_order=2), label)
        elif max(states) < run.x.shape[1]:
            names = f"state {states[0]}", f"state {states[1]}"
            draw_channels(panel, plottable(run.x[:, states[0]]), run.x[:, states[1]], label)
        else:
            raise ValueError(f"The plant has {run.x.shape[1]} state(s), so none is {max(states)}.")
        panel.set(xlabel=names[0], ylabel=names[1])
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
