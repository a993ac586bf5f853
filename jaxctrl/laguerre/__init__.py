"""Laguerre approximation and coefficient networks."""

from .choice import best_pole, plot_error, smallest_basis, squared_error
from .estimator import Estimator
from .family import Examples, Family
from .training import Recipe, train

__all__ = [
    "Estimator",
    "Examples",
    "Family",
    "Recipe",
    "best_pole",
    "plot_error",
    "smallest_basis",
    "squared_error",
    "train",
]
