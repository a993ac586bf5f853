"""Every other public feature, at its usual size and at ten times that."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import diffrax
import jax
import numpy as np
from scipy import signal

import jaxctrl as jc
from baselines import plain
from jaxctrl.studies import arm as two_link
from jaxctrl.studies import laguerre as predictive
from jaxctrl.studies import oscillator as van_der_pol
from timing import timed


def _jobs(scale, folder):
    plant, rng = jc.plants.VanDerPol(), np.random.default_rng(0)
    loop = van_der_pol.loop(van_der_pol.sliding_mode(plant))
    arm = two_link.loop(two_link.composite_controller())
    duration, lag = 10.0 * scale, predictive.plant()
    run, t = jc.simulate(loop, duration), np.linspace(0, 10, 1000 * scale + 1)
    points = rng.uniform(van_der_pol.LOW, van_der_pol.HIGH, (10_000 * scale, 3))
    cells, basis = van_der_pol.blended_cells(), jc.Laguerre(10 * scale, 1.6)
    spline = jc.Spline(np.linspace(0, duration, 100 * scale), np.sin(np.arange(100 * scale) / 5))
    u = rng.normal(size=1000 * scale)
    y = signal.lfilter([0, 1], [1, -1.5, 0.7], u) + 0.1 * rng.normal(size=len(u))
    np.savetxt(folder / "log.csv", np.c_[u, y], delimiter=",")
    command = [
        sys.executable,
        "-m",
        "jaxctrl",
        "identify",
        folder / "log.csv",
        "--input=0",
        "--output=1",
        "--json",
    ]

    def running(changes, **options):
        return partial(jc.simulate, jc.replace(loop, changes), duration, **options)

    return {
        "noise and delay": running(
            {"sensor": [jc.Noise(1e-4), jc.Delay(1)]}, key=jax.random.key(0)
        ),
        "spline reference": running({"reference": spline}),
        "PID": running({"controller": jc.PID(300, 100, 20)}),
        "LQR": running({"controller": jc.LQR(plant), "actuator": []}),
        "fixed point": running({"controller": jc.FixedPoint(cells, 6)}),
        "Kvaerno3": running({"solver": diffrax.Kvaerno3()}),
        "composite law": partial(jc.simulate, arm, duration),
        "continuous time": partial(
            jc.simulate_continuous,
            jc.replace(arm, {"controller.law": jc.GradientLaw(20)}),
            duration,
        ),
        "MPC": partial(jc.simulate, predictive.loop(lag), 2 * duration),
        "tune": partial(
            jc.tune,
            lambda x: jc.metrics.rms(jc.simulate(x, duration)),
            loop,
            van_der_pol.BOUNDS,
            progress=False,
        ),
        "metrics": lambda: (
            jc.metrics.rms(run),
            jc.metrics.itae(run),
            jc.metrics.settling_time(run),
        ),
        "margins": lambda: jc.linearise(
            jc.replace(loop, {"sensor": [jc.Delay(5 * scale)]})
        ).margins(),
        "filling cells": partial(
            jc.CellModel.from_plant, plant, van_der_pol.LOW, van_der_pol.HIGH, (32 * scale, 32, 32)
        ),
        "asking cells": partial(cells.cells, points),
        "fitting cells": partial(jc.CellModel.from_data, *points.T, plain.exact_force(points.T)),
        "Laguerre coefficients": partial(basis.coefficients, lag),
        "Laguerre from a step": partial(basis.from_step, t, 1 - np.exp(-t)),
        "best pole": partial(jc.laguerre.best_pole, basis.order, lag),
        "identify": partial(jc.identify, u, y, 1),
        "jaxctrl identify": lambda: (
            subprocess.run(command, check=True, capture_output=True).returncode
        ),
        "save and load": lambda: (jc.save(folder / "run.jc", run), jc.load(folder / "run.jc")),
    }


def features():
    print(f"\n{'first call in s, then warm in ms':<34}{'usual size':>16}{'ten times':>18}")
    with tempfile.TemporaryDirectory() as folder:
        times = [
            {name: timed(job, 0.2)[1:] for name, job in _jobs(scale, Path(folder)).items()}
            for scale in (1, 10)
        ]
    for name in times[0]:
        print(
            f"  {name:<30}", *(f"{size[name][0]:7.2f} {1e3 * size[name][1]:9.1f}" for size in times)
        )
