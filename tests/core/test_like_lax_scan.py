"""Whatever works in a `lax.scan` works in a loop, and gives the same result."""

import subprocess
import sys

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import pytest
from jax import lax
from numpy.testing import assert_allclose

import jaxctrl as jc
from parts import integrator


@jax.custom_vjp
def clipped_slope(x):
    return jnp.tanh(x)


clipped_slope.defvjp(lambda x: (jnp.tanh(x), x), lambda x, g: (g * jnp.exp(-(x**2)),))


def rooted(gain, state, e):
    solver = optimistix.Newton(1e-12, 1e-12)
    return optimistix.root_find(lambda u, e: jnp.sinh(u) - gain * e, solver, e, e).value, state


def predicting(gain, state, e):
    term = diffrax.ODETerm(lambda t, x, rate: -rate * x**3)
    return diffrax.diffeqsolve(term, diffrax.Euler(), 0, 0.3, 0.1, e, args=gain).ys[0], state


def counting_down(gain, clock, e):
    start = lax.stop_gradient(3 + e[0])

    def fraction():  # It would never end at the clock's start.
        return lax.while_loop(lambda v: v > clock[0], lambda v: v - clock[0], start)

    return gain * e * lax.cond(clock[0] > 0, fraction, lambda: 1.0), clock + 0.21


def on_the_host(gain, count, e):
    shape = jax.ShapeDtypeStruct(count.shape, count.dtype)
    return gain * e * jax.pure_callback(np.cos, shape, count)[0], count + 1


def windowed(gain, recent, e):
    recent = jnp.append(recent[1:], e)
    return gain * jnp.nanmean(recent)[None], recent


def delayed(gain, line, e):
    return gain * (line[0] + line[-3] + e), jnp.append(line[1:], e)


def rolling_out(gain, state, e):
    inner = jc.Loop(jc.plants.Duffing(x0=jnp.append(e, 0)), jc.PID(gain), 0, 0.1, solver=jc.RK4())
    return jc.simulate(inner, 0.3).x[-1, :1], state


# Each is a law of (gain, state, error), its first state, and whether it runs as C.
LAWS = {
    "error_if": (lambda k, s, e: (eqx.error_if(k * e, e[0] > 9, "too far"), s), [0.0], False),
    "optimistix": (rooted, [0.0], False),
    "diffrax": (predicting, [0.0], False),
    "callback": (on_the_host, [0.0], False),
    "fft": (lambda k, s, e: (k * e + jnp.fft.fft(s).real[1:2], s + e), [0.0, 1, 2], False),
    "shared clock": (counting_down, [0.0], True),
    "custom_vjp": (lambda k, s, e: (clipped_slope(k * e), s), [0.0], True),
    "unread NaN": (lambda k, s, e: (k * e, s + jnp.linalg.norm(1 - e)), [0.0], True),
    "placeholders": (windowed, [np.nan] * 30, True),
    "delay line": (delayed, list(np.linspace(0, 0.1, 40)), True),
    "a run inside": (rolling_out, [0.0], True),
}
TRANSFORMS = {
    "vmap": lambda f: lambda k: jax.vmap(f)(k * jnp.linspace(0.5, 1, 21)),
    "vmap of grad": lambda f: lambda k: jax.vmap(jax.grad(f))(k * jnp.linspace(0.5, 1, 5)),
    "second derivative": jax.hessian,
}


class Own(jc.Controller):
    gain: float
    name: str = eqx.field(static=True)

    def init(self, sample):
        return jnp.array(LAWS[self.name][1])

    def step(self, state, sample):
        return LAWS[self.name][0](self.gain, state, 1 - sample.y)


def own_loop(name, gain=1.5):
    return jc.Loop(integrator(), Own(gain, name), 1, 0.1)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", LAWS)
def test_the_same_result_under_each_transform(name, transform):
    law, start, _ = LAWS[name]
    if transform == "second derivative" and name in ("diffrax", "unread NaN"):
        differentiate = {"diffrax": jax.grad, "unread NaN": lambda f: jax.jacfwd(jax.jacfwd(f))}[
            name
        ]
    else:
        differentiate = TRANSFORMS[transform]

    def ours(gain):
        return (jc.simulate(own_loop(name, gain), 1.5).error ** 2).sum()

    def plain(gain):
        def step(carry, _):
            u, state = law(gain, carry[1], 1 - carry[0])
            return (carry[0] + 0.1 * u, state), 1 - carry[0]

        return (lax.scan(step, (jnp.zeros(1), jnp.array(start)), length=16)[1] ** 2).sum()

    got, expected = (jax.jit(differentiate(f))(1.5) for f in (ours, plain))
    assert_allclose(got, expected, rtol=1e-9, equal_nan=False)


