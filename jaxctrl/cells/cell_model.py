"""An inverse model of a mechanical plant, made of rotation cells."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from ..controllers.inverse_model import InverseModel, Joints, Motion, Observation
from ..core.numbers import floats
from ..core.trajectory import Trajectory
from .correction import Correction
from .learning import Rule
from .rotation_cells import Corner, Outside, RotationCells, Shape

Log = Float[ArrayLike, "*samples joints"]

# The share of the range of accelerations that counts as well inside the grid.
_WELL_INSIDE = 0.75


class CellModel(InverseModel):
    """The force for (q, q̇, q̈), from `RotationCells` with three inputs for each joint.

    The inputs are all positions, then all velocities, then all accelerations. With a `rule` it
    learns inside the loop; the constructors take `learn=True` for the default `Correction`, or a
    rule such as the published `Merging`. A controller's `frozen(run)` keeps what was learned.
    """

    cells: RotationCells
    rule: Rule | None = None

    def validate(self) -> None:
        inputs = len(self.cells.grid.shape)
        outputs = self.cells.outputs
        if inputs != 3 * outputs:
            raise ValueError(f"{outputs} joint(s) need {3 * outputs} inputs, not {inputs}.")
        if self.cells.radius is None:
            raise ValueError("These cells have not been taught anything yet.")
        if not isinstance(self.rule, Rule | None):
            raise TypeError(
                f"learn must be True, False or a rule such as Merging(), not {self.rule!r}."
            )
        object.__setattr__(self, "rule", self.rule and self.rule.suited_to(self.cells))

    @classmethod
    def from_plant(
        cls,
        plant: Any,
        low: Corner,
        high: Corner,
        shape: Shape,
        *,
        blend: bool = True,
        outside: Outside = "extrapolate",
        radius: float | None = None,
        learn: bool | Rule = False,
    ) -> "CellModel":
        """Cells filled from a plant's `inverse_dynamics` at their centres.

        The published method is `blend=False, outside="zero", radius=5000`.
        """
        if not hasattr(plant, "inverse_dynamics"):
            raise TypeError(f"{type(plant).__name__} has no `inverse_dynamics`.")
        joints = getattr(plant, "tracked", max(np.size(low) // 3, 1))
        if np.shape(low) != (3 * joints,):
            raise ValueError(
                f"low, high and shape need {3 * joints} entries for {joints} joint(s), in the "
                f"order (q, dq, ddq), but low has shape {np.shape(low)}."
            )

        def force(x: Array) -> Array:
            return plant.inverse_dynamics(*x.reshape(3, -1))

        options = {"blend": blend, "outside": outside, "radius": radius}
        return cls(RotationCells.from_function(force, low, high, shape, **options), _rule(learn))

    @classmethod
    def from_data(
        cls,
        q: Log,
        dq: Log,
        ddq: Log,
        force: Log,
        *,
        shape: Shape | None = None,
        learn: bool | Rule = False,
    ) -> "CellModel":
        """Cells fitted to samples, each `(samples,)` or `(samples, joints)`, with no physics.

        See `RotationCells.from_data` for how the grid is chosen.
        """
        columns = [np.asarray(rows, float) for rows in (q, dq, ddq, force)]
        columns = [rows[:, None] if rows.ndim == 1 else rows for rows in columns]
        if len({rows.shape for rows in columns}) > 1 or columns[0].ndim != 2:
            raise ValueError(
                "q, dq, ddq and force must all have the shape (samples, joints), but they have "
                f"{', '.join(str(np.shape(rows)) for rows in (q, dq, ddq, force))}."
            )
        return cls(RotationCells.from_data(np.hstack(columns[:3]), columns[3], shape), _rule(learn))

    @classmethod
    def from_log(
        cls, position: Log, force: Log, dt: float, *, cutoff: float | None = None, **options: Any
    ) -> "CellModel":
        """Cells fitted to position and force, measured every `dt` seconds.

        The position is smoothed without lag above `cutoff` (Hz) and differenced. By default the
        cutoff is the one that explains the force best. `options` are those of `from_data`.
        """
        from .logs import samples_of_log

        return cls.from_data(*samples_of_log(position, None, force, dt, cutoff), **options)

    @classmethod
    def from_run(
        cls, run: Trajectory, *, cutoff: float | None = None, **options: Any
    ) -> "CellModel":
        """Cells fitted to what the sensors measured in a run, as `from_log` does."""
        from .logs import samples_of_run

        return cls.from_data(*samples_of_run(run, cutoff), **options)

    def inverse_dynamics(self, q: Log, dq: Log, ddq: Log) -> Float[Array, "*samples joints"]:
        """The force at one point, or at each row of a log."""
        x = self._points(q, dq, ddq)
        if self.rule is None or self.rule.learns:
            return self.cells(x)
        motions = x.reshape(-1, 3, self.cells.outputs)
        return jax.vmap(self.force, (None, 0, 0))(None, motions, motions).reshape(*x.shape[:-1], -1)

    def coverage(self, *where: Trajectory | Log) -> Float[Array, "*samples"]:
        """How well data cover a run, or the points `(q, dq, ddq)`: from 0 to 1 for each sample."""
        if len(where) == 1 and isinstance(run := where[0], Trajectory):
            q, dq = np.split(np.asarray(run.x[:, : 2 * self.cells.outputs]), 2, axis=1)
            where = q, dq, np.gradient(dq, np.asarray(run.t), axis=0)
        return self.cells.coverage(self._points(*where))

    def plot(self, quantity: str = "force", **options: Any) -> Any:
        """Draw the `"force"`, `"angle"` or `"coverage"` as in `RotationCells.plot`."""
        from .plots import draw_map

        joints = [f" {i}" for i in range(self.cells.outputs)] if self.cells.outputs > 1 else [""]
        names = [f"{name}{i}" for name in ("position", "velocity", "acceleration") for i in joints]

        def force(x: Array) -> Array:
            return self.inverse_dynamics(*jnp.split(x, 3, axis=-1))

        options.setdefault("names", names)
        return draw_map(self.cells, quantity, ("force", force), **options)

    @property
    def learns(self) -> bool:
        return self.rule is not None and self.rule.learns

    @property
    def safe_accelerations(self) -> tuple[Joints | None, Joints | None]:
        if self.cells.outside != "zero":
            return None, None
        low, high = (x.reshape(3, -1)[2] for x in (self.cells.grid.low, self.cells.grid.high))
        margin = (1 - _WELL_INSIDE) * (high - low) / 2
        return low + margin, high - margin

    def init(self) -> PyTree:
        return self.rule and self.rule.init(self.cells)

    def learn(self, learned: PyTree, seen: Observation) -> PyTree:
        return self.rule and self.rule.learn(self.cells, learned, seen)

    def force(self, learned: PyTree, motion: Motion, planned: Motion) -> Joints:
        x = self._points(*motion)
        if self.rule is None:
            return self.cells.answer(x)
        return self.rule.force(self.cells, learned, x, planned.ravel())

    def frozen(self, learned: PyTree) -> "CellModel":
        return self if self.rule is None else CellModel(*self.rule.frozen(self.cells, learned))

    def _points(self, *motion: Any) -> Float[Array, "*samples inputs"]:
        parts = [jnp.atleast_1d(floats(part)) for part in motion]
        joints = self.cells.outputs
        parts = [x[..., None] if joints == 1 and x.shape[-1] != 1 else x for x in parts]
        if len(parts) != 3 or any(part.shape[-1] != joints for part in parts):
            raise ValueError(
                f"This model takes q, dq and ddq for {joints} joint(s), not the shapes "
                f"{', '.join(str(part.shape) for part in parts)}."
            )
        return jnp.concatenate(jnp.broadcast_arrays(*parts), axis=-1)


def _rule(learn: bool | Rule) -> Rule | None:
    return Correction() if learn is True else learn or None
