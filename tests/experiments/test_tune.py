import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import signal
from scipy.linalg import solve_discrete_are

import jaxctrl as jc
from parts import Proportional, integrator, squared_error

DT = 0.1


def regulator(gain=2):
    return jc.Loop(integrator(x0=1), Proportional(gain), 0, DT)


def quadratic(loop):
    run = jc.simulate(loop, 100.0)
    return jnp.sum(run.error**2 + 0.5 * run.u**2)


@pytest.mark.parametrize(
    "options", [{}, {"search": 0}, {"search": 0, "optimizer": optax.lbfgs(), "steps": 20}]
)
def test_it_finds_the_riccati_gain_although_most_trials_diverge(options):
    p = solve_discrete_are([[1]], [[DT]], [[1]], [[0.5]]).item()
    tuned = jc.tune(quadratic, regulator(), {"controller.gain": (0.1, 1e4)}, **options)
    assert_allclose(tuned.loop.controller.gain, DT * p / (0.5 + DT**2 * p), rtol=1e-3)
    assert_allclose([tuned.cost, quadratic(tuned.loop)], p, rtol=1e-6)
    assert_allclose(tuned.history[[0, -1]], [quadratic(regulator()), tuned.cost])
    assert np.all(np.diff(tuned.history) <= 0)


@pytest.mark.parametrize("x64", [True, False])
def test_it_keeps_to_its_bounds_even_from_outside_them(x64):
    with jax.enable_x64(x64):
        tuned = jc.tune(quadratic, regulator(), {"controller.gain": (-0.2, 0.3)}, steps=10)
        assert 0.3 - 1e-6 < float(tuned.loop.controller.gain) <= 0.3


def test_it_never_returns_something_worse_than_its_start():
    def needle(loop):
        return jnp.where(loop.controller.gain == 2.3, 0, 1 + quadratic(loop))

    tuned = jc.tune(needle, regulator(2.3), {"controller.gain": (0.1, 10)}, steps=5)
    assert (tuned.cost, tuned.loop.controller.gain) == (0, 2.3)


def test_a_diverged_start_and_a_cost_that_flatters_divergence():
    def share(loop):
        return jnp.mean(abs(jc.simulate(loop, 100.0).error) > 0.01)

    tuned = jc.tune(share, regulator(900), {"controller.gain": (1, 1000)}, steps=3)
    assert jc.simulate(tuned.loop, 100.0).ok
    assert 0 < tuned.cost < 0.003


def test_arrays_entries_and_the_plot(loop):
    def distance(loop):
        return jnp.sum((loop.plant.x0 - jnp.array([0.5, -1])) ** 2) + (loop.plant.m - 2) ** 2 + 1

    tuned = jc.tune(distance, loop, {"plant.x0": (-3, [3, 4]), "plant.m": (1, 5)})
    assert_allclose([*tuned.loop.plant.x0, tuned.loop.plant.m], [0.5, -1, 2], atol=1e-3)
    assert "plant.m=2" in repr(tuned)
    assert [len(panel.lines) for panel in tuned.plot()] == [1, 3]


@pytest.mark.parametrize(
    ("fn", "bounds", "message"),
    [
        (squared_error, {"sensor.0.steps": (0, 5)}, "'sensor.0.steps' is structure"),
        (squared_error, {"dt": (0.1, 1)}, "'dt' is structure"),
        (squared_error, {"controller.k": (1, 2)}, "Did you mean 'controller.K'"),
        (squared_error, {"controller.K": (2, 1)}, "low then high"),
        (squared_error, {"controller.K": (1, np.inf)}, "must be finite"),
        (squared_error, {"controller.K": [1, 2, 3]}, r"must be \(low, high\)"),
        (squared_error, {}, "nothing to tune"),
        (lambda loop: loop.plant.x0, {"controller.K": (1, 2)}, "must return one number"),
        (lambda loop: loop.plant.m * jnp.nan, {"plant.m": (1, 2)}, "Every trial diverged"),
    ],
)
def test_bad_tunings_name_the_cause(loop, fn, bounds, message):
    with pytest.raises(ValueError, match=message):
        jc.tune(fn, jc.replace(loop, {"sensor": [jc.Delay(1)]}), bounds)


def test_scenarios_by_their_mean_and_by_their_worst():
    def miss(loop):
        return (loop.controller.gain - loop.reference) ** 2

    def best(**options):
        scenarios = {"reference": [1, 2, 9]}
        return jc.tune(
            miss, regulator(), {"controller.gain": (0, 10)}, scenarios=scenarios, **options
        )

    assert_allclose(
        [best().loop.controller.gain, best(worst=0).loop.controller.gain], [4, 5], rtol=1e-3
    )


