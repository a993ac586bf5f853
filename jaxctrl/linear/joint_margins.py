"""Margins for a change at several inputs at once, or in a loop with several rates.

Such a loop has no one frequency response. So the gain is changed, or turned in the complex plane,
until a pole of the closed loop crosses the unit circle. For one input at one rate that gives the
classical margins.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from .margins import Crossings, Margins

Phases = Float[np.ndarray, "period rows columns"]

# Poles that the inputs do not move may lie on the circle.
_EDGE = 1 + 1e-10
_BISECTIONS = 44


def joint_margins(
    A: Phases, B: Phases, C: Phases, is_changed: Bool[np.ndarray, " inputs"], dt: float
) -> Margins:
    """The margins of x ← Aₖ x + Bₖ u with u = −Cₖ x, whose samples are `dt` apart."""
    closed, fed_back = A - B @ C, B[..., is_changed] @ C[:, is_changed]

    def over_a_period(gain: complex) -> np.ndarray:
        product = np.eye(A.shape[1])
        with np.errstate(all="ignore"):
            for step in closed - (gain - 1) * fed_back:
                product = step @ product
        return np.nan_to_num(product, nan=1e150, posinf=1e150, neginf=-1e150)

    def unstable(gain: complex) -> int:
        return int(np.sum(abs(np.linalg.eigvals(over_a_period(gain))) > _EDGE))

    def frequency(gain: complex, rank: int) -> float:
        """That of the strongest harmonic at the inputs, in the mode of the pole of this rank."""
        poles, modes = np.linalg.eig(over_a_period(gain))
        which = np.argsort(-abs(poles))[rank]
        x, angle, inputs = modes[:, which], np.angle(poles[which]) / len(A), []
        for k, step in enumerate(closed - (gain - 1) * fed_back):
            inputs.append(C[k, is_changed] @ x * np.exp(-1j * angle * k))
            x = step @ x
        harmonic = np.linalg.norm(np.fft.fft(inputs, axis=0), axis=1).argmax()
        return float(np.angle(np.exp(1j * (angle + 2 * np.pi * harmonic / len(A))))) / dt

    def crossings(gain_at: Callable[[float], complex], grid: np.ndarray) -> Crossings:
        counts, found = [unstable(gain_at(point)) for point in grid], []
        for i in np.flatnonzero(np.diff(counts)):
            for rank in range(*sorted(counts[i : i + 2])):
                low, high = grid[i : i + 2]
                for _ in range(_BISECTIONS):
                    middle = (low + high) / 2
                    is_before = (unstable(gain_at(middle)) > rank) == (counts[i] > rank)
                    low, high = (middle, high) if is_before else (low, middle)
                found.append((low, frequency(gain_at(low), rank)))
        values, frequencies = np.reshape(found, (-1, 2)).T
        return values, frequencies

    factors, at = crossings(float, np.geomspace(1e-4, 1e4, 161))
    # A lag at a negative frequency is a lead at the positive one.
    lags, frequencies = crossings(lambda lag: np.exp(-1j * lag), np.linspace(0, np.pi, 181))
    return Margins.smallest((factors, abs(at)), (lags * np.sign(frequencies), abs(frequencies)))
