import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, optimize, signal

import jaxctrl as jc
from jaxctrl.mpc import limits as mpc
from jaxctrl.mpc.quadratic import nearest
from jaxctrl.studies import laguerre as study
from parts import finite_difference

RICCATI = np.array([15.2520519301, 3.2173677782, 2.6500239049])


def test_the_gain_matches_the_table_and_converges_to_the_riccati_gain():
    def gain(order):
        return jc.LaguerreMPC(
            study.plant(), order, pole=0.7, horizon=100, R=0.1, terminal=False
        ).gain(0.1)[0]

    assert_allclose(gain(4), [14.8524963054, 3.1496635059, 2.5819800909], rtol=1e-9)
    assert_allclose(np.linalg.norm(gain(8) - RICCATI) / np.linalg.norm(RICCATI), 4.2e-4, rtol=0.05)
    assert_allclose(gain(20), RICCATI, rtol=3e-9)


def test_the_cost_after_the_horizon_gives_the_riccati_gain_with_a_short_one():
    gain = jc.LaguerreMPC(study.plant(), order=3, pole=0, horizon=3, R=0.1).gain(0.1)[0]
    assert_allclose(gain, RICCATI, rtol=1e-8)


@pytest.mark.parametrize(
    ("num", "den"),
    [([100], [1, 0, 0]), ([1000], [1, 0, 0]), ([1], [1, 0, -9.81]), ([-0.1, 0.01], [1, 0.2, 0.01])],
)
def test_integrating_unstable_and_inverse_responses_by_default_in_float32(float32, num, den):
    plant = jc.plants.Linear.from_transfer_function(num, den)
    run = jc.simulate(jc.Loop(plant, jc.LaguerreMPC(plant), 1, 0.1), 200.0)
    assert abs(run.error[-100:]).max() < 1e-4


@pytest.mark.slow
def test_a_slow_zero_on_the_right_gets_the_same_gain_in_float32():
    def gain():
        plant = jc.plants.Linear.from_transfer_function([100, -5], [1, 3, 4, 2])
        return np.array(jc.LaguerreMPC(plant).gain(0.1))

    precise = gain()
    with jax.enable_x64(False):
        assert_allclose(gain(), precise, rtol=0.01)


@pytest.mark.slow
def test_a_delay_longer_than_the_horizon():
    rng = np.random.default_rng(0)
    u = rng.normal(size=600)
    model = jc.identify(u, signal.lfilter(np.r_[np.zeros(25), 0.2], [1, -0.8], u), 1)
    run = jc.simulate(jc.Loop(model, jc.LaguerreMPC(model, horizon=10), 1, 1), 150.0)
    assert abs(run.error[-20:]).max() < 1e-4


def test_more_tracked_outputs_than_inputs_settle_at_the_best_compromise(float32):
    plant = jc.plants.Linear([[-1, 0], [0, -2]], [[1], [1]])
    run = jc.simulate(jc.Loop(plant, jc.LaguerreMPC(plant, Q=1), [1, 1], 0.1), 30.0)
    assert_allclose(run.u[-20:], 1.5 / 1.25, rtol=0.01)


def least_squares_within(E, f, G, h):
    """The x of least ‖E x − f‖ with G x ≤ h, by Lawson and Hanson's reduction to SciPy's NNLS."""
    free, inverse = np.linalg.lstsq(E, f)[0], np.linalg.inv(np.linalg.qr(E, mode="r"))
    dual, target = np.c_[-G @ inverse, G @ free - h].T, np.eye(len(free) + 1)[-1]
    rest = dual @ optimize.nnls(dual, target, maxiter=10_000)[0] - target
    return free - inverse @ rest[:-1] / rest[-1]


