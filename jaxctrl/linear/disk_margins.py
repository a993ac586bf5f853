"""Disk margins: how far gain and phase may change together, at one input or at each.

P. Seiler, A. Packard and P. Gahinet, "An introduction to disk margins", IEEE Control Systems 40,
2020. The margin is 1 / max μ(S + (skew − 1) / 2). For μ we take its upper bound by diagonal
scaling, which is exact for up to three inputs, and otherwise errs on the safe side.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex

from .margins import Angles

Responses = Complex[np.ndarray, "angles inputs inputs"]

_MOST_PEAKS = 40


class DiskMargins(NamedTuple):
    """The largest disk of complex factors at the inputs under which a loop stays stable.

    Attributes:
        size: Its α. The factors are (2 + (1 − skew) δ) / (2 − (1 + skew) δ), for any |δ| < α.
        gain: The lowest and the highest real factor in it.
        phase: The largest turn in it, in degrees.
        frequency: Where the loop is weakest, in rad/s.
    """

    size: float
    gain: tuple[float, float]
    phase: float
    frequency: float

    @classmethod
    def of_size(cls, size: float, skew: float, frequency: float) -> "DiskMargins":
        size, down, up = float(size), size * (1 - skew), size * (1 + skew)
        low, high = (2 - down) / (2 + up), (2 + down) / (2 - up) if up < 2 else np.inf
        cosine = (8 - down**2 - up**2) / (8 + 2 * down * up)
        phase = np.degrees(np.arccos(np.clip(cosine, -1, 1)))
        return cls(size, (float(low), float(high)), float(phase), float(frequency))


def weakest(
    shifted: Callable[[Angles], Responses], angles: Angles, owners: np.ndarray
) -> tuple[float, float]:
    """The peak of μ and its angle. `owners` numbers the input that each row belongs to."""
    from scipy.optimize import minimize, minimize_scalar

    def largest(matrices: Responses, logarithms: np.ndarray) -> np.ndarray:
        scales = np.exp(np.append(0, np.clip(logarithms, -80, 80)))[owners]
        return np.linalg.norm(matrices * scales[:, None] / scales, 2, axis=(1, 2))

    def best_scales(matrix: Responses, start: np.ndarray) -> np.ndarray:
        if not len(start):
            return start
        return minimize(lambda x: np.log(largest(matrix, x)[0]), start, tol=1e-8).x

    # The best scales at one frequency bound μ at all the others, so few need a search of their own.
    matrices, scales = shifted(angles), np.zeros(owners.max())
    bounds, searched = largest(matrices, scales), {}
    while (peak := int(bounds.argmax())) not in searched and len(searched) < _MOST_PEAKS:
        scales = searched[peak] = best_scales(matrices[peak : peak + 1], scales)
        bounds = np.minimum(bounds, largest(matrices, scales))

    def mu(angle: float) -> float:
        matrix = shifted(np.array([angle]))
        return largest(matrix, best_scales(matrix, searched.get(peak, scales)))[0]

    low, high = angles[max(peak - 1, 0)], angles[min(peak + 1, len(angles) - 1)]
    options = {"xatol": 1e-6 * (high - low)}
    found = minimize_scalar(lambda x: -mu(x), bounds=(low, high), method="bounded", options=options)
    return max((-found.fun, found.x), (bounds[peak], angles[peak]))  # pyright: ignore[reportAttributeAccessIssue]
