import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal
from scipy.integrate import solve_ivp

import jaxctrl as jc
from parts import Feedforward, Linear, finite_difference

A, B = np.array([[0, 1], [-4, -0.4]]), np.array([[0], [1.0]])


def held(solver, dt):
    return jc.Loop(Linear(A, B, [1, 0]), Feedforward(), jc.Sine(3, 5), dt, solver=solver)


def distance_from_exact(solver, dt):
    run = jc.simulate(held(solver, dt), 1.0)
    exact = signal.cont2discrete((A, B, np.eye(2), np.zeros((2, 1))), dt)
    return abs(run.x - signal.dlsim(exact, np.array(run.u), x0=[1.0, 0])[2]).max()


@pytest.mark.parametrize(
    ("solver", "order"),
    [
        (diffrax.Euler(), 1),
        (diffrax.Heun(), 2),
        (diffrax.Bosh3(), 3),
        (jc.RK4(), 4),
        (diffrax.Tsit5(), 5),
        (diffrax.Dopri5(), 5),
        (diffrax.ReversibleHeun(), 2),
        (diffrax.HalfSolver(diffrax.Heun()), 2),
        (diffrax.ImplicitEuler(), 1),
        (diffrax.Kvaerno3(), 3),
        (diffrax.KenCarp4(), 4),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_linear_plant_matches_its_zero_order_hold_to_the_order_of_the_solver(solver, order):
    coarse = distance_from_exact(solver, 0.04)
    fine = distance_from_exact(solver, 0.02)
    assert order - 0.2 < np.log2(coarse / fine) < order + 1.1


def test_an_implicit_solver_takes_a_stiff_plant_and_has_gradients():
    def final(rate):
        plant = jc.plants.FromFunction(
            lambda t, x, u, p: 1e4 * (u - x - p["a"] * x**3), {"a": rate}, [1.5]
        )
        return jc.simulate(
            jc.Loop(plant, Feedforward(), 2.0, 0.01, solver=diffrax.Kvaerno3()), 0.2
        ).x[-1, 0]

    assert_allclose(final(1.0), 1, rtol=1e-8)
    assert_allclose([jax.grad(final)(1.0), jax.jacfwd(final)(1.0)], -0.25, rtol=1e-6)


def test_stages_see_the_time_within_a_sample():
    plant = jc.plants.FromFunction(lambda t, x, u, p: 4 * t**3, {}, [0])
    run = jc.simulate(jc.Loop(plant, Feedforward(), 0.0, 0.25), 2.0)
    assert_allclose(run.x[:, 0], run.t**4, rtol=1e-14)


def test_gradients_pass_through_a_high_order_solver():
    def final(x0):
        return jc.simulate(jc.replace(held(diffrax.Dopri8(), 0.1), {"plant.x0": x0}), 1.0).x[-1]

    assert_allclose(jax.jacrev(final)(np.ones(2)), finite_difference(final, np.ones(2)), rtol=1e-7)


def test_rk4_works_in_diffrax_itself():
    term = diffrax.ODETerm(lambda t, y, _: -y)
    assert_allclose(diffrax.diffeqsolve(term, jc.RK4(), 0, 1, 0.01, 1.0).ys, np.exp(-1), rtol=1e-9)


def test_a_solver_for_another_kind_of_equation_is_refused():
    with pytest.raises(ValueError, match="SemiImplicitEuler is for separable"):
        held(diffrax.SemiImplicitEuler(), 0.1)


def spring(t, x, u, p):
    return jnp.array([x[1], p["k"] * (u[0] - x[0] - x[0] ** 3) - x[1]])


def test_by_default_a_linear_plant_is_exact_however_fast():
    A = np.array([[0, 1, 0], [-4e6, -3, 0], [1e9, 0, -1e9]])
    loop = jc.Loop(Linear(A, [[0], [4e6], [0]], [1, 0, 0]), Feedforward(), jc.Sine(3, 5), 0.05)
    run = jc.simulate(loop, 1.0)
    exact = signal.cont2discrete((A, loop.plant.B, np.eye(3), np.zeros((3, 1))), 0.05)
    assert_allclose(run.x, signal.dlsim(exact, np.array(run.u), x0=[1.0, 0, 0])[2], rtol=1e-5)


def test_by_default_each_case_of_a_sweep_gets_the_steps_that_it_needs():
    loop = jc.Loop(jc.plants.FromFunction(spring, {"k": 1}, [0, 0]), jc.OpenLoop(2.0), 0, 0.05)
    stiffness = np.geomspace(0.1, 1e5, 7)
    result = jc.sweep(lambda loop: jc.simulate(loop, 0.2).x[:, 0], loop, {"plant.k": stiffness})
    for k, got in zip(stiffness, result, strict=True):
        options = {"args": ([2.0], {"k": k}), "rtol": 1e-10, "atol": 1e-12}
        field = lambda t, x, u, p: [x[1], p["k"] * (u[0] - x[0] - x[0] ** 3) - x[1]]  # noqa: E731
        exact = solve_ivp(field, (0, 0.2), [0, 0], "DOP853", np.linspace(0, 0.2, 5), **options)
        assert_allclose(got, exact.y[0], atol=2e-3)


@pytest.mark.parametrize("native", [True, False])
def test_derivatives_pass_through_the_substeps(native):
    def end(k, **options):
        plant = jc.plants.FromFunction(spring, {"k": k}, [0, 0])
        loop = jc.Loop(plant, jc.OpenLoop(2.0), 0, 0.05, **options)
        return jc.simulate(loop, 0.1, native=native).x[-1, 0]

    stiffness = jnp.array([0.5, 300.0, 2e4])
    expected = jax.vmap(jax.grad(lambda k: end(k, substeps=2000)))(stiffness)
    for derivative in (jax.grad, jax.jacfwd):
        assert_allclose(jax.vmap(derivative(end))(stiffness), expected, rtol=2e-3)


def test_friction_that_sticks_does_not_fail():
    plant = jc.plants.FromFunction(lambda t, x, u, p: u - 2 * jnp.sign(x), {}, [0.3])
    run = jc.simulate(jc.Loop(plant, jc.OpenLoop(1.0), 0, 0.01), 2.0)
    assert run.ok
    assert abs(run.x[50:]).max() < 3e-3


def test_a_stiff_contact_that_begins_inside_a_sample():
    def bouncing(t, x, u, p):
        return jnp.array([x[1], -10 - 1e6 * jnp.minimum(x[0], 0)])

    run = jc.simulate(
        jc.Loop(jc.plants.FromFunction(bouncing, {}, [1, 0]), jc.OpenLoop(), 0, 0.01), 3.0
    )
    energy = 10 * run.x[:, 0] + run.x[:, 1] ** 2 / 2 + 5e5 * np.minimum(run.x[:, 0], 0) ** 2
    assert_allclose(energy, 10, rtol=3e-3)


def test_named_substeps_are_taken_as_they_are():
    loop = jc.Loop(Linear([[-50.0]], [[0]], [1]), jc.OpenLoop(), 0, 0.1, solver=diffrax.Euler())
    ends = [jc.simulate(jc.replace(loop, {"substeps": n}), 0.1).x[-1, 0] for n in (None, 4)]
    assert_allclose(ends, [-4, (1 - 5 / 4) ** 4])


def test_a_solver_that_cannot_start_afresh_is_refused():
    with pytest.raises(ValueError, match="starts afresh in each sample"):
        jc.simulate(held(diffrax.LeapfrogMidpoint(), 0.1), 1.0)
