"""State-space matrices whose numbers fit in float32."""

from typing import Any

import numpy as np

# Inside this range a realisation is left as the user knows it.
_MODERATE = 1e24


def in_range(A: Any, B: Any, C: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same system, with its states in other units if its entries are extreme.

    The coefficients of a transfer function of ten poles at 1 kHz reach 10⁴⁰.
    """
    from scipy.linalg import matrix_balance

    A, B, C = (np.asarray(matrix, float) for matrix in (A, B, C))
    sizes = abs(np.r_[A.ravel(), B.ravel(), C.ravel()])
    if not np.isfinite(sizes).all() or np.all(
        (sizes == 0) | (abs(np.log(sizes + 1e-300)) < np.log(_MODERATE))
    ):
        return A, B, C
    # One more state stands for all inputs and outputs.
    system = np.block([[A, abs(B).sum(1)[:, None]], [abs(C).sum(0), 0]])
    with np.errstate(invalid="ignore"):  # SciPy casts the factors to integers, and drops those.
        *units, outside = matrix_balance(system, permute=False, separate=True)[1][0]
    units = np.array(units) / outside
    return A * units / units[:, None], B / units[:, None], C * units
