"""Steps that are unlike the other workloads, none of which may be slower than plain JAX."""

from functools import partial

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxctrl as jc
from baselines import seven_joints
from timing import check, compare

DT = 1e-2


class Law(jc.Controller):
    function: object
    numbers: object

    def step(self, state, sample):
        return self.function(self.numbers, sample.k, sample.y), None


def pendulum(t, x, u, _):
    return jnp.array([x[1], u[0] - jnp.sin(x[0])])


def both(law, steps):
    """The cost of u = `law(numbers, k, x)` by numbers and start: in a loop, and in a `lax.scan`."""

    def ours(numbers, start):
        plant = jc.plants.FromFunction(pendulum, {}, start)
        loop = jc.Loop(plant, Law(law, numbers), 0, DT, solver=diffrax.Euler())
        return jnp.mean(jc.simulate(loop, steps * DT).x ** 2)

    def plain(numbers, start):
        def step(x, k):
            return x + DT * pendulum(0, x, law(numbers, k, x), None), x

        return jnp.mean(lax.scan(step, start, jnp.arange(steps + 1))[1] ** 2)

    return {"jaxctrl": ours, "plain JAX": plain}


def race(job, functions, *arguments, transform=lambda f: f):
    runs = {
        name: partial(eqx.filter_jit(transform(f)), *arguments) for name, f in functions.items()
    }
    times = compare(job, runs, value=lambda result: jax.tree.leaves(result)[0])
    check("times faster than plain JAX", times["plain JAX"] / times["jaxctrl"], at_least=1)


def network(starts):
    net = eqx.nn.MLP(2, 1, 64, 2, jnp.tanh, key=jax.random.key(0))
    numbers, rest = eqx.partition(net, eqx.is_array)
    functions = both(lambda numbers, k, x: eqx.combine(numbers, rest)(x), 100)

    def gradient(f):
        return jax.grad(lambda numbers, starts: jax.vmap(f, (None, 0))(numbers, starts).mean())

    job = "gradient of a 2 × 64 network over 64 starts"
    race(job, functions, numbers, starts, transform=gradient)


def delay(length, steps=10_000):
    plant = jc.plants.FromFunction(pendulum, {}, [1.0, 0.0])
    loop = jc.Loop(plant, jc.PID(0.1), 0, DT, actuator=[jc.Delay(length)], solver=diffrax.Euler())

    def plain(gain):
        def step(carry, k):
            x, ring = carry
            u, ring = ring[k % length][None], ring.at[k % length].set(-gain * x[0])
            return (x + DT * pendulum(0, x, u, None), ring), x

        return jnp.mean(
            lax.scan(step, (plant.x0, jnp.zeros(length)), jnp.arange(steps + 1))[1] ** 2
        )

    def ours(gain):
        return jnp.mean(jc.simulate(jc.replace(loop, {"controller.Kp": gain}), steps * DT).x ** 2)

    functions = {"jaxctrl": ours, "plain JAX": plain}
    race(f"Delay({length:,})", functions, jnp.array(0.1))
    race(f"Delay({length:,}): gradient", functions, jnp.array(0.1), transform=jax.grad)


def rare_branch(starts):
    def law(matrix, k, x):
        def costly():
            return jnp.tanh(matrix @ jnp.tanh(matrix @ jnp.resize(x, len(matrix))))[:1]

        return lax.cond(k % 100 == 0, costly, lambda: -x[1:])

    matrix, over_starts = (
        jnp.sin(jnp.arange(1e4)).reshape(100, 100),
        partial(jax.vmap, in_axes=(None, 0)),
    )
    job = "a costly cond on every 100th sample, 64 cases"
    race(job, both(law, 10_000), matrix, starts, transform=over_starts)


def inverse():
    def law(gains, k, x):
        return -(
            jnp.linalg.inv(jnp.diag(gains) + jnp.outer(*[jnp.append(x, 1)] * 2))[0]
            @ x[:1].repeat(3)
        )[None]

    job = "Hessian through a 3 × 3 inverse"
    race(job, both(law, 1000), jnp.arange(1.0, 4), jnp.ones(2), transform=jax.hessian)


def structures():
    loop = jc.Loop(jc.plants.Duffing(), jc.PID(1), 1, DT, sensor=[jc.Delay(0)])
    grid = {"sensor.0.steps": range(70)}
    cost = lambda loop: jc.metrics.rms(jc.simulate(loop, 1.0))  # noqa: E731
    compare(
        "a sweep over 70 structures",
        {"jaxctrl": partial(jc.sweep, cost, loop, grid, progress=False)},
    )


def library_arm(name, torque, acceleration):
    """An arm from another library, as the plant and as the controller's model."""

    class Plant(jc.Mechanical):
        x0: jax.Array = (0.0,) * 14
        mass_matrix = bias_force = None
        inverse_dynamics = staticmethod(torque)

        def vector_field(self, t, x, u):
            return jnp.concatenate([x[7:], acceleration(x[:7], x[7:], u)])

    loop = jc.replace(
        seven_joints.loop(diffrax.Euler()), {"plant": Plant(), "controller.model": Plant()}
    )

    def ours(gains):
        return jnp.mean(
            jc.simulate(jc.replace(loop, {"controller.Lambda": gains[0]}), 10.0).error ** 2
        )

    plain = partial(seven_joints.closed_loop, torque, acceleration)
    race(f"an arm from {name}", {"jaxctrl": ours, "plain JAX": plain}, jnp.array([10.0]))
    print(f"  {jc.explain(loop)}")


def frax_panda():
    import frax

    robot = frax.load_panda()

    def torque(q, dq, ddq):
        return robot.rnea(q, dq, ddq, None, None)

    library_arm("frax", torque, lambda q, dq, u: robot.forward_dynamics(q, dq, u, None))


def cliffs():
    starts = jnp.asarray(np.random.default_rng(0).normal(size=(64, 2)))
    network(starts)
    delay(1000)
    delay(100_000)
    rare_branch(starts)
    inverse()
    structures()
    library_arm("MJX", *seven_joints.with_mjx())
    frax_panda()
