"""Devices, hosts, killing and resuming, each in real processes."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxctrl as jc
from jaxctrl.experiments import batches
from jaxctrl.studies import arm, oscillator
from parts import squared_error

pytestmark = pytest.mark.slow

SCRIPT = """
import sys, jax
jax.config.update("jax_enable_x64", True)
{setup}
import numpy as np, jaxctrl as jc
plant = jc.plants.VanDerPol(x0=(1, 0))
loop = jc.Loop(plant, jc.ComputedTorque(plant, 5), 0, 1e-3, sensor=[jc.Noise(0.01)])
def cost(loop, key):
    return jc.metrics.rms(jc.simulate(loop, {duration}, key=key))
def sweep(**options):
    axes = {{"plant.m": np.linspace(1, 2, {count})}}
    return jc.sweep(cost, loop, axes, seeds=3, progress=False, **options)
{action}
"""


def script(action, setup="", duration=0.2, count=111):
    return SCRIPT.format(setup=setup, action=action, duration=duration, count=count)


def here(**sizes):
    names = {}
    exec(script("", **sizes), names)
    return names["sweep"]


def started(code, *arguments):
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
    )


def test_results_do_not_depend_on_batches_threads_devices_or_hosts(tmp_path, monkeypatch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    action = "np.save(sys.argv[1], sweep())"
    devices = script(
        action + "; assert jax.device_count() == 4", "jax.config.update('jax_num_cpu_devices', 4)"
    )
    hosts = script(
        action,
        f"jax.distributed.initialize('{address}', 2, int(sys.argv[2]), "
        f"coordinator_bind_address='{address}')",
    )
    processes = [
        started(code, tmp_path / f"{i}.npy", i) for i, code in enumerate((hosts, hosts, devices))
    ]
    expected = here()()
    monkeypatch.setattr(batches, "_widest_on_cpu", lambda _: 7)
    monkeypatch.setattr(batches, "core_count", lambda: 5)
    assert_allclose(here()(), expected, rtol=1e-12)
    for i, process in enumerate(processes):
        process.communicate(timeout=120)
        assert_allclose(np.load(tmp_path / f"{i}.npy"), expected, rtol=1e-12)


def stored(path):
    try:
        with sqlite3.connect(f"file:{path}?mode=ro", uri=True) as database:
            return database.execute("SELECT max(stop) FROM batches").fetchone()[0] or 0
    except sqlite3.OperationalError:
        return 0


def test_a_sweep_that_is_interrupted_and_then_killed_resumes_to_the_same_result(tmp_path):
    store, sizes = tmp_path / "sweep.db", {"duration": 20.0, "count": 1500}
    action = """
try:
    sweep(store=sys.argv[1])
except jc.Interrupted as stop:
    print(int(stop.partial.done.sum()), int(stop.partial.count()))
"""
    # Slow batches, so that the signals arrive in the middle however fast the machine is.
    slow = """
import signal, time
from jaxctrl.files.store import Store
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
add = Store.add
Store.add = lambda *arguments: (time.sleep(0.3), add(*arguments))
"""
    for stop in (signal.SIGINT, signal.SIGKILL):
        before, process = stored(store), started(script(action, slow, **sizes), store)
        while stored(store) == before and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(stop)
        printed = process.communicate(timeout=60)[0].split()
        assert stop == signal.SIGKILL or int(printed[0]) == int(printed[1]) > 0
    assert 0 < stored(store) < 4500
    assert_array_equal(here(**sizes)(store=store), here(**sizes)())
    assert stored(store) == 4500


def test_a_store_refuses_a_different_experiment_and_foreign_files(loop, tmp_path):
    store, axes = tmp_path / "sweep.db", {"plant.m": [1, 2]}
    jc.sweep(squared_error, loop, axes, store=store)
    others = (
        (lambda loop: 2 * squared_error(loop), loop, axes),
        (squared_error, jc.replace(loop, {"plant.k": 1}), axes),
        (squared_error, loop, {"plant.m": [1, 3]}),
    )
    for other in others:
        with pytest.raises(ValueError, match="different experiment"):
            jc.sweep(*other, store=store)
    (tmp_path / "notes.txt").write_text("These are somebody's notes.")
    with pytest.raises(ValueError, match="cannot serve as the store"):
        jc.sweep(squared_error, loop, axes, store=tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "These are somebody's notes."


def test_an_interrupted_tuning_keeps_its_best(loop, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("jaxctrl.experiments.tune.descent", interrupted)
    with pytest.raises(jc.Interrupted) as stop:
        jc.tune(squared_error, loop, {"controller.K": (1, 100)})
    assert squared_error(stop.value.partial.loop) < squared_error(loop)


def test_sweeps_and_gradients_lower_for_cuda_without_calls_to_the_host():
    for loop in (
        oscillator.loop(oscillator.sliding_mode(oscillator.blended_cells())),
        arm.loop(arm.lecture_controller()),
    ):

        def cost(gain, loop):
            return squared_error(jc.replace(loop, {"controller.Lambda": gain}), 1.0)

        traced = jax.jit(jax.vmap(jax.value_and_grad(cost), (0, None))).trace(np.ones(65536), loop)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
        assert "stablehlo.while" in text
        assert not any(word in text for word in ("callback", "lapack", "xla_cpu"))
