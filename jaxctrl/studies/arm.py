"""The RBF benchmark: a two-link arm that follows (π/6)(sin 2t, cos 2t)."""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.controller import Controller
from ..core.loop import Loop
from ..core.signal import SignalLike
from ..core.trajectory import Trajectory
from ..plants import TwoLinkArm
from ..rbf.adaptive import RBFAdaptive
from ..rbf.basis import GaussianBasis
from ..rbf.composite_law import CompositeLaw
from ..rbf.laws import GradientLaw
from ..references import Sine

DT, DURATION, KV, LAMBDA = 1e-3, 8.0, 30.0, 20.0
CLAIM = (4e-4, 6e-4)


def reference() -> Sine:
    return Sine(math.pi / 6, 2, (0, math.pi / 2))


def lecture_basis() -> GaussianBasis:
    """30 Halton points in the unit cube, of width 2."""
    return GaussianBasis.halton([0] * 4, [1] * 4, 30, widths=2)


def lecture_controller(F: float = 20) -> RBFAdaptive:
    return RBFAdaptive(TwoLinkArm(), lecture_basis(), KV, LAMBDA, GradientLaw(F))


def composite_controller(signal: SignalLike | None = None) -> RBFAdaptive:
    """The same gains and as many neurons, placed over the reference, under the composite law."""
    basis = GaussianBasis.around(reference() if signal is None else signal, DURATION, 30)
    return RBFAdaptive(TwoLinkArm(), basis, KV, LAMBDA, CompositeLaw())


def loop(controller: Controller, signal: SignalLike | None = None, **options: Any) -> Loop:
    """The arm, from rest."""
    return Loop(TwoLinkArm(), controller, reference() if signal is None else signal, DT, **options)


def rms_error(run: Trajectory, since: float = 3.0) -> Float[Array, " joints"]:
    """Each joint's RMS error in rad, from the time `since` to the end."""
    is_late = (run.t >= since - DT / 2)[:, None]
    return jnp.sqrt(jnp.where(is_late, run.error**2, 0).sum(0) / is_late.sum())
