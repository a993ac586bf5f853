"""Trained coefficient networks, and the check on what they say."""

from math import comb
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..core.numbers import floats
from ..plots.drawing import add_legend, panels
from .basis import Coefficients, Laguerre, sampled
from .family import Examples
from .networks import outputs

Responses = Float[Array, "examples time"]

# Differences of this order leave a smooth response nothing but its noise.
_DIFFERENCES = 6
# Trust fades out between these numbers of standard deviations.
_TRUSTED, _DISTRUSTED = 3.2, 4.6
# So many examples are enough to gauge their noise.
_ENOUGH = 4096


class Encoding(NamedTuple):
    """Responses to features, and features with the networks' outputs to coefficients.

    It is fitted and applied with NumPy during training, which spares a compilation for each step.
    """

    mean: Any
    projection: Any
    offset: Any
    skip: Any
    scale: Any

    @classmethod
    def plain(cls, examples: Examples) -> "Encoding":
        """The response goes in as it is, and the coefficient comes out."""
        times, order = len(examples.t), examples.basis.order
        return cls(
            np.zeros(times),
            np.eye(times),
            np.zeros(order),
            np.zeros((times, order)),
            np.ones(order),
        )

    @classmethod
    def whitened(cls, examples: Examples) -> "Encoding":
        """Principal components in. Out, what a linear fit on them leaves, at unit variance."""
        mean = examples.responses.mean(0)
        offset = examples.coefficients.mean(0)
        x = examples.responses - mean
        y = examples.coefficients - offset
        variances, directions = np.linalg.eigh(x.T @ x / len(x))
        # Keep what stands out from the spread of the noise's own eigenvalues, and from rounding.
        noise = _noise_variance(x[:_ENOUGH]).mean() * (1 + np.sqrt(x.shape[1] / len(x))) ** 2
        rounding = max(1e3 * jnp.finfo(jnp.result_type(float)).eps ** 2, 1e-13) * variances[-1]
        count = np.clip((variances > max(1.05 * noise, rounding)).sum(), 1, max(len(x) // 3, 1))
        projection = directions[:, -count:] / np.sqrt(np.maximum(variances[-count:], 1e-30))
        skip = np.linalg.lstsq(features := x @ projection, y)[0]
        return cls(mean, projection, offset, skip, np.maximum((y - features @ skip).std(0), 1e-30))

    def features(self, responses: Responses) -> Float[Array, "examples features"]:
        return responses @ self.projection - self.mean @ self.projection

    def coefficients(
        self, features: Array, outputs: Array | float
    ) -> Float[Array, "examples order"]:
        return self.offset + features @ self.skip + self.scale * outputs


class Guard(NamedTuple):
    """Compares the networks with Simpson's rule, whose error is known from a response's noise."""

    simpson: Any
    bias: Any
    """The variance of the rule's own error on the family, without noise."""
    reach: Any
    """How far from their mean the family's features lie, at most."""

    @classmethod
    def fitted(cls, examples: Examples, encoding: Encoding) -> "Guard":
        simpson = np.asarray(examples.basis.from_impulse(examples.t, np.eye(len(examples.t))))
        x = examples.responses[:_ENOUGH]
        y = examples.coefficients[:_ENOUGH]
        excess = (x @ simpson - y) ** 2 - _noise_variance(x)[:, None] * (simpson**2).sum(0)
        is_biased = excess.mean(0) > 5 * excess.std(0) / len(x) ** 0.5
        bias = np.where(is_biased, 4 * excess.mean(0), 0) + 1e-14 * y.var(0)
        return cls(
            simpson, bias, np.linalg.norm(encoding.features(examples.responses), axis=1).max()
        )

    def trust(self, response: Array, features: Array, estimate: Array) -> Float[Array, ""]:
        covariance = _noise_variance(response) * self.simpson.T @ self.simpson + jnp.diag(self.bias)
        gap = estimate - response @ self.simpson
        deviations = jnp.sqrt(gap @ jnp.linalg.solve(covariance, gap))
        trust = jnp.clip((_DISTRUSTED - deviations) / (_DISTRUSTED - _TRUSTED), 0, 1)
        return jnp.where((jnp.linalg.norm(features) <= self.reach) & (trust > 0), trust, 0)


def _noise_variance(responses: Any) -> Any:
    differences = responses.__array_namespace__().diff(responses, n=_DIFFERENCES)
    return (differences**2).mean(-1) / comb(2 * _DIFFERENCES, _DIFFERENCES)


class Estimator(eqx.Module):
    """Estimates Laguerre coefficients from an impulse response sampled at `t`. See `train`.

    Outside its family a network can be a thousand times worse than quadrature. So unless the
    recipe says otherwise, each estimate is checked, and falls back on Simpson's rule.

    Attributes:
        networks: One network for each coefficient, stacked along a leading axis.
        memory: Examples to replay when new ones come.
        history: The step, the training loss and the validation loss at each check.
    """

    networks: Any
    encoding: Encoding
    guard: Guard | None
    memory: Examples
    history: Float[Array, "checks 3"]

    def __repr__(self) -> str:
        return (
            f"Estimator({self.basis.order} × {type(self.networks).__name__}, "
            f"{len(self.t)} samples, validation error {self.history[:, 2].min():.3g})"
        )

    @property
    def basis(self) -> Laguerre:
        return self.memory.basis

    @property
    def t(self) -> Float[Array, " time"]:
        return self.memory.t

    def __call__(self, response: Float[ArrayLike, "*systems time"]) -> Coefficients:
        """The coefficients of one response, or of each of many."""
        return self._estimated(response)[0]

    def trust(self, response: Float[ArrayLike, "*systems time"]) -> Float[Array, "*systems"]:
        """The networks' share in the estimate: 1 within the family, 0 where it is Simpson's."""
        return self._estimated(response)[1]

    def network(self, index: int) -> Any:
        """The network of one coefficient."""
        return jax.tree.map(lambda leaf: leaf[index], self.networks)

    def plot(self, ax: Any = None, label: str = "") -> Any:
        """Plot the loss curves, and return the axes."""
        (panel,) = panels(ax, 1)
        steps, training, validation = np.asarray(self.history).T
        (line,) = panel.semilogy(steps, validation, ".-", label=f"{label} validation".strip())
        panel.semilogy(
            steps, training, "--", color=line.get_color(), label=f"{label} training".strip()
        )
        panel.set(xlabel="step", ylabel="mean squared error of the coefficients")
        add_legend(panel)
        return panel

    def _estimated(self, response: Any) -> tuple[Array, Array]:
        if not isinstance(response, jax.core.Tracer):
            response = sampled(self.t, response, least=1)[1]
        coefficients, trust = _estimates(self, floats(response).reshape(-1, len(self.t)))
        return coefficients.reshape(*response.shape[:-1], -1), trust.reshape(response.shape[:-1])


@jax.jit
def _estimates(estimator: Estimator, responses: Responses) -> tuple[Array, Array]:
    features = estimator.encoding.features(responses)
    guard = estimator.guard
    estimates = estimator.encoding.coefficients(features, outputs(estimator.networks, features))
    if guard is None:
        return estimates, jnp.ones(len(responses))
    trust = jax.vmap(guard.trust)(responses, features, estimates)[:, None]
    return jnp.where(trust > 0, trust * estimates, 0) + (1 - trust) * (
        responses @ guard.simpson
    ), trust[:, 0]
