"""Linear systems to and from python-control, without Slycot."""

from typing import Any

import numpy as np

from ..core.channels import Channels, names_of
from .realisation import companion, in_range, polynomial


def from_control(system: Any) -> tuple[tuple[np.ndarray, ...], float | None, Channels | None]:
    """The matrices (A, B, C, D), the sample time if it is discrete, and the names if it has any."""
    import control

    if not isinstance(system, control.StateSpace | control.TransferFunction):
        raise TypeError(f"This takes a system from python-control, not {type(system).__name__}.")
    if system.dt is True:
        raise ValueError("This discrete system has no sample time. Give it its `dt`.")
    is_matrix = isinstance(system, control.TransferFunction) and not system.issiso()
    plain: Any = _entry_by_entry(system) if is_matrix else control.ssdata(system)
    return (*in_range(*plain[:3]), np.asarray(plain[3])), system.dt or None, labels_of(system)


def labels_of(system: Any) -> Channels | None:
    groups = {"states": "x", "inputs": "u", "outputs": "y"}
    labels = {group: getattr(system, f"{group[:-1]}_labels", []) for group in groups}
    named = {x: names for x, names in labels.items() if names and names[0] != f"{groups[x]}[0]"}
    return Channels(**named) if named else None


def _entry_by_entry(system: Any) -> tuple[np.ndarray, ...]:
    """Each entry has its own states, so a pole that several share is there several times."""
    from scipy.linalg import block_diag

    rows, columns = np.eye(system.noutputs), np.eye(system.ninputs)
    places = list(np.ndindex(len(rows), len(columns)))
    parts = [companion(*(polynomial(x[i][j]) for x in (system.num, system.den))) for i, j in places]
    A, B, C, D = (np.asarray(block_diag(*matrices)) for matrices in zip(*parts, strict=True))
    adding, spreading = rows[[i for i, _ in places]].T, columns[[j for _, j in places]]
    return A, B @ spreading, adding @ C, adding @ D @ spreading


def to_control(matrices: Any, dt: float | None, channels: Any = None) -> Any:
    import control

    labels = {
        group: names
        for group in ("states", "inputs", "outputs")
        if (names := names_of(getattr(channels, group, ())))
    }
    return control.ss(*(np.asarray(matrix, float) for matrix in matrices), dt or 0, **labels)
