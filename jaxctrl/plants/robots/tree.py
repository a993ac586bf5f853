"""A description as a tree of moving bodies, each with the links that are fixed to it.

Each body gets axes of its own, with z along its joint and x square to the next joint. The turn
from one to the next is then mostly zeros, which the compiler drops.
"""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from .urdf import Description, Inertial, Joint, Pose

_MOST_BODIES = 200
_IDENTITY = Pose(np.eye(3), np.zeros(3))


class Body(NamedTuple):
    """It turns about its z axis, or slides along it, by `factor` q[`coordinate`] + `offset`."""

    link: str
    parent: int
    """−1 for the base."""
    mount: tuple
    """From its axes, before they turn, to its parent's."""
    origin: tuple
    slides: bool
    coordinate: int
    factor: float
    offset: float
    is_mimic: bool
    axes: tuple
    """From its axes to those of its link."""


class Frame(NamedTuple):
    """Where a link is fixed, in the axes of its body."""

    link: str
    body: int
    rotation: tuple
    position: tuple


class Tree(NamedTuple):
    """Parents come before their children."""

    bodies: tuple[Body, ...]
    frames: tuple[Frame, ...]

    def frame(self, link: str) -> Frame:
        return _named({frame.link: frame for frame in self.frames}, link, "link")


class Assembly(NamedTuple):
    tree: Tree
    joints: list[Joint]
    """Those with a coordinate of their own."""
    inertials: list[Inertial]
    """Of each body, in the axes of its link."""
    losses: np.ndarray
    """The damping and the friction of each coordinate, with those of the joints that mimic it."""


def assembled(description: Description, locked: Mapping[str, float]) -> Assembly:
    joints = {joint.name: joint for joint in description.joints}
    for name in locked:
        _named(joints, name, "joint")
    root, *ordered = _depth_first(description)
    places, moving = {root: (-1, _IDENTITY)}, []
    for joint in ordered:
        (body, pose), (leader, factor, offset) = (
            places[joint.parent],
            _leader(joint, joints, locked),
        )
        pose = pose.then(joint.origin)
        if joint.kind == "fixed" or leader in locked or joints[leader].kind == "fixed":
            places[joint.child] = (
                body,
                pose.then(_moved(joint, factor * locked.get(leader, 0) + offset)),
            )
        else:
            places[joint.child] = len(moving), _IDENTITY
            moving.append((joint, body, pose, leader, factor, offset))
    if not 0 < len(moving) <= _MOST_BODIES:
        raise ValueError(f"{len(moving)} joints can move, where 1 to {_MOST_BODIES} are needed.")
    own = [joint.name for joint, _, _, leader, *_ in moving if leader == joint.name]

    axes = [
        _axes(joint.axis, [pose.rotation @ x.axis for x, parent, pose, *_ in moving if parent == i])
        for i, (joint, *_) in enumerate(moving)
    ] + [np.eye(3)]
    bodies, losses = [], np.zeros((2, len(own)))
    for i, (joint, parent, pose, leader, factor, offset) in enumerate(moving):
        mount, slides = axes[parent].T @ pose.rotation @ axes[i], joint.kind == "prismatic"
        if not slides:  # As much of the mount as is a turn about the joint joins its angle.
            angle = np.arctan2(-mount[0, 1], mount[0, 0])
            mount, offset = (
                mount @ _moved(joint._replace(axis=np.eye(3)[2]), -angle).rotation,
                offset + angle,
            )
        origin, coordinate = axes[parent].T @ pose.position, own.index(leader)
        motion = slides, coordinate, float(factor), float(offset), leader != joint.name
        bodies.append(
            Body(joint.child, parent, _tidy(mount), _tidy(origin), *motion, _tidy(axes[i]))
        )
        losses[:, coordinate] += factor**2 * joint.damping, abs(factor) * joint.friction
    frames = (
        Frame(link, body, _tidy(axes[body].T @ pose.rotation), _tidy(axes[body].T @ pose.position))
        for link, (body, pose) in places.items()
    )
    inertials = [
        _merged(
            body.link, [(pose, description.links[x]) for x, (j, pose) in places.items() if j == i]
        )
        for i, body in enumerate(bodies)
    ]
    return Assembly(Tree(tuple(bodies), tuple(frames)), [joints[x] for x in own], inertials, losses)


