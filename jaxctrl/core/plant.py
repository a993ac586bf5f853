"""What a plant is, and the forms that controllers can rely on."""

import inspect
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .channels import Channels
from .part import Part, Vector


class Plant(Part):
    """A system dx/dt = `vector_field(t, x, u)`, which starts at its field `x0`.

    The reference applies to the leading channels of `output`, unless the attribute `channels`
    says otherwise. That is a `Channels`, with the names and units of the plant's signals.
    """

    if TYPE_CHECKING:  # A checker takes an abstract field for an argument of `__init__`.
        x0 = cast(Any, ...)
    else:
        x0: eqx.AbstractVar[Vector]
    units: ClassVar[dict[str, str]] = {}
    """One unit for all tracked outputs, `"y"`, and one for all inputs, `"u"`."""
    if TYPE_CHECKING:
        channels = cast(Any, ...)
    else:
        channels = None

    def validate(self) -> None:
        if isinstance(self.channels, dict | str):
            raise TypeError(
                f"{type(self).__name__}.channels must be such as Channels(states={{'q': 'm'}}), "
                f"not {self.channels!r}."
            )

    @abstractmethod
    def vector_field(
        self, t: Float[Array, ""], x: Float[Array, " states"], u: Float[Array, " inputs"]
    ) -> Float[Array, " states"]:
        """The rate of change of the state."""

    def output(self, t: Float[Array, ""], x: Float[Array, " states"]) -> Float[Array, " outputs"]:
        """What the sensors see: the whole state, unless a plant says otherwise.

        Write `output(t, x, u)` to read the input, which is the one held until this sample.
        """
        return x

    def events(self) -> Sequence[Any]:
        """Each `Event` at which the state jumps."""
        return ()

    @property
    def reads_input(self) -> bool:
        """Whether the output depends on the held input."""
        return required_arguments(self.output) == 3

    @property
    def inputs(self) -> int | None:
        """How many inputs there are, or `None` for as many as the controller gives."""
        return (len(self.channels.inputs) or None) if isinstance(self.channels, Channels) else None

    @property
    def tracked(self) -> int | None:
        """How many outputs follow the reference, or `None` for as many as it has channels."""
        return None


def required_arguments(function: Callable[..., Any]) -> int:
    arguments = inspect.signature(function).parameters.values()
    return sum(x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in arguments)


class DiscretePlant(Plant):
    """A plant that only exists in samples, `dt` apart: x ← `next_state(t, x, u)`."""

    if TYPE_CHECKING:  # A checker takes an abstract field for an argument of `__init__`.
        dt = cast(float, ...)
    else:
        dt: eqx.AbstractVar[float]

    @abstractmethod
    def next_state(
        self, t: Float[Array, ""], x: Float[Array, " states"], u: Float[Array, " inputs"]
    ) -> Float[Array, " states"]:
        """The state one sample later."""

    def vector_field(
        self, t: Float[Array, ""], x: Float[Array, " states"], u: Float[Array, " inputs"]
    ) -> Float[Array, " states"]:
        raise TypeError(f"{type(self).__name__} only exists in samples, and has no vector field.")

    def require_dt(self, dt: float) -> None:
        if not math.isclose(dt, self.dt, rel_tol=1e-9):
            raise ValueError(
                f"{type(self).__name__} is sampled every {self.dt} s, so dt cannot be {dt} s."
            )


