"""A seven-joint arm as a user would write it, and the same arm for MuJoCo and Pinocchio.

The geometry is a Franka Panda's, and the inertias are made up.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation

import jaxctrl as jc

# Where each joint sits on the link before it, and its quarter turns about that link's x axis.
OFFSETS = np.array(
    [
        *([0, 0, 0.333], [0, 0, 0], [0, -0.316, 0], [0.0825, 0, 0]),
        *([-0.0825, 0.384, 0], [0, 0, 0], [0.088, 0, 0]),
    ]
)
TURNS = np.array([0, -1, 1, 1, -1, 1, 1])
MOUNTS = Rotation.from_rotvec(np.outer(TURNS * np.pi / 2, [1, 0, 0])).as_matrix().round()
UP, DT, OMEGA = np.array([0, 0, 1.0]), 1e-3, np.linspace(1, 2, 7)
ROTOR = DAMPING = 0.1


def skew(v):
    return jnp.array([[0, -v[2], v[1]], [v[2], 0, -v[0]], [-v[1], v[0], 0]])


class Arm(jc.Mechanical):
    """Each link has a mass, a centre, and principal moments about that along its own axes."""

    mass: jax.Array = tuple(np.linspace(5, 0.7, 7))
    centre: jax.Array = tuple(map(tuple, 0.04 * np.sin(np.arange(21.0).reshape(7, 3))))
    moments: jax.Array = tuple(map(tuple, 0.015 + 0.003 * np.cos(np.arange(21.0).reshape(7, 3))))
    x0: jax.Array = (0.0,) * 14

    def rotations(self, q):
        """From each link's axes to those of the link before."""
        pairs = zip(MOUNTS, jnp.cos(q), jnp.sin(q), strict=True)
        return [m @ jnp.array([[c, -s, 0], [s, c, 0], [0, 0, 1]]) for m, c, s in pairs]

    def inverse_dynamics(self, q, dq, ddq):
        rotations, spin, turning, push, loads = self.rotations(q), 0 * UP, 0 * UP, 9.81 * UP, []

        def at(point):
            return push + jnp.cross(turning, point) + jnp.cross(spin, jnp.cross(spin, point))

        for i, rotation in enumerate(rotations):
            push, spin = at(OFFSETS[i]) @ rotation, spin @ rotation + dq[i] * UP
            turning = turning @ rotation + ddq[i] * UP + jnp.cross(spin, dq[i] * UP)
            force = self.mass[i] * at(self.centre[i])
            torque = self.moments[i] * turning + jnp.cross(spin, self.moments[i] * spin)
            loads.append((force, torque + jnp.cross(self.centre[i], force)))
        force, torque, about_axes = 0, 0, []
        for i in reversed(range(7)):
            force, torque = force + loads[i][0], torque + loads[i][1]
            about_axes.insert(0, torque[2])
            force = rotations[i] @ force
            torque = rotations[i] @ torque + jnp.cross(OFFSETS[i], force)
        return jnp.array(about_axes) + ROTOR * ddq + DAMPING * dq

    def bias_force(self, q, dq):
        return self.inverse_dynamics(q, dq, np.zeros(7))

    def mass_matrix(self, q):
        rotations, entries = self.rotations(q), {}
        mass, lever, inertia = 0, 0, 0  # Of all the links from one on, as one body.
        for i in reversed(range(7)):
            arm = skew(self.centre[i])
            mass, lever = mass + self.mass[i], lever + self.mass[i] * self.centre[i]
            inertia = inertia + jnp.diag(self.moments[i]) - self.mass[i] * arm @ arm
            force, torque = jnp.cross(UP, lever), inertia[2]
            for j in reversed(range(i + 1)):
                entries[i, j] = entries[j, i] = torque[2] + ROTOR * (i == j)
                force = rotations[j] @ force
                torque = rotations[j] @ torque + jnp.cross(OFFSETS[j], force)
            lever, shift = rotations[i] @ lever, skew(OFFSETS[i])
            mixed = shift @ skew(lever)
            inertia = rotations[i] @ inertia @ rotations[i].T - mixed - mixed.T
            inertia, lever = inertia - mass * shift @ shift, lever + mass * OFFSETS[i]
        return jnp.array([[entries[i, j] for j in range(7)] for i in range(7)])


