"""Model-reference adaptive control and concurrent learning, on wing rock."""

import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from scipy import linalg

import jaxctrl as jc

TRUE = np.array([0.8, 0.2314, 0.6918, -0.6245, 0.0095, 0.0214])
K = np.array([[4.0, 4.0]])


def features(x):
    roll, rate = x
    return jnp.array([1, roll, rate, abs(roll) * rate, abs(rate) * rate, roll**3])


def wing_rock(law, weights=TRUE, **options):
    def dynamics(t, x, u, p):
        return jnp.array([x[1], u[0] + p["weights"] @ features(x)])

    plant = jc.plants.FromFunction(dynamics, {"weights": weights}, [1.2, 1])
    controller = jc.MRAC(jc.plants.Linear([[0, 1], [0, 0]], [0, 1]), features, K, law)
    reference = jc.Step(2, at=5) - jc.Step(4, at=10) + jc.Step(2, at=15)
    return jc.Loop(plant, controller, reference, 2e-3, **options)


def test_a_nominal_plant_follows_the_model_exactly_even_at_a_limit():
    loop = wing_rock(jc.GradientLaw(10), 0 * TRUE)
    run = jc.simulate(loop, 20.0, record=["model", "weights"])
    assert_allclose(run.signals["model"], run.x, atol=1e-10)
    assert abs(run.error[4900, 0]) < 2e-3
    limited = jc.replace(loop, {"actuator": [jc.Saturation(-1, 1)]})
    # The model hears of a cut one sample late.
    assert abs(jc.simulate(limited, 20.0, record="weights").signals["weights"]).max() < 0.05


def test_the_lyapunov_function_falls_as_the_theory_says():
    run = jc.simulate_continuous(wing_rock(jc.GradientLaw(10)), 4.0, record=["model", "weights"])
    P = linalg.solve_continuous_lyapunov(np.array([[0, -4], [1, -4]]), -np.eye(2))
    e = run.x - run.signals["model"]
    V = ((e @ P) * e).sum(1) + ((run.signals["weights"][..., 0] - TRUE) ** 2).sum(1) / 10
    assert_allclose(V[0] - V[-1], np.trapezoid((e**2).sum(1), run.t), rtol=1e-4)


def test_stored_data_and_least_squares_find_the_weights_that_the_gradient_law_misses():
    def miss(law):
        run = jc.simulate(wing_rock(law), 60.0, record="weights")
        return abs(run.signals["weights"][-1, :, 0] - TRUE).max()

    assert max(miss(jc.ConcurrentLaw(10)), miss(jc.CompositeLaw(10, 1e3))) < 0.01
    assert miss(jc.GradientLaw(10)) > 0.1


def test_the_delay_margin_agrees_with_a_sweep_of_the_dead_time():
    loop = jc.replace(wing_rock(jc.GradientLaw(10), actuator=[jc.DeadTime(0)]), {"reference": 0})
    settled = jc.simulate(loop, 100.0)
    margin = jc.linearise(loop, after=settled).margins().delay

    def growth(loop):
        nudged = jc.replace(loop, {"reference": 1e-6})
        rate = abs(jc.simulate(nudged, 100.0, after=settled).x[:, 1])
        return rate[-10000:].max() / rate[-20000:-10000].max()

    below, above = jc.sweep(growth, loop, {"actuator.0.seconds": margin * np.array([0.99, 1.01])})
    assert below < 1 < above
