"""The store of a sweep: opening it, resuming it, and refusing it."""

import shutil
import sqlite3
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose

import jaxctrl as jc
from jaxctrl.experiments import batches
from jaxctrl.files import store as stores

GRID = {"sensor.0.steps": [0, 2], "plant.m": np.linspace(1, 2, 20)}


def duffing(**changes):
    loop = jc.Loop(jc.plants.Duffing(), jc.PID(5, 1, 1), jc.Sine(1, 2), 0.01, sensor=[jc.Delay(0)])
    return jc.replace(loop, changes)


def scores(loop):
    run = jc.simulate(loop, 1.0)
    return {"rms": jc.metrics.rms(run), "end": run.x[-1]}


def whole(loop):
    return jc.simulate(loop, 0.1)


def edit(path, statement):
    with sqlite3.connect(path) as database:
        database.execute(statement)
    database.close()


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_widest_on_cpu", lambda _: 5)
    return tmp_path / "sweep.db"


@pytest.mark.parametrize("function", [scores, whole])
def test_load_opens_a_store_finished_or_not_and_damage_is_computed_again(function, path):
    expected = jc.sweep(function, duffing(), GRID, store=path)
    xarray.testing.assert_identical(jc.load(path), expected)
    edit(path, "DELETE FROM batches WHERE variant = 1 AND start = 15")
    edit(path, "UPDATE batches SET data = zeroblob(length(data)) WHERE variant = 0 AND start = 5")
    part = jc.load(path)
    assert part.done.sum() == 30
    name = list(expected.data_vars)[-1]
    assert_allclose(part[name], expected[name].where(part.done))
    xarray.testing.assert_allclose(jc.sweep(function, duffing(), GRID, store=path), expected)
    assert "done" not in jc.load(path).coords


@pytest.mark.parametrize("function", [scores, whole])
def test_a_store_of_format_1_resumes_and_then_opens(function, path):
    """Release 0.1.0 wrote these, half done. They must never be written again."""
    shutil.copy(Path(__file__).with_name(f"version-1-{function.__name__}.db"), path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="different experiment"):
        jc.sweep(function, duffing(**{"plant.k": 1.3}), GRID, store=path)
    assert path.read_bytes() == before
    resumed = jc.sweep(function, duffing(), GRID, store=path)
    xarray.testing.assert_allclose(resumed, jc.sweep(function, duffing(), GRID), atol=1e-6)
    xarray.testing.assert_identical(jc.load(path), resumed)
    path.write_bytes(before[:-100])
    with pytest.raises(ValueError, match=r"truncated|malformed"):
        jc.sweep(function, duffing(), GRID, store=path)


def test_what_only_a_recomputed_case_or_only_the_numbers_show_is_refused(path):
    def on_the_host(reduce):
        shape = jax.ShapeDtypeStruct((), float)
        call = lambda e: reduce(np.asarray(e))  # noqa: E731
        return lambda loop: jax.pure_callback(
            call, shape, whole(loop).error, vmap_method="sequential"
        )

    limited = duffing(actuator=[jc.Saturation(-99, 99)])
    jc.sweep(on_the_host(np.mean), limited, {"plant.m": [1, 2]}, store=path)
    with pytest.raises(ValueError, match="come out otherwise"):
        jc.sweep(on_the_host(np.max), limited, {"plant.m": [1, 2]}, store=path)
    other = jc.replace(limited, {"actuator.0.high": 98})
    with pytest.raises(ValueError, match=r"another actuator\.0\.high"):
        jc.sweep(on_the_host(np.mean), other, {"plant.m": [1, 2]}, store=path)


def test_a_chaotic_sweep_resumes_although_its_cases_round_differently(tmp_path):
    plant = jc.plants.Duffing(k=-1, k3=1, damping=0.2, x0=(1, 0))
    loop = jc.Loop(plant, jc.OpenLoop(jc.Sine(0.3, 1)), 0, 0.02)

    def end(loop, native=True):
        return jc.simulate(loop, 600.0, native=native).x[-1, 0]

    grid, path = {"plant.m": np.linspace(1, 1.01, 40)}, tmp_path / "sweep.db"
    stored = jc.sweep(lambda loop: end(loop, False), loop, grid, store=path)
    assert not np.allclose(stored, jc.sweep(end, loop, grid))
    assert_allclose(jc.sweep(end, loop, grid, store=path), stored, rtol=0)


def test_a_full_disk_keeps_what_was_done(path, monkeypatch):
    accept = stores.Store.accept

    def with_little_room(store, description):
        accept(store, description)
        store._database.execute(f"PRAGMA max_page_count = {store._one('PRAGMA page_count') + 4}")

    monkeypatch.setattr(stores.Store, "accept", with_little_room)
    monkeypatch.setattr(stores, "_SECONDS_BETWEEN_COMMITS", 0)
    with pytest.warns(UserWarning, match="takes no more results: database or disk is full"):
        result = jc.sweep(whole, duffing(), GRID, store=path)
    assert np.isfinite(result.x).all()
    assert 0 < jc.load(path).done.sum() < 40
