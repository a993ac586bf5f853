"""One run, a gradient and a sweep of each workload, beside C and plain JAX."""

import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxctrl as jc
from baselines import native, peers, plain
from jaxctrl.studies import oscillator as van_der_pol
from timing import check, compare, timed

SLIDING_GAINS = {"controller.Lambda": 6.0, "controller.K": 100.0, "controller.w": 0.1}
ARM_GAINS = {"controller.Kv": 30.0, "controller.Lambda": 20.0, "controller.law.F": 20.0}
IN_PYTHON = "python-control", "Pinocchio, from Python"
BEYOND = 6 - np.maximum.outer(np.arange(6), np.arange(6))


def squared_error(result):
    return jnp.mean(result.error**2) if isinstance(result, jc.Trajectory) else result


def workload(name, loop, duration, gains, by_hand, in_c, cases, speedup, others=None, rtol=1e-6):
    """One run, a gradient and a sweep of one loop. `others` are loops, or functions of gains."""
    start, others = jnp.array(list(gains.values())), others or {}
    loops = {"jaxctrl": loop} | {k: v for k, v in others.items() if isinstance(v, jc.Loop)}
    functions = {"plain JAX": by_hand} | {k: v for k, v in others.items() if k not in loops}
    eager = {key: functions.pop(key) for key in IN_PYTHON if key in functions}

    def cost(loop):
        return squared_error(jc.simulate(loop, duration))

    def of_gains(values, loop):
        return cost(jc.replace(loop, dict(zip(gains, values, strict=True))))

    runs = {key: partial(jc.simulate, loop, duration) for key, loop in loops.items()}
    runs |= {"C": in_c} if in_c else {}
    runs |= {key: partial(jax.jit(f), start) for key, f in functions.items()}
    runs |= {key: partial(f, np.asarray(start)) for key, f in eager.items()}
    run = compare(f"{name}: one run", runs, rtol, squared_error)
    if in_c:
        check("time over C's", run["jaxctrl"] / run["C"], at_most=1.3)

    slopes = {key: partial(jax.jit(jax.grad(of_gains)), start, loop) for key, loop in loops.items()}
    slopes |= {key: partial(jax.jit(jax.grad(f)), start) for key, f in functions.items()}
    slope = compare(f"{name}: gradient by {len(gains)} gains", slopes, 100 * rtol)
    if in_c:
        check("time over our own run", slope["jaxctrl"] / run["jaxctrl"], at_most=4)

    path, values = next(iter(gains)), start[0] * np.linspace(0.8, 1.2, cases)
    grid, axis = jnp.tile(start, (cases, 1)).at[:, 0].set(values), {path: values}
    sweeps = {
        key: partial(jc.sweep, cost, loop, axis, progress=False) for key, loop in loops.items()
    }
    sweeps |= {key: partial(jax.jit(jax.vmap(f)), grid) for key, f in functions.items()}
    sweep = compare(f"{name}: sweep of {cases:,}", sweeps, rtol)
    check("times faster than plain vmap", sweep["plain JAX"] / sweep["jaxctrl"], at_least=speedup)
    return {"run": run, "gradient": slope}


def own_oscillator(t, x, u, p):
    """A plant as a user would type it."""
    damping = p["b1"] * (p["a"] ** 2 - x[0] ** 2) - p["b2"]
    system = jnp.array([[0, 1], [-p["k"] / p["m"], damping / p["m"]]])
    return system @ x + jnp.array([[0], [1 / p["m"]]]) @ u


def oscillator():
    loop = van_der_pol.loop(van_der_pol.sliding_mode(jc.plants.VanDerPol()))
    params = {"m": 1.5, "k": 150, "b1": 2, "b2": 0.1, "a": 0.8}
    own = jc.replace(loop, {"plant": jc.plants.FromFunction(own_oscillator, params, loop.plant.x0)})
    others = {
        "jaxctrl, a user's plant": own,
        "diffrax": peers.with_diffrax,
        "python-control": peers.with_python_control,
    }
    in_c = native.loop("oscillator", list(SLIDING_GAINS.values()))
    workload("oscillator", loop, 10.0, SLIDING_GAINS, plain.oscillator, in_c, 4096, 8, others)


def cells():
    loop = van_der_pol.loop(
        van_der_pol.sliding_mode(van_der_pol.published_cells(outside="extrapolate"))
    )
    table = plain.cell_table()
    by_hand = partial(plain.oscillator, model=plain.cell_force(table))
    in_c = native.loop("oscillator", list(SLIDING_GAINS.values()), table)
    workload("cells", loop, 10.0, SLIDING_GAINS, by_hand, in_c, 1024, 8)


def _adaptive(name, plant, neurons, cases, speedup):
    joints = plant.tracked
    basis = jc.GaussianBasis.halton([0] * 2 * joints, [1] * 2 * joints, neurons, widths=2)
    gains = ARM_GAINS | {"controller.law.F": 600 / neurons}
    controller = jc.RBFAdaptive(plant, basis, 30, 20, jc.GradientLaw(600 / neurons))
    loop = jc.Loop(plant, controller, jc.Sine(np.pi / 6, 2, np.pi / 2 * np.arange(joints)), 1e-3)
    dynamics = {} if joints == 2 else {"mass": plant.mass_matrix, "bias": plant.bias_force}
    by_hand = partial(plain.adaptive, centres=basis.centres, **dynamics)
    in_c = (joints, neurons) == (2, 30) and native.loop("arm", list(gains.values()), basis.centres)
    workload(name, loop, 8.0, gains, by_hand, in_c, cases, speedup)


def arm():
    _adaptive("arm", jc.plants.TwoLinkArm(), 30, 256, 8)


class Chain(jc.Mechanical):
    """Six unit masses on light rods, in absolute angles, as a user would type it."""

    x0: jax.Array = (0.0,) * 12

    def mass_matrix(self, q):
        return BEYOND * jnp.cos(q[:, None] - q)

    def bias_force(self, q, dq):
        return (BEYOND * jnp.sin(q[:, None] - q)) @ dq**2 + 9.81 * np.diag(BEYOND) * jnp.sin(q)


def larger():
    _adaptive("six joints", Chain(), 30, 32, 1)
    _adaptive("1,000 neurons", jc.plants.TwoLinkArm(), 1000, 32, 1)


def overheads():
    def importing(modules):
        return lambda: (
            subprocess.run([sys.executable, "-c", f"import {modules}"], check=True).returncode
        )

    libraries = "jax, equinox, diffrax, optax"
    times = compare("import", {"jaxctrl": importing("jaxctrl"), libraries: importing(libraries)})
    check("time over theirs", times["jaxctrl"] / times[libraries], at_most=1.5)
    loop = van_der_pol.loop(van_der_pol.sliding_mode(jc.plants.VanDerPol()))
    print("\nPython around a warm simulate")
    check("ms", 1e3 * timed(lambda: jc.simulate(loop, loop.dt))[2], at_most=0.3)
