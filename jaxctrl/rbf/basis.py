"""Gaussian radial basis functions, and where to put them."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..core.numbers import concrete, floats, seconds, whole_number
from ..core.part import Part
from ..core.signal import SignalLike, value_at
from ..core.trajectory import Trajectory
from ..machine import require_memory

# Widths as multiples of the spacing of the centres. Dynamics vary less along the derivatives.
_WIDTH, _DERIVATIVE_WIDTH = 0.7, 1.7


class GaussianBasis(Part):
    """φᵢ(x) = exp(−½‖(x − cᵢ) / s‖²), divided by their sum if `normalised`.

    `centres` is `(neurons, inputs)`. `widths` is one number, one for each input, one for each
    neuron, or `(neurons, inputs)`. `around` and `over` choose both for you.
    """

    centres: Any
    widths: Any
    normalised: bool = eqx.field(static=True, default=False)

    def validate(self) -> None:
        centres, widths = floats(self.centres), floats(self.widths)
        centres = centres[:, None] if centres.ndim == 1 else centres
        if centres.ndim != 2 or not centres.size:
            raise ValueError(f"centres must be (neurons, inputs), not shape {centres.shape}.")
        if widths.shape not in ((), (1,), centres.shape[1:], centres.shape[:1], centres.shape):
            raise ValueError(f"widths of shape {widths.shape} do not suit centres {centres.shape}.")
        object.__setattr__(self, "centres", centres)
        self.require_positive("widths")

    @classmethod
    def grid(
        cls, low: Any, high: Any, shape: Any, widths: Any = None, *, normalised: bool = False
    ) -> "GaussianBasis":
        """`shape` centres on each axis, from `low` to `high`. Widths default to their spacing."""
        low, high = _box(low, high)
        counts = [
            whole_number(n, "Each entry of shape", 2) for n in np.broadcast_to(shape, len(low))
        ]
        neurons = np.prod(counts, dtype=float)
        require_memory(
            32 * neurons * len(low), f"A grid of {neurons:,.0f} neurons", "Use `halton`."
        )
        steps = np.indices(counts).reshape(len(low), -1).T
        spacing = (high - low) / (np.array(counts) - 1)
        return cls(low + spacing * steps, spacing if widths is None else widths, normalised)

    @classmethod
    def halton(
        cls, low: Any, high: Any, count: int, widths: Any = None, *, normalised: bool = False
    ) -> "GaussianBasis":
        """Halton points 1 to `count` in the box. Widths default to their mean spacing."""
        from scipy.stats import qmc

        low, high = _box(low, high)
        count = whole_number(count, "count", least=1)
        points = qmc.Halton(len(low), scramble=False).random(count + 1)[1:]
        spacing = (high - low) / count ** (1 / len(low))
        return cls(low + (high - low) * points, spacing if widths is None else widths, normalised)

    @classmethod
    def over(
        cls, run: Trajectory | Float[ArrayLike, "samples inputs"], count: int = 30
    ) -> "GaussianBasis":
        """A normalised basis over the box that a run's measurements, or any samples, fill."""
        if isinstance(run, Trajectory):
            return cls._covering(np.asarray(run.y), run.reference.shape[-1], count)
        samples = np.asarray(run, float).reshape(np.shape(run)[0], -1)
        return cls._covering(samples, samples.shape[1], count)

    @classmethod
    def around(
        cls, reference: SignalLike, duration: float, count: int = 30, *, order: int = 2
    ) -> "GaussianBasis":
        """A normalised basis over the box of a reference and its derivatives below `order`."""
        derivatives = range(whole_number(order, "order", least=1))

        def state(t: Array) -> Array:
            return jnp.concatenate([value_at(reference, t, n) for n in derivatives])

        samples = np.asarray(jax.vmap(state)(jnp.linspace(0, seconds(duration, "duration"), 4001)))
        return cls._covering(samples, samples.shape[1] // order, count)

    @classmethod
    def _covering(cls, samples: np.ndarray, positions: int, count: int) -> "GaussianBasis":
        if not np.isfinite(samples).all():
            raise ValueError("A basis cannot be placed over samples that are not finite.")
        middle = (samples.max(0) + samples.min(0)) / 2
        half = np.ptp(samples, axis=0) / 2
        half = np.where(half > 0, half, half.max() or 1)  # A constant still needs some room.
        basis = cls.halton(middle - half, middle + half, count)
        factors = np.where(np.arange(len(half)) < positions, _WIDTH, _DERIVATIVE_WIDTH)
        return cls(basis.centres, factors * basis.widths, normalised=True)

    @property
    def reach(self) -> Float[Array, " inputs"]:
        """Half the range of the centres along each input, or else their width: a scale for it."""
        half = jnp.ptp(self.centres, axis=0) / 2
        return jnp.where(half > 0, half, jnp.mean(self.widths))

    def __call__(self, x: Float[ArrayLike, " inputs"]) -> Float[Array, " neurons"]:
        x = jnp.atleast_1d(floats(x))
        neurons, inputs = self.centres.shape
        if x.shape != (inputs,):
            raise ValueError(
                f"The basis has {inputs} input(s), but it was given shape {x.shape}. `around` "
                "makes `order` inputs for each channel: the plant's order, or 1 for RBFPassivity."
            )
        is_per_neuron = self.widths.shape == (neurons,) and neurons != inputs
        widths = self.widths[:, None] if is_per_neuron else self.widths
        scales = (1 / jnp.broadcast_to(widths, self.centres.shape)).T
        # Input by input, all arithmetic runs along the neurons and so vectorises.
        terms = (((x[i] - self.centres[:, i]) * scales[i]) ** 2 for i in range(inputs))
        exponent = -0.5 * jnp.asarray(sum(terms))
        return jax.nn.softmax(exponent) if self.normalised else jnp.exp(exponent)


def _box(low: Any, high: Any) -> tuple[np.ndarray, np.ndarray]:
    low, high = (np.atleast_1d(np.asarray(concrete(corner), float)) for corner in (low, high))
    if low.shape != high.shape or low.ndim != 1 or not np.all(low < high):
        raise ValueError(f"A box needs low < high for each input, not {low} and {high}.")
    return low, high
