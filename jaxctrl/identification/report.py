"""What `jaxctrl identify` prints."""

from typing import Any

from ..files.logs import Log
from .model import Identified


def as_dict(model: Identified, log: Log) -> dict[str, Any]:
    return {
        "fit": model.fit,
        "quality": "poor" if model.is_poor else "good",
        "validation": model.validation.method,
        "samples": len(log.y),
        "dt": model.dt,
        "order": model.order,
        "poles": [[float(pole.real), float(pole.imag)] for pole in model.poles],
        "delays": list(model.delays),
        "gain": model.gain.tolist(),
        "offset": float(model.offset),
        "levels": model.levels.tolist(),
        "coefficients": model.coefficients.tolist(),
        "uncertainty": model.uncertainty.tolist(),
    }


def as_text(model: Identified, log: Log) -> str:
    result = as_dict(model, log)
    poles = (
        f"{p.real:.4g} ± {p.imag:.4g}j" if p.imag else f"{p.real:.4g}"
        for p in model.poles
        if p.imag >= 0
    )
    lines = [
        f"Fit      {model.fit:.1f}%, which is {result['quality']} ({model.validation.method})",
        f"Record   {len(log.y):,} samples, dt = {model.dt:g}",
        f"Poles    {', '.join(poles)} (order {model.order})",
        f"Offset   {model.offset:.6g}",
    ]
    for i, name in enumerate(log.names[:-1]):
        pairs = zip(model.coefficients[:, i], model.uncertainty[:, i], strict=True)
        lines += [
            f"Input {name}: level {model.levels[i]:.6g}, gain {model.gain[i]:.4g}, "
            f"delay {model.delays[i]} samples",
            f"  coefficients {', '.join(f'{value:.4g} ± {error:.2g}' for value, error in pairs)}",
        ]
    return "\n".join(lines)
