import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import signal
from typer.testing import CliRunner

import jaxctrl as jc
from jaxctrl.cli import app


def jaxctrl(*arguments):
    command = [sys.executable, "-m", "jaxctrl", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_the_demo_prints_its_figures_and_writes_its_plots(tmp_path):
    result = jaxctrl("demo", "--out", tmp_path / "plots")
    assert result.returncode == 0, result.stderr
    for figure in ("1.273e-02", "3.090e-01", "Best of a sweep", "Tuned", "controller.w"):
        assert figure in result.stdout
    assert {"tracking.png", "sweep.png", "tuning.png"} <= {p.name for p in tmp_path.glob("plots/*")}


def test_a_folder_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    result = jaxctrl("demo", "--out", tmp_path / "file" / "plots")
    assert result.returncode == 2
    assert "--out" in result.stderr


def test_identify_prints_json_and_writes_a_plot_without_overwriting(tmp_path, monkeypatch):
    u = np.random.default_rng(0).normal(size=200)
    rows = np.c_[0.25 * np.arange(200), u, signal.lfilter([0, 0, 1], [1, -0.5], u)]
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="time,$u^,y", comments="")
    monkeypatch.chdir(tmp_path)
    command = ["identify", "log.csv", "--input", "1", "--output", "y"]
    result = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert (result["dt"], result["delays"], result["quality"]) == (0.25, [2], "good")
    assert result["fit"] > 99
    (tmp_path / "log-fit.png").write_text("mine")
    assert "gain 2" in CliRunner().invoke(app, command).stdout
    assert (tmp_path / "log-fit.png").read_text() == "mine"
    assert (tmp_path / "log-fit-2.png").exists()
    refused = CliRunner().invoke(app, [*command[:-1], "yy"])
    assert refused.exit_code == 1
    assert "Did you mean 'y'" in refused.stderr


def test_identify_takes_several_files_and_outputs_and_writes_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(2):
        u = np.random.default_rng(seed).normal(size=200)
        rows = np.c_[2 * np.arange(200), u, *(signal.lfilter([0, x], [1, -0.5], u) for x in (1, 3))]
        kept = np.delete(rows, slice(80, 100), axis=0)
        np.savetxt(f"{seed}.csv", kept, delimiter=";", header="t;u;a;b", comments="")
    command = "identify 0.csv 1.csv --input u --output a --output b".split()
    result = CliRunner().invoke(app, command)
    assert "1.csv: 20 row(s) are missing in 1 gap(s), the first before line 82" in result.stdout
    model = jc.load("0-model.jc")
    np.testing.assert_allclose(model.gain, [[2], [6]], rtol=1e-4)
    assert (model.dt, model.channels.outputs[1].name) == (2, "b")
    assert "would be lost" in CliRunner().invoke(app, [*command, "--save", "1.csv"]).stderr
