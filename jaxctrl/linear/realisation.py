"""State-space matrices for transfer functions, with numbers that fit in float32."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core.numbers import concrete, floats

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


def polynomial(coefficients: Any) -> Any:
    """In NumPy's float64 and without leading zeros, unless it is being traced."""
    is_traced = any(concrete(leaf) is None for leaf in jax.tree.leaves(coefficients))
    array = (
        jnp.atleast_1d(floats(coefficients))
        if is_traced
        else np.array(coefficients, float, ndmin=1)
    )
    if array.ndim != 1:
        raise ValueError(f"A polynomial is a list of numbers, not shape {array.shape}.")
    return array if is_traced else array[np.argmax(array != 0) :]


def companion(num: Any, den: Any) -> tuple[Any, Any, Any, Any]:
    """(A, B, C, D) of num / den in controllable form. A gain has no states."""
    require_proper(num, den)
    xp: Any = np if isinstance(num, np.ndarray) and isinstance(den, np.ndarray) else jnp
    order = len(den) - 1
    num, den = xp.pad(num, (len(den) - len(num), 0)) / den[0], den / den[0]
    A = xp.vstack([-den[1:], np.eye(order)])[:order]
    return A, np.eye(order, 1), (num[1:] - num[0] * den[1:])[None], num[:1, None]


def require_proper(num: Any, den: Any) -> None:
    if len(num) > len(den):
        raise ValueError(
            f"The numerator has degree {len(num) - 1} and the denominator {len(den) - 1}. A "
            "transfer function must be proper."
        )
