"""With their defaults, parts give the same result in any units, and in float32."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, signal

import jaxctrl as jc
from parts import integrator


def restated(name, M, L, T):
    """One problem, with these numbers for the units of mass, length and time."""
    force, speed = M * L / T**2, L / T
    plant = jc.plants.Duffing(m=M, k=9 * M / T**2, k3=3 * M / (T * L) ** 2, damping=0.5 * M / T)
    model, reference = jc.replace(plant, {"k": 7 * M / T**2}), jc.Sine(0.8 * L, 2.5 / T)
    box = np.array([2 * L, 5 * speed, 20 * L / T**2])

    def basis(order=2):
        return jc.GaussianBasis.around(reference, 5 * T, 12, order=order)

    def cells(**options):
        return jc.CellModel.from_plant(model, -box, box, 6, **options)

    controllers = {
        "PID": lambda: jc.PID(60 * force / L, 50 * force / L / T, 12 * force / speed),
        "LQR": lambda: jc.LQR(model, [1 / L**2, 0.1 / speed**2], 1e-3 / force**2),
        "MPC": lambda: jc.LaguerreMPC(model, Q=1 / L**2, R=0.01 / force**2, u_max=9 * force),
        "Kalman": lambda: jc.Observed(
            controllers["PID"](), jc.Kalman(model, [0, speed**2], [1e-4 * L**2, speed**2])
        ),
        "disturbance observer": lambda: jc.Observed(
            controllers["PID"](), jc.DisturbanceObserver(model, 20 / T)
        ),
        "linear": lambda: jc.LinearController(0, 1 / T, 40 * force / L, 20 * force / L),
        "sliding mode": lambda: jc.SlidingMode(model, 6 / T, 9 * speed / T, 0.5 * speed),
        "fixed point": lambda: jc.FixedPoint(model, 6 / T),
        "cells": lambda: jc.ComputedTorque(cells(), 6 / T, actuator_rate=200 / T),
        "learning cells": lambda: jc.ComputedTorque(cells(learn=True), 6 / T),
        "linearisation": lambda: jc.FeedbackLinearisation(model, 9 / T, 6 / T),
        "RBF": lambda: jc.RBFAdaptive(model, basis(), 9 / T, 6 / T),
        "unknown g": lambda: jc.RBFUnknownGain(basis(), 9 / T, 6 / T, 0.4 / M),
        "regularised": lambda: jc.RBFRegularised(basis(), 9 / T, 6 / T, 0.4 / M),
        "passivity": lambda: jc.RBFPassivity(basis(1), 9 * M / T, 6 / T),
    }
    options = {
        "implicit solver": {"solver": diffrax.Kvaerno3()},
        "substeps": {"plant": jc.replace(plant, {"k": 1e5 * M / T**2})},
        "filters": {
            "sensor": [jc.Quantiser([1.37e-3 * L, 1.37e-3 * speed]), jc.Delay(1)],
            "actuator": [
                jc.RateLimit(900 * force / T),
                jc.LowPass(90 / T),
                jc.Saturation(-force, 5 * force),
            ],
        },
    }
    loop = jc.Loop(plant, controllers.get(name, controllers["PID"])(), reference, 4e-3 * T)
    run = jc.simulate(jc.replace(loop, options.get(name, {})), 1000 * loop.dt)
    return run.x[:, 0] / L


NAMES = """PID, LQR, MPC, linear, sliding mode, fixed point, cells, learning cells,
linearisation, RBF, unknown g, regularised, passivity, implicit solver, substeps, filters,
Kalman, disturbance observer"""
UNITS = st.floats(-6, 6).map(lambda power: 10**power)


@pytest.mark.parametrize("name", NAMES.replace("\n", " ").split(", "))
@settings(max_examples=2)
@given(UNITS, UNITS, st.sampled_from([2.0**-14]))
def test_other_units_give_the_same_scaled_run(name, M, L, T):
    expected = restated(name, 1, 1, 1)
    assert np.isfinite(expected).all()
    assert_allclose(restated(name, M, L, T), expected, atol=1e-4 * abs(expected).max())


def test_a_large_state_keeps_its_small_steps_in_float32(float32):
    plant = jc.plants.FromFunction(lambda t, x, u, p: -1e-9 * (x - u) * abs(x - u), {}, [1.1e5])
    run = jc.simulate(jc.Loop(plant, jc.OpenLoop(1e5), 0, 1e-3), 2000.0, save_every=10**5)
    assert_allclose(1.1e5 - run.x[1:, 0], 1e4 - 1e4 / (1 + 1e-5 * run.t[1:]), rtol=1e-3)


@pytest.mark.parametrize("ratio", [1, 7])
def test_the_clock_reads_the_right_row_late_in_a_float32_run(float32, ratio):
    values, dt = np.arange(20_000_000 // ratio + 1) % 997, 3e-4
    loop = jc.Loop(integrator(), jc.OpenLoop(jc.Samples(values, dt * ratio)), 0, dt)
    run = jc.simulate(loop, 20_000_000 * dt, save_every=1001)
    assert_array_equal(run.u[:, 0], values[np.arange(0, 20_000_001, 1001) // ratio])


@pytest.mark.parametrize("corner", [1e-6, 2e-3, 700, 3e5])
def test_a_transfer_function_of_high_order_in_float32(float32, corner):
    plant = jc.plants.Linear.from_transfer_function(*signal.bessel(8, corner, analog=True))
    run = jc.simulate(jc.Loop(plant, jc.OpenLoop(1), 0, 0.1 / corner), 20 / corner)
    exact = signal.step(signal.bessel(8, 1, analog=True), T=np.arange(201) / 10)[1]
    assert_allclose(run.y[:, 0], exact, atol=1e-4)


@pytest.mark.parametrize("is_wide", [True, False])
@pytest.mark.parametrize("dt", [None, 0.05])
def test_lqr_for_any_q(is_wide, dt):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        A, B, row = rng.normal(size=(4, 4)), rng.normal(size=(4, 2)), rng.normal(size=4)
        Q = np.outer(row, row) * (seed % 2)
        with jax.enable_x64(is_wide):
            gain = jc.LQR(jc.plants.Linear(A, B), Q).gain(dt)
        if dt is None:
            expected = B.T @ linalg.solve_continuous_are(A, B, Q, np.eye(2))
        else:
            A, B, *_ = signal.cont2discrete((A, B, A, B), dt)
            P = linalg.solve_discrete_are(A, B, Q, np.eye(2))
            expected = np.linalg.solve(np.eye(2) + B.T @ P @ B, B.T @ P @ A)
        tolerance = (1e-7 if is_wide else 1e-4) * max(abs(expected).max(), 1)
        assert_allclose(gain, expected, rtol=0, atol=tolerance, err_msg=f"seed {seed}")


def test_lqr_refuses_a_plant_that_cannot_be_stabilised():
    twins = jc.plants.Linear(np.eye(2), [1, 1])
    with pytest.raises(ValueError, match="cannot stabilise"):
        jc.LQR(twins).gain()


def test_designs_and_runs_ask_for_full_precision():
    def run(weight):
        plant = jc.plants.Linear([[0, 1], [2, 0]], [0, 1])
        gain = jc.LQR(plant, weight).gain() + jc.LaguerreMPC(plant, Q=weight).gain(0.1)[:, :2]
        return gain, jc.simulate(jc.Loop(plant, jc.LQR(plant, weight), 0, 0.1), 1.0).x

    text = jax.jit(run).trace(jnp.ones(())).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
