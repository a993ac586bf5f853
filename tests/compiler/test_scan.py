"""`scan` against `lax.scan`, under every transformation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

from jaxctrl.compiler import derivatives, scan

RNG = np.random.default_rng(0)
MATRIX = RNG.normal(size=(3, 3))
TABLE = RNG.normal(size=(3000, 3))
WIDE = RNG.normal(size=(40, 3))
HUGE = RNG.normal(size=(2000, 3))


def system(x):
    return MATRIX + jnp.outer(x, jnp.sin(x)) + jnp.diag(jnp.array([0.0, 2.0, 3.0]))


def positive(x):
    return system(x) @ system(x).T + jnp.eye(3)


@jax.custom_vjp
def reverse_only(x):
    return jnp.sin(x)


reverse_only.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (g * jnp.cos(x),))

BODIES = {
    "solve": lambda x, k: jnp.linalg.solve(system(x), x),
    "inverse": lambda x, k: jnp.linalg.inv(system(x))[1] + jnp.linalg.slogdet(system(x))[1],
    "cholesky": lambda x, k: jax.scipy.linalg.solve(positive(x), x, assume_a="pos"),
    "triangular": lambda x, k: lax.linalg.triangular_solve(positive(x), system(x), lower=False)[0],
    "products": lambda x, k: jnp.einsum("ij,jk,k->i", system(x), MATRIX, x) + jnp.cross(x, x**2),
    "moves": lambda x, k: jnp.pad(jnp.roll(x, 1)[::-2], (1, 0)) + jnp.tile(x, 2).reshape(3, 2).T[1],
    "set": lambda x, k: x.at[k % 5].set(x[0] ** 2).at[np.array([0, 2, 0])].add(x),
    "take": lambda x, k: jnp.take(x, jnp.array([k % 4, 1, 0]), fill_value=2.0) * x[jnp.argmax(x)],
    "windows": lambda x, k: lax.dynamic_update_slice(
        system(x),
        lax.dynamic_slice(system(x), (k % 3, np.int32(1)), (2, 2)).T,
        (np.int32(0), k % 4),
    ).sum(0),
    "table": lambda x, k: (
        x * jnp.asarray(TABLE)[(abs(x[0]) * 100).astype(int)] + jnp.asarray(TABLE)[k]
    ),
    "wide": lambda x, k: jnp.exp(-((x - WIDE) ** 2).sum(1)) @ WIDE,
    "huge": lambda x, k: jnp.tanh(HUGE @ x) @ HUGE / 2000,
    "branch": lambda x, k: lax.cond(x[0] > 0, jnp.sin, jax.nn.softplus, x) + jax.nn.relu(x),
    "nested": lambda x, k: lax.fori_loop(
        0, 3, lambda _, y: jnp.cos(y), jax.checkpoint(jnp.tanh)(x)
    ),
    "library": lambda x, k: jnp.sort(x) + jnp.cumsum(x) + jnp.fft.fft(x).real,
    "random": lambda x, k: x * jax.random.normal(jax.random.fold_in(jax.random.key(1), k), (3,)),
}


def test_a_function_applied_at_an_index():
    assert_same(lambda f: f, lambda x, k: x.at[k % 3].apply(jnp.cos), 0.3, START)


@pytest.mark.parametrize("transform", [jax.grad, jax.jacfwd, jax.hessian])
def test_a_state_that_no_parameter_moves_is_not_differentiated(transform):
    def total(scanner, gain):
        def step(state, _):
            x, clock = state
            whole = lax.while_loop(lambda n: n < clock, lambda n: n + 1, 0.0)
            return (gain * jnp.sin(x) + jnp.sqrt(clock) + whole, clock + 0.3), x

        return scanner(step, (jnp.ones(()), jnp.zeros(())), 9, range(9))[1].sum()

    assert_allclose(*(transform(total, 1)(scanner, 0.7) for scanner in (ours, theirs)))


def test_an_empty_batch():
    assert jax.vmap(run(ours, BODIES["solve"]), (0, None))(np.zeros(0), START).shape == (0,)


def ours(step, carry, length, saved):
    return scan(step, carry, length, saved)


def theirs(step, carry, length, saved):
    carry, rows = lax.scan(step, carry, jnp.arange(length, dtype=jnp.int32))
    return carry, rows[saved.start :: saved.step]


def run(scanner, body, length=12, saved=None):
    def function(gain, start):
        def step(x, k):
            return 0.8 * x + gain * jnp.tanh(body(x, k)), gain * x**2

        carry, rows = scanner(step, start, length, saved or range(length))
        return carry.sum() + (jnp.arange(len(rows)) @ rows).sum()

    return function


def assert_same(transform, body, *arguments, **options):
    results = [jax.jit(transform(run(s, body, **options)))(*arguments) for s in (ours, theirs)]
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-9, atol=1e-11), *results)


START = np.array([0.3, -0.7, 0.5])
STARTS = RNG.normal(size=(5, 3))


def value_and_gradients(function):
    return jax.value_and_grad(function, (0, 1))


@pytest.mark.parametrize("name", BODIES)
def test_values_and_gradients_alone_and_in_lanes(name):
    def both(function):
        alone = value_and_gradients(function)
        return lambda gain, starts: (
            alone(gain, starts[0]),
            jax.vmap(alone, (None, 0))(gain, starts),
        )

    assert_same(both, BODIES[name], 0.3, STARTS)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.jacfwd(f, (0, 1)),
        lambda f: jax.hessian(f, 1),
        lambda f: jax.jacrev(jax.jacrev(f, 1), 1),
        lambda f: jax.jacrev(jax.jacfwd(f)),
        lambda f: jax.grad(lambda g, x: jax.vmap(f, (None, 0))(g, x * STARTS).sum(), (0, 1)),
        lambda f: (
            lambda g, x: jax.vmap(jax.vmap(f, (0, None)), (None, 0))(
                g * jnp.linspace(0, 1, 67), x * STARTS
            )
        ),
        lambda f: jax.grad(jax.checkpoint(f)),
    ],
)
def test_transformations_compose(transform):
    assert_same(transform, lambda x, k: jnp.sin(x[::-1] + k), 0.3, START, saved=range(1, 12, 3))


@pytest.mark.parametrize("saved", [range(1000), range(0, 1000, 7), range(299, 1000, 300)])
def test_checkpointed_pieces_give_the_same_derivatives(monkeypatch, saved):
    monkeypatch.setattr(derivatives, "_STORED_BYTES", 1)

    def both(function):
        return lambda *point: (value_and_gradients(function)(*point), jax.jacfwd(function)(*point))

    assert_same(both, lambda x, k: jnp.sin(x + k), 0.1, START, length=1000, saved=saved)


def test_a_function_with_only_a_reverse_rule():
    assert_same(value_and_gradients, lambda x, k: reverse_only(x), 0.3, START)


def test_a_table_that_is_read_and_written():
    def function(scanner):
        def cost(table, inputs):
            def step(carry, k):
                memory, x = carry
                x = jnp.sin(x + table[7 * k] + memory[k // 2] + inputs[jnp.array([k, 0])].sum())
                return (memory.at[k].add(x), x), x

            (memory, _), rows = scanner(step, (table, jnp.zeros(3)), 30, range(30))
            return (rows**2).sum() + memory[:20].sum()

        gradient = jax.value_and_grad(cost, (0, 1))
        return jax.jit(jax.vmap(gradient, (None, 0)))(TABLE, np.linspace(0, 1, 90).reshape(3, 30))

    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-10), function(ours), function(theirs))


def test_prints_and_eager_debugging_work(capfd):
    def step(x, k):
        jax.debug.print("step {}", k)
        return x + 1, x

    assert scan(step, 0.0, 3, range(0, 3, 2))[1].tolist() == [0, 2]
    jax.effects_barrier()
    assert "step 2" in capfd.readouterr().out
    with jax.disable_jit():
        assert scan(lambda x, k: (x + (1 if k > 0 else 5), x), 0.0, 3)[0] == 7


def test_what_cannot_be_printed_or_is_not_for_the_cpu_is_a_real_scan():
    def text(name, platform="cpu"):
        traced = jax.jit(jax.vmap(jax.grad(run(ours, BODIES[name])), (None, 0))).trace(0.3, STARTS)
        return traced.lower(lowering_platforms=(platform,)).as_text()

    for name in set(BODIES) - {"library"}:
        assert "stablehlo.while" not in text(name), name
    assert "@jaxctrl" not in text("library")
    assert "@jaxctrl" not in text("solve", "cuda")
