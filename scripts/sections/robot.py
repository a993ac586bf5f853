"""A seven-joint arm under computed torque, beside plain JAX, MJX, MuJoCo and Pinocchio."""

from functools import partial

import diffrax
import jax
import numpy as np

import jaxctrl as jc
from baselines import seven_joints as arm
from timing import check, compare

from .loops import workload


def robot():
    euler, gains = arm.loop(diffrax.Euler()), {"controller.Lambda": 10.0}
    others = {"Pinocchio, from Python": arm.with_pinocchio}
    times = workload("robot", euler, 10.0, gains, arm.by_hand, None, 256, 50, others)
    for job, target in (("run", 25), ("gradient", 50)):
        ratio = times[job]["plain JAX"] / times[job]["jaxctrl"]
        check(f"{job}, times faster than plain JAX", ratio, at_least=target)
    mjx = jax.jit(partial(arm.closed_loop, *arm.with_mjx()))
    ours = lambda: (jc.simulate(euler, 10.0).error ** 2).mean()  # noqa: E731
    compare("robot: beside MJX", {"jaxctrl": ours, "MJX": partial(mjx, np.array([10.0]))})

    loop = arm.loop(jc.RK4())
    run = jc.simulate(loop, 10.0)
    replay = arm.with_mujoco("mjINT_RK4", np.asarray(run.u[:-1]))
    # Without feedback the arm falls away from any path, so only the first second is compared.
    np.testing.assert_allclose(replay()[0, :1000], run.x[1:1001, :7], atol=1e-8)
    runs = {"jaxctrl": partial(jc.simulate, loop, 10.0), "MuJoCo, open loop": replay}
    times = compare("robot under RK4: one run", runs, None)
    check("times faster than MuJoCo", times["MuJoCo, open loop"] / times["jaxctrl"], at_least=4)
