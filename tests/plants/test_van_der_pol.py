import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from parts import Feedforward
from scipy.integrate import solve_ivp

import jaxctrl as jc


def field(t, x, u, p):
    q, dq = x
    return jnp.array([dq, (-p["k"] * q + 2 * (0.64 - q**2) * dq - 0.1 * dq + u[0]) / 1.5])


def test_the_class_and_a_function_match_scipy():
    def rate(t, x):
        return [x[1], (-150 * x[0] + 2 * (0.64 - x[0] ** 2) * x[1] - 0.1 * x[1] + 7) / 1.5]

    exact = solve_ivp(
        rate, (0, 2), [0, 2], "DOP853", np.arange(2001) / 1000, rtol=1e-12, atol=1e-12
    )
    own = jc.replace(jc.plants.FromFunction(field, {"k": 1}, x0=(0, 2)), {"k": 150})
    for plant in (jc.plants.VanDerPol(x0=(0, 2)), own):
        assert_allclose(
            jc.simulate(jc.Loop(plant, Feedforward(), 7, 1e-3), 2.0).x, exact.y.T, atol=1e-7
        )


def test_f_g_and_inverse_dynamics_agree():
    plant, x = jc.plants.VanDerPol(), jnp.array([0.3, -2.0])
    force = plant.inverse_dynamics(0.3, -2.0, 5.0)
    assert_allclose(force, 7.5 + 45 + 4 * (0.64 - 0.09) - 0.2)
    assert_allclose(plant.f(x) + plant.g(x) @ force, 5)