@pytest.mark.parametrize("name", LAWS)
def test_explain_says_which_way_and_names_the_line(name):
    explanation = jc.explain(own_loop(name))
    assert explanation.is_native == LAWS[name][2]
    assert ("native C" if explanation.is_native else "test_like_lax_scan.py:") in explanation


def test_explain_quotes_the_line_and_finds_a_print():
    assert "jnp.fft.fft(s)" in jc.explain(own_loop("fft"))

    def printing(t, x, u, p):
        jax.debug.print("{}", x)
        return u

    loop = jc.Loop(jc.plants.FromFunction(printing, {}, 0), jc.PID(1), 1, 0.1)
    assert 'jax.debug.print("{}", x)' in jc.explain(loop)


def test_native_false_is_a_plain_scan_with_the_same_results(loop):
    def cost(mass, native):
        changed = jc.replace(loop, {"plant.m": mass, "sensor": [jc.Delay(20), jc.Noise(1e-3)]})
        run = jc.simulate(changed, 0.2, key=jax.random.key(1), save_every=7, native=native)
        return jc.metrics.rms(run)

    both = jax.jit(jax.value_and_grad(cost), static_argnums=1)
    assert_allclose(both(1.4, False), both(1.4, True), rtol=1e-9)
    assert "@jaxctrl" not in both.lower(1.4, False).as_text()


def test_no_tracer_leaks(loop):
    def cost(mass):
        return jc.metrics.rms(jc.simulate(jc.replace(loop, {"plant.m": mass}), 0.011))

    with jax.checking_leaks():
        slopes = jax.vmap(jax.grad(cost))(jnp.array([1.4, 1.5]))
        swept = jc.sweep(lambda loop: cost(loop.plant.m), loop, {"plant.m": [1.4, 1.5]})
    assert_allclose(np.diff(swept) / 0.1, slopes.mean(), rtol=0.05)


def test_a_numpy_array_that_changes_later_changes_nothing(loop):
    values, weights = np.ones(4096), np.array([1.0, 2.0])
    samples = jc.Samples(values, 0.1)
    values[:] = 5
    assert samples(0.0) == 1

    def cost(loop):
        return jnp.sum(weights * jc.simulate(loop, 0.01).x[-1])

    for first in (1, 7, 1):
        weights[0] = first
        assert_allclose(jc.sweep(cost, loop, {"plant.m": [1.5] * first})[0], cost(loop))


ON_A_MESH = """
import jax, jax.numpy as jnp, numpy as np, jaxctrl as jc
jax.config.update("jax_num_cpu_devices", 2)
loop = jc.Loop(jc.plants.Duffing(), jc.PID(5, 1, 1), jc.Sine(1, 2), 0.01, sensor=[jc.Delay(15)])
run = lambda k, native: jc.simulate(jc.replace(loop, {"controller.Kp": k}), 1.0, native=native)
cost = lambda k, native=True: jc.metrics.rms(run(k, native))
gains = np.linspace(1, 2, 8, dtype=np.float32)
both = jax.vmap(jax.value_and_grad(cost))
expected = both(gains)
for kind in jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto:
    with jax.set_mesh(jax.make_mesh((2,), ("cases",), (kind,))):
        spread = jax.device_put(gains, jax.P("cases"))
        np.testing.assert_allclose(jax.vmap(cost)(spread), expected[0], rtol=1e-5)
        plain = jax.vmap(lambda k: cost(k, False))
        np.testing.assert_allclose(plain(spread), expected[0], rtol=1e-4)
        if jax.__version_info__ < (0, 11):  # The gradient fails there, in the rule for `select`.
            continue
        np.testing.assert_allclose(jax.jit(both)(spread), expected, rtol=1e-4)
        total = jax.grad(lambda k: jax.vmap(cost)(k).sum())
        np.testing.assert_allclose(total(spread), expected[1], rtol=1e-4)
"""


@pytest.mark.slow
def test_vmap_under_a_mesh():
    subprocess.run([sys.executable, "-c", ON_A_MESH], check=True)