def _depth_first(description: Description) -> Iterator[Any]:
    """The root's name, and then the joints, with siblings in the order of the file."""
    above, below = {}, {link: [] for link in description.links}
    for joint in description.joints:
        if (other := above.setdefault(joint.child, joint)) is not joint:
            raise ValueError(
                f"The joints {other.name!r} and {joint.name!r} both lead to the link "
                f"{joint.child!r}, which closes a loop. Only a tree can be read."
            )
        below[joint.parent].append(joint)
    roots = [link for link in description.links if link not in above]
    if len(roots) > 1:
        raise ValueError(f"No joint connects the links {roots[0]!r} and {roots[1]!r}.")
    yield from roots
    waiting = [joint for root in roots for joint in reversed(below[root])]
    while waiting:
        yield (joint := waiting.pop())
        waiting += reversed(below[above.pop(joint.child).child])
    if above or not roots:
        names = ", ".join(repr(joint.name) for joint in above.values())
        raise ValueError(f"The joints {names} form a loop." if names else "The file has no links.")


def _leader(
    joint: Joint, joints: dict[str, Joint], locked: Mapping[str, float]
) -> tuple[str, float, float]:
    """The joint that this one follows in the end, with the factor and the offset."""
    factor, offset, seen = 1.0, 0.0, {joint.name}
    while joint.mimics and joint.name not in locked:
        name, times, plus = joint.mimics
        if name not in joints or name in seen:
            problem = "which mimics it in turn" if name in seen else "which is no joint of the file"
            raise ValueError(f"The joint {joint.name!r} mimics {name!r}, {problem}.")
        joint, factor, offset = joints[name], factor * times, offset + factor * plus
        seen.add(name)
    return joint.name, factor, offset


def _moved(joint: Joint, position: float) -> Pose:
    from scipy.spatial.transform import Rotation

    motion = joint.axis * position * (joint.kind != "fixed")
    if joint.kind == "prismatic":
        return Pose(np.eye(3), motion)
    return Pose(Rotation.from_rotvec(motion).as_matrix(), np.zeros(3))


def _axes(z: np.ndarray, next_axes: list[np.ndarray]) -> np.ndarray:
    normals = (np.cross(z, other) for other in (*next_axes[:1], *np.eye(3)))
    x = next(normal / np.linalg.norm(normal) for normal in normals if np.linalg.norm(normal) > 0.1)
    return np.column_stack([x, np.cross(z, x), z])


def _tidy(array: np.ndarray) -> tuple:
    """As tuples, and without the rounding of whole numbers."""
    rows = np.where(abs(array - array.round()) < 1e-15, array.round(), array).tolist()
    return tuple(map(tuple, rows)) if array.ndim == 2 else tuple(rows)


def _merged(link: str, parts: list[tuple[Pose, Inertial | None]]) -> Inertial:
    placed = [(x.mass, pose.then(x.frame), x.inertia) for pose, x in parts if x is not None]
    if not placed:
        raise ValueError(
            f"The link {link!r} moves, but has no <inertial>. Add one, or lock its joint."
        )
    mass = sum(part[0] for part in placed)
    centre, inertia = (
        np.zeros(3) + sum(m * pose.position for m, pose, _ in placed) / (mass or 1),
        np.zeros((3, 3)),
    )
    for m, (rotation, position), own in placed:
        arm = position - centre
        inertia += rotation @ own @ rotation.T + m * (arm @ arm * np.eye(3) - np.outer(arm, arm))
    return Inertial(mass, Pose(np.eye(3), centre), inertia)


def _named(known: Mapping[str, Any], name: str, kind: str) -> Any:
    if name not in known:
        hint = "".join(f" Did you mean {x!r}?" for x in get_close_matches(str(name), known, 1, 0.3))
        raise ValueError(f"There is no {kind} {name!r}.{hint}")
    return known[name]
