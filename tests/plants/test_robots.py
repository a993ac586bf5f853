"""Robots from URDF, against Pinocchio and closed forms."""

import sysconfig
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxctrl as jc


def link(name, mass=2, centre="0 0 -0.5", turn="0 0 0", moments=(0.1, 0.2, 0.25)):
    inertia = 'ixx="{}" iyy="{}" izz="{}" ixy="0" ixz="0" iyz="0"'.format(*moments)
    inertial = f'<origin xyz="{centre}" rpy="{turn}"/><mass value="{mass}"/><inertia {inertia}/>'
    return f'<link name="{name}"><inertial>{inertial}</inertial></link>'


def joint(name, parent, child, kind="revolute", extra='<axis xyz="0 1 0"/>'):
    ends = f'<parent link="{parent}"/><child link="{child}"/>'
    limit = '<limit lower="-3" upper="3" effort="40" velocity="2"/>'
    return f'<joint name="{name}" type="{kind}">{ends}{limit}{extra}</joint>'


def written(folder, *elements, head=""):
    start = '<robot name="r" xmlns:xacro="x/xacro"><link name="base"/>'
    (folder / "robot.urdf").write_text("".join([head, start, *elements, "</robot>"]))
    return folder / "robot.urdf"


def assert_like_pinocchio(path, **options):
    pinocchio = pytest.importorskip("pinocchio")
    robot = jc.replace(jc.plants.Robot.from_urdf(path, **options), {"damping": 0, "friction": 0})
    model, rng = pinocchio.buildModelFromUrdf(str(path)), np.random.default_rng(0)
    data, (q, dq, ddq) = model.createData(), rng.uniform(-2, 2, (3, robot.tracked))
    # Pinocchio gives each joint a coordinate of its own, the mimics and the locked ones too.
    spread, offsets = np.zeros((model.nv, robot.tracked)), np.zeros(model.nv)
    for name, (leader, factor, offset) in mimics(path, model.names[1:]).items():
        row = model.joints[model.getJointId(name)].idx_v
        offsets[row] = offset + factor * options.get("locked", {}).get(leader, 0)
        if leader in robot.joints:
            spread[row, robot.joints.index(leader)] = factor
    full = pinocchio.integrate(model, pinocchio.neutral(model), spread @ q + offsets)
    upper = np.triu(pinocchio.crba(model, data, full))
    with jax.disable_jit():  # One evaluation is not worth compiling.
        found = (
            robot.mass_matrix(q),
            robot.inverse_dynamics(q, dq, ddq),
            robot.jacobian(q),
            *robot.pose(q),
        )
    tip = model.getFrameId(robot.tip, pinocchio.BODY)
    torques = pinocchio.rnea(model, data, full, spread @ dq, spread @ ddq).copy()
    jacobian = pinocchio.computeFrameJacobian(model, data, full, tip, pinocchio.LOCAL_WORLD_ALIGNED)
    pinocchio.framesForwardKinematics(model, data, full)
    mass, pose = spread.T @ (upper + np.triu(upper, 1).T) @ spread, data.oMf[tip]
    expected = (
        mass,
        torques @ spread,
        jacobian.reshape(6, -1) @ spread,
        pose.translation,
        pose.rotation,
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=1e-11)


def mimics(path, names):
    from xml.etree import ElementTree

    tags = {x.get("name"): x.find("mimic") for x in ElementTree.parse(path).findall("joint")}
    given = {name: {} if tags[name] is None else tags[name].attrib for name in names}
    return {
        name: (x.get("joint", name), float(x.get("multiplier", 1)), float(x.get("offset", 0)))
        for name, x in given.items()
    }


@pytest.mark.parametrize("name", "ur5_robot ur10_robot panda xarm7 kinova z1 so101 baxter".split())
def test_real_robots_match_pinocchio(name):
    files = list(Path(sysconfig.get_path("purelib"), "cmeel.prefix").rglob(f"{name}.urdf"))
    if not files:
        pytest.skip("example-robot-data is absent; install the extra `robots`")
    assert_like_pinocchio(files[0])


