"""The rotation-cell benchmark: a van der Pol oscillator that follows A sin ωt."""

import math
from collections.abc import Callable
from typing import Any

import diffrax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..cells.cell_model import CellModel
from ..cells.fixed_point import FixedPoint
from ..controllers.model_based import ComputedTorque, SlidingMode
from ..core.controller import Controller
from ..core.loop import Loop
from ..core.part import Scalar
from ..core.paths import replace
from ..core.simulate import simulate
from ..core.solvers import RK4
from ..experiments.sweep import sweep
from ..filters import Delay, LowPass, Noise
from ..plants import VanDerPol
from ..references import Sine

DT, DURATION = 1e-3, 10.0
SETTLED = slice(2000, 10000)
LOW, HIGH, SHAPE = (-2, -20, -200), (2, 20, 200), (32, 32, 32)
# The source moves its filter 2.5% of the way in each sample.
FILTER_RATE = -math.log(1 - 0.025) / DT
CASES = ((1.5, 10), (1.5, 8), (1.5, 4), (1.5, 1), (1.0, 10), (0.5, 10), (1.6, 10), (1.75, 10))
NOISE = (0.001, 0.01)
DRIFTS = {
    "none": {},
    "k × 0.75": {"k": 112.5},
    "b1 × 3": {"b1": 6.0},
    "friction": {"friction": 10.0},
}
# Plants within ±30%, and the range of the published references.
UNCERTAIN = {
    f"plant.{name}": (0.7 * x, 1.3 * x)
    for name, x in {"m": 1.5, "k": 150, "b1": 2, "b2": 0.1, "a": 0.8}.items()
}
UNCERTAIN |= {"reference.amplitude": (0.5, 1.5), "reference.omega": (1, 10)}
BOUNDS = {"controller.Lambda": (1, 30), "controller.K": (10, 1e3), "controller.w": (0.01, 1)}


def published_cells(**options: Any) -> CellModel:
    """The source's model: unblended cells that give zero outside the grid."""
    published = {"blend": False, "outside": "zero", "radius": 5000}
    return blended_cells(**published | options)


def blended_cells(plant: VanDerPol | None = None, **options: Any) -> CellModel:
    """The default model, on the same grid."""
    return CellModel.from_plant(plant or VanDerPol(), LOW, HIGH, SHAPE, **options)


def mismatched_model() -> VanDerPol:
    """An analytic model in which every parameter is 20 to 30% off."""
    true = VanDerPol()
    return VanDerPol(1.2 * true.m, 0.75 * true.k, 1.3 * true.b1, 0.8 * true.b2, 1.2 * true.a)


def computed_torque(model: Any, **options: Any) -> ComputedTorque:
    """Computed torque with the published gain."""
    return ComputedTorque(model, Lambda=6, **options)


def sliding_mode(model: Any, **options: Any) -> SlidingMode:
    """Sliding mode with the published gains."""
    return SlidingMode(model, Lambda=6, K=100, w=0.1, **options)


def loop(controller: Controller, amplitude: float = 1.5, omega: float = 10, **options: Any) -> Loop:
    """The published loop. It starts just off the reference, and so off the faces of the cells."""
    plant = VanDerPol(x0=(0.001, amplitude * omega + 0.001))
    published = {"actuator": [LowPass(FILTER_RATE)], "solver": diffrax.Euler()}
    return Loop(plant, controller, Sine(amplitude, omega), DT, **published | options)


def rms_error(loop: Loop, key: Array | None = None) -> Float[Array, ""]:
    """The published score, in m."""
    return jnp.sqrt(jnp.mean(simulate(loop, DURATION, key=key).error[SETTLED] ** 2))


def loss(loop: Loop) -> Float[Array, ""]:
    """The squared error, with a charge on changes of force, which alone reveals chattering."""
    run = simulate(loop, DURATION)
    return jnp.mean(run.error[SETTLED] ** 2) + 1e-5 * jnp.mean(
        jnp.diff(run.u[SETTLED], axis=0) ** 2
    )


def scenario_loss(loop: Any) -> Float[Array, ""]:
    """The `loss` from a start on whatever reference the loop has."""
    return loss(replace(loop, {"plant.x0.1": loop.reference.amplitude * loop.reference.omega}))


def compensated(law: Callable[..., Controller], model: Any, *case: float, **options: Any) -> Loop:
    """The loop on an accurately integrated plant, with the filter's lag compensated."""
    return loop(law(model, actuator_rate=FILTER_RATE), *case, solver=RK4(), **options)


def drifted(loop: Loop, drift: str) -> Loop:
    """The loop after one of the `DRIFTS` of its plant."""
    return replace(loop, {"plant": _WithFriction(x0=loop.plant.x0, **DRIFTS[drift])})


def late_error(loop: Loop, key: Array | None = None) -> Float[Array, ""]:
    """The RMS error over the last 10 of 60 s, in m."""
    return jnp.sqrt(jnp.mean(simulate(loop, 60.0, key=key).error[50000:] ** 2))


def noise_and_delay(progress: bool = True) -> Any:
    """The RMS error of the three controllers on the published cells, as one sweep."""
    model = published_cells()
    controllers = {
        "computed torque": computed_torque(model),
        "sliding mode": sliding_mode(model),
        "fixed point": FixedPoint(model, Lambda=6),
    }
    axes = {
        "controller": controllers,
        "sensor.0.std": {"clean": (0, 0), "noisy": NOISE},
        "sensor.1.steps": [0, 1, 3, 5],
    }
    base = loop(computed_torque(model), 1.5, 4, sensor=[Noise(NOISE), Delay(0)])
    return sweep(rms_error, base, axes, seeds=4, progress=progress).mean("seed")


class _WithFriction(VanDerPol):
    friction: Scalar = 0.0

    def bias_force(self, q: Float[Array, "1"], dq: Float[Array, "1"]) -> Float[Array, "1"]:
        return super().bias_force(q, dq) + self.friction * jnp.tanh(2 * dq)
