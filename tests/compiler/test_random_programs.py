"""Random steps, printed as C, against `lax.scan`. `JAXCTRL_PROGRAMS=500` draws more of them."""

import os
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import linalg, special
from numpy.testing import assert_allclose

from jaxctrl.compiler import scan

PROGRAMS = int(os.environ.get("JAXCTRL_PROGRAMS", 16))
LENGTH = 5

pytestmark = pytest.mark.slow


def square(v, w):
    return jnp.outer(jnp.tanh(v), jnp.cos(w)) / len(v) + jnp.roll(jnp.eye(len(v)), 1, 0)


def definite(v, w):
    return square(v, w) @ square(v, w).T + jnp.eye(len(v))


def shrunk(v, _, i):
    v = lax.stop_gradient(jnp.clip(v, -50, 50))
    return lax.while_loop(lambda x: abs(x).max() > 0.4, lambda x: x.at[i].mul(0.9) / 2, v)


def key(i):
    return jax.random.split(jax.random.fold_in(jax.random.key(3), i))[1]


def noise(v, _, i):
    bits = jax.random.bits(key(i), v.shape, jnp.uint8) + jax.random.randint(key(i), (), -3, 9)
    return v * jax.random.normal(key(i), v.shape) + jax.random.uniform(key(i)) + bits / 99


def bits(v, w, i):
    a, b = (9 * v).astype(jnp.int32), (3 * w).astype(jnp.int32)
    small = (a.astype(jnp.int8) * 77 + b.astype(jnp.uint16) ** 3).astype(jnp.int32)
    mixed = lax.div(a, b) ^ lax.rem(a, b) ^ (a << i) ^ (a >> b) ^ lax.shift_right_logical(a, b)
    return v + (mixed + small + abs(a) * jnp.sign(b)) % 7


# Each takes two vectors of one length, and an index that may lie far outside them.
OPERATIONS = [
    lambda v, w, i: v * w - v / (2 + w**2),
    lambda v, w, i: jnp.sin(3 * v) + jnp.cos(w) * jnp.exp(-(v**2)),
    lambda v, w, i: jnp.log1p(v**2) + jnp.expm1(w / 9) + jnp.log(1 + abs(w)),
    lambda v, w, i: jax.nn.softplus(v) * jax.nn.sigmoid(w) + jax.nn.gelu(v, False),
    lambda v, w, i: jnp.arctan2(v, 2 + w) + jnp.sqrt(1 + w**2) ** jnp.tanh(v) + special.erf(w),
    lambda v, w, i: jnp.maximum(v, w) + jnp.clip(v, -0.3, 0.6) + jnp.minimum(0.1, w),
    lambda v, w, i: jnp.floor(3 * v) + jnp.round(w) * jnp.sign(v) + v % 0.7 + jnp.ceil(w),
    lambda v, w, i: jnp.where((v > w) | ~jnp.isfinite(w), v, jnp.nan_to_num(w, 0, 1, 2, 3)),
    lambda v, w, i: v * (np.arange(len(v)) % 3 - 1.0) + 0 * w,
    lambda v, w, i: np.eye(len(v), k=1) @ v + np.triu(np.ones((len(v), len(v)))) @ w / len(v),
    lambda v, w, i: v.sum() / 9 + w.max() * v - jnp.tanh(w).prod() + w.min() + (v > 0).all(),
    lambda v, w, i: jnp.cumsum(v) / 9 + lax.cummax(w, reverse=True) + jnp.cumprod(jnp.cos(v)),
    lambda v, w, i: jax.nn.softmax(v) + w[jnp.argmax(v)] - v[jnp.argmin(w)],
    lambda v, w, i: jnp.sort(v) + w[jnp.argsort(v, descending=True)] + lax.top_k(w, 2)[0][1],
    lambda v, w, i: jnp.concatenate([v[:0:-1], w[:1]]) + jnp.roll(w, i),
    lambda v, w, i: lax.pad(v, w[0], [(-1, 2, 1)])[: len(v)] + jnp.tile(w, 3)[::3],
    lambda v, w, i: jnp.stack([v, w], 1).reshape(2, -1).T[:, 1] + jnp.split(jnp.r_[v, w], 2)[1],
    lambda v, w, i: v[i] + jnp.take(w, i + jnp.arange(len(v)), fill_value=0.5),
    lambda v, w, i: v.at[i].set(w[0]) + w.at[jnp.array([i, 1, 1])].add(v[:3]) * v,
    lambda v, w, i: v.at[i].max(w[1], mode="clip") + w.at[i].min(v[2]),
    lambda v, w, i: lax.dynamic_update_slice(v, lax.dynamic_slice(w, (i,), (2,)), (-i,)) + v,
    lambda v, w, i: jax.vmap(lambda row, j: row[j])(square(v, w), i + jnp.arange(len(v))),
    lambda v, w, i: square(v, w).at[i].add(v).T @ w + v @ square(w, v),
    lambda v, w, i: jnp.einsum("ij,kj,k->i", square(v, w), square(w, v), v) + square(v, v).sum(0),
    lambda v, w, i: jnp.polyval(w[:3], jnp.tanh(v)) + jnp.interp(v, np.arange(len(w)) - 2.0, w),
    lambda v, w, i: lax.cond(v[0] > w[0], lambda: v, lambda: jnp.sin(w).at[i].set(v[1])),
    lambda v, w, i: lax.switch(i, [jnp.cos, jnp.negative, lambda x: x * w], v),
    lambda v, w, i: lax.scan(lambda c, x: (jnp.sin(c + x), c), v[0], w, reverse=True)[1],
    lambda v, w, i: lax.fori_loop(0, 3, lambda j, x: (x[1], x[0].at[j].add(x[1][i])), (v, w))[1],
    lambda v, w, i: jax.checkpoint(lambda x: jnp.tanh(x) * w)(v),
    lambda v, w, i: v + shrunk(v, w, i),
    lambda v, w, i: w * v + jax.vmap(partial(shrunk, i=0), (0, None))(v[:, None], None)[:, 0],
    noise,
    bits,
]
# The libraries behind XLA and we need not agree on what becomes of a NaN.
ON_FINITE_NUMBERS = [
    lambda v, w, i: jnp.convolve(v, w[:3], "same"),
    lambda v, w, i: jnp.linalg.solve(square(v, w), w),
    lambda v, w, i: jnp.linalg.inv(square(v, w))[1] + jnp.linalg.slogdet(square(w, v))[1],
    lambda v, w, i: linalg.cho_solve(linalg.cho_factor(definite(v, w)), w),
    lambda v, w, i: lax.linalg.triangular_solve(definite(v, w), square(w, v), lower=False)[0],
    lambda v, w, i: jnp.add(*jnp.linalg.qr(jnp.stack([square(v, w), definite(w, v)])))[1, 0],
]


