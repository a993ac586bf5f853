"""From a log of position and force to samples of (q, q̇, q̈, force)."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import signal

from ..core.numbers import seconds
from ..core.trajectory import Trajectory
from .fitting import Rows
from .rotation_cells import checked_samples

_FEWEST_SAMPLES = 100
_SAMPLES_FOR_CHOOSING = 20_000
# The filter takes this many periods of its cutoff to settle at each end of a log.
_SETTLING_PERIODS = 4


def samples_of_run(run: Trajectory, cutoff: float | None) -> list[Rows]:
    joints = run.u.shape[-1]
    if run.ok.ndim or not run.ok or run.y.shape[1] < 2 * joints or len(run.t) < 2:
        raise ValueError(
            "A fit needs one run that stayed finite and measured (q, dq) of each joint."
        )
    y, u = np.asarray(run.y, float), np.asarray(run.u, float)
    # A central difference spans two held inputs.
    force = (u[:-1] + u[1:]) / 2
    dt = float(run.t[-1] - run.t[0]) / (len(run.t) - 1)
    return samples_of_log(y[1:, :joints], y[1:, joints : 2 * joints], force, dt, cutoff)


def samples_of_log(
    position: Any, velocity: Any, force: Any, dt: float, cutoff: float | None
) -> list[Rows]:
    dt = seconds(dt, "dt")
    position, force = (np.asarray(x, float).reshape(len(x), -1) for x in (position, force))
    checked_samples(position, force)
    if len(force) < _FEWEST_SAMPLES:
        raise ValueError(f"A log needs at least {_FEWEST_SAMPLES} samples, but has {len(force)}.")
    lowest = 4 * _SETTLING_PERIODS / (len(force) * dt)
    highest = 0.25 / dt

    def motion(cutoff: float) -> list[Rows]:
        sections = signal.butter(4, cutoff, fs=1 / dt, output="sos")
        q = signal.sosfiltfilt(sections, position, axis=0)
        dq = (
            np.gradient(q, dt, axis=0)
            if velocity is None
            else signal.sosfiltfilt(sections, velocity, axis=0)
        )
        return [q, dq, np.gradient(dq, dt, axis=0)]

    def settled(cutoff: float) -> slice:
        edge = round(_SETTLING_PERIODS / (cutoff * dt))
        return slice(edge, -edge)

    if cutoff is None:
        candidates = np.geomspace(max(lowest, highest / 2500), highest, 22)
        rows = np.random.default_rng(0).permutation(np.arange(len(force))[settled(candidates[0])])
        rows = rows[:_SAMPLES_FOR_CHOOSING]
        cutoff = min(candidates, key=lambda c: _misfit(np.hstack(motion(c))[rows], force[rows]))
    elif not lowest <= cutoff < 0.5 / dt:
        raise ValueError(
            f"For this log, cutoff must be from {lowest:.3g} to below {0.5 / dt:g} Hz."
        )
    return [rows[settled(cutoff)] for rows in (*motion(cutoff), force)]


def _misfit(x: Rows, force: Rows) -> float:
    """What a cubic cannot explain. Both noise and too much smoothing raise it."""
    x = np.c_[np.ones(len(x)), (x - x.mean(0)) / np.maximum(x.std(0), np.finfo(float).tiny)]
    degree = 3 if x.shape[1] <= 7 else 2
    terms = x[:, list(combinations_with_replacement(range(x.shape[1]), degree))].prod(-1)
    return float(((terms @ np.linalg.lstsq(terms, force)[0] - force) ** 2).sum())
