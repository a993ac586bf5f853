"""Families of uncertain systems, which supply examples for coefficient networks."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..compiler import scan
from ..core.numbers import concrete, whole_number
from ..core.part import Part, PerChannel, Vector
from ..core.spectrum import exponential
from ..machine import require_memory
from ..plants.linear import Linear
from .basis import Laguerre, expansion, stable


class Examples(NamedTuple):
    """Impulse responses, sampled at the times `t`, with their coefficients in `basis`."""

    basis: Laguerre
    t: Float[Array, " time"]
    responses: Float[Array, "examples time"]
    coefficients: Float[Array, "examples order"]


def real_poles(rates: Array) -> tuple[Array, Array]:
    """The transfer function 1 / Π (s + rateᵢ)."""
    return jnp.ones(1), jnp.poly(-rates)


class Family(Part):
    """Systems whose parameters lie uniformly within ±`spread` of their `nominal` values.

    Attributes:
        t: Evenly spaced times at which the impulse response is sampled.
        noise: Gaussian noise, as a share of the nominal response's peak. A pair is a range from
            which each example draws its own level.
        system: Gives `(num, den)` for a vector of parameters. By default they are the rates
            of real poles, in 1 / Π (s + rateᵢ).
    """

    basis: Laguerre
    t: Vector
    nominal: Vector
    spread: PerChannel = 0.5
    noise: Vector = 0.0
    system: Callable[[Array], tuple[Any, Any]] = real_poles

    def validate(self) -> None:
        self.require_positive("spread", "noise", or_zero=True)
        self.require_channels(len(self.nominal))
        t = concrete(self.t)
        if t is not None and not (
            len(t) > 8 and t[0] == 0 < t[1] and np.allclose(np.diff(t), t[1], 1e-3, 0)
        ):
            raise ValueError("Family.t must be 9 or more evenly spaced times, from zero.")
        if concrete(self.nominal) is not None:
            stable(*self.system(self.nominal))

    def draw(self, key: PRNGKeyArray, count: int) -> Examples:
        """Fresh systems: their noisy responses and their exact coefficients."""
        count = whole_number(count, "count", least=1)
        require_memory(32 * count * len(self.t), f"Drawing {count:,} responses", "Draw fewer.")
        responses, coefficients, matrices = _drawn(self, key, count)
        if (known := concrete(matrices)) is not None and np.linalg.eigvals(known).real.max() >= 0:
            raise ValueError("Some systems of this family are unstable. Narrow its `spread`.")
        return Examples(self.basis, self.t, responses, coefficients)


@partial(jax.jit, static_argnums=2)
def _drawn(family: Family, key: PRNGKeyArray, count: int) -> tuple[Array, Array, Array]:
    keys = jax.random.split(key, 3)
    dt = family.t[-1] / (len(family.t) - 1)

    def example(parameters: Array) -> tuple[Array, Array, Array]:
        system = Linear.from_transfer_function(*family.system(parameters))
        if system.D is not None:
            raise ValueError("A family's systems must be strictly proper.")
        transition = exponential(dt * system.A)

        def advance(x: Array, _: Array) -> tuple[Array, Array]:
            return (transition * x).sum(1), (system.C[0] * x).sum()

        response = scan(advance, system.B[:, 0], len(family.t))[1]
        return response, expansion(family.basis.order, family.basis.pole, system), system.A

    offsets = jax.random.uniform(keys[0], (count, len(family.nominal)), minval=-1)
    parameters = family.nominal * (1 + family.spread * offsets)
    # LAPACK splits a large batch over XLA's threads and waits for them, so two such calls at once
    # can hang a small machine. Small batches are not split; the padding saves compiling a last one.
    extra = -(count + 1) % 64
    padded = jnp.pad(jnp.vstack([family.nominal, parameters]), ((0, extra), (0, 0)), "edge")
    responses, coefficients, matrices = (
        x[: count + 1] for x in jax.lax.map(example, padded, batch_size=64)
    )
    levels = jax.random.uniform(
        keys[1], (count, 1), minval=family.noise[0], maxval=family.noise[-1]
    )
    noise = abs(responses[0]).max() * levels * jax.random.normal(keys[2], responses[1:].shape)
    return responses[1:] + noise, coefficients[1:], matrices
