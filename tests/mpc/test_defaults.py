"""Predictive control as it comes: in any units, behind delays, and with what it may know ahead."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxctrl as jc

pytestmark = pytest.mark.slow


def lag(dead_time=2, gain=1, **options):
    return jc.plants.TransferMatrix(gain, [50, 1], dead_time, dt=1, **options)


@pytest.mark.parametrize("x64", [True, False])
def test_random_plants_settle_in_any_units(x64):
    with jax.enable_x64(x64):
        for seed in range(30):
            rng = np.random.default_rng(seed)
            A = rng.normal(size=(4, 4))
            A = [A, A - A.T, A - np.eye(4) * np.linalg.eigvals(A).real.max()][seed % 3]
            units = 10 ** rng.uniform(-3, 3, (2, 2))
            B, C = rng.normal(size=(4, 2)) * units[0], rng.normal(size=(2, 4)) * units[1][:, None]
            plant = jc.plants.Linear(A, B, C)
            run = jc.simulate(jc.Loop(plant, jc.LaguerreMPC(plant), units[1], 0.1), 400.0)
            assert abs(run.error[-100:] / units[1]).max() < 1e-3, seed


def test_an_output_limit_holds_behind_any_dead_time():
    def highest(dead_time):
        plant = lag(dead_time, longest=80)
        controller = jc.LaguerreMPC(plant, y_max=0.8, u_min=-3, u_max=3)
        return jc.simulate(jc.Loop(plant, controller, 1, 1), 600.0).y.max()

    assert_allclose(list(map(highest, [0, 1, 7.5, 14, 33, 50, 80])), 0.8, rtol=1e-4)


def test_delay_filters_only_delay_the_response():
    loop = jc.Loop(lag(), jc.LaguerreMPC(lag(), u_max=3), 1, 1)
    delayed = jc.replace(loop, {"sensor": [jc.Delay(4)], "actuator": [jc.Delay(20)]})
    assert_allclose(
        jc.simulate(delayed, 120.0).error[20:], jc.simulate(loop, 100.0).error, atol=1e-9
    )


def test_it_starts_from_the_models_operating_point_with_the_actuator():
    plant = jc.plants.FromFunction(lambda t, x, u, p: (u / 5 - jnp.sqrt(x)) / 20, {}, [100])
    controller = jc.LaguerreMPC(plant, x_eq=[100], u_rate=1)
    run = jc.simulate(jc.Loop(plant, controller, 100, 1, actuator=[jc.Delay(3)]), 50.0)
    assert_allclose(run.u, 50)


def wood_berry(inputs=(1, 1, 1), outputs=(1, 1), **options):
    gains = np.array([[12.8, -18.9, 3.8], [6.6, -19.4, 4.9]]) * np.outer(
        outputs, 1 / np.array(inputs)
    )
    den = [[[lag, 1] for lag in row] for row in [[16.7, 21, 14.9], [10.9, 14.4, 13.2]]]
    return jc.plants.TransferMatrix(
        gains[..., None], den, [[1, 3, 8.1], [7, 3, 3.4]], dt=1, **options
    )


def test_other_units_give_the_same_run_and_feedforward_helps():
    def run(inputs, outputs, **options):
        column = wood_berry(inputs, outputs)
        feed, most = {2: jc.Step(0.3 * inputs[2], at=10)}, 0.5 * np.array(inputs[:2])
        controller = jc.LaguerreMPC(column, u_min=-most, u_max=most, disturbances=feed, **options)
        return jc.simulate(jc.Loop(column, controller, [0, 0], 1), 150.0).error / np.array(outputs)

    known, unknown = (run((1, 1, 1), (1, 1), feedforward=x) for x in (True, False))
    assert_allclose(run((1e3, 1e-2, 7), (1e-4, 60)), known, atol=1e-6)
    assert abs(known).sum() < abs(unknown).sum() / 3


def test_a_disturbance_may_be_a_measured_channel():
    def dynamics(t, x, u, p):
        return (u[0] + u[1] - x) / 50

    model = jc.plants.FromFunction(
        dynamics, {}, [0], channels=jc.Channels(["level"], ["valve", "feed"])
    )
    plant = jc.plants.FromFunction(
        lambda t, x, u, p: dynamics(t, x, [u[0], 1.0 * (t > 10.0001)], p),
        {},
        [0],
        lambda t, x, p: jnp.array([1.0 * (t >= 10), x[0]]),
        channels=jc.Channels(outputs=["flow", "level"], tracked="level"),
    )
    laws = [jc.LaguerreMPC(model, disturbances={"feed": x}) for x in ("flow", jc.Step(1, at=10))]
    runs = [
        jc.simulate(jc.Loop(x, law, 0, 1), 60.0)
        for x, law in zip((plant, model), laws, strict=True)
    ]
    assert_allclose(runs[0].u[:, 0], runs[1].u[:, 0], atol=0.02)


def test_preview_makes_up_for_a_dead_time():
    def error(preview):
        loop = jc.Loop(lag(15), jc.LaguerreMPC(lag(15), preview=preview), jc.Sine(1, 0.03), 1)
        return jc.metrics.rms(jc.simulate(loop, 600.0), since=100)

    assert error(60) < error(0) / 10


def test_relinearising_holds_a_plant_whose_gain_changes_twentyfold():
    plant = jc.plants.FromFunction(lambda t, x, u, p: (u + u**3 - x) / 5, {}, [0])

    def late_error(**options):
        controller = jc.LaguerreMPC(plant, u_rate=0.2, **options)
        return abs(jc.simulate(jc.Loop(plant, controller, 20, 1), 100.0).error[-20:]).max()

    assert late_error(relinearise=True) < 1e-6 < 0.1 < late_error()