@pytest.mark.parametrize("terminal", [False, True])
def test_constrained_moves_match_an_independent_solver(terminal):
    """The problem as it is defined, with plain simulation and SciPy's terminal cost."""
    horizon, order, R = 30, 4, np.array([0.3, 0.1])
    plant = jc.plants.Linear([[-1, 0.5], [0.2, -0.3]], [[1, 0.3], [-0.4, 1]], [[1, 0.2], [0, 1]])
    limits = {"u_min": -1, "u_max": 1.5, "u_rate": 4}
    controller = jc.LaguerreMPC(plant, order, 0.85, horizon, R=R, terminal=terminal, **limits)
    run = jc.simulate(jc.Loop(plant, controller, jc.Step([1, 1]) - jc.Step([2, 0], at=2), 0.1), 4.0)
    A, B, C, *_ = signal.cont2discrete((*map(np.array, (plant.A, plant.B, plant.C)), 0), 0.1)
    increments = np.block([[A, 0 * A], [C @ A, np.eye(2)]]), np.vstack([B, C @ B])
    P = linalg.solve_discrete_are(*increments, np.diag([0.0, 0, 1, 1]), np.diag(R))
    L = np.array([np.kron(np.eye(2), x) for x in jc.DiscreteLaguerre(order, 0.85)(horizon)])

    def residuals(eta, x, r, last):
        states = [x]
        for u in last + np.cumsum(L @ eta, axis=0):
            states.append(A @ states[-1] + B @ u)
        errors = np.array(states[1:]) @ C.T - r
        tail = np.linalg.cholesky(P).T @ np.r_[states[-1] - states[-2], errors[-1]]
        return np.r_[
            errors[:-1].ravel(), tail if terminal else errors[-1], np.repeat(R, order) ** 0.5 * eta
        ]

    last = np.zeros(2)
    for x, r, u in zip(*map(np.array, (run.x, run.reference, run.u)), strict=True):
        free = residuals(np.zeros(2 * order), x, r, last)
        forced = np.array([residuals(eta, x, r, last) - free for eta in np.eye(2 * order)]).T
        rates, totals, before = np.vstack(L), np.vstack(L.cumsum(0)), np.tile(last, horizon)
        G = np.vstack([rates, -rates, totals, -totals])
        h = np.r_[np.full(2 * len(rates), 0.4), 1.5 - before, 1 + before]
        assert_allclose(u - last, L[0] @ least_squares_within(forced, -free, G, h), atol=1e-8)
        last = u
    assert np.isclose(run.u, -1).any()
    assert np.isclose(np.diff(run.u, axis=0), -0.4).any()


@pytest.mark.parametrize("x64", [True, False])
def test_limits_hold_and_no_offset_remains_with_a_wrong_model_and_a_load(x64):
    with jax.enable_x64(x64):
        model = jc.plants.Linear.from_transfer_function([1.3], [1, 3, 2])
        run = jc.simulate(study.loop(model, y_max=1.02), 30.0)
        u = np.array(run.u[:, 0] - 1.5 * (np.arange(301) >= 120))
        assert 3.999 < abs(u).max() < 4 + 1e-6
        assert abs(np.diff(u)).max() < 1 + 1e-6
        assert abs(run.error[np.array([59, -1])]).max() < 5e-3
        assert abs(run.error[-1, 0]) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("x64", [True, False])
def test_output_limits_are_kept_if_they_can_be_and_leave_an_input_if_not(x64):
    with jax.enable_x64(x64):
        assert 0.79 < jc.simulate(study.loop(study.plant(), y_max=0.8), 6.0).y.max() < 0.8001
        for limit in (2, 5, 1e4):
            run = jc.simulate(study.loop(study.plant(), y_min=limit), 10.0)
            assert run.ok
            assert abs(run.u).max() <= 4
            assert_allclose(run.u[20:], 4, rtol=1e-3)


def test_two_inputs_with_limits_of_their_own():
    plant = jc.plants.Linear([[-1, 0.5], [0.2, -2]], [[1, 0.3], [-0.4, 1]])
    controller = jc.LaguerreMPC(
        plant,
        R=[0.1, 0.5],
        u_min=[0.1, -np.inf],
        u_max=[1.2, 2.5],
        u_rate=[np.inf, 3],
        y_max=[np.inf, 0.9],
    )
    run = jc.simulate(jc.Loop(plant, controller, [1, 0.8], 0.1), 15.0)
    assert np.all((run.u >= np.array([0.1, -9])) & (run.u <= np.array([1.2, 2.5])))
    assert abs(np.diff(run.u[:, 1])).max() < 0.3 + 1e-12
    assert abs(run.error[-1]).max() < 1e-6