@pytest.mark.parametrize("seed", range(6))
def test_random_trees_match_pinocchio(tmp_path, seed):
    rng, elements = np.random.default_rng(seed), []

    def three():
        return " ".join(map(str, rng.normal(size=3)))

    for i in range(9):
        kind = rng.choice(["revolute", "continuous", "prismatic", "fixed"]) if i > 2 else "revolute"
        extra = f'<origin xyz="{three()}" rpy="{three()}"/><axis xyz="{three()}"/>'
        extra += '<mimic joint="j0" multiplier="-0.7" offset="0.2"/>' * (i == 2)
        parent = f"l{rng.integers(i)}" if i else "base"
        elements += (
            link(f"l{i}", rng.uniform(1, 3), three(), three()),
            joint(f"j{i}", parent, f"l{i}", kind, extra),
        )
    assert_like_pinocchio(written(tmp_path, *rng.permutation(elements)), locked={"j1": 0.4})


def test_a_pendulum_with_a_payload_runs_is_named_and_is_saved(tmp_path):
    end = joint("weld", "rod", "end", "fixed", '<origin xyz="0 0 -1"/>')
    swing = joint("swing", "base", "rod", extra='<axis xyz="0 1 0"/><dynamics damping="0.3"/>')
    robot = jc.plants.Robot.from_urdf(
        written(tmp_path, link("rod"), '<link name="end"/>', swing, end)
    )
    assert (robot.joints, robot.tip, robot.torque_limit) == (("swing",), "end", 40)
    robot = jc.replace(robot, {"payload": 1.5, "rotor": 0.1})
    length = (0.2 + 0.5 + 1.5 + 0.1) / 2.5
    pendulum = jc.plants.Pendulum(2.5 / length, length, damping=0.3)
    jc.save(tmp_path / "robot.jc", robot)
    plants = jc.load(tmp_path / "robot.jc"), pendulum
    runs = [jc.simulate(jc.Loop(x, jc.PID(20, 5, 3), 1, 0.01), 2.0) for x in plants]
    assert_allclose(runs[0].to_pandas()["x.swing"], runs[1].x[:, 0], atol=1e-12)


def test_joints_are_in_depth_first_order_with_siblings_as_in_the_file(tmp_path):
    joints = joint("z", "base", "a"), joint("m", "base", "b"), joint("y", "a", "c")
    robot = jc.plants.Robot.from_urdf(written(tmp_path, *map(link, "abc"), *joints))
    assert robot.joints == ("z", "y", "m")


ARM = link("a"), joint("j", "base", "a")


@pytest.mark.parametrize(
    ("elements", "head", "message"),
    [
        ([*ARM, '<xacro:include filename="f"/>'], "", "<xacro:include> is not expanded"),
        ([link("a", "${m}"), ARM[1]], "", "of link 'a' is not expanded"),
        ([ARM[0], joint("j", "base", "a", "floating")], "", "joint 'j' is of the type 'floating'"),
        (['<link name="a"/>', ARM[1]], "", "link 'a' moves, but has no <inertial>"),
        ([*ARM, joint("k", "base", "a")], "", "'j' and 'k' both lead to the link 'a'"),
        ([*ARM, link("b"), joint("k", "b", "b")], "", "'k' form a loop"),
        ([ARM[0], joint("j", "bass", "a")], "", "<parent> of joint 'j' is 'bass'"),
        ([link("a", "2,5"), ARM[1]], "", "must be 1 number"),
        ([link("a", "&m;"), ARM[1]], '<!DOCTYPE r [<!ENTITY m "2">]>', "entity"),
    ],
)
def test_a_bad_file_names_the_element(tmp_path, elements, head, message):
    with pytest.raises(ValueError, match=message):
        jc.plants.Robot.from_urdf(written(tmp_path, *elements, head=head))
