"""Differentiable control research in JAX: simulate a closed loop, sweep it, and tune it."""

# Far down a chain of imports, CPython 3.13 can take 0.3 s longer over JAX.
import jax as _jax  # noqa: F401

from . import laguerre, metrics, plants
from .cells.cell_model import CellModel
from .cells.correction import Correction
from .cells.fixed_point import FixedPoint
from .cells.learning import Merging, Rule
from .cells.rotation_cells import RotationCells
from .controllers.inverse_model import InverseModel, Observation
from .controllers.linear import LinearController, OpenLoop
from .controllers.linearising import FeedbackLinearisation
from .controllers.lqr import LQR
from .controllers.model_based import ComputedTorque, SlidingMode
from .controllers.pid import PID
from .core.continuous import simulate_continuous
from .core.controller import ContinuousController, Controller
from .core.failure import Failure
from .core.filter import ContinuousFilter, Filter
from .core.loop import Loop
from .core.paths import parameters, replace
from .core.plant import ControlAffine, DiscretePlant, Mechanical, Plant
from .core.sample import Clock, Sample
from .core.signal import Signal
from .core.simulate import explain, simulate
from .core.solvers import RK4
from .core.trajectory import Trajectory
from .experiments.batches import Interrupted
from .experiments.cases import Cases
from .experiments.sweep import sweep
from .experiments.tune import Tuned, tune
from .files.saving import load, save
from .filters import Delay, Disturbance, LowPass, Noise, Quantiser, RateLimit, Saturation
from .identification.identify import identify
from .identification.model import Identified
from .laguerre.basis import Laguerre
from .laguerre.discrete import DiscreteLaguerre
from .laguerre.filters import DiscreteLaguerreFilter, LaguerreFilter
from .linear.equilibrium import trim
from .linear.linearise import Linearisation, linearise
from .mpc.controller import LaguerreMPC
from .rbf.adaptive import RBFAdaptive
from .rbf.basis import GaussianBasis
from .rbf.laws import Adaptation, CompositeLaw, GradientLaw, Law, Lesson
from .rbf.modifications import DeadZone, EModification, Modification, Projection, SigmaModification
from .rbf.unknown_gain import RBFPassivity, RBFRegularised, RBFUnknownGain
from .references import Samples, Sine, Spline, Step

__all__ = [
    "Adaptation",
    "Cases",
    "CellModel",
    "Clock",
    "CompositeLaw",
    "ComputedTorque",
    "ContinuousController",
    "ContinuousFilter",
    "ControlAffine",
    "Controller",
    "Correction",
    "DeadZone",
    "Delay",
    "DiscreteLaguerre",
    "DiscreteLaguerreFilter",
    "DiscretePlant",
    "Disturbance",
    "EModification",
    "Failure",
    "FeedbackLinearisation",
    "Filter",
    "FixedPoint",
    "GaussianBasis",
    "GradientLaw",
    "Identified",
    "Interrupted",
    "InverseModel",
    "LQR",
    "Laguerre",
    "LaguerreFilter",
    "LaguerreMPC",
    "Law",
    "Lesson",
    "LinearController",
    "Linearisation",
    "Loop",
    "LowPass",
    "Mechanical",
    "Merging",
    "Modification",
    "Noise",
    "Observation",
    "OpenLoop",
    "PID",
    "Plant",
    "Projection",
    "Quantiser",
    "RBFAdaptive",
    "RBFPassivity",
    "RBFRegularised",
    "RBFUnknownGain",
    "RK4",
    "RateLimit",
    "RotationCells",
    "Rule",
    "Sample",
    "Samples",
    "Saturation",
    "SigmaModification",
    "Signal",
    "Sine",
    "SlidingMode",
    "Spline",
    "Step",
    "Trajectory",
    "Tuned",
    "explain",
    "identify",
    "laguerre",
    "linearise",
    "load",
    "metrics",
    "parameters",
    "plants",
    "replace",
    "save",
    "simulate",
    "simulate_continuous",
    "sweep",
    "trim",
    "tune",
]
