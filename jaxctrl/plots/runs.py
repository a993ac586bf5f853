"""Signals against time: one run as lines, and a batch as medians with bands."""

from typing import Any

import numpy as np

from .drawing import MOST_LEGEND_ENTRIES, add_legend, panels, plottable, with_unit

_TITLES = {"tracking": "output", "u": "input"}
_CHANNELS = {"x": "state", "y": "output", "u": "input", "error": "tracked", "reference": "tracked"}


def plot_runs(
    runs: Any,
    *signals: str,
    by: str | None = None,
    band: float = 0.9,
    ax: Any = None,
    label: str | None = None,
) -> Any:
    """Plot a batch of runs as their median with a band, one panel for each signal.

    `runs` is a `Trajectory` from `vmap`, or the result of a sweep whose function returns one. The
    signals are those of `Trajectory.plot`. Runs that failed are left out, and counted in the title.

    Args:
        by: An axis of the sweep, such as `"controller"`, whose entries each get their own colour.
        band: The share of the runs that lies within the band.
    """
    data = runs.to_xarray() if hasattr(runs, "to_xarray") else runs
    batch, signals = list(data["ok"].dims), signals or ("tracking", "error", "u")
    if by is not None and by not in batch:
        raise ValueError(f"These runs have no axis {by!r}. They have {', '.join(batch) or 'none'}.")
    if not 0 <= band <= 1:
        raise ValueError(f"band is a share of the runs, from 0 to 1, not {band}.")
    groups = [(label, data)]
    if by is not None:
        groups = [(str(x), data.isel({by: i})) for i, x in enumerate(data[by].values)]
    for name in signals:
        _signal(data, name)  # Before a figure is made.
    axes = panels(ax, len(signals))
    for panel, name in zip(axes, signals, strict=True):
        is_first = not panel.lines
        for title, group in groups:
            values, names, units = _signal(group, name)
            is_kept = np.ravel(group["ok"]) | (not batch)
            _draw(panel, data["t"].values, values[is_kept], _labels(title, names, units), band)
        if name == "tracking" and is_first:
            reference = _quantiles(_signal(data, "reference")[0], [0.5])[0]
            lines = panel.plot(data["t"], reference, "k--", linewidth=0.8, zorder=3)
            lines[0].set_label("reference")
        units = set(_signal(data, name)[2])
        unit = units.pop() if len(units) == 1 else None
        panel.set_ylabel(with_unit(_TITLES.get(name, name), unit), parse_math=False)
        if panel is axes[0] or len(_signal(data, name)[1]) > 1:
            add_legend(panel)
    axes[-1].set_xlabel("time (s)")
    if batch and (failed := int((~data["ok"]).sum())):
        axes[-1].set_title(f"{failed} of {data['ok'].size} runs failed", loc="left")
    return axes


def _signal(data: Any, name: str) -> tuple[np.ndarray, list[str], list[str]]:
    """A signal or one channel as `(runs, time, channels)`, with its names and units."""
    if name == "tracking":
        (true, names, units), measured = _signal(data, "reference"), _signal(data, "y")
        if set(names) <= set(measured[1]):
            return measured[0][..., list(map(measured[1].index, names))], names, units
        return true - _signal(data, "error")[0], names, units
    if name in data and "t" in data[name].dims and name != "t":
        values = data[name].transpose(*data["ok"].dims, "t", ...).values
        values = plottable(values).reshape(data["ok"].size, data.sizes["t"], -1)
        if f"{(dimension := _CHANNELS.get(name))}_unit" not in data.coords:
            return values, list(map(str, range(values.shape[2]))), [""] * values.shape[2]
        names = data.coords.get(f"{dimension}_name", data[dimension])
        return values, list(map(str, names.values)), list(data[f"{dimension}_unit"].values)
    for signal in ("x", "y", "u"):
        values, names, units = _signal(data, signal)
        if name in names:
            return values[..., [names.index(name)]], [name], [units[names.index(name)]]
    known = [x for x in data.data_vars if x != "ok"]
    raise ValueError(f"This run has no signal {name!r}. It has {', '.join(known)}, tracking.")


def _labels(title: str | None, names: list[str], units: list[str]) -> list[str | None]:
    if len(names) == 1:
        return [title]
    if len(names) > MOST_LEGEND_ENTRIES:
        return [None] * len(names)
    names = list(map(with_unit, names, units)) if len(set(units)) > 1 else names
    return [f"{title} {name}" if title else name for name in names]


def _quantiles(values: np.ndarray, shares: list[float]) -> np.ndarray:
    if len(values) == 1:
        return np.repeat(values, len(shares), axis=0)
    is_whole = np.isfinite(values).all((1, 2))
    kept = values[is_whole] if is_whole.any() else np.full((1, *values.shape[1:]), np.nan)
    return np.quantile(kept, shares, axis=0)


def _draw(panel: Any, t: np.ndarray, values: np.ndarray, labels: list, band: float) -> None:
    low, median, high = _quantiles(values, [(1 - band) / 2, 0.5, (1 + band) / 2])
    for channel, line in enumerate(panel.plot(t, median, linewidth=1.1)):
        line.set_label(labels[channel])
        if len(values) > 1:
            style = {"color": line.get_color(), "alpha": 0.25, "linewidth": 0}
            panel.fill_between(t, low[:, channel], high[:, channel], **style)