def cost(loop):
    run = jc.simulate(loop, 15.0)
    return jnp.mean(run.error**2) + 0.1 * jnp.mean(jnp.diff(run.u, axis=0) ** 2)


@pytest.mark.slow
def test_gradients_through_active_limits_match_finite_differences():
    loop = study.loop(study.plant(), y_max=0.95, u_min=-np.inf, u_max=3.7)
    paths = [
        f"controller.{name}" for name in ("pole", "R", "Q", "u_max", "u_rate", "y_max", "noise")
    ]
    start = np.array([jc.parameters(loop)[path].item() for path in paths])
    function = jax.jit(lambda x: cost(jc.replace(loop, dict(zip(paths, x, strict=True)))))
    gradient = jax.grad(function)(start)
    assert_allclose(gradient, finite_difference(function, start, 1e-5), rtol=2e-4, atol=1e-8)
    assert_allclose(jax.jacfwd(function)(start), gradient, rtol=1e-5)


@pytest.mark.slow
def test_tune_sets_the_pole_and_the_weight():
    loop = study.loop(study.plant(), order=2, pole=0.1, R=20)
    tuned = jc.tune(
        cost, loop, {"controller.pole": (0, 0.95), "controller.R": (0.01, 100)}, search=0, steps=40
    )
    assert tuned.cost < 0.9 * cost(loop)


def assert_nearest(point, G, h):
    """x is feasible, and the binding normals alone push it from the point."""
    x = np.array(jax.jit(nearest)(point, G, h))
    rounding = 1e-13 * (1 + abs(x).max())
    assert (G @ x - h).max() < rounding
    normals = np.c_[G[G @ x - h > -100 * rounding].T, np.zeros(len(x))]
    assert optimize.nnls(normals, point - x, maxiter=10_000)[1] < 1e3 * rounding


@given(seed=st.integers(0, 10_000))
def test_the_nearest_point_meets_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    G = rng.normal(size=(20, 5))[rng.integers(20, size=30)]  # Some constraints are repeated.
    G /= np.linalg.norm(G, axis=1, keepdims=True)
    assert_nearest(5 * rng.normal(size=5), G, rng.integers(0, 3, 30) / 2)


def demanding_loop(seed):
    """A random plant with two inputs, and output limits from within its reach to far beyond."""
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(3, 3))
    B = rng.normal(size=(3, 2))
    C = rng.normal(size=(2, 3))
    A -= np.eye(3) * (np.linalg.eigvals(A).real.max() + rng.uniform(0.3, 1.5))
    reach = 2 * abs(C @ np.linalg.solve(A, B)).sum(1)
    plant = jc.plants.Linear(A, B, C)
    limits = {"u_min": -2, "u_max": 2, "u_rate": 8, "y_min": 10 ** rng.uniform(-1, 1) * reach}
    controller = jc.LaguerreMPC(plant, pole=rng.uniform(0.3, 0.9), R=rng.uniform(0.1, 3), **limits)
    return jc.Loop(plant, controller, [0, 0], 0.1)


@pytest.mark.slow
def test_programs_with_limits_that_cannot_be_met_are_still_solved_exactly(monkeypatch):
    programs = []

    def watched(*program):
        jax.debug.callback(lambda *arrays: programs.append(list(map(np.array, arrays))), *program)
        return nearest(*program)

    monkeypatch.setattr(mpc, "nearest", watched)
    for seed in range(12):
        assert jc.simulate(demanding_loop(seed), 1.3).ok
    assert len(programs) == 12 * 14
    for program in programs:
        assert_nearest(*program)


@pytest.mark.slow
def test_float32_gives_the_same_inputs_under_limits_that_cannot_be_met():
    for seed in range(12):
        precise = np.array(jc.simulate(demanding_loop(seed), 4.0).u)
        with jax.enable_x64(False):
            assert_allclose(jc.simulate(demanding_loop(seed), 4.0).u, precise, atol=0.05)
