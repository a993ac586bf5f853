"""Our own exp, sin and their kin, in units of the last place."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from jaxctrl.compiler import scan

RNG = np.random.default_rng(0)
SIZES = np.r_[RNG.uniform(0, 4, 4000), RNG.uniform(0, 700, 1000), 10 ** RNG.uniform(-30, 2, 2000)]
SIGNED = np.r_[SIZES, -SIZES]
# Next to a multiple of π/2 the result is all rounding, unless the reduction is exact.
ANGLES = np.r_[SIGNED, 10 ** RNG.uniform(2, 300, 1000), np.pi / 2 * RNG.integers(1, 10**6, 5000)]
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -1, 1, -2, 710, -800, 1e308, -1e308, 709.7])
FUNCTIONS = {
    "exp": (jnp.exp, np.exp, SIGNED),
    "expm1": (jnp.expm1, np.expm1, SIGNED),
    "tanh": (jnp.tanh, np.tanh, SIGNED),
    "logistic": (jax.lax.logistic, lambda x: 1 / (1 + np.exp(-x)), SIGNED),
    "sin": (jnp.sin, np.sin, ANGLES),
    "cos": (jnp.cos, np.cos, ANGLES),
    "log": (jnp.log, np.log, np.r_[SIZES, 1 + SIZES, 10 ** RNG.uniform(-300, 300, 1000)]),
    "log1p": (jnp.log1p, np.log1p, np.r_[SIZES, -SIZES[SIZES < 1], 1e300]),
}


def printed(function, x, cases):
    def one(x):
        return scan(lambda _, k: (None, function(x[k])), None, len(x))[1]

    return jax.vmap(one)(jnp.resize(x, (cases, -(-len(x) // cases)))).ravel()[: len(x)]


@pytest.mark.parametrize("cases", [1, 64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_three_units_of_the_last_place(name, cases):
    ours, theirs, x = FUNCTIONS[name]
    got = np.asarray(printed(ours, np.r_[SPECIAL, x], cases))
    with np.errstate(all="ignore"):
        exact, special_values = theirs(x.astype(np.longdouble)), theirs(SPECIAL)
    assert (abs(got[len(SPECIAL) :] - exact) / np.spacing(abs(exact).astype(float))).max() < 3
    assert_allclose(got[: len(SPECIAL)], special_values, rtol=1e-15)


@pytest.mark.parametrize("cases", [1, 64])
def test_the_inverse_error_function(cases):
    x = np.r_[RNG.uniform(-1, 1, 4000), 1 - 10 ** RNG.uniform(-15.9, 0, 4000), SPECIAL]
    assert_allclose(printed(jax.lax.erf_inv, x, cases), special.erfinv(x), 2e-14)


def test_a_product_with_zero_keeps_its_nan():
    def function(x):
        vector = jnp.stack([x, jnp.cos(x), 1.0])
        return np.diag([0, 0, 2.0])[2] @ (np.eye(3)[::-1] @ (3 * vector))[::-1]

    assert_array_equal(printed(function, SPECIAL[:4], 1), [np.nan, np.nan, np.nan, 6])
