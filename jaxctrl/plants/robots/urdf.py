"""The links and joints of a URDF file. Meshes are ignored, and nothing is fetched or expanded."""

import os
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

_LARGEST_FILE = 50_000_000
_KINDS = "revolute", "continuous", "prismatic", "fixed"


class Pose(NamedTuple):
    """A frame, as seen from another."""

    rotation: np.ndarray
    position: np.ndarray

    def then(self, inner: "Pose") -> "Pose":
        return Pose(self.rotation @ inner.rotation, self.position + self.rotation @ inner.position)


class Inertial(NamedTuple):
    mass: float
    frame: Pose
    """At the centre of mass."""
    inertia: np.ndarray


class Joint(NamedTuple):
    name: str
    kind: str
    parent: str
    child: str
    origin: Pose
    axis: np.ndarray
    limits: tuple[float, float, float, float]
    """The lowest and the highest position, and the most torque and speed."""
    damping: float
    friction: float
    mimics: tuple[str, float, float] | None
    """Another joint, with the factor and the offset on its position."""


class Description(NamedTuple):
    links: dict[str, Inertial | None]
    joints: list[Joint]


def read_urdf(path: str | os.PathLike) -> Description:
    if (size := Path(path).stat().st_size) > _LARGEST_FILE:
        raise ValueError(f"The file has {size / 1e6:.0f} MB, and the limit is 50 MB.")
    try:
        robot = ElementTree.fromstring(Path(path).read_bytes().lstrip())
    except DefusedXmlException as error:
        raise ValueError("The file declares an XML entity, which is never expanded.") from error
    except ParseError as error:
        raise ValueError(f"This is not well-formed XML: {error}.") from error
    if robot.tag != "robot":
        raise ValueError(f"Its outermost element is <{robot.tag}>, where a URDF has <robot>.")
    for element in robot.iter():
        if "xacro" in element.tag:
            name = element.tag.rpartition("}")[2]
            raise ValueError(f"<xacro:{name}> is not expanded. Run xacro on the file first.")
    links, joints = (_by_name(robot.findall(tag)) for tag in ("link", "joint"))
    return Description(
        {name: _inertial(link, f"link {name!r}") for name, link in links.items()},
        [_joint(joint, name, links) for name, joint in joints.items()],
    )


def _by_name(elements: list[Element]) -> dict[str, Element]:
    named = {}
    for element in elements:
        if not (name := element.get("name")) or name in named:
            raise ValueError(f"Each <{element.tag}> needs a name of its own, but one has {name!r}.")
        named[name] = element
    return named


def _numbers(element: Element | None, name: str, default: list[float], owner: str) -> np.ndarray:
    text = None if element is None else element.get(name)
    if element is None or text is None:
        return np.array(default, float)
    place = f'<{element.tag} {name}="{text}"> of {owner}'
    if "$" in text:
        raise ValueError(f"{place} is not expanded. Run xacro on the file first.")
    try:
        values = np.array(text.split(), float).reshape(len(default))
    except ValueError as error:
        raise ValueError(f"{place} must be {len(default)} number(s).") from error
    if not np.isfinite(values).all() and element.tag != "limit":
        raise ValueError(f"{place} must be finite.")
    return values


def _number(element: Element | None, name: str, default: float, owner: str) -> float:
    return float(_numbers(element, name, [default], owner)[0])


def _origin(element: Element, owner: str) -> Pose:
    from scipy.spatial.transform import Rotation

    angles, position = (
        _numbers(element.find("origin"), x, [0, 0, 0], owner) for x in ("rpy", "xyz")
    )
    return Pose(Rotation.from_euler("xyz", angles).as_matrix(), position)


def _inertial(link: Element, owner: str) -> Inertial | None:
    if (inertial := link.find("inertial")) is None:
        return None
    mass, moments = _number(inertial.find("mass"), "value", np.nan, owner), inertial.find("inertia")
    if moments is None or not mass >= 0:
        raise ValueError(f"<inertial> of {owner} needs an <inertia>, and a <mass> of zero or more.")
    inertia = [
        [_number(moments, f"i{min(a, b)}{max(a, b)}", 0, owner) for a in "xyz"] for b in "xyz"
    ]
    return Inertial(mass, _origin(inertial, owner), np.array(inertia))


def _joint(joint: Element, name: str, links: dict[str, Element]) -> Joint:
    owner, kind = f"joint {name!r}", joint.get("type", "")
    if kind not in _KINDS:
        raise ValueError(
            f"The {owner} is of the type {kind!r}, and only {', '.join(_KINDS)} are known. The "
            "base must be fixed."
        )
    ends = []
    for tag in ("parent", "child"):
        end = joint.find(tag)
        if (link := None if end is None else end.get("link")) not in links:
            raise ValueError(f"The <{tag}> of {owner} is {link!r}, which is no link of the file.")
        ends.append(str(link))
    axis = _numbers(joint.find("axis"), "xyz", [1, 0, 0], owner)
    if kind != "fixed" and not axis.any():
        raise ValueError(f"The <axis> of {owner} is zero.")
    limit, dynamics, mimic = map(joint.find, ("limit", "dynamics", "mimic"))
    low, high = (_number(limit, x, 0, owner) for x in ("lower", "upper"))
    low, high = (low, high) if kind != "continuous" and low < high else (-np.inf, np.inf)
    # Exporters write zero where no limit is known.
    torque, speed = (abs(_number(limit, x, 0, owner)) or np.inf for x in ("effort", "velocity"))
    mimics = None
    if mimic is not None and kind != "fixed":
        factor, offset = _number(mimic, "multiplier", 1, owner), _number(mimic, "offset", 0, owner)
        mimics = mimic.get("joint", ""), factor, offset
    damping, friction = (_number(dynamics, x, 0, owner) for x in ("damping", "friction"))
    origin, axis = _origin(joint, owner), axis / (np.linalg.norm(axis) or 1)
    return Joint(
        name,
        kind,
        ends[0],
        ends[1],
        origin,
        axis,
        (low, high, torque, speed),
        damping,
        friction,
        mimics,
    )
