"""The continuous Laguerre functions, with the transforms √(2p) (s − p)ⁱ⁻¹ / (s + p)ⁱ."""

import math
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Float

from ..core.numbers import concrete, floats, whole_number
from ..core.part import Part, Scalar
from ..plants.linear import Linear

Times = Float[ArrayLike, " time"]
Coefficients = Float[Array, "*systems order"]


class Laguerre(Part):
    """The first `order` Laguerre functions with this `pole`, orthonormal on t ≥ 0.

    A stable, strictly proper system has the impulse response h = Σ cᵢ lᵢ, with cᵢ = ∫ lᵢ h. Where a
    method takes a system, give `num, den` with the highest powers first, matrices `A, B, C`, or
    a `plants.Linear`.
    """

    order: int = eqx.field(static=True)
    pole: Scalar

    def validate(self) -> None:
        object.__setattr__(self, "order", whole_number(self.order, "Laguerre.order", least=1))
        self.require_positive("pole")

    def __call__(self, t: Float[ArrayLike, "*time"]) -> Float[Array, "*time order"]:
        """The functions at the times `t`."""
        return _functions(self.order, self.pole, floats(t))

    def state_space(self) -> tuple[Float[Array, "order order"], Float[Array, " order"]]:
        """A and L(0) of dL/dt = A L."""
        shape = np.eye(self.order) + 2 * np.tri(self.order, k=-1)
        return -self.pole * shape, jnp.full(self.order, jnp.sqrt(2 * self.pole))

    def coefficients(self, *system: Any) -> Float[Array, " order"]:
        """The exact coefficients of a system."""
        return expansion(self.order, self.pole, stable(*system))

    def from_impulse(self, t: Times, response: Float[ArrayLike, "*systems time"]) -> Coefficients:
        """Coefficients from samples of an impulse response, by Simpson's rule."""
        from scipy.integrate import simpson

        t, response = sampled(t, response, least=3)
        return floats(simpson(response[..., None, :] * np.asarray(self(t)).T, x=t))

    def from_step(self, t: Times, response: Float[ArrayLike, "*systems time"]) -> Coefficients:
        """Coefficients from samples of a step response, by least squares."""
        t, response = sampled(t, response, least=self.order + 1)
        fitted = np.linalg.lstsq(
            self.step(np.eye(self.order), t).T, response.reshape(-1, len(t)).T
        )[0]
        return floats(fitted.T.reshape(*response.shape[:-1], self.order))

    def impulse(self, coefficients: ArrayLike, t: Times) -> Float[Array, "*systems time"]:
        """The impulse response that these coefficients stand for."""
        return self._checked(coefficients) @ self(t).T

    def step(self, coefficients: ArrayLike, t: Times) -> Float[Array, "*systems time"]:
        """The step response that these coefficients stand for."""
        A, start = self.state_space()
        integrals = solve_triangular(A, (self(jnp.maximum(floats(t), 0)) - start).T, lower=True)
        return self._checked(coefficients) @ integrals

    def impulse_to_step(self, t: Times, response: ArrayLike) -> Float[Array, "*systems time"]:
        """A step response from samples of the impulse response, through the basis."""
        return self.step(self.from_impulse(t, response), t)

    def step_to_impulse(self, t: Times, response: ArrayLike) -> Float[Array, "*systems time"]:
        """An impulse response from samples of the step response, through the basis."""
        return self.impulse(self.from_step(t, response), t)

    def plant(self, coefficients: ArrayLike) -> Linear:
        """The plant that these coefficients stand for."""
        return Linear(*self.state_space(), self._checked(coefficients))

    def _checked(self, coefficients: Any) -> Coefficients:
        if (coefficients := floats(coefficients)).shape[-1:] != (self.order,):
            raise ValueError(
                f"There must be {self.order} coefficients, not shape {coefficients.shape}."
            )
        return coefficients


@partial(jax.jit, static_argnums=0)
def _functions(order: int, pole: Array, t: Array) -> Array:
    """The polynomials' recurrence, on differences, with their size kept apart as a power of two.

    The polynomials overflow and the exponential underflows long before their product does.
    """
    x = 2 * pole * jnp.where(t < 0, 0, t)

    def advance(carry: tuple[Array, Array, Array], k: Array) -> tuple[Any, Array]:
        value, difference, exponent = carry
        function = value * jnp.exp(exponent * math.log(2) - x / 2)
        difference = (k * difference - x * value) / (k + 1)
        value = value + difference
        _, shift = jnp.frexp(lax.stop_gradient(jnp.maximum(abs(value), abs(difference))))
        scale = jnp.ldexp(jnp.ones_like(x), -shift)
        return (value * scale, difference * scale, exponent + shift), function

    start = jnp.ones_like(x), jnp.zeros_like(x), jnp.zeros_like(x)
    functions = lax.scan(advance, start, jnp.arange(order, dtype=x.dtype))[1]
    return jnp.where(t[..., None] < 0, 0, jnp.sqrt(2 * pole) * jnp.moveaxis(functions, 0, -1))


@partial(jax.jit, static_argnums=0)
def expansion(order: int, pole: Array, system: Linear) -> Float[Array, " order"]:
    """∫ lᵢ(t) exp(At) dt is the transform of lᵢ at s = −A, so repeated poles need no care."""
    inverse = jnp.linalg.inv(pole * jnp.eye(len(system.A)) - system.A)

    def advance(rest: Array, _: None) -> tuple[Array, Array]:
        filtered = inverse @ rest
        return rest - 2 * pole * filtered, jnp.sqrt(2 * pole) * system.C[0] @ filtered

    return lax.scan(advance, system.B[:, 0], length=order)[1]


def stable(*system: Any) -> Linear:
    """A system, however it was given, once it is known to have an expansion."""
    if len(system) in (2, 3):
        system = ((Linear.from_transfer_function if len(system) == 2 else Linear)(*system),)
    if len(system) != 1 or not isinstance(plant := system[0], Linear):
        raise TypeError("Give a system as `num, den`, as `A, B, C`, or as a plants.Linear.")
    if plant.D is not None:
        raise ValueError("Only a strictly proper system has an expansion, and this has a D.")
    if (plant.B.shape[1], len(plant.C)) != (1, 1):
        raise ValueError(
            f"One input and one output are needed, not {plant.inputs} and {len(plant.C)}."
        )
    if (A := concrete(plant.A)) is not None and not (poles := np.linalg.eigvals(A)).real.max() < 0:
        raise ValueError(
            f"Only a stable system has an expansion, and this has a pole at "
            f"{poles[poles.real.argmax()]:.4g}."
        )
    return plant


def sampled(t: Any, response: Any, least: int) -> tuple[np.ndarray, np.ndarray]:
    t = np.asarray(t, float)
    response = np.asarray(response, float)
    response = response[:, 0] if response.shape == (t.size, 1) else response
    if t.ndim != 1 or len(t) < least or response.shape[-1:] != t.shape:
        raise ValueError(
            f"A response needs {least} or more times and a value for each, but t has shape "
            f"{t.shape} and the response {response.shape}."
        )
    if not (t[0] >= 0 and np.all(np.diff(t) > 0)):
        raise ValueError("The times must start at zero or later, and increase.")
    if not np.isfinite(response).all():
        raise ValueError(
            f"The response is not finite at sample {np.argwhere(~np.isfinite(response))[0, -1]}."
        )
    return t, response
