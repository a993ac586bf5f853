"""A matrix of transfer functions, each with its dead time."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..core.channels import Channels
from ..core.dynamics import Inputs, States
from ..core.numbers import floats, is_numeric, seconds
from ..core.part import Matrix, Vector
from ..core.plant import DiscretePlant
from ..core.spectrum import exponential_integral
from ..filters import in_samples, rows_for
from ..linear import exchange
from ..linear.realisation import companion, polynomial, require_proper
from ..linear.state_space import state_space

_integrals = jax.jit(jax.vmap(jax.vmap(exponential_integral)))


class TransferMatrix(DiscretePlant):
    """yᵢ = Σⱼ exp(−`dead_time`ᵢⱼ s) `num`ᵢⱼ(s) / `den`ᵢⱼ(s) uⱼ, sampled exactly every `dt`.

    `num` and `den` have a row for each output and in it a polynomial for each input, highest powers
    first. One entry may be given without the rows. A dead time need not be a multiple of `dt`, and
    can be swept and tuned like any coefficient; `longest` and `room` are as for `DeadTime`. The
    state holds each entry's own states, and then the past inputs, the latest first.
    """

    num: Any
    den: Any
    dead_time: Matrix = eqx.field(metadata={"sets_room": True})
    x0: Vector
    dt: float = eqx.field(static=True)
    channels: Channels | None = eqx.field(static=True)
    longest: float | None = eqx.field(static=True)
    room: float = eqx.field(static=True)

    def __init__(
        self,
        num: Any,
        den: Any,
        dead_time: Any = 0.0,
        *,
        dt: float,
        channels: Channels | None = None,
        longest: float | None = None,
    ) -> None:
        self.num, self.den = _polynomials(num, "num"), _polynomials(den, "den")
        shape, dead_time = (len(self.den), len(self.den[0])), floats(dead_time)
        self.dead_time = dead_time if dead_time.ndim else jnp.full(shape, dead_time)
        self.x0, self.dt = np.zeros(1), seconds(dt, "dt")
        self.channels, self.longest, self.room = channels, longest, 0.0

    def validate(self) -> None:
        shapes = {(len(x), len(row)) for x in (self.num, self.den, self.dead_time) for row in x}
        if len(shapes) > 1:
            raise ValueError(
                "num, den and dead_time need a row for each output and an entry for each input, "
                f"but they have the shapes {sorted(shapes)}."
            )
        object.__setattr__(self, "room", self.room_for("dead_time", self.longest, self.room))
        for i, j in np.ndindex(self.dead_time.shape):
            require_proper(self.num[i][j], self.den[i][j])
        size = self._is_state.sum() + self._rows * self.inputs
        if len(self.x0) != size:
            object.__setattr__(self, "x0", floats(np.zeros(size)))

    @classmethod
    def from_control(cls, system: Any, dead_time: Any = 0.0, *, dt: float) -> "TransferMatrix":
        """A continuous transfer function or matrix from python-control, with these dead times."""
        if not hasattr(system, "den") or system.isdtime(strict=True):
            raise TypeError("This takes a continuous TransferFunction. See `Linear.from_control`.")
        return cls(system.num, system.den, dead_time, dt=dt, channels=exchange.labels_of(system))

    def to_control(self) -> Any:
        """The sampled system in python-control, whose discrete states hold dead times exactly."""
        system = state_space(self, self.x0, jnp.zeros(self.inputs), self.dt)
        return exchange.to_control(system, self.dt, self.channels)

    @property
    def inputs(self) -> int:
        return self.dead_time.shape[1]

    def next_state(self, t: Float[Array, ""], x: States, u: Inputs) -> States:
        history, (A, B, _, _), own = (
            jnp.vstack([u, self._history(x)]),
            self._entries(),
            self._own(x),
        )
        whole, fraction = in_samples(self.dead_time.ravel(), self.dt, self._rows - 1)
        newer, older = (history[rows, self._columns, None] for rows in (whole, whole + 1))
        # The delayed input changes once within the sample, this long before its end.
        spans = self.dt * jnp.stack([jnp.ones_like(fraction), 1 - fraction])[..., None, None]
        entire, late = spans * _integrals(spans * A)
        own += jnp.matvec(entire, jnp.matvec(A, own) + B * older) + jnp.matvec(late, B) * (
            newer - older
        )
        return jnp.concatenate([own[self._is_state], history[:-1].ravel()])

    def output(self, t: Float[Array, ""], x: States) -> Float[Array, " outputs"]:
        whole, _ = in_samples(self.dead_time.ravel(), self.dt, self._rows - 1)
        _, _, C, D = self._entries()
        terms = (C * self._own(x)).sum(1) + D * self._history(x)[whole, self._columns]
        return terms.reshape(self.dead_time.shape).sum(1)

    @property
    def _rows(self) -> int:
        return rows_for(self.room, self.dt) + 1

    def _history(self, x: States) -> Float[Array, "rows inputs"]:
        return x[len(x) - self._rows * self.inputs :].reshape(self._rows, self.inputs)

    @property
    def _columns(self) -> np.ndarray:
        return np.arange(self.dead_time.size) % self.inputs

    @property
    def _is_state(self) -> Bool[np.ndarray, "entries order"]:
        """All entries are computed together, with zeros beyond each one's own order."""
        orders = np.array([len(den) - 1 for row in self.den for den in row])
        return np.arange(max(orders.max(), 1)) < orders[:, None]

    def _own(self, x: States) -> Float[Array, "entries order"]:
        return jnp.zeros(self._is_state.shape).at[self._is_state].set(x[: self._is_state.sum()])

    @jax.jit
    def _entries(self) -> list[Array]:
        systems, size = [], self._is_state.shape[1]
        for i, j in np.ndindex(self.dead_time.shape):
            A, B, C, D = companion(self.num[i][j], self.den[i][j])
            systems.append([*(jnp.pad(x, (0, size - len(A))) for x in (A, B[:, 0], C[0])), D[0, 0]])
        return [jnp.stack(matrices) for matrices in zip(*systems, strict=True)]


def _polynomials(given: Any, name: str) -> list[list[Any]]:
    def is_polynomial(value: Any) -> bool:
        return is_numeric(value) and (not np.iterable(value) or not any(map(np.iterable, value)))

    rows = [[given]] if is_polynomial(given) else given
    if not all(np.iterable(row) and all(map(is_polynomial, row)) for row in rows):
        raise ValueError(f"{name} must hold rows of polynomials, such as [[[2, 1], [5, 1]]].")
    return [list(map(polynomial, row)) for row in rows]
