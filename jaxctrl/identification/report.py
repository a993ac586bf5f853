"""What `jaxctrl identify` prints."""

from typing import Any

import numpy as np

from .model import Identified, IdentifiedPlant


def as_dict(model: IdentifiedPlant, samples: int, notes: list[str]) -> dict[str, Any]:
    """For several outputs, `outputs` has the figures of each, and `gain` a row for each."""
    outputs = {
        part.channels.outputs[0].name: _of_output(part) for part in model.parts if part.channels
    }
    if len(outputs) == 1:
        (own,) = outputs.values()
    else:
        own = {
            key: [x[key] for x in outputs.values()]
            for key in ("gain", "gain_uncertainty", "delays")
        }
        own |= {"outputs": outputs, "notes": []}
    common = {"fit": model.fit, "quality": _quality(model), "samples": samples, "dt": model.dt}
    return own | common | {"doubts": model.doubts, "notes": [*notes, *own["notes"]]}


def _quality(model: IdentifiedPlant) -> str:
    return "poor" if model.is_poor else "good"


def _of_output(model: Identified) -> dict[str, Any]:
    return {
        "fit": model.fit,
        "quality": _quality(model),
        "validation": model.validation.method,
        "order": model.order,
        "nonlinear": model.is_nonlinear,
        "poles": [[float(pole.real), float(pole.imag)] for pole in model.poles],
        "delays": list(model.delays),
        "gain": model.gain.tolist(),
        "gain_uncertainty": model.gain_uncertainty.tolist(),
        "offset": float(model.offset),
        "levels": model.levels.tolist(),
        "coefficients": model.coefficients.tolist(),
        "uncertainty": model.uncertainty.tolist(),
        "notes": model.notes,
    }


def as_text(model: IdentifiedPlant, samples: int, notes: list[str]) -> str:
    lines = [f"Record   {samples:,} samples, dt = {model.dt:g}", *(f"Note     {x}" for x in notes)]
    for part in model.parts:
        lines += ["", *_lines(part)]
    return "\n".join(lines)


def _lines(model: Identified) -> list[str]:
    channels: Any = model.channels
    poles = (
        f"{p.real:.4g} ± {p.imag:.4g}j" if p.imag else f"{p.real:.4g}"
        for p in np.asarray(model.poles, complex)
        if p.imag >= 0
    )
    lines = [
        f"Output   {channels.outputs[0].name}{', with a network' * model.is_nonlinear}",
        f"Fit      {model.fit:.1f}%, which is {_quality(model)} ({model.validation.method})",
        f"Poles    {', '.join(poles)} (order {model.order})",
        f"Offset   {model.offset:.6g}",
    ]
    for i, channel in enumerate(channels.inputs):
        pairs = zip(model.coefficients[:, i], model.uncertainty[:, i], strict=True)
        lines += [
            f"Input {channel.name}: level {model.levels[i]:.6g}, gain {model.gain[i]:.4g} ± "
            f"{model.gain_uncertainty[i]:.2g}, delay {model.delays[i]} samples",
            f"  coefficients {', '.join(f'{value:.4g} ± {error:.2g}' for value, error in pairs)}",
        ]
    doubts = [f"Doubt    {doubt}" for doubt in model.validation.doubts]
    return [*lines, *doubts, *(f"Note     {note}" for note in model.notes)]
