"""Feedback linearisation of a chain y⁽ⁿ⁾ = f(x) + g(x) u.

With e = y_ref − y, the filtered error is r = e⁽ⁿ⁻¹⁾ + λ₁e⁽ⁿ⁻²⁾ + … + λₙ₋₁e. Making y⁽ⁿ⁾ equal to
v = Kv r + λ₁e⁽ⁿ⁻¹⁾ + … + λₙ₋₁ė + y_ref⁽ⁿ⁾ gives ṙ = −Kv r.
"""

from math import comb
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..core.channels import listed
from ..core.controller import ContinuousController
from ..core.filter import Values
from ..core.numbers import concrete
from ..core.part import PerChannel
from ..core.plant import ControlAffine, Mechanical
from ..core.sample import Sample
from .coordinates import require_coordinates

Gain = Float[Array, "tracked inputs"]


class Tracking(NamedTuple):
    r: Values
    drift: Values
    """The y⁽ⁿ⁾ that would keep r constant."""


def order_of(sample: Sample) -> int:
    order, rest = divmod(len(sample.y), len(sample.tracked))
    if rest:
        raise ValueError(
            f"An output of shape {sample.y.shape} is no chain (y, dy, …) of "
            f"{len(sample.tracked)} tracked channel(s)."
        )
    return order


def state_of(sample: Sample) -> Float[Array, " states"]:
    """The measurement in the order (y, ẏ, …)."""
    return sample.measured(order_of(sample)).ravel()


def tracking(Lambda: Array, sample: Sample) -> Tracking:
    order = order_of(sample)
    errors = sample.errors(order)
    weights = coefficients(Lambda, order, len(sample.reference()))[::-1]
    r = errors[-1] + (weights * errors[:-1]).sum(0)
    return Tracking(r, sample.reference(order) + (weights * errors[1:]).sum(0))


def coefficients(Lambda: Any, order: int, channels: int) -> Float[Array, "order-1 #channels"]:
    """λ₁ to λₙ₋₁, from one number Λ for (d/dt + Λ)ⁿ⁻¹ or from an array of the coefficients."""
    if np.ndim(Lambda) == 0 or order == 1:
        powers = [comb(order - 1, i) * Lambda**i for i in range(1, order)]
        return jnp.array(powers).reshape(order - 1, 1)
    if order == 2 and Lambda.shape == (channels,):
        return Lambda[None]
    if Lambda.shape not in ((order - 1,), (order - 1, channels)):
        raise ValueError(
            f"Lambda has shape {Lambda.shape}, but a chain of order {order} with {channels} "
            f"channel(s) takes one number, or {order - 1} coefficient(s) for all or for each."
        )
    return Lambda.reshape(order - 1, -1)


def require_hurwitz(Lambda: Any, order: int, channels: int) -> None:
    if (known := concrete(coefficients(Lambda, order, channels))) is None:
        return
    for column in known.T:
        roots = np.roots([1, *column]) if np.isfinite(column).all() else np.array([np.nan])
        if not np.all(roots.real < -1e-7 * abs(roots)):
            raise ValueError(
                f"Lambda gives the polynomial {np.append(1, column)}, which is not Hurwitz: it "
                f"has a root at {roots[roots.real.argmax()]:.4g}, so the error would not decay."
            )


def require_chain(model: Any, Lambda: Any) -> None:
    if not isinstance(model, ControlAffine):
        raise TypeError(f"The model must be a ControlAffine plant, not {type(model).__name__}.")
    tracked, inputs = model.tracked, model.inputs
    if inputs < tracked:
        raise ValueError(
            f"{type(model).__name__} has too few inputs: its g has {inputs} for {tracked} tracked "
            "outputs, so it cannot have full row rank."
        )
    require_hurwitz(Lambda, len(model.x0) // tracked, tracked)


def gain_of(model: ControlAffine, sample: Sample) -> Gain:
    if sample.y.shape != jnp.shape(model.x0) or len(sample.reference()) != model.tracked:
        raise ValueError(
            f"The model has {len(model.x0)} states and tracks {model.tracked}, but the loop "
            f"measures {listed(sample.channels)} and tracks {len(sample.reference())}. "
            "`Observed(controller, HighGain(rate))` adds rates."
        )
    require_coordinates("The controller", model, sample, order_of(sample))
    return jnp.atleast_2d(jnp.asarray(model.g(state_of(sample)), float))


def watched_gain(model: ControlAffine, sample: Sample) -> Gain | None:
    """g, to be compared with a later one. A mass matrix needs no watching."""
    gain = gain_of(model, sample)
    return None if isinstance(model, Mechanical) else gain / abs(gain).max()


def has_lost_rank(model: ControlAffine, earlier: Gain | None, sample: Sample) -> Any:
    """Whether g has been singular since it was `earlier`. A sample rarely lands on that point."""
    now = watched_gain(model, sample)
    if earlier is None or now is None:
        return False
    return ~(jnp.linalg.det(now @ earlier.T) > 0) & jnp.isfinite(gain_of(model, sample)).all()


def inverted(model: ControlAffine, effect: Values, earlier: Gain | None, sample: Sample) -> Array:
    """The input with g u = `effect`, or NaN if g has lost rank."""
    u = model.input_for(state_of(sample), effect)
    return jnp.where(has_lost_rank(model, earlier, sample), jnp.nan, u)


def first_if_square(gain: Gain | None) -> Gain | None:
    """In continuous time only the first g is at hand, and a wide g may rightly turn far from it."""
    return gain if gain is not None and gain.shape[0] == gain.shape[1] else None


class FeedbackLinearisation(ContinuousController):
    """u = g⁺(v − f), with f and g from `model`, for a chain of any order and any full-rank g.

    `Lambda` is one number, which puts every pole of r's polynomial at −Λ, or an array of the
    coefficients λ₁ … λₙ₋₁, with a column for each channel if they differ. For second-order plants
    that is one Λ for each joint. The run is not `ok` if g turns singular.
    """

    model: ControlAffine
    Kv: PerChannel
    Lambda: Any

    def validate(self) -> None:
        require_chain(self.model, self.Lambda)

    def init(self, sample: Sample) -> Gain | None:
        self.require_channels(len(sample.reference()))
        return watched_gain(self.model, sample)

    def output(self, state: Gain | None, sample: Sample) -> Float[Array, " inputs"]:
        return self.step(first_if_square(state), sample)[0]

    def derivative(self, state: Gain | None, sample: Sample) -> Gain | None:
        return None if state is None else jnp.zeros_like(state)

    def step(self, state: Gain | None, sample: Sample) -> tuple[Array, Gain | None]:
        r, drift = tracking(self.Lambda, sample)
        effect = self.Kv * r + drift - jnp.asarray(self.model.f(state_of(sample)))
        return inverted(self.model, effect, state, sample), watched_gain(self.model, sample)

    def is_singular(self, state: Gain | None, sample: Sample) -> Any:
        return has_lost_rank(self.model, state, sample)

    def signals(self, state: Gain | None, sample: Sample) -> dict[str, Array]:
        return {"r": tracking(self.Lambda, sample).r}
