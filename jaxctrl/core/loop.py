"""The closed loop, as a value."""

from collections.abc import Sequence
from typing import Any

import diffrax
import equinox as eqx

from .controller import Controller
from .filter import Filter
from .numbers import seconds, whole_number
from .part import Part, PerChannel
from .plant import DiscretePlant, Plant
from .signal import SignalLike, require_signal
from .solvers import require_solver


class Loop(Part):
    """A plant under a controller that follows a reference, sampled every `dt` seconds.

    In each sample the output passes through the `sensor` filters to the controller, and its
    command through the `actuator` filters to the plant. The plant then advances with that input
    held: exactly if it is linear, and otherwise by RK4 in as many steps as it needs.

    Attributes:
        solver: Any diffrax solver, in place of that choice.
        substeps: The solver's steps in each sample: by default one for a `solver` that you name.
        u0: The input before the run, on which the actuator's filters start at rest.
    """

    plant: Plant
    controller: Controller
    reference: SignalLike
    dt: float = eqx.field(static=True, converter=lambda dt: seconds(dt, "dt"))
    sensor: Sequence[Filter] = eqx.field(default=(), kw_only=True)
    actuator: Sequence[Filter] = eqx.field(default=(), kw_only=True)
    solver: diffrax.AbstractSolver | None = eqx.field(default=None, static=True, kw_only=True)
    substeps: int | None = eqx.field(default=None, static=True, kw_only=True)
    u0: PerChannel = eqx.field(default=0.0, kw_only=True)

    def validate(self) -> None:
        _require(self.plant, Plant, "plant", " `plants.FromFunction` makes one from a function.")
        _require(self.controller, Controller, "controller")
        require_signal(self.reference, "The reference")
        require_solver(self.solver)
        if self.substeps is not None:
            object.__setattr__(self, "substeps", whole_number(self.substeps, "substeps", least=1))
        if isinstance(self.plant, DiscretePlant):
            self.plant.require_dt(self.dt)
        for side in ("sensor", "actuator"):
            chain = getattr(self, side)
            chain = chain if isinstance(chain, tuple) else (chain,)
            for position, stage in enumerate(chain):
                _require(stage, Filter, f"{side}.{position}")
            object.__setattr__(self, side, chain)


def _require(value: Any, kind: type, path: str, hint: str = "") -> None:
    if isinstance(value, type) and issubclass(value, kind):
        raise TypeError(f"The loop's {path} is a class. Make one, with {value.__name__}(...).")
    if not isinstance(value, kind):
        found = type(getattr(value, "func", value)).__name__
        raise TypeError(f"The loop's {path} must be a jaxctrl.{kind.__name__}, not {found}.{hint}")