class ControlAffine(Plant):
    """A chain of integrators y⁽ⁿ⁾ = f(x) + g(x) u, with the state x = (y, ẏ, …, y⁽ⁿ⁻¹⁾)."""

    @abstractmethod
    def f(self, x: Float[Array, " states"]) -> Float[Array, " tracked"]:
        """The highest derivative when there is no input."""

    @abstractmethod
    def g(self, x: Float[Array, " states"]) -> Float[Array, "tracked inputs"]:
        """How the input acts on the highest derivative."""

    def vector_field(
        self, t: Float[Array, ""], x: Float[Array, " states"], u: Float[Array, " inputs"]
    ) -> Float[Array, " states"]:
        highest = jnp.asarray(self.f(x)) + jnp.atleast_2d(jnp.asarray(self.g(x))) @ u
        return jnp.concatenate([x[len(highest) :], highest])

    def input_for(
        self, x: Float[Array, " states"], effect: Float[Array, " tracked"]
    ) -> Float[Array, " inputs"]:
        """The smallest u with g(x) u = `effect`."""
        g = jnp.atleast_2d(jnp.asarray(self.g(x), float))
        if g.shape[0] == g.shape[1]:
            return jnp.linalg.solve(g, effect)
        return g.T @ jnp.linalg.solve(g @ g.T, effect)

    @property
    def inputs(self) -> int:
        return jax.eval_shape(lambda: jnp.atleast_2d(jnp.asarray(self.g(self.x0)))).shape[1]

    @property
    def tracked(self) -> int:
        return jax.eval_shape(lambda: jnp.asarray(self.f(self.x0))).size


class Mechanical(ControlAffine):
    """M(q) q̈ + h(q, q̇) = u, with the state x = (q, q̇)."""

    @abstractmethod
    def mass_matrix(self, q: Float[Array, " joints"]) -> Float[Array, "joints joints"]:
        """M(q). One joint may give a number."""

    @abstractmethod
    def bias_force(
        self, q: Float[Array, " joints"], dq: Float[Array, " joints"]
    ) -> Float[Array, " joints"]:
        """h(q, q̇): springs, friction, Coriolis forces and gravity."""

    def validate(self) -> None:
        if jnp.ndim(self.x0) != 1 or len(self.x0) != 2 * self.tracked:
            raise ValueError(
                f"{type(self).__name__}.x0 must hold the positions and then the velocities of "
                f"its joints, but it has shape {jnp.shape(self.x0)}."
            )

    def inverse_dynamics(
        self, q: Float[Array, " joints"], dq: Float[Array, " joints"], ddq: Float[Array, " joints"]
    ) -> Float[Array, " joints"]:
        """The force that gives the acceleration `ddq`."""
        q, dq, ddq = (jnp.atleast_1d(jnp.asarray(value, float)) for value in (q, dq, ddq))
        return self._mass(q) @ ddq + self.bias_force(q, dq)

    def f(self, x: Float[Array, " states"]) -> Float[Array, " joints"]:
        return self._acceleration(x, jnp.zeros(self.inputs))

    def g(self, x: Float[Array, " states"]) -> Float[Array, "joints joints"]:
        return jnp.linalg.inv(self._mass(x[: self.tracked]))

    def vector_field(
        self, t: Float[Array, ""], x: Float[Array, " states"], u: Float[Array, " joints"]
    ) -> Float[Array, " states"]:
        return jnp.concatenate([x[self.tracked :], self._acceleration(x, u)])

    def input_for(
        self, x: Float[Array, " states"], effect: Float[Array, " joints"]
    ) -> Float[Array, " joints"]:
        return self._mass(x[: self.tracked]) @ effect

    @property
    def inputs(self) -> int:
        return self.tracked

    @property
    def tracked(self) -> int:
        """The number of joints."""
        return len(self.x0) // 2

    def _mass(self, q: Float[Array, " joints"]) -> Float[Array, "joints joints"]:
        mass = jnp.atleast_2d(jnp.asarray(self.mass_matrix(q)))
        if mass.shape != (len(q), len(q)):
            raise ValueError(
                f"{type(self).__name__}.mass_matrix has shape {mass.shape} for {len(q)} joint(s)."
            )
        return mass

    def _acceleration(
        self, x: Float[Array, " states"], u: Float[Array, " joints"]
    ) -> Float[Array, " joints"]:
        q, dq = x[: self.tracked], x[self.tracked :]
        return jnp.linalg.solve(self._mass(q), u - self.bias_force(q, dq))
