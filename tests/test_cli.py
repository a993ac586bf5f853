import subprocess
import sys


def jaxctrl(*arguments):
    command = [sys.executable, "-m", "jaxctrl", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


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
