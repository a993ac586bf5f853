"""From a noisy impulse response, through coefficient networks, to constrained MPC."""

from typing import Any

import numpy as np

from ..core.loop import Loop
from ..core.plant import Plant
from ..filters import Disturbance
from ..laguerre.basis import Laguerre
from ..laguerre.family import Family
from ..mpc.controller import LaguerreMPC
from ..plants import Linear
from ..references import Step

RATES, DT = (1.1, 2.4), 0.1
LIMITS: dict[str, Any] = {"u_min": -4.0, "u_max": 4.0, "u_rate": 10.0}


def family(noise: Any = 0.05, spread: float = 0.5) -> Family:
    """1 / ((s + 1.1)(s + 2.4)) with both poles uncertain, sampled for 10 s."""
    return Family(Laguerre(4, 1.6), np.linspace(0, 10, 201), RATES, spread, noise)


def plant() -> Linear:
    """The nominal system, with the states (y, ẏ)."""
    return Linear([[0, 1], [-RATES[0] * RATES[1], -sum(RATES)]], [0, 1], [1, 0])


def loop(model: Plant, **options: Any) -> Loop:
    """Two steps of the setpoint and then one of an unmeasured load, within the `LIMITS`."""
    reference = Step(1, at=0.5) + Step(-1.5, at=6)
    load = Disturbance(Step(1.5, at=12))
    return Loop(plant(), LaguerreMPC(model, **LIMITS | options), reference, DT, actuator=[load])
