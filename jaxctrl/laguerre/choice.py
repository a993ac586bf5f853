"""Choosing the pole and the order of an expansion."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.numbers import whole_number
from ..plants.linear import Linear
from ..plots.drawing import add_legend, panels
from .basis import Laguerre, stable

_MOST_FUNCTIONS = 200
_POINTS = 512


def squared_error(basis: Laguerre, *system: Any) -> float:
    """The integrated squared error of a system's expansion."""
    errors = _Errors(stable(*system), 0)
    return float(errors(np.array([float(basis.pole)]), basis.order)[0, -1])


def best_pole(order: int, *system: Any) -> Laguerre:
    """The basis of this order with the least error for a system."""
    order = whole_number(order, "order", least=1)
    return Laguerre(order, _refined(_Errors(stable(*system), order), order)[0])


def smallest_basis(tolerance: float, *system: Any) -> Laguerre:
    """The lowest order, with its best pole, that leaves out at most this share of ∫h²."""
    if not 0 < tolerance < 1:
        raise ValueError(f"The tolerance is a share between 0 and 1, not {tolerance}.")
    errors = _Errors(stable(*system), _MOST_FUNCTIONS)
    for order in range(1, _MOST_FUNCTIONS + 1):
        pole, error = _refined(errors, order)
        if error <= tolerance * errors.on_grid[0, 0]:
            return Laguerre(order, pole)
    raise ValueError(
        f"{_MOST_FUNCTIONS} functions do not reach a tolerance of {tolerance:g}. The system rings, "
        "or its poles are far apart."
    )


def plot_error(orders: Sequence[int], *system: Any, ax: Any = None) -> Any:
    """Plot the integrated squared error against the pole, for each order. Returns the axes."""
    errors = _Errors(stable(*system), max(orders))
    (panel,) = panels(ax, 1)
    for order in orders:
        (line,) = panel.loglog(errors.grid, errors.on_grid[:, order], label=f"N = {order}")
        panel.plot(*_refined(errors, order), "o", color=line.get_color())
    panel.set(xlabel="pole p (1/s)", ylabel="integrated squared error")
    add_legend(panel)
    return panel


class _Errors:
    """The error for every order up to a limit, in float64 whatever JAX is set to.

    It is the energy of the remainder itself, as ‖h‖² − Σcᵢ² would lose its digits.
    """

    def __init__(self, system: Linear, order: int) -> None:
        from scipy.linalg import matrix_balance, solve_continuous_lyapunov

        A, B, C = (np.asarray(matrix, float) for matrix in (system.A, system.B, system.C))
        # The companion form of a fast system has entries that are many orders of magnitude apart.
        self.A, (scales, _) = matrix_balance(A, permute=False, separate=True)
        B, C = B / scales[:, None], C * scales
        self.B, self.gramian = B, solve_continuous_lyapunov(self.A.T, -C.T @ C)
        sizes = np.abs(np.linalg.eigvals(self.A))
        self.grid = np.geomspace(sizes.min() / 20, sizes.max() * 20, _POINTS)
        self.on_grid = self(self.grid, order)

    def __call__(self, poles: np.ndarray, order: int) -> np.ndarray:
        shift = poles[:, None, None] * np.eye(len(self.A))
        all_pass = np.linalg.solve(self.A - shift, self.A + shift)
        rest = self.B + 0 * shift[..., :1]
        errors = []
        for _ in range(order + 1):
            errors.append((rest.mT @ self.gramian @ rest)[:, 0, 0])
            rest = all_pass @ rest
        return np.stack(errors, axis=1)


def _refined(errors: _Errors, order: int) -> tuple[float, float]:
    """The best pole and its error. There are several local minima, so each is narrowed down."""
    column = np.pad(errors.on_grid[:, order], 1, constant_values=np.inf)
    minima = np.flatnonzero((column[1:-1] <= column[:-2]) & (column[1:-1] <= column[2:]))
    poles = errors.grid[minima]
    ratio = errors.grid[1] / errors.grid[0]
    lowest = column[minima + 1]
    for _ in range(9):
        trials = np.outer(poles, ratio ** np.linspace(-1, 1, 17))
        values = errors(trials.ravel(), order)[:, -1].reshape(trials.shape)
        poles = trials[np.arange(len(poles)), values.argmin(1)]
        lowest = values.min(1)
        ratio **= 1 / 8
    return float(poles[lowest.argmin()]), float(lowest.min())
