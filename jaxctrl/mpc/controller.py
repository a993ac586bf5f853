"""Model predictive control whose moves are a Laguerre expansion."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..core.channels import Choice, names_of, position_in
from ..core.controller import Controller
from ..core.dynamics import Inputs, States, advance, output_of
from ..core.naming import input_channels, output_channels, state_channels
from ..core.numbers import concrete, in_full_precision, whole_number
from ..core.part import Scalar, Vector
from ..core.plant import Plant
from ..core.sample import Sample
from ..core.signal import require_signal, value_at
from ..laguerre.discrete import DiscreteLaguerre
from ..linear.equilibrium import Equilibrium, equilibrium, input_count
from ..linear.operating_point import checked
from ..linear.state_space import state_space
from .design import Design, Roles, designed
from .increments import Increments
from .limits import limited_input
from .scales import Scales

_LONGEST_HORIZON = 10**6
# In place of z = 1, so that an integrator has a steady gain too.
_LEAKY = 1.0001


class MPCState(NamedTuple):
    estimate: Float[Array, " augmented"]
    """(Δx, y), as predicted for this measurement if the last input was not cut."""
    u: Inputs
    """The model's last inputs, the disturbances among them."""
    moves: Float[Array, "delay inputs"] | None = None
    """Those that the loop's delays have not shown yet, the oldest first."""
    x: States | None = None
    """Where a nonlinear model is linearised."""