def test_a_limit_on_another_metric_is_met_and_binds():
    def both(loop):
        run = jc.simulate(loop, 10.0)
        return {"cost": jc.metrics.iae(run), "peak": abs(run.u).max()}

    tuned = jc.tune(both, regulator(8), {"controller.gain": (0.1, 10)}, limits={"peak": 3})
    assert 2.99 < tuned.loop.controller.gain <= 3
    with pytest.raises(ValueError, match="No trial met the limits"):
        jc.tune(both, regulator(8), {"controller.gain": (4, 10)}, limits={"peak": 3}, steps=2)


def test_the_weights_of_a_network():
    class Neural(jc.Controller):
        network: eqx.nn.MLP

        def step(self, state, sample):
            return self.network(sample.y), state

    loop = jc.replace(
        regulator(), {"controller": Neural(eqx.nn.MLP(1, 1, 8, 1, key=jax.random.key(0)))}
    )
    tuned = jc.tune(lambda loop: squared_error(loop, 3.0), loop, {"controller.network": (-3, 3)})
    assert tuned.cost < 0.04  # Reaching zero in one sample would give 1 / 31.


def test_fitting_a_plant_to_a_measured_run_is_the_same_call():
    u = np.repeat(np.random.default_rng(0).normal(size=51), 10)[:501]
    y = signal.lsim(([1], [2, 0.6, 7]), u, 0.02 * np.arange(501), interp=False)[1]
    loop = jc.Loop(
        jc.plants.Duffing(k3=0), jc.OpenLoop(jc.Samples(u, 0.02)), jc.Samples(y, 0.02), 0.02
    )
    bounds = dict.fromkeys(("plant.m", "plant.damping", "plant.k"), (0.1, 20))
    plant = jc.tune(
        lambda loop: squared_error(loop, 10.0), loop, bounds, optimizer=optax.lbfgs(), steps=60
    ).loop.plant
    assert_allclose([plant.m, plant.damping, plant.k], [2, 0.6, 7], rtol=1e-4)


def test_a_scenario_cannot_overwrite_what_is_tuned(loop):
    with pytest.raises(ValueError, match="both tuned and set"):
        jc.tune(jnp.sum, loop, {"plant.x0.0": (0, 1)}, scenarios={"plant.x0": [[0, 1], [1, 0]]})


@pytest.mark.parametrize("count", [3, 60])
def test_it_goes_on_by_sampling_where_the_gradient_is_zero_or_misleads(count):
    wanted = np.linspace(-0.5, 0.5, count)

    def cost(numbers):
        stepped = jnp.round(1e3 * numbers["flat"]) / 1e3
        turned = 2 * jax.lax.stop_gradient(numbers["turned"]) - numbers["turned"]
        return (
            jnp.mean((stepped - wanted) ** 2) + (turned - 0.3) ** 2 + (numbers["fair"] - 0.1) ** 2
        )

    start = {"flat": jnp.full(count, 0.6), "turned": jnp.array(0.5), "fair": jnp.array(0.9)}
    assert jc.tune(cost, start, dict.fromkeys(start, (-1, 1)), search=0).cost < 1e-3


@pytest.mark.parametrize("bounds", [(-20, 20), (0, 1e4), (-1e9, 1e9), (1e-12, 1e12)])
def test_progress_does_not_depend_on_how_wide_the_bounds_are(bounds):
    wanted = np.linspace(0.5, 9, 12)
    start = {"x": jnp.ones(12), "y": jnp.zeros(())}

    def cost(numbers):
        return jnp.mean(jnp.log1p((numbers["x"] - wanted) ** 2)) + jnp.log1p(
            (numbers["y"] - 2) ** 2
        )

    assert jc.tune(cost, start, {"x": bounds, "y": (min(bounds[0], 0), bounds[1])}).cost < 1e-4


def test_training_without_bounds_on_fresh_draws_finds_their_mean():
    keys = []

    def draw(key):
        keys.append(tuple(jax.random.key_data(key).tolist()))
        return jc.Cases.random({"target": (-60, -20)}, 32, key)

    def cost(values):
        return (values["guess"] - values["target"]) ** 2

    start = {"guess": jnp.array(1.0), "target": jnp.array(0.0)}
    tuned = jc.tune(cost, start, {"guess": None}, scenarios=draw, steps=200)
    held_out = draw(jax.random.key(0)).values["target"]
    assert len(set(keys)) == 201
    assert abs(tuned.values["guess"] + 40) < 3
    assert_allclose(tuned.cost, np.mean((tuned.values["guess"] - held_out) ** 2))
    assert tuned.training.shape == (200,)
    tuned.plot()
