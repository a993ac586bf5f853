"""Model predictive control whose moves are a Laguerre expansion."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from ..core.controller import Controller
from ..core.numbers import concrete, in_full_precision, whole_number
from ..core.part import Scalar, Vector
from ..core.plant import Plant
from ..core.sample import Sample
from ..laguerre.discrete import DiscreteLaguerre
from ..linear.equilibrium import equilibrium
from ..linear.operating_point import checked
from ..linear.state_space import state_space
from .prediction import Cost, Prediction, lengths
from .quadratic import nearest

# Limits are checked at each of the first samples of the horizon, and then ever more sparsely.
_CHECKS = 16
# Breaking a soft limit costs this many times what a tracking error of that size does.
_HARDNESS = 1e4
# Each stretch of the horizon has its own slack. With only one, a limit that is broken already
# would forbid any move that makes it worse before it makes it better.
_STRETCHES = 3
# Stands for an infinite limit, whose derivative would be NaN.
_UNLIMITED = 1e15


class MPCState(NamedTuple):
    estimate: Float[Array, " augmented"]
    """(Δx, y), as predicted for this sample if the last input was not cut."""
    u: Float[Array, " inputs"]


class LaguerreMPC(Controller):
    """Offset-free predictive control, with the future moves Δu(k + m) = L(m)ᵀη.

    It minimises Σ Q (y − r)² over `horizon` samples plus R ηᵀη, which is R Σ Δu². `model` is any
    plant, linearised at (`x_eq`, `u_eq`) as for `LQR`. The input starts from the loop's `u0`, and
    is always within its limits. Output limits are soft, so an impossible one still leaves an input.

    Attributes:
        pole: How slowly the moves decay, from 0 to 1. With `order` it sets their shape.
        Q: The weight of each tracked output's error.
        R: The weight of each input's moves.
        terminal: Add what the best moves would cost after the horizon. Without that, a horizon
            shorter than a delay or an inverse response loses the plant.
        u_rate: The most that the input may change per second.
        y_min: A limit on every output of the model, or on each, with infinities for none.
        noise: The observer's guess of the measurement noise, relative to what a unit step of the
            input does to the output. Raise it for a calmer and slower observer.
    """

    model: Plant
    order: int = eqx.field(static=True, default=6)
    pole: Scalar = 0.7
    horizon: int = eqx.field(static=True, default=100)
    Q: Vector = 1.0
    R: Vector = 0.1
    terminal: bool = eqx.field(static=True, default=True, kw_only=True)
    u_min: Vector = eqx.field(default=-np.inf, kw_only=True)
    u_max: Vector = eqx.field(default=np.inf, kw_only=True)
    u_rate: Vector = eqx.field(default=np.inf, kw_only=True)
    y_min: Vector | None = eqx.field(default=None, kw_only=True)
    y_max: Vector | None = eqx.field(default=None, kw_only=True)
    noise: Scalar = eqx.field(default=0.3, kw_only=True)
    x_eq: Vector | None = eqx.field(default=None, kw_only=True)
    u_eq: Vector | None = eqx.field(default=None, kw_only=True)

    def validate(self) -> None:
        object.__setattr__(self, "order", DiscreteLaguerre(self.order, self.pole).order)
        object.__setattr__(self, "horizon", whole_number(self.horizon, "horizon", least=1))
        self.require_positive("R", "u_rate", "noise")
        self.require_positive("Q", or_zero=True)
        for name in "uy":
            low = getattr(self, f"{name}_min")
            high = getattr(self, f"{name}_max")
            if low is not None and high is not None:
                low, high = concrete(low), concrete(high)
                if low is not None and high is not None and not np.all(low < high):
                    raise ValueError(f"{name}_min ({low}) must be below {name}_max ({high}).")
        local = checked(self.model, self.x_eq, self.u_eq, "LaguerreMPC")
        if local is not None and not np.any(local.system.C[0, local.is_steered]):
            raise ValueError(
                "Where LaguerreMPC linearises its model, no input reaches the first output. "
                "Choose another `x_eq`."
            )

    @in_full_precision
    def gain(self, dt: float, tracked: int | None = None) -> Float[Array, "inputs augmented"]:
        """The K of Δu = −K (Δx, y − r) while no limit binds. By default all outputs are tracked."""
        prediction = self._prediction(dt)
        factor, pull = self._cost(prediction, tracked or prediction.free.shape[1])
        return prediction.moves[0] @ solve_triangular(factor, pull)

    def init(self, sample: Sample) -> MPCState:
        A, B, _, free, *_ = self._prediction(sample.dt)
        counts = dict.fromkeys(("R", "u_min", "u_max", "u_rate"), B.shape[1])
        counts |= {"Q": len(sample.reference()), "y_min": len(sample.y), "y_max": len(sample.y)}
        if free.shape[1] != len(sample.y):
            raise ValueError(
                f"The model has {free.shape[1]} output(s), and the plant {len(sample.y)}."
            )
        for name, count in counts.items():
            if (value := getattr(self, name)) is not None and len(value) not in (1, count):
                raise ValueError(
                    f"LaguerreMPC.{name} has shape {value.shape} for {count} channel(s)."
                )
        u = jnp.clip(jnp.broadcast_to(sample.applied, B.shape[1]), self.u_min, self.u_max)
        return MPCState(jnp.pad(sample.y, (len(A) - len(sample.y), 0)), u)

    def step(self, state: MPCState, sample: Sample) -> tuple[Float[Array, " inputs"], MPCState]:
        reference, outputs = sample.reference(), len(sample.y)
        prediction = self._prediction(sample.dt)
        estimate = state.estimate + prediction.B @ sample.cut
        last = state.u + sample.cut
        estimate += prediction.observer(self.noise) @ (sample.y - estimate[-outputs:])
        last = jnp.clip(last, self.u_min, self.u_max)

        # In the variables z = factor η the cost is the squared distance from its free minimum.
        factor, pull = self._cost(prediction, len(reference))
        error = estimate - jnp.pad(reference, (len(estimate) - outputs, outputs - len(reference)))
        G, h = self._limits(prediction, factor, estimate, last, sample.dt)
        best = jnp.pad(-pull @ error, (0, G.shape[1] - len(factor)))
        sizes = lengths(G)
        z = nearest(best, G / sizes[:, None], jnp.minimum(h, _UNLIMITED) / sizes)[: len(factor)]
        move = solve_triangular(factor, prediction.moves[0].T, trans="T").T @ z

        reach = self.u_rate * sample.dt
        u = jnp.clip(last + jnp.clip(move, -reach, reach), self.u_min, self.u_max)
        return u, MPCState(prediction.A @ estimate + prediction.B @ (u - last), u)

    @eqx.filter_jit
    @in_full_precision
    def _prediction(self, dt: float) -> Prediction:
        model = state_space(self.model, *equilibrium(self.model, self.x_eq, self.u_eq), dt)
        functions = DiscreteLaguerre(self.order, self.pole)(self.horizon)
        return Prediction.of(model, functions, stops_early=self.terminal)

    def _cost(self, prediction: Prediction, tracked: int) -> Cost:
        R = jnp.broadcast_to(self.R, prediction.B.shape[1])
        return prediction.cost(jnp.broadcast_to(self.Q, tracked), R, has_tail=self.terminal)

    def _limits(
        self, prediction: Prediction, factor: Array, estimate: Array, last: Array, dt: float
    ) -> tuple[Array, Array]:
        """G and h of G (z, slacks) ≤ h."""
        checks = np.unique(np.geomspace(1, self.horizon, _CHECKS).round().astype(int)) - 1
        moves = prediction.moves[checks]
        totals = jnp.cumsum(prediction.moves, axis=0)[checks]
        limits = [(moves, self.u_rate * dt), (-moves, self.u_rate * dt)]
        limits += [(totals, self.u_max - last), (-totals, last - self.u_min)]
        hard = sum(rows.shape[0] * rows.shape[1] for rows, _ in limits)
        checks = np.unique(np.geomspace(1, self.horizon, 3 * _CHECKS).round().astype(int)) - 1
        forced = prediction.forced[checks]
        free = prediction.free[checks] @ estimate
        # A limit beyond the inputs' reach only costs digits, so it moves to the edge of that reach.
        pulses = jnp.diff(prediction.free @ prediction.B, axis=0, prepend=0)
        span = jnp.sum(abs(pulses) * jnp.minimum(self.u_max - self.u_min, _UNLIMITED), axis=(0, 2))
        for sign, limit in ((1, self.y_max), (-1, self.y_min)):
            if limit is not None:
                nearest_free = jnp.min(sign * free, axis=0)
                reachable = jnp.maximum(sign * limit, nearest_free - span)
                limits.append((sign * forced, reachable - sign * free))

        G = jnp.concatenate([rows.reshape(-1, len(factor)) for rows, _ in limits])
        h = jnp.concatenate(
            [jnp.broadcast_to(room, rows.shape[:2]).ravel() for rows, room in limits]
        )
        G = solve_triangular(factor, G.T, trans="T").T
        if len(G) == hard:
            return G, h
        scales = prediction.output_scales
        size = jnp.sqrt(
            _HARDNESS * self.horizon * jnp.sum(self.Q * scales[: len(self.Q)] ** 2) + self.R.sum()
        )
        stretch = np.eye(_STRETCHES)[np.arange(len(checks)) * _STRETCHES // len(checks)]
        slacks = jnp.kron(stretch, jnp.diag(-scales / size))
        slacks = jnp.tile(slacks, ((len(G) - hard) // len(slacks), 1))
        return jnp.hstack([G, jnp.pad(slacks, ((hard, 0), (0, 0)))]), h
