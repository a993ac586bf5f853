import json
from pathlib import Path

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
import xarray
from numpy.testing import assert_allclose

import jaxctrl as jc
from jaxctrl.studies import arm, laguerre
from parts import Masses, Proportional, squared_error


def reloaded(value, folder, like=None):
    jc.save(folder / "file.jc", value)
    return jc.load(folder / "file.jc", like)


def test_loops_models_and_results_come_back_whole(loop, tmp_path):
    cells = jc.CellModel.from_plant(loop.plant, (-1, -5, -50), (1, 5, 50), 3, learn=True)
    learning = jc.replace(loop, {"controller.model": cells, "sensor": [jc.Delay(2)]})
    run = jc.simulate(learning, 0.1, record="S")
    values = [
        *(learning, run, learning.controller.frozen(run), arm.loop(arm.composite_controller())),
        *(
            laguerre.loop(laguerre.plant()),
            laguerre.family(),
            jc.replace(loop, {"solver": diffrax.Kvaerno3()}),
        ),
        {"a": [1, 2.5, None, "text", float("inf")], "b": {3: (np.arange(3),)}},
    ]
    for value in values:
        assert eqx.tree_equal(reloaded(value, tmp_path), value, typematch=True)
    assert jc.simulate(reloaded(learning, tmp_path), 0.1, after=reloaded(run, tmp_path)).ok
    assert reloaded(jax.random.key(3), tmp_path) == jax.random.key(3)
    swept = jc.sweep(
        squared_error, loop, {"plant.m": [1, 2], "actuator": {"none": [], "lag": loop.actuator}}
    )
    for data in (swept, run.to_xarray()):
        xarray.testing.assert_identical(reloaded(data, tmp_path), data)


def test_a_users_classes_and_functions_come_from_like(tmp_path):
    def make(number, controller=Proportional):
        return jc.Loop(Masses(number), controller(number), lambda t: jnp.array([t, 1]), 0.01)

    back = reloaded(make(0.3), tmp_path, like=make(0.0))
    assert squared_error(back) == squared_error(make(0.3))
    with pytest.raises(ValueError, match="plant is your own Masses"):
        jc.load(tmp_path / "file.jc")
    with pytest.raises(ValueError, match=r"controller \(Proportional in the file, PID in `like`\)"):
        jc.load(tmp_path / "file.jc", like=make(0.0, jc.PID))


def test_like_needs_only_the_entries_with_code_and_names_the_outermost_difference(loop, tmp_path):
    own = jc.replace(loop, {"controller": Proportional(2)})
    study = {"loop": own, "run": jc.simulate(own, 0.1)}
    assert eqx.tree_equal(reloaded(study, tmp_path, like={"loop": own}), study)
    with pytest.raises(ValueError, match=r"at loop.controller \([^;]*$"):
        jc.load(tmp_path / "file.jc", like={"loop": loop})


def test_a_loop_serves_as_like_for_the_result_of_tuning_it(loop, tmp_path):
    own = jc.replace(loop, {"controller": Proportional(2)})
    tuned = jc.Tuned(own, 1.0, {}, np.ones(1), {})
    assert eqx.tree_equal(reloaded(tuned, tmp_path, like=own).loop, own)
    assert eqx.tree_equal(reloaded({"t": tuned}, tmp_path, like={"t": own})["t"].loop, own)


def test_a_run_goes_through_a_csv_file(loop, tmp_path):
    run = jc.simulate(loop, 0.1, record="S")
    run.to_pandas().to_csv(tmp_path / "run.csv")
    table = pandas.read_csv(tmp_path / "run.csv")
    expected = np.c_[run.t, run.x, run.u, run.signals["S"]]
    assert_allclose(table[["t", "x.0", "x.1", "u.0", "S.0"]], expected, rtol=1e-12)


def forged(path, **changes):
    with path.open("wb") as file:
        np.savez(
            file, description=json.dumps({"format": "jaxctrl", "version": 1} | changes).encode()
        )
    return path


def test_bad_files_get_a_clear_error(loop, tmp_path):
    path = tmp_path / "file.jc"
    jc.save(path, loop)
    for content in (path.read_bytes()[:-40], b"", b"some text"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a jaxctrl file, or it is truncated"):
            jc.load(path)
    with pytest.raises(ValueError, match="version 2, which needs a newer"):
        jc.load(forged(path, version=2))
    for kind, module, name in (
        ("code", "os", "getcwd"),
        ("solver", "jaxctrl.files.saving", "Path"),
        ("code", "jaxctrl.files.saving", "save"),
    ):
        with pytest.raises(ValueError, match="holds no code"):
            jc.load(forged(path, value={"kind": kind, "module": module, "name": name}))


def test_a_failed_save_leaves_the_old_file(loop, tmp_path, monkeypatch):
    jc.save(tmp_path / "file.jc", 1)
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        jc.save(tmp_path / "file.jc", loop)
    assert [jc.load(path) for path in tmp_path.iterdir()] == [1]


def test_a_file_of_version_1_still_opens():
    """It holds one of every class that can be saved, and must never be written again."""
    saved = jc.load(Path(__file__).parent / "files" / "version-1.jc")
    for loop, run in saved["runs"]:
        assert_allclose(
            jc.simulate(loop, float(run.t[-1]), key=saved["key"]).x, run.x, rtol=1e-6, atol=1e-9
        )
        assert jc.simulate(loop, loop.dt, key=saved["key"], after=run).ok
    assert_allclose(saved["estimator"](saved["response"]), saved["coefficients"], rtol=1e-6)
    assert saved["tuned"].cost == saved["tuned"].history[-1]
    assert saved["sweep"].dims == ("plant.m",)
