"""An inverse model of a mechanical plant, made of rotation cells."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..core.part import Part, floats
from .rotation_cells import Outside, RotationCells


class CellModel(Part):
    """The force for (q, q̇, q̈), from `RotationCells` with three inputs for each joint."""

    cells: RotationCells

    def validate(self) -> None:
        inputs, outputs = len(self.cells.grid.shape), self.cells.outputs
        if inputs != 3 * outputs:
            raise ValueError(
                f"{outputs} joint(s) need {3 * outputs} inputs, but there are {inputs}."
            )

    @classmethod
    def from_plant(
        cls,
        plant: Any,
        low: ArrayLike | tuple,
        high: ArrayLike | tuple,
        shape: int | tuple[int, ...],
        *,
        blend: bool = True,
        outside: Outside = "extrapolate",
        radius: float | None = None,
    ) -> "CellModel":
        """Cells filled from a plant's `inverse_dynamics`.

        The grid's axes are all positions, then all velocities, then all accelerations. The
        published method is `blend=False, outside="zero", radius=5000`.
        """
        if not hasattr(plant, "inverse_dynamics"):
            raise TypeError(f"{type(plant).__name__} has no `inverse_dynamics`.")
        joints = getattr(plant, "tracked", max(np.size(low) // 3, 1))
        if np.shape(low) != (3 * joints,):
            raise ValueError(
                f"low, high and shape need {3 * joints} entries for {joints} joint(s), in the order "
                f"(q, dq, ddq), but low has shape {np.shape(low)}."
            )
        cells = RotationCells.from_function(
            lambda x: plant.inverse_dynamics(*x.reshape(3, -1)),
            *(low, high, shape),
            blend=blend,
            outside=outside,
            radius=radius,
        )
        return cls(cells)

    def inverse_dynamics(
        self,
        q: Float[ArrayLike, "*points joints"],
        dq: Float[ArrayLike, "*points joints"],
        ddq: Float[ArrayLike, "*points joints"],
    ) -> Float[Array, "*points joints"]:
        """The force at one point, or at each row of a log."""
        return self.cells(jnp.concatenate([jnp.atleast_1d(floats(x)) for x in (q, dq, ddq)], -1))
