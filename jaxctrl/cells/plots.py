"""Maps of what cells have learned."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from ..plots.drawing import panels


def draw_map(
    cells: Any,
    quantity: str,
    answer: tuple[str, Callable[..., Any]],
    *,
    axes: tuple[int, int] = (0, 1),
    at: ArrayLike | None = None,
    channel: int = 0,
    names: Sequence[str] | None = None,
    ax: Any = None,
) -> Any:
    """`answer` is the name of the cells' output and the function that gives it."""
    low = np.asarray(cells.grid.low)
    high = np.asarray(cells.grid.high)
    shape = cells.grid.shape
    if quantity not in (answer[0], "angle", "coverage"):
        raise ValueError(f"Cells can show {answer[0]!r}, 'angle' or 'coverage', not {quantity!r}.")
    shown = list(axes[: len(shape)])
    if len(set(shown)) < len(shown) or not all(0 <= axis < len(shape) for axis in shown):
        raise ValueError(f"axes must be two of the {len(shape)} inputs, not {axes}.")
    names = names or [f"input {axis}" for axis in range(len(shape))]
    counts = [max(shape[axis], 128) if quantity == answer[0] else shape[axis] for axis in shown]
    places = [
        low[axis] + (high - low)[axis] * (np.arange(count) + 0.5) / count
        for axis, count in zip(shown, counts, strict=True)
    ]
    mesh = np.meshgrid(*places, indexing="ij")
    points = np.tile(np.asarray((low + high) / 2 if at is None else at, float), (*counts, 1))
    points[..., shown] = np.stack(mesh, axis=-1)

    boxes = np.clip((points - low) / (high - low) * shape, 0, np.array(shape) - 1).astype(int)
    boxes, label = tuple(np.moveaxis(boxes, -1, 0)), quantity
    if quantity == "angle":
        values, label = np.asarray(cells.angle)[boxes], "angle (rad)"
    elif quantity == "coverage":
        # Without a point to cut through, count the samples all along the other inputs.
        visits = np.asarray(cells.visits)
        others = [a for a in range(len(shape)) if a not in shown]
        values = visits.transpose(*shown, *others).reshape(*counts, -1).sum(-1)
        values = np.ma.masked_equal(values if at is None else visits[boxes], 0)
        label = "samples"
    else:
        values = np.asarray(answer[1](points))[..., channel]

    (panel,) = panels(ax, 1)
    panel.set_xlabel(names[shown[0]], parse_math=False)
    panel.set_ylabel(names[shown[1]] if shown[1:] else label, parse_math=False)
    if len(shown) == 1:
        panel.plot(places[0], values)
    elif panel.name == "3d":
        panel.plot_surface(*mesh, values, cmap="viridis", rcount=128, ccount=128)
        panel.set_zlabel(label)
    else:
        panel.grid(False)
        norm = "log" if quantity == "coverage" and values.any() else None
        image = panel.pcolormesh(*mesh, values, norm=norm, rasterized=True)
        panel.figure.colorbar(image, ax=panel, label=label)
    return panel
