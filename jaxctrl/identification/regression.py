"""For given poles, delays and noise, the model that fits a record best.

The model is that of Box and Jenkins: y = G u + (C / D) e, for white e. Real records drift. Plain
least squares explains a drift with slow poles that the input then excites, and under feedback it
finds the controller. Here C / D takes the drift, and least squares is applied to e.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.signal import lfilter

from .record import Piece, Record, delayed
from .sections import Shapes, denominators, filtered, steady_gains

Columns = Float[np.ndarray, "columns time"]


class Structure(NamedTuple):
    """All that the model is not linear in."""

    shapes: Shapes
    delays: tuple[int | None, ...]
    """For each input, the samples until it first shows in the output. `None` if it never does."""
    noise: Float[np.ndarray, " terms"] = np.zeros(0)
    """The two shapes of D and then the zero of C, or nothing for white noise."""
    is_at_rest: bool = False
    """Whether the initial state is taken to be steady, and not estimated."""
    slowest: float = 1.0
    """The longest that a mode may take to decay, in records."""

    @property
    def used(self) -> list[int]:
        return [i for i, delay in enumerate(self.delays) if delay is not None]

    def columns(self, piece: Piece) -> tuple[Columns, Columns]:
        """Each input that is used through the basis; and the free responses, if they count."""
        length, order = len(piece.y), len(self.shapes)
        signals = delayed(piece.u, self.delays)[self.used]
        is_free = not (self.is_at_rest or piece.is_one_early_step)
        # A decaying signal would end in denormal numbers, which are very slow.
        states = filtered(self.shapes, np.vstack([signals, np.eye(int(is_free), length)]) + 1e-100)
        states = states.reshape(-1, length)
        forced, free = states[: len(signals) * order], states[len(signals) * order :]
        if piece.before.any():
            forced += np.outer(piece.before[self.used], steady_gains(self.shapes)).reshape(-1, 1)
        return forced, free

    def whitened(self, columns: Columns) -> Columns:
        """The columns through D / C. The first rows go, as the noise before them is unknown."""
        if not len(self.noise):
            return columns
        (D,) = denominators(self.noise[:2])
        return self.smoothed(
            columns[..., 2:] + D[1] * columns[..., 1:-1] + D[2] * columns[..., :-2]
        )

    def smoothed(self, columns: ArrayLike) -> Columns:
        """The columns through 1 / C."""
        return np.asarray(lfilter([1], [1, -self.noise[2]], np.add(columns, 1e-100)))


class _Solved(NamedTuple):
    """One piece of a fit."""

    piece: Piece
    forced: Columns
    free: Columns
    shared: Columns
    """Whitened: the forced columns, a constant and the output."""
    own: Columns
    """Whitened: what only this piece has."""
    projecting: np.ndarray
    """The weights of `own` that best give each of `shared`."""


class Fit:
    """The best coefficients for a structure, with each piece's initial state.

    Attributes:
        weights: Those of the forced columns, and then the offset.
        residuals: For each piece, its estimate of the white e.
    """

    def __init__(self, structure: Structure, record: Record) -> None:
        self.structure, self.record = structure, record
        self._pieces = [self._prepared(piece) for piece in record]
        gram = sum(x.shared @ x.shared.T - x.shared @ x.own.T @ x.projecting for x in self._pieces)
        self.weights = solved(gram[:-1, :-1], gram[:-1, -1])  # pyright: ignore[reportIndexIssue]
        self._mix = np.append(-self.weights, 1)
        self.residuals = [
            self._mix @ x.shared - (x.projecting @ self._mix) @ x.own for x in self._pieces
        ]
        self.samples = sum(map(len, self.residuals))
        self.variance = max(sum(x @ x for x in self.residuals) / self.samples, 1e-14)

    def _prepared(self, piece: Piece) -> _Solved:
        forced, free = self.structure.columns(piece)
        rows = np.vstack([forced, np.ones(len(piece.y)), piece.y, free])[:, piece.known]
        shared, own = np.split(self.structure.whitened(rows), [len(forced) + 2])
        if len(self.structure.noise):
            own = np.vstack([own, self.structure.smoothed(np.eye(1, own.shape[1]))])
        return _Solved(piece, forced, free, shared, own, solved(own @ own.T, own @ shared.T))

    @cached_property
    def responses(self) -> list[np.ndarray]:
        """For each piece, the model's output less its offset."""
        return [
            self.weights[:-1] @ x.forced + (x.projecting @ self._mix)[: len(x.free)] @ x.free
            for x in self._pieces
        ]

    @cached_property
    def errors(self) -> list[np.ndarray]:
        """For each piece, the known outputs less their simulation."""
        pairs = zip(self.record, self.responses, strict=True)
        return [(piece.y - response - self.weights[-1])[piece.known] for piece, response in pairs]

    @property
    def simulation_variance(self) -> float:
        return float(np.concatenate(self.errors).var())

    @cached_property
    def normal_equations(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of Gauss and Newton: for the weights, the denominators, and the zero of C."""
        structure, gram, pull = self.structure, 0, 0
        for x, response, error, residual in zip(
            self._pieces, self.responses, self.errors, self.residuals, strict=True
        ):
            # With the numerator held. Any other choice differs by what the weights can do.
            rest = self.gains @ x.piece.before
            slopes = []
            for denominator in denominators(structure.shapes):
                lagged = lfilter([0, 1], denominator, response - rest + 1e-100)
                lags = [lagged, np.append(0, lagged[:-1])][: len(denominator) - 1]
                slopes += [-lag - rest / denominator.sum() for lag in lags]
            rows = [x.shared[:-1], structure.whitened(np.array(slopes)[:, x.piece.known])]
            if len(structure.noise):
                rows.append(
                    -structure.smoothed([error[1:-1], error[:-2], np.append(0, residual[:-1])])
                )
            rows = np.vstack(rows)
            crossed = x.own @ rows.T
            gram += rows @ rows.T - crossed.T @ solved(x.own @ x.own.T, crossed)
            pull += rows @ residual
        return np.asarray(gram), np.asarray(pull)

    @property
    def coefficients(self) -> Float[np.ndarray, "order inputs"]:
        return self.by_input(self.weights)

    def impulses(self, length: int) -> Float[np.ndarray, "inputs time"]:
        states = filtered(self.structure.shapes, np.eye(1, length) + 1e-100)[0]
        return delayed(self.coefficients.T @ states, self.structure.delays)

    def by_input(self, values: np.ndarray) -> Float[np.ndarray, "order inputs"]:
        """One value for each weight, as a table with zeros for the inputs that are not used."""
        order, used = len(self.structure.shapes), self.structure.used
        table = np.zeros((order, len(self.structure.delays)))
        table[:, used] = values[: order * len(used)].reshape(-1, order).T
        return table

    @cached_property
    def gains(self) -> Float[np.ndarray, " inputs"]:
        return steady_gains(self.structure.shapes) @ self.coefficients

    @cached_property
    def independent_samples(self) -> float:
        """What the record is worth in independent samples, if the residual is still correlated."""
        return self.samples / correlation_time(np.concatenate(self.residuals))

    @property
    def deviations(self) -> tuple[Float[np.ndarray, "order inputs"], Float[np.ndarray, " inputs"]]:
        """The standard errors of the coefficients, for these poles, and of the gains, for any."""
        gram, count, structure = self.normal_equations[0], len(self.weights), self.structure
        freedom = max(1 - len(gram) / self.samples, 0.01) * self.independent_samples
        variance = self.variance * self.samples / freedom
        sums = [x.sum() for x in denominators(structure.shapes) for _ in x[1:]]
        slopes = np.zeros((len(structure.delays), len(gram)))
        for position, i in enumerate(structure.used):
            slopes[i, position * len(sums) :][: len(sums)] = steady_gains(structure.shapes)
        slopes[:, count : count + len(sums)] = -np.outer(self.gains, np.reciprocal(sums))
        of_weights = solved(gram[:count, :count], np.eye(count)).diagonal()
        of_gains = (slopes.T * solved(gram, slopes.T)).sum(0)
        return self.by_input(np.sqrt(variance * abs(of_weights))), np.sqrt(variance * abs(of_gains))

    @property
    def unknowns(self) -> int:
        own = sum(len(x.free) for x in self._pieces)
        return len(self.weights) + len(self.structure.shapes) + own


def solved(gram: np.ndarray, sides: np.ndarray, damping: float | np.ndarray = 0.0) -> np.ndarray:
    return np.linalg.solve(gram + np.diag((1e-12 + damping) * abs(gram.diagonal()) + 1e-30), sides)


def correlation_time(signal: Float[np.ndarray, " time"]) -> float:
    """How many of a signal's samples are worth one independent one."""
    signal = signal[:100_000] - signal[:100_000].mean()
    covariance = np.fft.irfft(abs(np.fft.rfft(signal, 2 * len(signal))) ** 2)[: len(signal)]
    until = np.argmax(np.append(covariance, 0) <= 0.05 * covariance[0])
    return max(2 * covariance[:until].sum() / max(covariance[0], 1e-300) - 1, 1)
