import diffrax
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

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
