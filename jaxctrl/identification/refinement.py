"""The nearest best poles and noise for a structure, and where to start from."""

from typing import Any

import numpy as np
from scipy import signal

from .record import Record, delayed, longest_of
from .regression import Fit, Structure, solved
from .sections import Shapes, moved, shapes_of

_LARGEST_ZERO = 0.97
# A step that raises twice the log-likelihood by less than this is the last.
_SMALL_GAIN = 0.1


def refined(start: Structure, record: Record, steps: int = 20) -> Fit:
    """By Levenberg and Marquardt, with the linear unknowns solved for at each step."""
    length, order = longest_of(record), len(start.shapes)
    radius = np.exp(-1 / (start.slowest * length))

    def changed(structure: Structure, changes: np.ndarray) -> Fit:
        noise = structure.noise
        if len(noise):
            zero = np.clip(noise[2] + changes[-1], -_LARGEST_ZERO, _LARGEST_ZERO)
            noise = np.append(moved(noise[:2], changes[order:-1], np.exp(-1 / length)), zero)
        shapes = moved(structure.shapes, changes[:order], radius)
        return Fit(structure._replace(shapes=shapes, noise=noise), record)

    fit, damping = changed(start, np.zeros(order + len(start.noise))), 1e-4
    for _ in range(steps):
        (gram, pull), linear = fit.normal_equations, len(fit.weights)
        crossed = gram[:linear, linear:]
        gram = gram[linear:, linear:] - crossed.T @ solved(gram[:linear, :linear], crossed)
        changes = solved(gram, pull[linear:], damping)
        if not changes @ pull[linear:] > _SMALL_GAIN * fit.variance / 10:
            break
        trial = changed(fit.structure, changes)
        if not trial.variance < fit.variance:
            damping = max(30 * damping, 1e-4)
            continue
        gain, fit, damping = (
            fit.samples * np.log(fit.variance / trial.variance),
            trial,
            damping / 10,
        )
        if gain < _SMALL_GAIN * max(1, fit.samples / 1000):
            break
    return fit


def iterated(record: Record, order: int, like: Structure) -> Shapes:
    """Starting poles, by the iteration of Steiglitz and McBride under the noise of `like`."""
    pieces = [
        like.whitened(
            np.vstack([x.filled, (delayed(x.u, like.delays) + x.before[:, None])[like.used]])
        )
        for x in record
    ]
    pieces = [np.vstack([x, np.ones(x.shape[1])]) for x in pieces if x.shape[1] > order]
    denominator, poles = np.ones(1), np.zeros(order)
    for _ in range(6):
        gram = sum(_lagged_gram(signal.lfilter([1], denominator, x), order) for x in pieces)
        weights = solved(gram[1:, 1:], gram[1:, 0])  # pyright: ignore[reportIndexIssue]
        poles = np.roots([1, *-weights[:order]])
        sizes = np.maximum(abs(poles), 1e-9)
        poles = poles / sizes * np.minimum(np.minimum(sizes, 1 / sizes), 1 - 1 / longest_of(record))
        denominator = np.poly(poles).real
    return shapes_of(poles)


def _lagged_gram(signals: Any, order: int) -> np.ndarray:
    """Of the output now and before, the inputs' latest values, and the constant."""
    windows = np.lib.stride_tricks.sliding_window_view(signals, order + 1, 1).transpose(0, 2, 1)
    inputs = windows[1:-1, 1:].reshape(-1, windows.shape[2])
    columns = np.vstack([windows[0, ::-1], inputs, windows[-1, -1]])
    return columns @ columns.T
