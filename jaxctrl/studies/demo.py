"""What `jaxctrl demo` prints and draws."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas
from matplotlib import pyplot
from matplotlib.colors import LogNorm

from ..core.paths import replace
from ..core.simulate import simulate
from ..experiments.sweep import sweep
from ..experiments.tune import tune
from ..laguerre import train
from ..plants import VanDerPol
from ..plots.drawing import add_legend
from . import arm, laguerre, oscillator


def run(folder: Path) -> None:
    for study in (_tracking, _sweep_and_tuning, _learning, _arm, _laguerre):
        study(folder)
    print(f"\nThe plots are in {folder}")


def _heading(text: str) -> None:
    print(f"\n{text}\n{'-' * len(text)}")


def _save(ax: Any, path: Path, title: str) -> None:
    figure = np.ravel(ax)[0].figure
    figure.suptitle(title)
    figure.savefig(path, dpi=130)
    pyplot.close(figure)


def _tracking(folder: Path) -> None:
    _heading("Van der Pol oscillator following A sin(omega t): RMS error in m")
    models = {
        "exact": VanDerPol(),
        "published": oscillator.published_cells(),
        "blended": oscillator.blended_cells(),
    }
    laws = {"computed torque": oscillator.computed_torque, "sliding mode": oscillator.sliding_mode}
    errors = {
        (law, name): [
            float(oscillator.rms_error(oscillator.loop(make(model), *case)))
            for case in oscillator.CASES
        ]
        for law, make in laws.items()
        for name, model in models.items()
    }
    cases = pandas.MultiIndex.from_tuples(oscillator.CASES, names=["A", "omega"])
    print(pandas.DataFrame(errors, cases).to_string(float_format="{:.3e}".format, sparsify=True))

    axes = None
    for name in ("published", "blended"):
        loop = oscillator.loop(oscillator.sliding_mode(models[name]), amplitude=1.75)
        axes = simulate(loop, 4.0).plot(ax=axes, label=f"{name} cells")
    _save(axes, folder / "tracking.png", "Sliding mode on a reference that leaves the grid")


def _sweep_and_tuning(folder: Path) -> None:
    _heading("Sliding mode on blended cells of a model that is 20 to 30% off")
    model = oscillator.blended_cells(oscillator.mismatched_model())
    loop = oscillator.loop(oscillator.sliding_mode(model))
    gains = {"controller.Lambda": np.linspace(2, 16, 57), "controller.K": np.linspace(30, 250, 56)}
    losses: Any = sweep(oscillator.loss, loop, gains)
    best = losses.isel(losses.argmin(...))
    point = ", ".join(f"{path} = {float(best[path]):.4g}" for path in gains)
    print(f"Published gains: loss {oscillator.loss(loop):.4e}")
    print(f"Best of a sweep of {losses.size:,} runs: loss {float(best):.4e} at {point}")
    _, ax = pyplot.subplots(layout="constrained")
    losses.plot(ax=ax, norm=LogNorm(vmax=30 * float(best)), extend="max")
    ax.plot(best["controller.K"], best["controller.Lambda"], "w*", markersize=12)
    _save(ax, folder / "sweep.png", "Loss over the gains; the star is the lowest")

    tuned = tune(oscillator.loss, loop, oscillator.BOUNDS)
    values = ", ".join(f"{path} = {value:.4g}" for path, value in tuned.values.items())
    print(f"Tuned: loss {tuned.cost:.4e} at {values}")
    _save(tuned.plot(), folder / "tuning.png", "Tuning Λ, K and w")


def _learning(folder: Path) -> None:
    _heading("Computed torque with lag compensation after a drift: RMS error in m, 50 to 60 s")
    models = {
        "frozen": oscillator.blended_cells(),
        "learning": oscillator.blended_cells(learn=True),
    }
    errors, axes = {}, None
    for name, model in models.items():
        loop = oscillator.compensated(oscillator.computed_torque, model, 1.5, 4)
        runs = {
            drift: simulate(oscillator.drifted(loop, drift), 60.0) for drift in oscillator.DRIFTS
        }
        errors[name] = {
            drift: np.sqrt(np.mean(run.error[50000:] ** 2)) for drift, run in runs.items()
        }
        axes = runs["friction"].plot("error", ax=axes, label=name)
    print(pandas.DataFrame(errors, dtype=float).to_string(float_format="{:.2e}".format))
    np.ravel(axes)[0].set_xlim(0, 20)
    _save(axes, folder / "learning.png", "A new friction force of 10 tanh(2q̇) N")


def _arm(folder: Path) -> None:
    _heading("Two-link arm with 30 neurons: RMS error in rad, 3 to 8 s")
    composite = arm.composite_controller()
    controllers = {
        "gradient law, F = 20": arm.lecture_controller(),
        "gradient law, F = 200": arm.lecture_controller(200),
        "default law": replace(composite, {"law": None}),
        "composite law": composite,
    }
    runs = {
        name: simulate(arm.loop(c), arm.DURATION, record="estimate")
        for name, c in controllers.items()
    }
    errors = {"the lecture's claim": arm.CLAIM} | {
        name: np.array(arm.rms_error(run)) for name, run in runs.items()
    }
    print(
        pandas.DataFrame(errors, ["joint 1", "joint 2"]).T.to_string(float_format="{:.2e}".format)
    )
    _, axes = pyplot.subplots(3, sharex=True, figsize=(7, 7), layout="constrained")
    for name, run in runs.items():
        axes[0].semilogy(run.t, np.linalg.norm(run.error, axis=1), linewidth=1, label=name)
    axes[0].set_ylabel("‖error‖ (rad)")
    add_legend(axes[0])
    composite.plot_estimate(runs["composite law"], composite.model, axes[1:])
    _save(
        axes,
        folder / "arm.png",
        "RBF adaptive control of the arm, and the composite law's estimate",
    )


def _laguerre(folder: Path) -> None:
    _heading("Laguerre: a noisy response, the networks' coefficients, and constrained MPC")
    estimator = train(laguerre.family(), jax.random.key(0))
    basis, t, (response,), (exact,) = laguerre.family(spread=0).draw(jax.random.key(1), 1)
    found = {
        "exact": exact,
        "networks": estimator(response),
        "Simpson's rule": basis.from_impulse(t, response),
    }
    names = [f"c{i + 1}" for i in range(basis.order)]
    print(
        pandas.DataFrame(np.array(list(found.values())), list(found), names).to_string(
            float_format="{:.5f}".format
        )
    )
    run = simulate(laguerre.loop(basis.plant(found["networks"])), 20.0)
    print(
        f"MPC on that model: peak input {abs(run.u[:120]).max():.3f}, "
        f"final error {run.error[-1, 0]:.1e}"
    )
    _, axes = pyplot.subplots(3, figsize=(7, 7), layout="constrained")
    axes[0].plot(t, response, ".", color="0.6", label="measured")
    axes[0].plot(t, basis.impulse(found["networks"], t), label="from the networks")
    axes[0].set(xlabel="time (s)", ylabel="impulse response")
    add_legend(axes[0])
    run.plot("tracking", "u", ax=axes[1:])
    _save(
        axes,
        folder / "laguerre.png",
        "Predictive control on the learned model; a load comes at 12 s",
    )
