"""What every plot shares. Matplotlib is imported on first use, and nothing is ever shown."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike

MOST_LEGEND_ENTRIES = 8


def panels(ax: Any, count: int) -> np.ndarray:
    """The caller's axes, or a new figure of `count` panels above each other."""
    if ax is None:
        from matplotlib import pyplot

        size = (7, 2.2 + 1.4 * count)
        _, ax = pyplot.subplots(count, sharex=True, figsize=size, layout="constrained")
    axes = np.ravel(ax)
    if len(axes) != count:
        raise ValueError(f"This plot has {count} panel(s), but `ax` holds {len(axes)}.")
    for panel in axes:
        panel.grid(alpha=0.3)
    return axes


def plottable(signal: ArrayLike) -> np.ndarray:
    """Matplotlib overflows when it scales an axis to the last finite values of a diverged run."""
    return np.where(np.abs(signal) < 1e30, signal, np.nan)


def draw_channels(panel: Any, t: ArrayLike, signal: ArrayLike, label: str | None) -> None:
    lines = panel.plot(t, plottable(signal).reshape(np.size(t), -1), linewidth=1.1)
    if len(lines) == 1:
        lines[0].set_label(label)
    elif len(lines) <= MOST_LEGEND_ENTRIES:
        for channel, line in enumerate(lines):
            line.set_label(f"{label or 'channel'} {channel}")


def add_legend(panel: Any) -> None:
    if panel.get_legend_handles_labels()[0]:
        place = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
        for text in panel.legend(ncols=4, fontsize="small", frameon=False, **place).get_texts():
            text.set_parse_math(False)


def with_unit(name: str, unit: str | None) -> str:
    return f"{name} ({unit})" if unit else name
