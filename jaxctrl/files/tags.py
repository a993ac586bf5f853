"""The names under which classes are stored. A tag never changes, wherever its class may move."""

import dataclasses
import sys
from functools import cache
from importlib import import_module
from typing import Any

import diffrax
import equinox

# A class's tag is its name, unless it stands here under a name that it has been given since.
# A class that is not stored stands here too if its name is another's tag.
_RENAMED = {"Filtered": "_Filtered", "IntervalMemory": "Observer", "Observer": "AbstractObserver"}
_TAGS = """Actuation Adaptation AdaptiveState Body CartPole Cascade Cases CellModel Channel Channels
    CompositeLaw CompositeState ComputedTorque ConcurrentLaw Correction DeadTime DeadZone Delay
    DiscreteLaguerre DiscreteLaguerreFilter DiscreteLinear DiskMargins Disturbance
    DisturbanceObserver DisturbanceState Duffing EModification Encoding Equilibrium Estimate
    Estimator Event Every Examples Family FeedbackLinearisation FixedPoint Frame FromFunction
    FrozenCorrection GaussianBasis GradientLaw Grid Guard HighGain Identified IdentifiedOutputs
    Kalman KalmanState LQR Laguerre LaguerreFilter LaguerreMPC Layer Legend Linear LinearController
    Linearisation Loop LowPass LuGreMass MPCState MRAC Margins Merging ModelBasedState Noise
    Observed Observer OpenLoop PID PIDState Pairing Parallel Pendulum Product Projection
    PublishedNetwork Quantiser RBFAdaptive RBFPassivity RBFRegularised RBFUnknownGain RK4 RateLimit
    Recipe Robot Rotation RotationCells Samples Saturation Scheduled Select SigmaModification Sine
    SlidingDifferentiator SlidingMode SmallNetwork Spline Stack State StateNetwork Step Sum
    Trajectory TransferMatrix Tree Tuned TwoLinkArm Validation VanDerPol Watched Weights _Filtered
    _Regression _WithFriction real_poles""".split()
# The classes of these libraries are tagged with their public names.
_LIBRARIES = {"equinox.nn": equinox.nn, "diffrax": diffrax}


@cache
def _ours() -> dict[str, Any]:
    import_module("jaxctrl.studies.oscillator")  # `import jaxctrl` has loaded all the others.
    owners = {}
    for name, module in list(sys.modules.items()):
        if name.startswith("jaxctrl.") and not name.startswith("jaxctrl.compiler"):
            own = (x for x in vars(module).values() if getattr(x, "__module__", None) == name)
            owners |= {
                _RENAMED.get(x.__name__, x.__name__): x
                for x in own
                if callable(x) and hasattr(x, "__name__")
            }
    return {tag: owners[tag] for tag in _TAGS}


def tagged(tag: str | None) -> Any:
    """The class with this tag, or `None`. Nothing is imported, and nothing else can be named."""
    library, _, name = (tag or "").rpartition(".")
    if library not in _LIBRARIES:
        return _ours().get(tag or "")
    found = getattr(_LIBRARIES[library], name, None)
    return found if isinstance(found, type) and dataclasses.is_dataclass(found) else None


def tag_of(owner: Any) -> str | None:
    """The tag of a class or a function, or `None` if it is the user's own."""
    name = getattr(owner, "__name__", "")
    tags = _RENAMED.get(name, name), *(f"{library}.{name}" for library in _LIBRARIES)
    return next((tag for tag in tags if tagged(tag) is owner), None)
