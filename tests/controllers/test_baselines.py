import control
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxctrl as jc
from parts import finite_difference, integrator

LAG = jc.plants.Linear.from_transfer_function([2], [1, 3, 2])


def test_pid_is_the_textbook_law_even_behind_a_lag():
    s = control.tf("s")
    closed = control.feedback(
        (3 + 2 / s + 0.5 * s / (1 + s / 40)) * 20 / (s + 20) * 2 / (s**2 + 3 * s + 2)
    )
    loop = jc.Loop(LAG, jc.PID(3, 2, 0.5, rate=40), jc.Sine(1, 2), 1e-4, actuator=[jc.LowPass(20)])
    sampled = jc.simulate(loop, 4.0)
    continuous = jc.simulate_continuous(loop, 4.0, max_step=1)
    expected = control.forced_response(closed, np.array(sampled.t), np.sin(2 * sampled.t)).outputs
    assert_allclose(continuous.y[:, 0], expected, atol=1e-6)
    assert_allclose(sampled.y[:, 0], expected, atol=3e-4)


@pytest.mark.parametrize("run", [jc.simulate, jc.simulate_continuous])
def test_pid_does_not_wind_up(run):
    loop = jc.Loop(integrator(), jc.PID(2, 1), 10, 0.01, actuator=[jc.Saturation(-1, 1)])
    result = run(loop, 30.0, record="integral")
    assert result.signals["integral"].max() < 1.01  # Without anti-windup it reaches 50.
    assert result.x.max() < 10.5
    assert abs(result.error[-1, 0]) < 1e-4
    for gains in ({"controller.Ki": 0}, {"controller.Ki": 0, "controller.Kp": 0}):
        assert not run(jc.replace(loop, gains), 30.0, record="integral").signals["integral"].any()


@jax.jit
def gains(A, B, Q, R):
    controller = jc.LQR(jc.plants.Linear(A, B), Q, R)
    return controller.gain(), controller.gain(0.05)


@given(seed=st.integers(0, 1000), scale=st.sampled_from([0.01, 1, 10]))
def test_lqr_gains_match_python_control(seed, scale):
    rng = np.random.default_rng(seed)
    A = scale * rng.normal(size=(4, 4))
    B = rng.normal(size=(4, 2))
    root = rng.normal(size=(4, 4))
    Q, R = root @ root.T, np.diag(rng.uniform(0.01, 10, 2))
    continuous, discrete = gains(A, B, Q, np.diag(R))
    assert_allclose(continuous, control.lqr(A, B, Q, R)[0], rtol=1e-6)
    assert_allclose(
        discrete, control.dlqr(control.ss(A, B, np.eye(4), 0).sample(0.05), Q, R)[0], rtol=1e-6
    )


def test_lqr_gains_keep_their_digits_in_float32(float32):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        A, B = rng.normal(size=(4, 4)), 30 * rng.normal(size=(4, 1))
        found = gains(A, B, np.eye(4), np.full(1, 0.1))
        sampled = control.ss(A, B, np.eye(4), 0).sample(0.05)
        expected = control.lqr(A, B, np.eye(4), 0.1)[0], control.dlqr(sampled, np.eye(4), 0.1)[0]
        assert np.linalg.norm(np.subtract(found, expected)) < 5e-3 * np.linalg.norm(expected)


def test_lqr_gains_have_derivatives_in_weights_and_entries_that_are_zero():
    @jax.jit
    def total(x):
        A = jax.numpy.array([[0, 1], [x[0], -1]])
        return sum(K.sum() for K in gains(A, x[1:3, None], x[3:5], x[5:]))

    x = np.array([0, 0, 1, 2, 0, 0.3])
    one_sided = [(total(x + step) - total(x)) / 1e-6 for step in 1e-6 * np.eye(6)]
    assert_allclose(jax.grad(total)(x), one_sided, rtol=1e-4)


def test_lqr_balances_the_pole_follows_a_reference_and_has_gradients():
    plant = jc.plants.CartPole(x0=(0, 0.2, 0, 0))
    loop = jc.Loop(plant, jc.LQR(plant, [10, 10, 1, 1], 0.1), jc.Sine(0.2, 0.5) + 1, 0.01)
    assert abs(jc.simulate(loop, 20.0).error[-500:]).max() < 5e-3

    @jax.jit
    def cost(R):
        return (jc.simulate(jc.replace(loop, {"controller.R": R}), 3.0).error ** 2).mean()

    assert_allclose(jax.grad(cost)(0.1), finite_difference(cost, 0.1), rtol=1e-5)


def test_lqr_about_another_equilibrium():
    plant = jc.plants.Pendulum(x0=(3, 0))
    run = jc.simulate(jc.Loop(plant, jc.LQR(plant, x_eq=(np.pi, 0)), np.pi, 0.01), 10.0)
    assert abs(run.error[-1, 0]) < 1e-9


def test_lqr_holds_an_arm_against_gravity_and_corrects_a_wrong_equilibrium_input():
    arm = jc.plants.TwoLinkArm(x0=(0.1, -0.1, 0, 0))
    for u_eq in (None, (90, 20)):
        run = jc.simulate(jc.Loop(arm, jc.LQR(arm, Q=1e4, u_eq=u_eq), [0, 0], 0.01), 30.0)
        assert abs(run.error[-1]).max() < 1e-9


@pytest.mark.parametrize("k", [1, 2e3, 1e5])
def test_lqr_follows_its_reference_on_a_stiff_spring_in_float32(float32, k):
    plant = jc.plants.Duffing(k=k, k3=0, damping=k**0.5)
    assert abs(jc.simulate(jc.Loop(plant, jc.LQR(plant), 1, 1e-3), 20.0).error[-1, 0]) < 1e-3


def test_lqr_leaves_an_unweighted_state_that_it_cannot_reach():
    plant = jc.plants.Linear([[-1, 0], [0, 0]], [1, 0], x0=(0, 3))
    assert abs(jc.simulate(jc.Loop(plant, jc.LQR(plant, [1, 0]), 2, 0.1), 20.0).error[-1, 0]) < 1e-9


def test_pid_starts_without_a_bump():
    plant = jc.plants.Pendulum(x0=(1, 0))
    run = jc.simulate(jc.Loop(plant, jc.PID(30, 10, 5), 1, 0.01, u0=9.81 * np.sin(1)), 1.0)
    assert abs(run.error).max() < 1e-12


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jc.LQR(LAG, R=0), "R must be positive definite"),
        (lambda: jc.LQR(LAG, Q=[1, -1]), "Q must be positive semidefinite"),
        (lambda: jc.LQR(LAG, Q=[1, 1, 1]), r"shape \(3,\), but it weighs 2"),
        (lambda: jc.simulate(jc.Loop(LAG, jc.LQR(LAG), 1, 0.1), 1), "needs all 2 states"),
    ],
)
def test_bad_regulators_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
