"""Whether what a controller measures is what its model is written in."""

from typing import Any

from ..core.channels import listed, names_of
from ..core.naming import chain, state_channels
from ..core.plant import Plant
from ..core.sample import Sample


def require_coordinates(owner: str, model: Any, sample: Sample, order: int = 2) -> None:
    """Refuses a measurement that is not (q, q̇, …), as far as the channels tell."""
    measured, count = sample.chain(order), len(sample.tracked)
    expected = state_channels(model) if isinstance(model, Plant) else chain("q", count, 2 * count)
    is_computed = any(channel.is_nonlinear for channel in measured[:count])
    differs = names_of(measured[:count]) != names_of(expected[:count])
    if differs and set(names_of(measured[:count])) == set(names_of(expected[:count])):
        problem = "which are in another order"
    elif is_computed and differs:
        problem = "which the plant computes from its state, as it would a tip's position"
    else:
        return
    raise ValueError(
        f"{owner} needs its model's coordinates {listed(expected)}, but it measures "
        f"{listed(measured)}, {problem}. Measure those coordinates. If these are they, give the "
        "plant's outputs the same names, with `Channels`."
    )
