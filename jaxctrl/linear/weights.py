"""Weights and covariances, as users give them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..core.numbers import concrete


def as_matrix(weight: Any, size: int, label: str) -> Float[Array, "{size} {size}"]:
    """A symmetric matrix, from a matrix, a diagonal or one number."""
    if jnp.shape(weight) not in ((), (size,), (size, size)):
        raise ValueError(f"{label} has shape {jnp.shape(weight)}, but it weighs {size} channel(s).")
    return (weight + weight.T) / 2 if jnp.ndim(weight) == 2 else weight * jnp.eye(size)


def require_definite(matrix: Array, label: str, or_semi: bool = False) -> np.ndarray | None:
    """The matrix in NumPy, or `None` while it is traced and cannot be checked."""
    if (known := concrete(matrix)) is not None:
        units = np.sqrt(np.where(known.diagonal() > 0, known.diagonal(), 1))
        lowest = np.linalg.eigvalsh(np.nan_to_num(known / units / units[:, None], nan=-1))[0]
        if not ((lowest >= -1e-5 and known.diagonal().min() >= 0) if or_semi else lowest > 0):
            raise ValueError(f"{label} must be positive {'semi' * or_semi}definite.")
    return known
