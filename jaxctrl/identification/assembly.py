"""One output's estimate as a model in the data's own units, with what is known against it."""

import numpy as np

from ..core.channels import Channels, names_of, numbered
from .diagnostics import feedback_in
from .estimation import Estimated, Judged, judged
from .experiments import Experiments
from .model import Identified, Validation
from .record import Record
from .refinement import refined
from .search import Bounds
from .sections import filtered, steady_gains
from .training import with_network

_LONG_DELAY = 10
_CLOSER = 0.9


def model_of(
    experiments: Experiments,
    output: int,
    dt: float,
    order: int,
    delay: int,
    nonlinear: bool,
    channels: Channels | None,
) -> Identified:
    pasts = experiments.pasts()
    record = experiments.record(output, pasts)
    names = names_of(channels.inputs if channels else numbered("u", len(pasts[0])))
    loops = {name: feedback_in(record, position) for position, name in enumerate(names)}
    bounds = Bounds(order, delay, any(loop.is_present for loop in loops.values()))
    result = judged(record, bounds)
    other = experiments.record(output, means := experiments.pasts(from_mean=True))
    if _past_is_wrong(result.whole, record, other):
        pasts, record, result = means, other, judged(other, bounds)

    estimate, network, scales = result.whole, None, _scales(experiments, output)
    _, starts, offset = estimate.simulated(record, record)
    if nonlinear and (trained := with_network(record, result)):
        estimate, (starts, offset), network, fit, method = trained
        result = result._replace(fit=fit, method=method)
        network = network.in_units(experiments.joined.u.std(0), scales[0])

    shapes, delays = (
        estimate.structure.shapes,
        tuple(int(x or 0) for x in estimate.structure.delays),
    )
    start = np.zeros(len(shapes) + sum(max(delay - 1, 0) for delay in delays))
    start[: len(starts[0])] = scales[0] * starts[0]
    closed = [name for name, loop in loops.items() if loop.is_present]
    mirrored = [names[i] for i in estimate.structure.used if _mirrors_a_law(estimate, record, i)]
    validation = Validation(
        result.fit,
        result.method,
        tuple(map(tuple, (estimate.deviations * scales[1]).tolist())),
        tuple((estimate.gain_deviations * scales[1]).tolist()),
        doubts=tuple(
            f"{name} follows the output and hardly anything else, so the data cannot tell the "
            "plant from its controller. Log some changes of the set-point."
            for name, loop in loops.items()
            if not loop.is_excited or name in mirrored
        ),
        notes=(
            *experiments.notes,
            *_remarks(result, names, closed, network is not None, nonlinear),
        ),
    )
    offset = np.nanmean(experiments.joined.y[:, output]) + scales[0] * offset
    coefficients = estimate.coefficients * scales[1]
    return Identified(
        shapes, coefficients, offset, pasts[0], start, delays, dt, validation, channels, network
    )


def _scales(experiments: Experiments, output: int) -> tuple[float, np.ndarray]:
    """The unit of the output, and of its gain from each input."""
    spread = float(np.nanstd(experiments.joined.y[:, output]))
    return spread, spread / experiments.joined.u.std(0)


def _past_is_wrong(estimate: Estimated, record: Record, other: Record) -> bool:
    """Behind a long delay a wrong guess shows late, where no initial state can make up for it."""
    is_long = max(delay or 0 for delay in estimate.structure.delays) >= _LONG_DELAY
    if not is_long or record[0].is_one_early_step:
        return False
    own, others = (refined(estimate.structure, x, 3).simulation_variance for x in (record, other))
    return others < _CLOSER * own


def _mirrors_a_law(estimate: Estimated, record: Record, position: int) -> bool:
    """Whether it is the inverse of a law with an integral: it acts at once, and then fades."""
    shapes, u = estimate.structure.shapes, np.hstack([piece.u[position] for piece in record])
    steps = abs(estimate.coefficients[:, position] @ filtered(shapes, np.ones((1, 200)))[0])
    gain = steady_gains(shapes) @ estimate.coefficients[:, position]
    is_smooth = np.mean(np.diff(u) != 0) > 0.5 and np.diff(u).var() < 0.5 * u.var()
    is_fading = steps[0] > 0.5 * steps.max() and abs(gain) < 0.05 * steps[0]
    return bool(estimate.structure.delays[position] == 0 and is_smooth and is_fading)


def _remarks(
    result: Judged, names: list[str], closed: list[str], has_network: bool, nonlinear: bool
) -> list[str]:
    estimate = result.whole
    gains = steady_gains(estimate.structure.shapes) @ estimate.coefficients
    unused = [x for x, delay in zip(names, estimate.structure.delays, strict=True) if delay is None]
    unsure = [
        x
        for x, is_so in zip(names, abs(gains) < 2 * estimate.gain_deviations, strict=True)
        if is_so
    ]
    is_white, is_independent = estimate.residuals
    remarks = {
        f"The log is of a closed loop: the output feeds back to {', '.join(closed)}.": closed,
        f"No effect of {', '.join(unused)} shows in the data.": unused,
        f"The data do not settle the sign of the gain from {', '.join(unsure)}.": unsure,
        "The residuals depend on past inputs: a linear model misses something.": not is_independent,
        "The residuals are not white, so the uncertainties are rough.": not is_white,
        "The data single out no one model, so this is the average of several.": estimate.offset
        is not None,
        "A network did not predict better, so the model is linear.": nonlinear and not has_network,
    }
    return [remark for remark, applies in remarks.items() if applies]