def program(seed, operations):
    """A function of a scanner, a gain and a start, and the length of its vectors."""
    rng = np.random.default_rng(seed)
    size, every = rng.choice([3, 5, 13, 20]), rng.choice([1, 2])
    # Each operation comes first in some program.
    chosen = [seed % len(operations), *rng.integers(len(operations), size=3)]
    wiring = rng.integers(100, size=(len(chosen), 3))
    table = rng.normal(size=(17, size))

    def function(scanner, gain, start):
        def step(carry, k):
            x, memory, count = carry
            pool = [x, gain * jnp.asarray(table)[k], memory[count % 20]]
            for number, (a, b, c) in zip(chosen, wiring, strict=True):
                index = [k - 2, count * 5 - 9, (pool[-1][0] * 1e3**2).astype(jnp.int32) // 99999]
                v, w = pool[-1 - a % 2], pool[b % len(pool)] + 0.1 * jnp.asarray(table)[a % 17]
                pool.append(operations[number](v, w, index[c % 3]).astype(x.dtype))
            new = jnp.arcsinh(gain * sum(pool[3:]))
            return (new, memory.at[count].add(x), count + 1 + (new[0] > 0)), pool[-1]

        start = start, jnp.asarray(table), jnp.int32(0)
        (x, memory, _), rows = scanner(step, start, LENGTH, range(0, LENGTH, every))
        return jnp.concatenate([x, memory[:9].sum(0), rows.ravel()])

    return function, size


def plain(step, carry, length, saved):
    carry, rows = lax.scan(step, carry, jnp.arange(length, dtype=jnp.int32))
    return carry, rows[:: saved.step]


def total(f):
    return lambda *point: jnp.sin(f(*point)).sum()


def spread(array, count):
    return array * jnp.linspace(0.5, 1.5, count).reshape(-1, *[1] * array.ndim)


def over_starts(f, count):
    return lambda gain, start: jax.vmap(f, (None, 0))(gain, spread(start, count))


def over_gains(f, count):
    return lambda gain, start: jax.vmap(f, (0, None))(spread(gain, count), start)


BATCHINGS = [
    lambda f: f,
    lambda f: over_starts(f, 3),
    lambda f: over_gains(f, 37),
    lambda f: over_gains(over_starts(f, 3), 4),
]
DERIVATIVES = [
    lambda f: jax.grad(total(f), (0, 1)),
    lambda f: jax.jacfwd(f, (0, 1)),
    lambda f: over_starts(jax.value_and_grad(total(f), (0, 1)), 9),
    lambda f: jax.grad(total(over_gains(f, 5)), (0, 1)),
    lambda f: jax.hessian(total(f)),
]


def compare(function, transform, starts, tolerance):
    gain, starts = jnp.array(0.7), jnp.asarray(starts)
    lowered = jax.jit(transform(partial(function, scan))).lower(gain, starts[0])
    assert "@jaxctrl" in lowered.as_text()
    assert "stablehlo.while" not in lowered.as_text()
    both = lowered.compile(), jax.jit(transform(partial(function, plain)))
    for start in starts:
        for got, right in zip(*(jax.tree.leaves(f(gain, start)) for f in both), strict=True):
            assert got.dtype == right.dtype
            scale = np.abs(np.asarray(right)[np.isfinite(right)]).max(initial=1)
            assert_allclose(got, right, rtol=tolerance, atol=tolerance * scale)


@pytest.mark.parametrize("seed", range(PROGRAMS * 3 // 2))
def test_values_with_nan_and_infinities(seed):
    is_wide = seed % 3 > 0
    with jax.enable_x64(is_wide):
        function, size = program(seed, OPERATIONS)
        start = np.random.default_rng(seed).normal(size=(4, size))
        start[1:, seed % size] = np.nan, np.inf, -np.inf
        compare(function, BATCHINGS[seed % 4], start, 1e-9 if is_wide else 2e-3)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_derivatives(seed):
    is_wide = seed % 4 > 0
    with jax.enable_x64(is_wide):
        function, size = program(seed, ON_FINITE_NUMBERS + OPERATIONS)
        start = np.random.default_rng(seed).normal(size=(1, size))
        compare(function, DERIVATIVES[seed % 5], start, 1e-8 if is_wide else 5e-3)
