"""Gain and phase margins of a sampled loop, from its poles.

With the loop opened at one input, 1 + L(z) is the product of z − p over the closed loop's poles,
divided by that over the open loop's. That makes L cheap at any frequency, and the poles also show
where it changes fast, so that no crossing falls between two frequencies of the search.
"""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from jaxtyping import Complex, Float

Angles = Float[np.ndarray, " angles"]
"""Frequencies, in radians for each sample."""
Crossings = tuple[np.ndarray, np.ndarray]
"""Some values, and their frequencies in rad/s."""

# Beyond these a loop gain is taken for zero or for infinite, where it has no phase.
_SMALLEST, _LARGEST = 1e-11, 1e8
_BISECTIONS = 52


@dataclass(frozen=True)
class Margins:
    """How much a loop may change at its input. It unpacks as python-control's `margin` does.

    Attributes:
        gain: The factor on the gain.
        phase: The lag, in degrees.
        phase_crossover: The frequency of the gain margin, in rad/s.
        gain_crossover: That of the phase margin.
        delay: The dead time, in seconds.
    """

    gain: float
    phase: float
    phase_crossover: float
    gain_crossover: float
    delay: float = math.nan

    def __len__(self) -> int:
        return 4

    def __getitem__(self, position: Any) -> Any:
        return astuple(self)[:4][position]

    @classmethod
    def smallest(cls, factors: Crossings, lags: Crossings) -> "Margins":
        """From each factor and each lag, in radians, that puts a pole on the edge of stability."""
        delays = lags[0] % (2 * np.pi) / lags[1]
        gains, phases = (np.append(x[0], np.inf) for x in (factors, lags))
        i, j = abs(np.log(gains)).argmin(), abs(phases).argmin()
        frequencies = np.append(factors[1], np.nan)[i], np.append(lags[1], np.nan)[j]
        values = gains[i], np.degrees(phases[j]), *frequencies, delays.min(initial=np.inf)
        return cls(*map(float, values))


def margins(A: np.ndarray, B: np.ndarray, C: np.ndarray, channel: int, dt: float) -> Margins:
    """The smallest margins of L = C (z − A)⁻¹ B at one input, with the others closed."""
    # Poles crowd around z = 1, where only their distance from it keeps its digits.
    closed = A - np.eye(len(A)) - B @ C
    opened = closed + np.outer(B[:, channel], C[channel])
    kept = _in_the_loop(opened, B[:, channel], C[channel])
    poles = [np.sort_complex(np.linalg.eigvals(x[np.ix_(kept, kept)])) for x in (closed, opened)]

    def gain(angles: Angles) -> Complex[np.ndarray, " angles"]:
        offset, logarithm = np.expm1(1j * angles), np.zeros(len(angles), complex)
        with np.errstate(all="ignore"):
            for of_closed, of_opened in zip(*poles, strict=True):
                ratio = (offset - of_closed) / (offset - of_opened)
                logarithm += np.log(ratio) if of_closed != of_opened else 0
            return np.expm1(logarithm)

    angles = search_grid(np.concatenate(poles))
    # The phase can be −180° at rest too, as for an unstable plant, or at the Nyquist limit.
    real = np.r_[0, np.pi, _crossings(lambda x: gain(x).imag, angles)]
    sizes = np.nan_to_num(-gain(real).real)
    is_opposed = (sizes > _SMALLEST) & (sizes < _LARGEST) & (abs(gain(real).imag) < 1e-3 * sizes)
    unit = _crossings(lambda x: abs(gain(x)) - 1, angles)
    factors = 1 / sizes[is_opposed], real[is_opposed] / dt
    return Margins.smallest(factors, (np.angle(-gain(unit)), unit / dt))


def _in_the_loop(A: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The states on some chain of nonzero entries from the input to the output."""

    def reached(links: np.ndarray, start: np.ndarray) -> np.ndarray:
        found = fresh = start != 0
        while fresh.any():
            fresh = links[:, fresh].any(1) & ~found
            found = found | fresh
        return found

    return reached(A != 0, b) & reached(A.T != 0, c)


def search_grid(offsets: Complex[np.ndarray, " poles"]) -> Angles:
    """Even steps for delays, logarithmic ones for lags, and fine ones around each resonance."""
    even = np.linspace(0, np.pi, 4 * len(offsets) + 64)
    centres, widths = abs(np.angle(1 + offsets)), abs(abs(1 + offsets) - 1)
    is_sharp = (widths < 0.05 * centres) & (widths < 2 * even[1]) & (offsets.imag > 0)
    steps = np.r_[0.3, 2.0 ** np.arange(20)]
    distances = np.minimum(np.outer(widths[is_sharp] + 1e-13, steps), even[1])
    near = centres[is_sharp, None] + np.c_[-distances, distances]
    angles = np.unique(np.r_[even, np.geomspace(1e-9, np.pi, 2000), near.ravel()])
    return angles[(angles > 0) & (angles < np.pi)]


def _crossings(function: Callable[[Angles], np.ndarray], angles: Angles) -> Angles:
    """Where a function changes its sign between two neighbours."""
    signs = np.sign(function(angles))
    before = np.flatnonzero(signs[:-1] * signs[1:] < 0)
    low, high = angles[before], angles[before + 1]
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_before = np.sign(function(middle)) == signs[before]
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    return low
