"""Large sweeps, long gradients and tuning."""

import threading
import time
from contextlib import suppress
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from scipy import optimize

import jaxctrl as jc
from baselines import plain
from jaxctrl.experiments.box import Box
from jaxctrl.studies import arm as two_link
from jaxctrl.studies import oscillator as van_der_pol
from timing import check, compare, timed

from .loops import ARM_GAINS, SLIDING_GAINS, squared_error


def gradient_bytes(loop, duration, gains):
    """The working memory that XLA allocates for the gradient."""
    gradient = jax.grad(
        lambda gains, loop: squared_error(jc.simulate(jc.replace(loop, gains), duration))
    )
    return jax.jit(gradient).lower(gains, loop).compile().memory_analysis().temp_size_in_bytes


def _oscillator_sweep(count):
    loop = van_der_pol.loop(van_der_pol.sliding_mode(jc.plants.VanDerPol()))
    axis = {"controller.Lambda": np.linspace(4.8, 7.2, count)}
    return partial(
        jc.sweep, lambda loop: squared_error(jc.simulate(loop, 10.0)), loop, axis, progress=False
    )


def _watching_memory(function):
    """The seconds that a call takes, and the process's peak resident bytes during it."""
    peak, is_over = [0], threading.Event()

    def watch():
        while not is_over.wait(0.02):
            peak.append(psutil.Process().memory_info().rss)

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    function()
    is_over.set()
    return time.perf_counter() - start, max(peak)


def million():
    print("\nlarge sweeps of the oscillator")
    small = timed(_oscillator_sweep(4096))[2] / 4096
    for count in (100_000, 1_000_000):
        seconds, peak = _watching_memory(_oscillator_sweep(count))
        check(
            f"{count:,} runs in {seconds:.2f} s; throughput over that of 4,096",
            small * count / seconds,
            at_least=0.9,
        )
        check("peak GB of the process", peak / 1e9, at_most=2)
    print("\ngradients of a million steps")
    oscillator = van_der_pol.loop(van_der_pol.sliding_mode(jc.plants.VanDerPol()))
    check("MB, oscillator", gradient_bytes(oscillator, 1000.0, SLIDING_GAINS) / 1e6, at_most=500)
    check(
        "MB, arm",
        gradient_bytes(two_link.loop(two_link.lecture_controller()), 1000.0, ARM_GAINS) / 1e6,
        at_most=500,
    )


def gpu():
    """The sweep beside plain `vmap` on the same card. The plain one keeps only a running sum."""
    if jax.default_backend() == "cpu":
        print("\ngpu: skipped, as JAX finds none")
        return

    def by_hand(gains):
        def step(carry, k):
            state, e = plain.oscillator_sample(gains, k * plain.DT, carry[0])
            return (state, carry[1] + e**2), None

        return jax.lax.scan(step, (plain.OSCILLATOR_START, 0.0), jnp.arange(10001))[0][1] / 10001

    for count in (65_536, 1_000_000):
        grid = (
            jnp.tile(jnp.array([0, 100, 0.1]), (count, 1))
            .at[:, 0]
            .set(np.linspace(4.8, 7.2, count))
        )
        runs = {
            "jaxctrl": _oscillator_sweep(count),
            "plain JAX": partial(jax.jit(jax.vmap(by_hand)), grid),
        }
        times = compare(f"gpu: sweep of {count:,}", runs)
        check("times faster than plain vmap", times["plain JAX"] / times["jaxctrl"], at_least=3)


class _Enough(Exception):
    pass


def tuning():
    """Gains, widths and centres of the arm's network: 128 numbers."""
    changes = {
        "controller.Kv": [30, 30],
        "controller.Lambda": [20, 20],
        "controller.basis.widths": [2] * 4,
    }
    loop = jc.replace(two_link.loop(two_link.lecture_controller()), changes)
    gains = {
        "controller.Kv": (5, 100),
        "controller.Lambda": (2, 50),
        "controller.basis.widths": (0.2, 5),
    }

    def loss(loop):
        run = jc.simulate(loop, 8.0)
        return jc.metrics.rms(run, since=3) ** 2 + 1e-11 * jc.metrics.effort(run)

    _race(loss, loop, gains | {"controller.basis.centres": (-2, 2)})


def _race(loss, loop, bounds):
    start = time.perf_counter()
    tuned = jc.tune(loss, loop, bounds, progress=False)
    ours, box = time.perf_counter() - start, Box.around(loop, bounds)
    print(
        f"\ntuning {len(box.origin)} numbers: {tuned.history[0]:.4g} to {tuned.cost:.4g} "
        f"in {ours:.1f} s, compilation included"
    )
    function = jax.jit(lambda point: loss(jc.replace(loop, box.values(point))))
    unit = [(0, 1)] * len(box.origin)
    function(box.origin)
    rivals = {
        "Nelder-Mead": lambda f: optimize.minimize(
            f,
            box.origin,
            method="Nelder-Mead",
            bounds=unit,
            options={"maxfev": 10**9, "adaptive": True, "fatol": 0},
        ),
        "differential evolution": lambda f: optimize.differential_evolution(
            f, unit, x0=box.origin, rng=0, tol=0, polish=False
        ),
    }
    for name, minimise in rivals.items():
        costs, start = [], time.perf_counter()

        def watched(point, costs=costs, start=start):
            costs.append(np.nan_to_num(float(function(point)), nan=1e9))
            if costs[-1] <= tuned.cost or time.perf_counter() - start > 10.5 * ours:
                raise _Enough
            return costs[-1]

        with suppress(_Enough):
            minimise(watched)
        check(
            f"{name} was at {min(costs):.4g}; its time over ours",
            (time.perf_counter() - start) / ours,
            at_least=10,
        )
