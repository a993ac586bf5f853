"""A robot as a plant."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ...core.channels import Channels, choices
from ...core.numbers import floats, in_full_precision
from ...core.part import Matrix, PerChannel, Scalar, Vector
from ...core.plant import Mechanical
from . import algorithms
from .algorithms import Inertia, Joints
from .tree import Tree, assembled
from .urdf import read_urdf


class Robot(Mechanical):
    """A tree of rigid bodies on a fixed base, in SI units. `from_urdf` makes one.

    A body is a link that moves, with all that is fixed to it. Friction is `damping` q̇ + `friction`
    tanh(q̇ / `creep`). The limits are not enforced: give the loop a `Saturation` for the torques.

    Attributes:
        joints: The names of the positions q. Their rates are `"d"` and the name.
        tip: The link that carries the `payload`, a point mass at `payload_centre` in its axes.
        mass: That of each body.
        centre: Each body's centre of mass, in the axes of its link.
        inertia: Each body's, about that centre and in those axes.
        rotor: The inertia that each joint's drive adds.
        low: The lowest position of each joint. Like `high` and the other limits it may be infinite.
    """

    tree: Tree = eqx.field(static=True)
    joints: tuple[str, ...] = eqx.field(static=True)
    tip: str = eqx.field(static=True)
    mass: Vector
    centre: Matrix
    inertia: Float[Array, "bodies 3 3"]
    damping: PerChannel
    friction: PerChannel
    rotor: PerChannel
    low: PerChannel
    high: PerChannel
    torque_limit: PerChannel
    speed_limit: PerChannel
    x0: Vector
    payload: Scalar = 0.0
    payload_centre: Vector = (0.0, 0.0, 0.0)
    gravity: Vector = (0.0, 0.0, -9.81)
    creep: PerChannel = 0.01

    @classmethod
    def from_urdf(
        cls,
        path: str | os.PathLike,
        *,
        locked: Sequence[str] | Mapping[str, float] = (),
        tip: str | None = None,
    ) -> "Robot":
        """The robot of a URDF file, at rest at zero or at the nearest limit.

        Its joints are in depth-first order, with siblings in the file's order. A joint that mimics
        another is not among them.

        Args:
            locked: Joints that stay at zero, or a dict with their positions.
            tip: A link. By default it is the last one that the last joint moves.
        """
        held = dict(locked) if isinstance(locked, Mapping) else dict.fromkeys(choices(locked), 0.0)
        try:
            tree, joints, inertials, losses = assembled(read_urdf(path), held)
        except ValueError as error:
            raise ValueError(f"{Path(path).name}: {error}") from error
        last = [frame.link for frame in tree.frames if frame.body == len(tree.bodies) - 1][-1]
        low, high, torque, speed = np.array([joint.limits for joint in joints]).T
        return cls(
            tree,
            tuple(joint.name for joint in joints),
            last if tip is None else tip,
            np.array([x.mass for x in inertials]),
            np.array([x.frame.position for x in inertials]),
            floats(np.array([x.inertia for x in inertials])),
            damping=losses[0],
            friction=losses[1],
            rotor=np.zeros(len(joints)),
            low=low,
            high=high,
            torque_limit=torque,
            speed_limit=speed,
            x0=np.append(np.clip(0, low, high), np.zeros(len(joints))),
        )

    def validate(self) -> None:
        self.tree.frame(self.tip)
        self.require_channels(len(self.joints))
        self.require_positive("mass", "payload", "rotor", "damping", "friction", or_zero=True)
        self.require_positive("creep")
        count = len(self.tree.bodies)
        shapes = {"mass": (count,), "centre": (count, 3), "inertia": (count, 3, 3)}
        for name, shape in (shapes | {"payload_centre": (3,), "gravity": (3,)}).items():
            if (found := jnp.shape(getattr(self, name))) != shape:
                raise ValueError(f"Robot.{name} must have shape {shape}, not {found}.")

    def __repr__(self) -> str:
        return f"Robot(joints={', '.join(self.joints)}; tip={self.tip})"

    @property
    def tracked(self) -> int:
        return len(self.joints)

    @property
    def channels(self) -> Channels:
        slides = {body.coordinate: body.slides for body in self.tree.bodies if not body.is_mimic}
        units = {
            name: ("m", "N") if slides[i] else ("rad", "N·m") for i, name in enumerate(self.joints)
        }
        states = {name: unit for name, (unit, _) in units.items()}
        states |= {f"d{name}": f"{unit}/s" for name, (unit, _) in units.items()}
        return Channels(states, {f"{name} drive": unit for name, (_, unit) in units.items()})

    def pose(
        self, q: ArrayLike, link: str | None = None
    ) -> tuple[Float[Array, "3"], Float[Array, "3 3"]]:
        """The position and the rotation of the tip, or of another link, in the axes of the base."""
        return _pose(self.tree, link or self.tip, self._joints(q))

    def jacobian(self, q: ArrayLike, link: str | None = None) -> Float[Array, "6 joints"]:
        """From q̇ to that link's velocity and then its angular velocity, in the axes of the base."""
        return _jacobian(self.tree, self.tree.frame(link or self.tip), self._joints(q))

    def mass_matrix(self, q: Any) -> Float[Array, "joints joints"]:
        return _mass_matrix(self, self._joints(q))

    def bias_force(self, q: Any, dq: Any) -> Joints:
        return self.inverse_dynamics(q, dq, np.zeros(self.tracked))

    def inverse_dynamics(self, q: Any, dq: Any, ddq: Any) -> Joints:
        return _inverse_dynamics(self, *map(self._joints, (q, dq, ddq)))

    def _joints(self, values: Any) -> Joints:
        if (values := jnp.atleast_1d(floats(values))).shape != (self.tracked,):
            raise ValueError(f"The robot has {self.tracked} joint(s), not shape {values.shape}.")
        return values


