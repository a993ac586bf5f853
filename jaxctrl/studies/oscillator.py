"""The rotation-cell benchmark: a van der Pol oscillator that follows A sin ωt."""

import math
from typing import Any

import diffrax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..cells.cell_model import CellModel
from ..controllers.model_based import ComputedTorque, SlidingMode
from ..core.controller import Controller
from ..core.loop import Loop
from ..core.simulate import simulate
from ..filters import LowPass
from ..plants import VanDerPol
from ..references import Sine

DT, DURATION = 1e-3, 10.0
SETTLED = slice(2000, 10000)
LOW, HIGH, SHAPE = (-2, -20, -200), (2, 20, 200), (32, 32, 32)
# The source moves its filter 2.5% of the way in each sample.
FILTER_RATE = -math.log(1 - 0.025) / DT
CASES = ((1.5, 10), (1.5, 8), (1.5, 4), (1.5, 1), (1.0, 10), (0.5, 10), (1.6, 10), (1.75, 10))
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
