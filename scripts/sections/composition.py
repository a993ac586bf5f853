"""Observers, cascades, events and training, beside loops that are written by hand."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxctrl as jc
from baselines import composed
from timing import check, compare

from .loops import workload


def composition():
    for case in (composed.quadrotor, composed.wing_rock, composed.extended_kalman, composed.ball):
        loop, gains, by_hand = case()
        assert jc.explain(loop).is_native
        workload(case.__name__, loop, 10.0, gains, by_hand, None, 2048, 5, rtol=1e-5)

    plant = jc.plants.Pendulum()
    law = jc.RBFAdaptive(plant, jc.GaussianBasis.grid([-1, -1], [1, 1], 12), 5, 5)
    laws = {"no law": jc.OpenLoop(), "on every 100th sample": jc.Every(100, law), "on each": law}
    loops = {name: jc.Loop(plant, law, jc.Sine(1, 1), 1e-4) for name, law in laws.items()}
    runs = {name: lambda x=loop: jc.simulate(x, 1.0) for name, loop in loops.items()}
    times = compare("A law with 144 neurons, over 10,000 samples", runs, None)
    idle, rare, always = times.values()
    check("share of its cost that remains", (rare - idle) / (always - idle), at_most=0.015)


class Policy(jc.Controller):
    network: eqx.nn.MLP

    def step(self, state, sample):
        return pushing(self.network, sample.y), None


def pushing(network, x):
    return 20 * jnp.tanh(
        network(jnp.array([x[0], jnp.sin(x[1]), jnp.cos(x[1]), x[2] / 3, x[3] / 6]))
    )


def training():
    network = eqx.nn.MLP(5, 1, 32, 2, jnp.tanh, key=jax.random.key(0))
    loop = jc.Loop(jc.plants.CartPole(), Policy(network), 0, 0.04, substeps=1)
    starts = np.random.default_rng(0).uniform(-1, 1, (64, 4))

    def ours(network, x0):
        changed = jc.replace(loop, {"controller.network": network, "plant.x0": x0})
        return jnp.mean(jc.simulate(changed, 2.0).x ** 2)

    def by_hand(network, x0):
        def sample(x, _):
            u = pushing(network, x)
            return composed.rk4(lambda x: loop.plant.vector_field(0, x, u), x, 0.04), x

        return jnp.mean(jax.lax.scan(sample, x0, length=51)[1] ** 2)

    def slope(cost):
        mean = eqx.filter_jit(
            eqx.filter_grad(lambda x: jax.vmap(lambda x0: cost(x, x0))(starts).mean())
        )
        return lambda: mean(network).layers[0].bias

    compare(
        "cart-pole: a network's gradient", {"jaxctrl": slope(ours), "plain JAX": slope(by_hand)}
    )
