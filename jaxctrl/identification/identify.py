"""`identify`: from logged experiments to a plant."""

import warnings
from collections.abc import Sequence
from typing import Any

from ..core.channels import Channels
from ..core.numbers import seconds, whole_number
from ..machine import require_memory
from .experiments import Experiments
from .model import Identified, IdentifiedOutputs

_HIGHEST_ORDER = 30


class PoorFitWarning(UserWarning):
    """A model cannot be relied on."""


class LeftOutWarning(UserWarning):
    """Some rows of a record could not be used."""


def identify(
    u: Any,
    y: Any,
    dt: float,
    *,
    nonlinear: bool = False,
    max_order: int = 10,
    max_delay: int | None = None,
    names: Sequence[str] | None = None,
) -> Any:
    """A stable model of the outputs `y` from the inputs `u`, sampled every `dt` seconds.

    `u` and `y` are `(time,)` or `(time, channel)`, with NaN for what is missing, or lists of such
    experiments. The result is an `Identified`, or for several outputs an `IdentifiedOutputs`.

    It finds the poles, real or complex, their number, the delays, the offset and the initial
    state, also in a log of a closed loop. The model is fitted to the whole record. Its `fit` is
    that of the same procedure on the first half, simulated on the second. If either half holds too
    little motion for that, each fifth is predicted from the others. A model that `is_poor` gives a
    warning.

    Args:
        nonlinear: Add a small network on the model's state, if that improves the `fit`.
        max_order: The most poles for each output.
        max_delay: The longest delay, in samples. By default it is a third of the record.
        names: Those of the inputs and then the outputs. By default a table's own.
    """
    from .assembly import model_of

    dt, names = seconds(dt, "dt"), names or _headings(u, y)
    if (order := whole_number(max_order, "max_order", least=1)) > _HIGHEST_ORDER:
        raise ValueError(f"max_order is {order}, and the limit is {_HIGHEST_ORDER}.")
    experiments = Experiments.of(u, y, names)
    rows, inputs = experiments.joined.u.shape
    require_memory(48 * order * rows * (inputs + 2), "This record", "Use part of it.")
    delay = rows if max_delay is None else whole_number(max_delay, "max_delay", least=0)
    models: list[Identified] = []
    for output in range(experiments.joined.y.shape[1]):
        channels = Channels((), names[:inputs], [names[inputs + output]]) if names else None
        models.append(model_of(experiments, output, dt, order, delay, nonlinear, channels))
    model = models[0] if len(models) == 1 else IdentifiedOutputs(tuple(models))
    if experiments.notes:
        warnings.warn(" ".join(experiments.notes), LeftOutWarning, stacklevel=2)
    if model.is_poor:
        warnings.warn(" ".join(model.doubts), PoorFitWarning, stacklevel=2)
    return model


def _headings(u: Any, y: Any) -> list[str] | None:
    """The names of pandas's columns, if all have one of their own."""
    tables = [x[0] if isinstance(x, list | tuple) and len(x) else x for x in (u, y)]
    names = [name for x in tables for name in getattr(x, "columns", [getattr(x, "name", None)])]
    is_named = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return names if is_named else None
