"""For given poles and delays, the model that fits a record best."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from .sections import Shapes, filtered

_LONGEST_LAG = 0.99
_EARLY_ROWS = 5


@dataclass(frozen=True)
class Record:
    """Inputs and an output at unit scale. The inputs are zero before the record starts."""

    u: Float[np.ndarray, "inputs time"]
    y: Float[np.ndarray, " time"]

    @cached_property
    def is_one_early_step(self) -> bool:
        """The response to that cannot be told from an initial state, so there must be none."""
        last = self.u[:, -1:]
        return bool(np.all(abs(self.u[:, _EARLY_ROWS:] - last) < abs(last) / 4))

    def delayed(self, delays: tuple[int, ...]) -> Float[np.ndarray, "inputs time"]:
        shifted = np.zeros_like(self.u)
        for row, signal, delay in zip(shifted, self.u, delays, strict=True):
            row[delay:] = signal[: max(len(signal) - delay, 0)]
        return shifted


class Structure(NamedTuple):
    shapes: Shapes
    delays: tuple[int, ...]
    """For each input, the samples until it first shows in the output."""
    is_laguerre: bool = False
    """Whether all poles are one."""
    is_at_rest: bool = False
    """Whether the initial state is taken to be zero, and not estimated."""
    drifts: bool = True
    """Whether the error is taken to be noise through a lag, and not white."""
    integrates: bool = False
    """Whether a pole may be so slow that it is an integrator as far as the record shows."""

    def regressors(self, record: Record) -> Float[np.ndarray, "columns time"]:
        """Each input through the basis, the free responses, and a constant."""
        signals, length = record.delayed(self.delays), len(record.y)
        if not self.is_at_rest:
            signals = np.vstack([signals, np.eye(1, length)])
        # A decaying signal would end in denormal numbers, which are very slow.
        columns = filtered(self.shapes, signals + 1e-100).reshape(-1, length)
        return np.vstack([columns, np.ones(length)])


class Fit:
    """Generalised least squares, for an error that is noise through a first-order lag.

    Real records drift. Plain least squares explains a drift with slow poles that the input then
    excites, and the simulation runs away. Here the lag takes it.

    Attributes:
        error: The output less its simulation.
        residual: The same with the lag undone, which is what the fit minimises.
    """

    def __init__(self, structure: Structure, record: Record) -> None:
        structure = structure._replace(is_at_rest=structure.is_at_rest or record.is_one_early_step)
        self.structure, self.record = structure, record
        rows = np.vstack([structure.regressors(record), record.y])
        same, lagged = rows @ rows.T, rows[:, 1:] @ rows[:, :-1].T
        inner = same - np.outer(rows[:, 0], rows[:, 0]) - np.outer(rows[:, -1], rows[:, -1])
        lag = 0.0
        for is_last in (False, False, False, True) if structure.drifts else (True,):
            gram = same - lag * (lagged + lagged.T) + lag**2 * inner
            self.gram = gram[:-1, :-1] + np.diag(1e-12 * gram.diagonal()[:-1] + 1e-30)
            self.weights = np.linalg.solve(self.gram, gram[:-1, -1])
            mix = np.append(-self.weights, 1)
            if not is_last:
                lag = min(max(mix @ lagged @ mix / max(mix @ same @ mix, 1e-300), 0), _LONGEST_LAG)
        self.error = error = np.append(-self.weights, 1) @ rows
        self.residual = np.append(np.sqrt(1 - lag**2) * error[0], error[1:] - lag * error[:-1])
        self.variance = max(self.residual @ self.residual / len(error), 1e-14)

    @cached_property
    def independent_samples(self) -> float:
        """What the record is worth in independent samples, if the residual is still correlated."""
        return len(self.residual) / _correlation_time(self.residual)

    @property
    def deviations(self) -> Float[np.ndarray, " columns"]:
        """The standard error of each weight, for these poles and delays."""
        freedom = max(1 - len(self.weights) / len(self.residual), 0.01) * self.independent_samples
        return np.sqrt(
            np.linalg.inv(self.gram).diagonal() * self.variance * len(self.residual) / freedom
        )

    def score(self, samples: float) -> float:
        """The Bayesian information criterion for so many independent samples. Lower is better."""
        poles = 1 if self.structure.is_laguerre else len(self.structure.shapes)
        return samples * np.log(self.variance) + (len(self.weights) + poles) * np.log(samples)


def _correlation_time(signal: Float[np.ndarray, " time"]) -> float:
    """How many of a signal's samples are worth one independent one."""
    signal = signal[:100_000] - signal[:100_000].mean()
    covariance = np.fft.irfft(abs(np.fft.rfft(signal, 2 * len(signal))) ** 2)[: len(signal)]
    until = np.argmax(np.append(covariance, 0) <= 0.05 * covariance[0])
    return max(2 * covariance[:until].sum() / max(covariance[0], 1e-300) - 1, 1)