class LaguerreMPC(Controller):
    """Offset-free predictive control, with the future moves Δu(k + m) = L(m)ᵀη.

    L. Wang, "Model Predictive Control System Design and Implementation Using MATLAB", Springer
    2009. It minimises Σ Q (y − r)² over `horizon` samples plus R ηᵀη, which is R Σ Δu². `model` is
    any plant, linearised at (`x_eq`, `u_eq`) as for `LQR`. The input is always within its limits.
    Output limits are soft, so an impossible one still leaves an input.

    Attributes:
        pole: How slowly the moves decay, from 0 to 1. With `order` it sets their shape.
        horizon: By default the time that the model takes to settle. The moves then get five more
            functions, slow enough to fill it.
        Q: The weight of each tracked output's error: 1 by default.
        R: The weight of each input's moves: 0.1 by default.
        relative: Whether `Q` and `R` are relative to the model's step responses, or else in the
            plant's units. By default they are relative if you give neither.
        terminal: Add what the best moves would cost after the horizon. Without that, a horizon
            shorter than a delay or an inverse response loses the plant.
        u_rate: The most that the input may change per second.
        y_min: A limit on every output of the model, or on each, with infinities for none.
        checks: For speed, check the inputs' limits at only so many samples of a `horizon`, ever
            more sparsely, and the outputs' at three times as many.
        noise: The observer's guess of the measurement noise, relative to what a unit step of the
            input does to the output. Raise it for a calmer and slower observer.
        disturbances: The model's inputs that are measured and not moved, by name or position. Each
            maps to the name of the channel that measures it, or to a signal, which the controller
            then passes on to the plant. `R` and the limits are for the other inputs.
        feedforward: Whether to act on those disturbances before they show in the outputs.
        preview: How many samples of the reference it knows ahead.
        relinearise: Linearise the model anew in each sample: at the state if that is measured or
            `Observed`, or else along the model's own run. It is the default for a nonlinear model
            from `identify`.
        starts_at_rest: If the loop has no `u0`, start from the input at which the model rests.
        adds_delays: Add the loop's `Delay` filters to the model. By default it does, unless the
            model is from `identify` and has as long a delay, which a continuous plant cannot have.
    """

    model: Plant
    order: int = eqx.field(static=True, default=6)
    pole: Scalar = 0.7
    horizon: int | None = eqx.field(static=True, default=None)
    Q: Vector | None = None
    R: Vector | None = None
    relative: bool | None = eqx.field(static=True, default=None, kw_only=True)
    terminal: bool = eqx.field(static=True, default=True, kw_only=True)
    u_min: Vector = eqx.field(default=-np.inf, kw_only=True)
    u_max: Vector = eqx.field(default=np.inf, kw_only=True)
    u_rate: Vector = eqx.field(default=np.inf, kw_only=True)
    y_min: Vector | None = eqx.field(default=None, kw_only=True)
    y_max: Vector | None = eqx.field(default=None, kw_only=True)
    checks: int | None = eqx.field(static=True, default=None, kw_only=True)
    noise: Scalar = eqx.field(default=0.3, kw_only=True)
    x_eq: Vector | None = eqx.field(default=None, kw_only=True)
    u_eq: Vector | None = eqx.field(default=None, kw_only=True)
    disturbances: dict[Choice, Any] | None = eqx.field(default=None, kw_only=True)
    feedforward: bool = eqx.field(static=True, default=True, kw_only=True)
    preview: int = eqx.field(static=True, default=0, kw_only=True)
    relinearise: bool | None = eqx.field(static=True, default=None, kw_only=True)
    starts_at_rest: bool = eqx.field(static=True, default=True, kw_only=True)
    adds_delays: bool | None = eqx.field(static=True, default=None, kw_only=True)

    def validate(self) -> None:
        self.fill_defaults(
            relative=lambda: self.Q is None and self.R is None,
            relinearise=lambda: getattr(self.model, "is_nonlinear", False),
            Q=lambda: [1.0],
            R=lambda: [0.1],
        )
        object.__setattr__(self, "order", DiscreteLaguerre(self.order, self.pole).order)
        object.__setattr__(self, "preview", whole_number(self.preview, "preview", least=0))
        if self.horizon is not None:
            object.__setattr__(self, "horizon", whole_number(self.horizon, "horizon", least=1))
        if self.checks is not None:
            object.__setattr__(self, "checks", whole_number(self.checks, "checks", least=1))
        if max(self.horizon or 0, 100 * self.preview) > _LONGEST_HORIZON:
            raise ValueError("The limits are a million samples for horizon and 10,000 for preview.")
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
        if local is not None and not (
            local.system.C[0, local.is_steered].any() or local.system.D[0].any()
        ):
            raise ValueError(
                "Where LaguerreMPC linearises its model, no input reaches the first output. "
                "Choose another `x_eq`."
            )
        for source in self._sources.values():
            if not isinstance(source, str):
                require_signal(source, "A disturbance")
        if not self._moved:
            raise ValueError("All the model's inputs are disturbances, so there is none to move.")

    @in_full_precision
    def gain(self, dt: float, tracked: int | None = None) -> Float[Array, "inputs augmented"]:
        """The K of Δu = −K (Δx, y − r) while no limit binds. By default all outputs are tracked."""
        outputs = tracked or len(output_channels(self.model, self._inputs))
        design = self._design(dt, Roles(self._moved, list(range(outputs))))
        return design.moves[0] @ design.pull

    def resting_input(self, sample: Sample) -> Inputs | None:
        """The model's own, unless the measurement is nearer to what an input of zero leads to."""
        if not self.starts_at_rest:
            return None
        point = equilibrium(self.model, self.x_eq, self.u_eq)
        A, B, C, D = state_space(self.model, *point, sample.dt)
        fall = C @ jnp.linalg.solve(_LEAKY * jnp.eye(len(A)) - A, B @ point.u) + D @ point.u
        miss = self._measured(sample) - output_of(self.model, sample.t, *point)
        is_nearer = jnp.where(fall == 0, 0, 1 + 2 * miss / jnp.where(fall == 0, 1, fall)).sum() >= 0
        return self._with_disturbances(jnp.where(is_nearer, point.u, 0), sample)[self._driven]

    def init(self, sample: Sample) -> MPCState:
        y, moved = self._measured(sample), np.array(self._moved)
        counts = dict.fromkeys(("R", "u_min", "u_max", "u_rate"), len(moved))
        for name, count in (
            counts | {"Q": len(sample.tracked), "y_min": len(y), "y_max": len(y)}
        ).items():
            if (value := getattr(self, name)) is not None and len(value) not in (1, count):
                raise ValueError(
                    f"LaguerreMPC.{name} has shape {value.shape} for {count} channel(s)."
                )
        is_known = len(sample.applied) in (1, len(self._driven))
        u = jnp.zeros(self._inputs).at[self._driven].set(sample.applied if is_known else 0)
        u = u.at[moved].set(jnp.clip(u[moved], self.u_min, self.u_max))
        delay, x0 = self._roles(sample).delay, jnp.ravel(self.model.x0)
        moves = jnp.zeros((delay, len(u))) if delay else None
        estimate = jnp.pad(y, (len(x0), 0))
        return MPCState(
            estimate, self._with_disturbances(u, sample), moves, x0 if self.relinearise else None
        )

    def step(self, state: MPCState, sample: Sample) -> tuple[Inputs, MPCState]:
        roles, moved = self._roles(sample), np.array(self._moved)
        cut = jnp.zeros(self._inputs).at[self._driven].set(sample.cut)
        last, x = state.u + cut, state.x
        if x is not None and self._sees_state(sample):
            x = sample.y
        design = self._design(sample.dt, roles, None if x is None else Equilibrium(x, last))
        A, B, C = design.system

        # The rows of `moves` act on the estimate one after the other. The last is this sample's.
        estimate, earlier = state.estimate, jnp.zeros((0, len(last)))
        if state.moves is None:
            estimate += B @ cut
        else:
            earlier = state.moves.at[-1].add(cut)
        estimate += design.observer @ (self._measured(sample) - C @ estimate)
        u = self._with_disturbances(last, sample)
        change, is_driven = (u - last) * self.feedforward, np.isin(range(len(u)), self._driven)
        moves = jnp.vstack([earlier, change * is_driven]).at[0].add(change * ~is_driven)
        now = design.ahead @ jnp.append(estimate, moves[:-1]) if roles.delay else estimate
        known = jnp.append(now, moves[-1, np.array(list(self._sources), int)])

        last = jnp.clip(last[moved], self.u_min, self.u_max)
        best = self._unlimited(design, known, roles, sample)
        u = u.at[moved].set(limited_input(self, design, best, known, last, sample.dt))
        moves = moves.at[-1, moved].set(u[moved] - last)
        x = None if x is None else advance(self.model, sample.t, x, u, sample.dt)
        following = MPCState(A @ estimate + B @ moves[0], u, moves[1:] if roles.delay else None, x)
        return u[self._driven], following

    def _unlimited(self, design: Design, known: Array, roles: Roles, sample: Sample) -> Array:
        """The best variables if no limit binds. Past the preview the reference counts as still."""
        rows = design.system.C[np.array(roles.tracked)]
        if not roles.preview:
            return -design.pull @ known.at[: rows.shape[1]].add(-sample.reference() @ rows)
        delay = sample.actuator_delay * bool(roles.delay)
        times = sample.dt * (delay + jnp.arange(1, roles.preview + 1))
        wanted = jax.vmap(lambda ahead: sample.reference(ahead=ahead))(times)
        settling = -design.pull @ known.at[: rows.shape[1]].add(-wanted[-1] @ rows)
        return settling + jnp.tensordot(wanted - wanted[-1], design.previewed)

    @eqx.filter_jit
    @in_full_precision
    def _design(self, dt: float, roles: Roles, point: Equilibrium | None = None) -> Design:
        """The scales are always those at rest, so that the weights stay as they are."""
        resting = equilibrium(self.model, self.x_eq, self.u_eq)
        system = Increments.of(state_space(self.model, *resting, dt))
        scales = Scales.of(system._replace(B=system.B[:, np.array(roles.moved)]), roles.tracked)
        if point is not None:
            system = Increments.of(state_space(self.model, *point, dt))
        return designed(self, system, scales, roles)

    @property
    def _inputs(self) -> int:
        return input_count(self.model, self.u_eq)

    @property
    def _sources(self) -> dict[int, Any]:
        """Where each disturbance comes from, in the order of the model's inputs."""
        if not self.disturbances:
            return {}
        if not isinstance(self.disturbances, dict):
            raise TypeError("disturbances is a dict from inputs of the model to signals or names.")
        channels = input_channels(self.model, self._inputs)
        given = {position_in(channels, name): x for name, x in self.disturbances.items()}
        return {position: given[position] for position in sorted(given)}

    @property
    def _moved(self) -> list[int]:
        return [i for i in range(self._inputs) if i not in self._sources]

    @property
    def _driven(self) -> np.ndarray:
        """The model's inputs that the controller gives to the plant."""
        return np.array(
            [i for i in range(self._inputs) if not isinstance(self._sources.get(i), str)]
        )

    def _with_disturbances(self, u: Inputs, sample: Sample) -> Inputs:
        for position, source in self._sources.items():
            value = (
                sample.channel(source) if isinstance(source, str) else value_at(source, sample.t)
            )
            u = u.at[position].set(value.reshape(()))
        return u

    def _sees_state(self, sample: Sample) -> bool:
        return names_of(sample.channels) == names_of(state_channels(self.model))

    def _output_names(self, sample: Sample) -> list[str]:
        """The loop's names for the model's outputs."""
        own = names_of(output_channels(self.model, self._inputs))
        measuring = [source for source in self._sources.values() if isinstance(source, str)]
        seen = [name for name in names_of(sample.channels) if name not in measuring]
        if all(map(sample.knows, own)):
            return own
        if len(seen) != len(own):
            raise ValueError(f"The model has {len(own)} output(s), and the plant {len(seen)}.")
        return seen

    def _measured(self, sample: Sample) -> Float[Array, " outputs"]:
        return jnp.stack(list(map(sample.channel, self._output_names(sample))))

    def _roles(self, sample: Sample) -> Roles:
        names, wanted = self._output_names(sample), names_of(sample.tracked)
        is_named = set(wanted) <= set(names)
        tracked = list(map(names.index, wanted)) if is_named else list(range(len(wanted)))
        delay, own = (
            sample.sensor_delay + sample.actuator_delay,
            np.min(getattr(self.model, "delays", 0)),
        )
        is_in_model = own >= max(delay, 2) and not sample.is_plant_sampled
        adds = not is_in_model if self.adds_delays is None else self.adds_delays
        return Roles(self._moved, tracked, delay * adds, self.preview)
