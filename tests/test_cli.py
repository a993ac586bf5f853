import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import signal
from typer.testing import CliRunner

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
