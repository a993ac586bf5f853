"""Observers that need no model: they add the rates of what is measured."""

from math import comb, factorial

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..core.channels import names_of
from ..core.naming import rate_of
from ..core.numbers import root, whole_number
from ..core.part import PerChannel
from ..core.sample import Sample
from .observed import Estimate, Observer

Chain = Float[Array, "derivatives measured"]


class Differentiator(Observer):
    """Its estimate is (y, ẏ, …), from a start at rest."""

    def seen(self, estimate: Estimate, sample: Sample) -> Sample:
        channels, count = list(sample.channels), len(sample.y)
        while len(channels) < len(estimate):
            if (rate := rate_of(channels[-count])).name in names_of(channels):
                raise ValueError(
                    f"{type(self).__name__} adds the rate of {channels[-count].name}, but "
                    f"{rate.name} is measured already. Keep the positions alone with `Select`."
                )
            channels[-count] = channels[-count]._replace(rate=rate.name)
            channels.append(rate)
        return sample.with_measurement(estimate, channels)

    def at_rest(self, sample: Sample, size: int) -> Chain:
        self.require_channels(len(sample.y))
        return jnp.zeros((size, len(sample.y))).at[0].set(sample.y)


class HighGain(Differentiator):
    """A linear observer of a chain of integrators, with all its poles at −`rate`.

    H. K. Khalil and L. Praly, "High-gain observers in nonlinear feedback control", Int. J. Robust
    Nonlinear Control 24, 2014. It is designed in samples, so it is stable at any rate. It follows
    one derivative more than it gives, so a steady acceleration leaves no error in the velocity.

    Attributes:
        rate: In rad/s: some five times the loop's bandwidth. A higher one passes more noise.
        order: How many of (y, ẏ, …) it gives: the order of the plant.
    """

    rate: PerChannel
    order: int = eqx.field(static=True, default=2, kw_only=True)

    def validate(self) -> None:
        self.require_positive("rate")
        if whole_number(self.order, "HighGain.order", least=2) > 8:
            raise ValueError(f"HighGain.order is {self.order}, and the limit is 8.")

    def init(self, sample: Sample) -> Chain:
        return self.at_rest(sample, self.order + 1)

    def step(self, state: Chain, sample: Sample) -> tuple[Estimate, Chain]:
        size = len(state)
        units = sample.dt ** np.arange(size)[:, None]
        # With the sample as the unit of time, `growth` is the chain's step less the identity.
        growth = np.sum([np.eye(size, k=i) / factorial(i) for i in range(1, size)], axis=0)
        powers = [np.linalg.matrix_power(growth, i) for i in range(size + 1)]
        last = np.linalg.inv([(power + power @ growth)[0] for power in powers[:-1]])[:, -1]
        # Ackermann's formula, expanded around z = 1.
        gap = -jnp.expm1(-self.rate * sample.dt)
        terms = (
            comb(size, i) * (powers[i] @ last)[:, None] * gap ** (size - i) for i in range(size)
        )
        state += (growth * units.T / units) @ state
        state += sum(terms) / units * (sample.y - state[0])
        return state[:-1].ravel(), state


class SlidingDifferentiator(Differentiator):
    """Levant's robust exact differentiator, for signals with |ÿ| below `bound`.

    A. Levant, "Robust exact differentiation via sliding mode technique", Automatica 34, 1998:

        dz/dt = v + 1.5 √(bound |y − z|) sign(y − z)        dv/dt = 1.1 bound sign(y − z)

    It is sampled by the implicit Euler method, so it does not chatter.
    """

    bound: PerChannel

    def validate(self) -> None:
        self.require_positive("bound")

    def init(self, sample: Sample) -> Chain:
        return self.at_rest(sample, 2)

    def step(self, state: Chain, sample: Sample) -> tuple[Estimate, Chain]:
        (z, v), dt = state, sample.dt
        miss, reach = sample.y - z - dt * v, 1.1 * self.bound * dt**2
        taken = jnp.clip(miss, -reach, reach)
        # The root w of the error that remains solves w² + 2 `pull` w = |miss − taken|.
        pull, left = 0.75 * dt * jnp.sqrt(self.bound), abs(miss - taken)
        error = jnp.sign(miss) * (left / (pull + root(pull**2 + left))) ** 2
        state = jnp.stack([sample.y - error, v + taken / dt])
        return state.ravel(), state
