import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, signal

import jaxctrl as jc


@pytest.mark.parametrize("seed", range(3))
def test_the_steady_gain_is_scipys(seed):
    rng = np.random.default_rng(seed)
    A, C, G = rng.normal(size=(4, 4)), rng.normal(size=(2, 4)), rng.normal(size=(4, 2))
    R, sampled = np.diag([0.1, 3]), linalg.expm(0.05 * A)
    P = linalg.solve_discrete_are(sampled.T, C.T, G @ G.T, R)
    gain = jc.Kalman(jc.plants.Linear(A, np.ones(4), C), G @ G.T, [0.1, 3]).gain(0.05)
    assert_allclose(gain, P @ C.T @ np.linalg.inv(C @ P @ C.T + R), rtol=1e-6)


@pytest.mark.parametrize("delay", [0, 3])
def test_the_errors_of_an_extended_filter_agree_with_its_covariance(delay):
    plant, dt = jc.plants.Pendulum(damping=0.3, x0=(1.5, 0)), 0.01
    push = np.array([dt**2 / 2, dt])
    observer = jc.Kalman(plant, 4 * np.outer(push, push), 0.02**2)
    sensor = [jc.Select("q"), jc.Noise(0.02), jc.Delay(delay)]
    law = jc.Observed(jc.LQR(plant), observer)
    loop = jc.Loop(plant, law, 0, dt, sensor=sensor, actuator=[jc.Noise(2)])

    def last(loop, key):
        run = jc.simulate(loop, 1.0, key=key, record=["estimate", "covariance"])
        return {"miss": run.signals["estimate"][-1] - run.x[-1], "P": run.signals["covariance"][-1]}

    result = jc.sweep(last, loop, {}, seeds=1000)
    P, A = result.P.mean("seed").values, linalg.expm(dt * np.array([[0, 1], [-9.81 * 0.8, -0.3]]))
    for _ in range(delay):
        P = A @ P @ A.T + observer.process
    assert_allclose(result.miss.T.values @ result.miss.values / 1000, P, rtol=0.15)


@pytest.mark.slow
def test_lqg_tracks_an_output_that_is_no_state_and_separates():
    plant = jc.plants.Linear.from_transfer_function([1, 3], [1, 2, 5, 0])
    lqr, kalman = jc.LQR(plant), jc.Kalman(plant, 1e-2, 1e-2)
    loop = jc.Loop(plant, jc.Observed(lqr, kalman), 2, 0.05)
    assert abs(jc.simulate(loop, 100.0).error[-1, 0]) < 1e-4
    A, B, C, *_ = signal.cont2discrete((plant.A, plant.B, plant.C, 0), 0.05)
    poles = np.exp(0.05 * np.asarray(jc.linearise(jc.replace(loop, {"reference": 0})).poles))
    for matrix in (A - B @ lqr.gain(0.05), A - kalman.gain(0.05) @ C @ A):
        assert abs(np.linalg.eigvals(matrix)[:, None] - poles).min(1).max() < 1e-6


@pytest.mark.parametrize("order", [2, 3])
def test_high_gain_has_its_poles_at_the_rate_and_no_lag_on_a_polynomial(order):
    plant = jc.plants.FromFunction(lambda t, x, u, p: order * t ** (order - 1) + 0 * u, {}, [0])
    law = jc.Observed(jc.OpenLoop(), jc.HighGain(50, order=order))
    loop = jc.Loop(plant, law, 0, 0.01)
    exact = {2: [4, 4], 3: [8, 12, 12]}[order]
    assert_allclose(jc.simulate(loop, 2.0, record="estimate").signals["estimate"][-1], exact)
    poles = jc.linearise(jc.replace(loop, {"plant": jc.plants.Linear(-1, 1)})).poles
    assert_allclose(poles[1 : order + 2], -50, rtol=1e-2)


def test_the_sliding_differentiator_is_exact_in_finite_time():
    plant = jc.plants.FromFunction(lambda t, x, u, p: 3 * jnp.cos(t) + 0 * u, {}, [0])
    law = jc.Observed(jc.OpenLoop(), jc.SlidingDifferentiator(4))
    run = jc.simulate(jc.Loop(plant, law, 0, 1e-3), 6.0, record="estimate")
    assert_allclose(run.signals["estimate"][2000:, 1], 3 * np.cos(run.t[2000:] - 5e-4), atol=1e-6)


@pytest.mark.parametrize("name", ["sliding mode", "RBF", "passivity"])
def test_an_arm_tracks_from_quantised_positions_alone(name):
    arm, path = jc.plants.TwoLinkArm(), jc.Sine(np.pi / 6, 2, phase=[0, np.pi / 2])
    law = {
        "sliding mode": lambda: jc.SlidingMode(jc.replace(arm, {"payload": 1}), 20, 30, 0.3),
        "RBF": lambda: jc.RBFAdaptive(arm, jc.GaussianBasis.around(path, 8), 30, 20),
        "passivity": lambda: jc.RBFPassivity(
            jc.GaussianBasis.around(path, 8, order=1), [150, 30], 20
        ),
    }[name]()
    loop = jc.Loop(arm, law, path, 1e-3, sensor=[jc.Quantiser([5e-5, 5e-5, 1e-12, 1e-12])])
    encoders = [jc.Select(["q0", "q1"]), jc.Quantiser(5e-5)]
    blind = jc.replace(loop, {"controller": jc.Observed(law, jc.HighGain(600)), "sensor": encoders})
    errors = [jc.metrics.rms(jc.simulate(x, 8.0), since=3) for x in (loop, blind)]
    assert errors[1] < 1.1 * errors[0]


def test_a_disturbance_is_found_at_the_rate_and_cancelled():
    plant = jc.plants.Pendulum()
    law = jc.Observed(jc.PID(30, 0, 8), jc.DisturbanceObserver(plant, 20))
    loop = jc.Loop(plant, law, 0, 1e-3, actuator=[jc.Disturbance(3)])
    run = jc.simulate(loop, 5.0, record="disturbance")
    assert_allclose(run.signals["disturbance"][:, 0], 3 * (1 - np.exp(-20 * run.t)), atol=1e-4)
    assert abs(run.error[-1, 0]) < 1e-6


@pytest.mark.parametrize("path", ["rate", "process"])
def test_an_observers_gain_has_the_right_gradient(path):
    plant = jc.plants.Pendulum(x0=(0.5, 1))
    observer = jc.HighGain(40) if path == "rate" else jc.Kalman(jc.plants.Pendulum(), 1e-2, 1e-2)
    law = jc.Observed(jc.ComputedTorque(plant, 4), observer)
    loop = jc.Loop(plant, law, 0, 0.01, sensor=[jc.Select(0)])

    def cost(factor):
        value = factor * getattr(observer, path)
        return jc.metrics.rms(
            jc.simulate(jc.replace(loop, {f"controller.observer.{path}": value}), 1.0)
        )

    assert_allclose(jax.grad(cost)(1.0), (cost(1.0001) - cost(0.9999)) / 2e-4, rtol=1e-5)
