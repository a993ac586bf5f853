import dataclasses
import inspect
import json
import re
from collections import Counter, OrderedDict, defaultdict
from functools import partial
from pathlib import Path

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import pandas
import pytest
import xarray
from numpy.testing import assert_allclose

import jaxctrl as jc
from jaxctrl.files import tags
from jaxctrl.files.tags import tag_of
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
    with pytest.raises(ValueError, match="version 3, which needs a newer"):
        jc.load(forged(path, version=3))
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
    saved = jc.load(Path(__file__).with_name("version-1.jc"))
    for loop, run in saved["runs"]:
        assert_allclose(
            jc.simulate(loop, float(run.t[-1]), key=saved["key"]).x, run.x, rtol=1e-6, atol=1e-9
        )
        assert jc.simulate(loop, loop.dt, key=saved["key"], after=run).ok
    assert_allclose(saved["estimator"](saved["response"]), saved["coefficients"], rtol=1e-6)
    assert saved["tuned"].cost == saved["tuned"].history[-1]
    assert saved["sweep"].dims == ("plant.m",)


def test_every_class_that_a_user_can_hold_has_a_tag():
    modules = jc, jc.plants, jc.laguerre
    public = [getattr(module, name) for module in modules for name in module.__all__]
    bases = jc.Clock, jc.Sample, jc.Lesson, jc.Observation, jc.Modification
    for value in filter(dataclasses.is_dataclass, public):
        assert tag_of(value) or inspect.isabstract(value) or value in bases, value


def test_what_save_accepts_comes_back_unchanged(tmp_path):
    values = [
        *(np.float32(1.5), np.int8(3), np.bool_(True), np.datetime64("2027-01-04"), 10**30),
        *(jnp.ones(2, jnp.bfloat16), np.array(["a", "bc"], object), np.array([1 + 2j])),
        *(OrderedDict(b=1, a=2), {"a.b": 1, "a": {"b": 2}, 1: 3, "1": 4}, ((), [])),
    ]
    for value in values:
        assert repr(reloaded(value, tmp_path)) == repr(value)
    for value in (np.ma.array([1], mask=[1]), np.array([1, None]), {1.5: 2}, defaultdict(list)):
        with pytest.raises(TypeError, match="cannot be saved"):
            jc.save(tmp_path / "file.jc", value)


def test_like_cannot_bring_other_code_or_other_settings(loop, tmp_path):
    def network(activation):
        return eqx.nn.MLP(2, 1, 3, 1, activation, key=jax.random.key(0))

    def solved(tolerance):
        return jc.replace(loop, {"solver": diffrax.Kvaerno3(optimistix.Newton(tolerance, 1e-9))})

    for make, first, second in ((network, jnp.sin, jnp.tanh), (solved, 1e-3, 1e-6)):
        assert eqx.tree_equal(reloaded(make(first), tmp_path, like=make(first)), make(first))
        with pytest.raises(ValueError, match="does not match `like`"):
            jc.load(tmp_path / "file.jc", like=make(second))
    assert reloaded(partial(pow, 2), tmp_path, like=partial(pow, 5))(3) == 8


def test_saving_keeps_a_link_and_a_files_privacy(tmp_path):
    jc.save(target := tmp_path / "private.jc", 1)
    target.chmod(0o640)
    (link := tmp_path / "link.jc").symlink_to(target)
    jc.save(link, 2)
    assert (link.is_symlink(), jc.load(target), target.stat().st_mode & 0o777) == (True, 2, 0o640)


def test_a_file_that_inflates_or_nests_too_deep_is_refused(tmp_path):
    path, nested = tmp_path / "file.jc", {"kind": "plain", "value": 1}
    for shape in ([1], [10**7]):
        value = {"kind": "numpy", "index": 0, "shape": shape, "bytes": 8}
        description = json.dumps({"format": "jaxctrl", "version": 2, "value": value}).encode()
        with path.open("wb") as file:
            np.savez_compressed(file, np.zeros(10**7), description=description)
        with pytest.raises(ValueError, match="more than it describes"):
            jc.load(path)
    for _ in range(150):
        nested = {"kind": "list", "items": [[0, nested]]}
    with pytest.raises(ValueError, match="nests too deep"):
        jc.load(forged(path, value=nested))
    (endless := []).append(endless)
    with pytest.raises(ValueError, match="holds itself"):
        jc.save(path, endless)


def test_no_two_classes_share_a_tag():
    sources = "".join(path.read_text("utf-8") for path in Path(jc.__file__).parent.rglob("*.py"))
    classes = Counter(tags._RENAMED.get(x, x) for x in re.findall(r"^class (\w+)", sources, re.M))
    assert [tag for tag in tags._TAGS if classes[tag] > 1] == []