def _inertias(robot: Robot) -> list[Inertia]:
    """Those of the bodies, with the payload, in their own axes."""

    def centred(mass: Array, rotational: Any) -> Inertia:
        return Inertia(mass, jnp.zeros(3), rotational)

    inertias, tip = [], robot.tree.frame(robot.tip)
    for i, body in enumerate(robot.tree.bodies):
        turn = np.array(body.axes).T
        inertias.append(
            centred(robot.mass[i], robot.inertia[i]).moved(turn, turn @ robot.centre[i])
        )
    if tip.body >= 0:
        place = np.array(tip.position) + np.array(tip.rotation) @ robot.payload_centre
        load = centred(robot.payload, jnp.zeros((3, 3))).moved(np.eye(3), place)
        inertias[tip.body] = inertias[tip.body].plus(load)
    return inertias


# Each is traced once, however often a loop or a user calls it.
_jacobian = jax.jit(in_full_precision(algorithms.geometric_jacobian), static_argnums=(0, 1))


@partial(jax.jit, static_argnums=(0, 1))
@in_full_precision
def _pose(tree: Tree, link: str, q: Joints) -> tuple[Array, Array]:
    return algorithms.frame_pose(tree.frame(link), algorithms.forward_kinematics(tree, q))[::-1]


@jax.jit
@in_full_precision
def _mass_matrix(robot: Robot, q: Joints) -> Array:
    return algorithms.composite_bodies(robot.tree, _inertias(robot), q) + robot.rotor * np.eye(
        len(q)
    )


@jax.jit
@in_full_precision
def _inverse_dynamics(robot: Robot, q: Joints, dq: Joints, ddq: Joints) -> Joints:
    rigid = algorithms.newton_euler(robot.tree, _inertias(robot), robot.gravity, q, dq, ddq)
    losses = robot.damping * dq + robot.friction * jnp.tanh(dq / robot.creep)
    return rigid + robot.rotor * ddq + losses