def loop(solver):
    arm = Arm()
    return jc.Loop(arm, jc.ComputedTorque(arm, 10), jc.Sine(0.5, OMEGA), DT, solver=solver)


def wanted(Lambda, k, q, dq, integral, xp=jnp):
    """Computed torque's acceleration, and the error."""
    target, speed = 0.5 * xp.sin(OMEGA * k * DT), 0.5 * OMEGA * xp.cos(OMEGA * k * DT)
    feedback = Lambda**2 * integral + 3 * Lambda * (target - q) + 3 * (speed - dq)
    return Lambda * feedback - OMEGA**2 * target, target - q


def closed_loop(torque, acceleration, gains):
    """The mean squared error of 10 s under Euler's method, as a `lax.scan`."""

    def step(state, k):
        q, dq, integral = state
        ddq, error = wanted(gains[0], k, *state)
        ddq = acceleration(q, dq, torque(q, dq, ddq))
        return (q + DT * dq, dq + DT * ddq, integral + DT * error), error

    return jnp.mean(jax.lax.scan(step, (jnp.zeros(7),) * 3, jnp.arange(10_001))[1] ** 2)


def by_hand(gains, arm=Arm()):  # noqa: B008
    def acceleration(q, dq, u):
        return jnp.linalg.solve(arm.mass_matrix(q), u - arm.bias_force(q, dq))

    return closed_loop(arm.inverse_dynamics, acceleration, gains)


def mujoco_model(integrator):
    import mujoco

    arm, spec = jax.device_get(Arm()), mujoco.MjSpec()
    spec.option.timestep, spec.option.integrator = DT, getattr(mujoco.mjtIntegrator, integrator)
    spec.option.disableflags = mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    body = spec.worldbody
    for i in range(7):
        mount = Rotation.from_matrix(MOUNTS[i]).as_quat(scalar_first=True)
        body = body.add_body(pos=OFFSETS[i], quat=mount, explicitinertial=True)
        body.mass, body.ipos, body.inertia = arm.mass[i], arm.centre[i], arm.moments[i]
        body.add_joint(name=f"q{i}", axis=UP, armature=ROTOR, damping=DAMPING)
        spec.add_actuator(target=f"q{i}", trntype=mujoco.mjtTrn.mjTRN_JOINT)
    return spec.compile()


def with_mujoco(integrator, torques, cases=1):
    """A function that replays the torques in MuJoCo's C engine, and gives the positions."""
    import mujoco
    from mujoco import rollout

    model = mujoco_model(integrator)
    data = [mujoco.MjData(model) for _ in range(min(cases, 2))]
    start, torques = np.zeros((cases, 15)), np.tile(torques, (cases, 1, 1))
    return lambda: rollout.rollout(model, data, start, torques)[0][..., 1:8]


def with_mjx():
    from mujoco import mjx

    model = mjx.put_model(mujoco_model("mjINT_EULER"))
    data = mjx.make_data(model)

    def torque(q, dq, ddq):
        return mjx.inverse(model, data.replace(qpos=q, qvel=dq, qacc=ddq)).qfrc_inverse

    def acceleration(q, dq, u):
        return mjx.forward(model, data.replace(qpos=q, qvel=dq, ctrl=u)).qacc

    return torque, acceleration


def with_pinocchio(gains):
    """Pinocchio's C++ algorithms, called from a Python loop."""
    import pinocchio

    arm, model = jax.device_get(Arm()), pinocchio.Model()
    for i in range(7):
        place = pinocchio.SE3(MOUNTS[i], OFFSETS[i])
        joint = model.addJoint(i, pinocchio.JointModelRZ(), place, f"q{i}")
        link = pinocchio.Inertia(float(arm.mass[i]), arm.centre[i], np.diag(arm.moments[i]))
        model.appendBodyToJoint(joint, link, pinocchio.SE3.Identity())
    model.armature[:] = ROTOR
    data, (q, dq, integral), total = model.createData(), np.zeros((3, 7)), 0
    for k in range(10_001):
        ddq, error = wanted(gains[0], k, q, dq, integral, np)
        ddq = pinocchio.aba(model, data, q, dq, pinocchio.rnea(model, data, q, dq, ddq))
        q, dq, integral, total = q + DT * dq, dq + DT * ddq, integral + DT * error, total + error**2
    return total.mean() / 10_001
