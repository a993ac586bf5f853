"""Kinematics and dynamics of a tree, after R. Featherstone, "Rigid Body Dynamics Algorithms", 2008.

Each body's vectors are in its own axes, and moments are about its origin.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .tree import Frame, Tree

Joints = Float[Array, " joints"]
Pair = tuple[Any, Any]


class Inertia(NamedTuple):
    mass: Float[Array, ""]
    moment: Float[Array, "3"]
    """The mass times its centre."""
    rotational: Float[Array, "3 3"]

    def moved(self, rotation: Any, position: Any) -> "Inertia":
        """As seen from a frame in which its own has this pose."""
        moment = rotation @ self.moment
        mixed = jnp.outer(position, moment + self.mass / 2 * position)
        shift = 2 * (mixed[0, 0] + mixed[1, 1] + mixed[2, 2]) * np.eye(3) - mixed - mixed.T
        rotational = rotation @ self.rotational @ rotation.T + shift
        return Inertia(self.mass, moment + self.mass * position, rotational)

    def plus(self, other: "Inertia") -> "Inertia":
        return Inertia._make(map(jnp.add, self, other))

    def times(self, angular: Any, linear: Any) -> Pair:
        """The moment and the force for a spatial acceleration."""
        moment = self.rotational @ angular + jnp.cross(self.moment, linear)
        return moment, self.mass * linear - jnp.cross(self.moment, angular)


def placements(tree: Tree, q: Joints) -> list[Pair]:
    """Each body's rotation and position in its parent's axes."""
    poses = []
    for body in tree.bodies:
        mount, origin = np.array(body.mount), np.array(body.origin)
        position = body.factor * q[body.coordinate] + body.offset
        if body.slides:
            poses.append((mount, origin + mount[:, 2] * position))
        else:
            c, s = jnp.cos(position), jnp.sin(position)
            poses.append((mount @ jnp.array([[c, -s, 0], [s, c, 0], [0, 0, 1]]), origin))
    return poses


def forward_kinematics(tree: Tree, q: Joints) -> dict[int, Pair]:
    """Each body's rotation and position in the base's axes, with the base's own under −1."""
    poses: dict[int, Pair] = {-1: (jnp.eye(3), jnp.zeros(3))}
    for i, (body, (rotation, position)) in enumerate(
        zip(tree.bodies, placements(tree, q), strict=True)
    ):
        turned, origin = poses[body.parent]
        poses[i] = turned @ rotation, origin + turned @ position
    return poses


def frame_pose(frame: Frame, poses: dict[int, Pair]) -> Pair:
    rotation, origin = poses[frame.body]
    return rotation @ np.array(frame.rotation), origin + rotation @ np.array(frame.position)


def geometric_jacobian(tree: Tree, frame: Frame, q: Joints) -> Float[Array, "6 joints"]:
    poses, columns, i = forward_kinematics(tree, q), [jnp.zeros(6)] * len(q), frame.body
    tip = frame_pose(frame, poses)[1]
    while i >= 0:
        body, axis = tree.bodies[i], poses[i][0][:, 2]
        twist = (axis, jnp.zeros(3)) if body.slides else (jnp.cross(axis, tip - poses[i][1]), axis)
        columns[body.coordinate] += body.factor * jnp.concatenate(twist)
        i = body.parent
    return jnp.stack(columns, axis=1)


def newton_euler(
    tree: Tree, inertias: Sequence[Inertia], gravity: Array, q: Joints, dq: Joints, ddq: Joints
) -> Joints:
    """The recursive Newton–Euler algorithm: the joint forces that cause a motion."""
    poses, z, loads = placements(tree, q), np.eye(3)[2], []
    motions: dict[int, tuple] = {-1: (np.zeros(3), np.zeros(3), -gravity)}
    for i, (body, (rotation, origin)) in enumerate(zip(tree.bodies, poses, strict=True)):
        spin, turning, push = motions[body.parent]
        push = push + jnp.cross(turning, origin) + jnp.cross(spin, jnp.cross(spin, origin))
        spin, turning, push = spin @ rotation, turning @ rotation, push @ rotation
        rate, change = (body.factor * x[body.coordinate] * z for x in (dq, ddq))
        if body.slides:
            push = push + change + 2 * jnp.cross(spin, rate)
        else:
            spin, turning = spin + rate, turning + change + jnp.cross(spin, rate)
        motions[i], inertia = (spin, turning, push), inertias[i]
        moment, force = inertia.times(turning, push)
        moment += jnp.cross(spin, inertia.rotational @ spin)
        loads.append((moment, force + jnp.cross(spin, jnp.cross(spin, inertia.moment))))
    forces: list[Any] = [0.0] * len(q)
    for i, body in reversed(list(enumerate(tree.bodies))):
        forces[body.coordinate] += body.factor * loads[i][body.slides][2]
        if body.parent >= 0:
            loads[body.parent] = tuple(
                map(jnp.add, loads[body.parent], _outwards(loads[i], poses[i]))
            )
    return jnp.stack(forces)


def composite_bodies(
    tree: Tree, inertias: Sequence[Inertia], q: Joints
) -> Float[Array, "joints joints"]:
    """The composite-rigid-body algorithm: the mass matrix."""
    poses, composites, z = placements(tree, q), list(inertias), np.eye(3)[2]
    entries: list[list[Any]] = [[0.0] * len(q) for _ in q]
    for i, body in reversed(list(enumerate(tree.bodies))):
        load, j = composites[i].times(*((0 * z, z) if body.slides else (z, 0 * z))), i
        while j >= 0:
            other = tree.bodies[j]
            entry = body.factor * other.factor * load[other.slides][2]
            entries[body.coordinate][other.coordinate] += entry
            if j != i:
                entries[other.coordinate][body.coordinate] += entry
            load, j = _outwards(load, poses[j]), other.parent
        if body.parent >= 0:
            composites[body.parent] = composites[body.parent].plus(composites[i].moved(*poses[i]))
    return jnp.array(entries)


def _outwards(load: Pair, pose: Pair) -> Pair:
    """A moment and a force, as the parent feels them."""
    force = pose[0] @ load[1]
    return pose[0] @ load[0] + jnp.cross(pose[1], force), force
