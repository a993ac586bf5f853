"""Differentiable control research in JAX: simulate a closed loop, sweep it, and tune it."""

# Far down a chain of imports, CPython 3.13 can take 0.3 s longer over JAX.
import jax as _jax  # noqa: F401

from . import laguerre, metrics, plants
from .cells.cell_model import CellModel
from .cells.correction import Correction
from .cells.fixed_point import FixedPoint
from .cells.learning import Merging, Rule
from .cells.rotation_cells import RotationCells
from .controllers.cascade import Cascade
from .controllers.composite import Composite
from .controllers.every import Every
from .controllers.inverse_model import InverseModel, Observation
from .controllers.linear import LinearController, OpenLoop
from .controllers.linearising import FeedbackLinearisation
from .controllers.lqr import LQR
from .controllers.model_based import ComputedTorque, SlidingMode
from .controllers.parallel import Parallel
from .controllers.pid import PID
from .controllers.scheduled import Scheduled
from .core.channels import Channel, Channels
from .core.continuous import simulate_continuous
from .core.controller import ContinuousController, Controller
from .core.dynamics import advance
from .core.events import Event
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
from .filters import (
    DeadTime,
    Delay,
    Disturbance,
    LowPass,
    Noise,
    Quantiser,
    RateLimit,
    Saturation,
    Select,
)
from .identification.identify import identify
from .identification.model import Identified, IdentifiedOutputs
from .laguerre.basis import Laguerre
from .laguerre.discrete import DiscreteLaguerre
from .laguerre.filters import DiscreteLaguerreFilter, LaguerreFilter
from .linear.disk_margins import DiskMargins
from .linear.equilibrium import trim
from .linear.linearisation import Linearisation
from .linear.linearise import linearise
from .linear.margins import Margins
from .mpc.controller import LaguerreMPC
from .observers.differentiators import HighGain, SlidingDifferentiator
from .observers.disturbance import DisturbanceObserver
from .observers.kalman import Kalman
from .observers.observed import Observed, Observer
from .plots.runs import plot_runs
from .rbf.adaptive import RBFAdaptive
from .rbf.basis import GaussianBasis
from .rbf.composite_law import CompositeLaw
from .rbf.concurrent_law import ConcurrentLaw
from .rbf.laws import Adaptation, GradientLaw, Law, Lesson
from .rbf.model_reference import MRAC
from .rbf.modifications import DeadZone, EModification, Modification, Projection, SigmaModification
from .rbf.unknown_gain import RBFPassivity, RBFRegularised, RBFUnknownGain
from .references import Samples, Sine, Spline, Step

__all__ = [
    "Adaptation",
    "Cascade",
    "Cases",
    "CellModel",
    "Channel",
    "Channels",
    "Clock",
    "Composite",
    "CompositeLaw",
    "ComputedTorque",
    "ConcurrentLaw",
    "ContinuousController",
    "ContinuousFilter",
    "ControlAffine",
    "Controller",
    "Correction",
    "DeadTime",
    "DeadZone",
    "Delay",
    "DiscreteLaguerre",
    "DiscreteLaguerreFilter",
    "DiscretePlant",
    "DiskMargins",
    "Disturbance",
    "DisturbanceObserver",
    "EModification",
    "Event",
    "Every",
    "Failure",
    "FeedbackLinearisation",
    "Filter",
    "FixedPoint",
    "GaussianBasis",
    "GradientLaw",
    "HighGain",
    "Identified",
    "IdentifiedOutputs",
    "Interrupted",
    "InverseModel",
    "Kalman",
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
    "MRAC",
    "Margins",
    "Mechanical",
    "Merging",
    "Modification",
    "Noise",
    "Observation",
    "Observed",
    "Observer",
    "OpenLoop",
    "PID",
    "Parallel",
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
    "Scheduled",
    "Select",
    "SigmaModification",
    "Signal",
    "Sine",
    "SlidingDifferentiator",
    "SlidingMode",
    "Spline",
    "Step",
    "Trajectory",
    "Tuned",
    "advance",
    "explain",
    "identify",
    "laguerre",
    "linearise",
    "load",
    "metrics",
    "parameters",
    "plants",
    "plot_runs",
    "replace",
    "save",
    "simulate",
    "simulate_continuous",
    "sweep",
    "trim",
    "tune",
]
