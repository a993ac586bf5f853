"""`identify`: checking a record, fitting it, and judging the fit."""

import warnings
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from ..core.numbers import seconds
from ..machine import require_memory
from .model import Identified, Validation, columns
from .regression import Fit, Record

FEWEST_SAMPLES = 40
_MOST_INPUTS = 32
_FOLDS = 5
_LONG_DELAY = 10
_CLOSER = 0.9


class PoorFitWarning(UserWarning):
    """A model explains too little of its record to be relied on."""


def identify(
    u: Float[ArrayLike, "time *inputs"],
    y: Float[ArrayLike, "time *one"],
    dt: float,
    *,
    names: Sequence[str] | None = None,
) -> Identified:
    """A stable linear model of the output `y` from the inputs `u`, sampled every `dt` seconds.

    It finds the poles, real or complex, their number, the delays, the offset and the initial
    state. The model is fitted to the whole record. Its `fit` is that of the same procedure on the
    first half, simulated on the second. If either half holds too little motion for that, each
    fifth is predicted from the others. A fit below 70% gives a warning.

    Args:
        names: What to call the inputs and then the output in error messages.
    """
    from . import search

    u, y, dt = columns(u, "u"), columns(y, "y"), seconds(dt, "dt")
    _require_usable(u, y, names or [*(f"u column {i}" for i in range(u.shape[1])), "y"])
    require_memory(24 * search.HIGHEST_ORDER * (u.size + y.size), "This record", "Use part of it.")
    half = len(y) // 2
    halves = *(u[:half].std(0) / u.std(0)), y[:half].std() / y.std(), y[half:].std() / y.std()
    if min(halves) > 0.1:
        first, levels = _searched(u, y, half)
        record = _record(u, y, levels)
        predicted = first.weights @ first.structure.regressors(record)
        percent = _fit(record.y[half:], predicted[half:])
        method = "fitted on the first half, judged on the second"
        if half > search.LONGEST_SEARCH:
            fit = search.polished(Fit(first.structure, record))
        else:
            fit, levels = _searched(u, y, len(y))
    else:
        fit, levels = _searched(u, y, len(y))
        percent = _fit(fit.record.y, _cross_validated(fit))
        method = "each fifth predicted from the others"

    fit = _as_stored(fit)
    shapes, delays = fit.structure[:2]
    count, scales = len(shapes) * len(delays), y.std() / u.std(0)
    coefficients, deviations = (
        x[:count].reshape(len(delays), -1).T * scales for x in (fit.weights, fit.deviations)
    )
    start = np.zeros(len(shapes) + sum(max(delay - 1, 0) for delay in delays))
    start[: len(fit.weights) - count - 1] = y.std() * fit.weights[count:-1]
    validation = Validation(percent, method, tuple(map(tuple, deviations.tolist())))
    offset = y.mean() + y.std() * fit.weights[-1]
    model = Identified(
        shapes, coefficients, offset, levels, start, tuple(map(int, delays)), dt, validation
    )
    if model.is_poor:
        warnings.warn(
            f"The validated fit is poor: {model.fit:.1f}%. The output may be noisy or nonlinear, "
            "or depend on something that is not among the inputs.",
            PoorFitWarning,
            stacklevel=2,
        )
    return model


def _record(u: np.ndarray, y: np.ndarray, levels: np.ndarray, rows: int | None = None) -> Record:
    return Record(((u[:rows] - levels) / u.std(0)).T.copy(), (y[:rows, 0] - y.mean()) / y.std())


def _searched(u: np.ndarray, y: np.ndarray, rows: int) -> tuple[Fit, np.ndarray]:
    """The best fit to the first rows, and the levels that it takes for the inputs' past."""
    from . import search

    # An input that starts on a plateau, or steps away at once, was probably at that level.
    is_resting = (u[0] == u[1]) | (abs(u[0] - u.mean(0)) > 4 * u.std(0))
    levels = np.where(is_resting, u[0], u.mean(0))
    fit = search.best_fit(_record(u, y, levels, rows))
    # Behind a long delay a wrong guess shows late, where no initial state can make up for it.
    is_doubtful = np.any(is_resting & (np.array(fit.structure.delays) >= _LONG_DELAY))
    if is_doubtful and not fit.record.is_one_early_step:
        other = _record(u, y, u.mean(0), rows)
        if search.polished(Fit(fit.structure, other)).error.var() < _CLOSER * fit.error.var():
            return search.best_fit(other), u.mean(0)
    return fit, levels


def _require_usable(u: np.ndarray, y: np.ndarray, names: Sequence[str]) -> None:
    inputs = u.shape[1]
    if len(u) != len(y):
        raise ValueError(f"u has {len(u)} rows and y has {len(y)}. Time runs along the first axis.")
    if y.shape[1] != 1:
        raise ValueError(f"y has {y.shape[1]} columns. Identify one output at a time.")
    if inputs > _MOST_INPUTS:
        raise ValueError(f"u has {inputs} columns, and the limit is {_MOST_INPUTS} inputs.")
    if len(y) < (fewest := FEWEST_SAMPLES + 10 * (inputs - 1)):
        raise ValueError(f"There are too few rows: {len(y)}, where at least {fewest} are needed.")
    for name, column in zip(names, np.hstack([u, y]).T, strict=True):
        if not np.ptp(column):
            raise ValueError(
                f"{name} is constant at {column[0]:g}, so there is nothing to learn from it."
            )
    own_parts = np.linalg.qr((u - u.mean(0)) / u.std(0), mode="r").diagonal()
    independent = abs(own_parts) > 1e-6 * len(u) ** 0.5
    if not independent.all():
        raise ValueError(f"{names[independent.argmin()]} only repeats the inputs before it.")


def _as_stored(fit: Fit) -> Fit:
    """The best weights for the poles as JAX will hold them. A slow one can shift in float32."""
    dtype = jnp.result_type(float)
    largest = 1 - np.finfo(dtype).eps
    shapes = np.clip(fit.structure.shapes, -largest, largest).astype(dtype).astype(float)
    return Fit(fit.structure._replace(shapes=shapes), fit.record)


def _fit(y: np.ndarray, predicted: np.ndarray) -> float:
    return float(100 * (1 - np.linalg.norm(y - predicted) / np.linalg.norm(y - y.mean())))


def _cross_validated(fit: Fit) -> np.ndarray:
    regressors = fit.structure.regressors(fit.record)
    y = fit.record.y
    gram = regressors @ regressors.T
    moment = regressors @ y
    predicted = []
    for block, held in zip(
        *(np.array_split(x, _FOLDS, axis=-1) for x in (regressors, y)), strict=True
    ):
        # A faint pull to the fitted weights settles those that only this block can see.
        pull = 1e-3 * gram
        weights = np.linalg.lstsq(
            gram - block @ block.T + pull, moment - block @ held + pull @ fit.weights
        )[0]
        predicted.append(weights @ block)
    return np.concatenate(predicted)
