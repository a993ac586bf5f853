"""Rules by which a `CellModel` learns inside the loop."""

from abc import abstractmethod
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import PyTree

from ..controllers.inverse_model import Joints, Observation
from ..core.numbers import concrete
from ..core.part import Part, Scalar
from .grid import Point, Table
from .rotation_cells import RotationCells


class Rule(Part):
    """How cells learn from observations. What they have learned is explicit state."""

    learns: ClassVar[bool] = True

    def suited_to(self, cells: RotationCells) -> "Rule":
        """This rule with the defaults that depend on the cells."""
        return self

    def init(self, cells: RotationCells) -> PyTree:
        """The state before the first observation."""
        return None

    def learn(self, cells: RotationCells, state: PyTree, seen: Observation) -> PyTree:
        """The state after one more."""
        return state

    @abstractmethod
    def force(self, cells: RotationCells, state: PyTree, x: Point, planned: Point) -> Joints:
        """The force at x = (q, q̇, q̈), while the reference is at `planned`."""

    def frozen(self, cells: RotationCells, state: PyTree) -> tuple[RotationCells, "Rule | None"]:
        """Cells, and a rule if one is still needed, that hold this state and learn no more."""
        return cells, self


class Merging(Rule):
    """The published rule: merge each sample into its cell, which keeps the share `alpha`.

    It teaches the cells of the realised q̈, while the controller asks those of the desired q̈. So it
    gains little after a drift, and it makes a right model worse.
    """

    alpha: Scalar = 0.9

    def validate(self) -> None:
        if (alpha := concrete(self.alpha)) is not None and not 0 <= alpha <= 1:
            raise ValueError(f"alpha must be between 0 and 1, not {alpha}.")

    def init(self, cells: RotationCells) -> Table:
        return cells.table

    def learn(self, cells: RotationCells, state: Table, seen: Observation) -> Table:
        x = jnp.append(seen.before, seen.acceleration)
        return cells.learned(state, x, seen.force, self.alpha, seen.is_valid)

    def force(self, cells: RotationCells, state: Table, x: Point, planned: Point) -> Joints:
        return cells.answer(x, state)

    def frozen(self, cells: RotationCells, state: Table) -> tuple[RotationCells, None]:
        return cells.completed(state), None
