"""A cost that is added up inside the loop equals the same cost on the stored run."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxctrl as jc
from jaxctrl.compiler.staging import Staged
from parts import Feedforward, Masses, Proportional, integrator

FOLDED = {
    "mean": lambda run: jnp.mean(run.error[200:] ** 2),
    "per channel": lambda run: jnp.sqrt(jnp.mean(run.error**2, axis=0)),
    "one channel": lambda run: jnp.abs(run.error[100:900:7, 1]).max(),
    "weighted": lambda run: jnp.sum(run.t[:, None] * jnp.abs(run.error)),
    "late weights": lambda run: jnp.sum(run.t[50:] ** 2 * run.x[50:, 0]),
    "differences": lambda run: jnp.mean(jnp.diff(run.u[10:], axis=0) ** 2),
    "second differences": lambda run: jnp.abs(jnp.diff(run.error[::3], n=2, axis=0)).sum(),
    "quadratic form": lambda run: ((run.error @ np.array([[2.0, 1], [1, 3]])) * run.error).sum(),
    "scaled": lambda run: (run.u * jnp.array([1.0, 3.0]) + run.error).min(),
    "norms": lambda run: jnp.linalg.norm(run.error, axis=1).mean(),
    "settling": lambda run: jnp.max(jnp.where(abs(run.error[:, 0]) > 0.05, run.t, 0)),
    "counting": lambda run: (abs(run.error) > 0.05).sum(),
    "all": lambda run: jnp.isfinite(run.error).all(),
    "deep": lambda run: reduce(lambda s, _: (s + run.error**2 / s) / 2, range(40), 1.0).sum(),
    "one row": lambda run: run.error[500, 0] + run.x[3].sum(),
}
STORED = {
    "two passes": lambda run: jnp.std(run.error) + run.error.sum(),
    "far apart": lambda run: (run.x[20:] * run.x[:-20]).sum(),
    "reversed": lambda run: (run.x[::-1, 0] * run.t).sum(),
    "rows too": lambda run: run.error[::100] / run.u.max(),
    "across time": lambda run: (run.error.T @ run.error)[0] + run.t @ run.u,
    "last row": lambda run: run.error[-1],
    "one row against several": lambda run: ((run.x[-1:] - np.eye(3, 4)) ** 2).sum(1).min(),
    "one row against time": lambda run: (run.y[5:6, :1] * jnp.exp(-run.t[:, None])).mean(),
}


def staged(costs, duration):
    loop = jc.Loop(Masses(), jc.ComputedTorque(Masses(), 3), jc.Sine([1, 0.5], [2, 3]), 1e-3)

    def function(_, gain):
        run = jc.simulate(jc.replace(loop, {"controller.Lambda": gain}), duration)
        return {name: cost(run) for name, cost in costs.items()}

    return function, Staged(function, None, 3.0)


@pytest.mark.parametrize("costs", [FOLDED, STORED])
def test_folding_changes_no_result(costs):
    function, program = staged(costs, 1.0)
    gains = np.array([3.0, 8.0, 5000.0])  # The last one diverges.
    results = program.batched(3)(gains)
    expected = jax.vmap(function, (None, 0))(None, gains)
    assert np.isnan(results["mean" if costs is FOLDED else "two passes"][2])
    for name in costs:
        assert_allclose(results[name][:2], expected[name][:2], rtol=1e-9, err_msg=name)
        assert_allclose(np.isfinite(results[name][2]), np.isfinite(expected[name][2]), err_msg=name)
    for name in {"settling", "counting", "all"} & set(costs):
        assert results[name][2] == expected[name][2]


def test_folded_costs_store_nothing():
    assert staged(FOLDED, 100.0)[1].bytes_per_case < 20_000


def test_two_runs_in_one_cost():
    loop = jc.Loop(integrator(), Proportional(2.0), 1.0, 0.01)

    def cost(loop):
        first = jc.simulate(loop, 1.0)
        second = jc.simulate(jc.replace(loop, {"reference": first.u.mean()}), 1.0)
        return (first.error**2).sum() + (second.error * first.x).sum() + second.u.max()

    assert_allclose(jc.sweep(cost, loop, {"controller.gain": [2.0]})[0], cost(loop), rtol=1e-12)


def test_a_cost_may_print():
    seen = []

    def cost(loop):
        total = jc.simulate(loop, 1.0).u.sum()
        jax.debug.callback(seen.append, total)
        return total

    result = jc.sweep(cost, jc.Loop(integrator(), Feedforward(), 0, 0.1), {"reference": [1, 2]})
    assert_allclose([result, sorted(seen)], [[11, 22]] * 2)


def test_a_million_terms_keep_their_digits_in_float32(float32):
    loop = jc.Loop(integrator(), Feedforward(), 0.1, 1e-3)
    mean = jc.sweep(
        lambda loop: jc.simulate(loop, 1000.0).u.mean(), loop, {"reference": [0.1, 0.3]}
    )
    assert_allclose(mean, [0.1, 0.3], rtol=1e-6)
