"""`identify` on measured records, which are not ours to ship. JAXCTRL_DATA names their folder.

jax-sysid pins an old JAX, so install it with `pip install --no-deps jax-sysid jaxopt joblib`.
"""

import os
import time
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import jaxctrl as jc
from jaxctrl.files.logs import read_log
from timing import check

# The inputs, the outputs, the rows to estimate from, and the better fit of N4SID and ARX.
RECORDS = {
    "CD_player_arm.dat": ("01", "23", 1024, 72.1),
    "glassfurnace.dat": ("123", "456789", 623, 53.7),
    "evaporator.dat": ("012", "345", 3150, 60.2),
    "two_heaters_short.txt": ("12", "34", 134, 70.6),
    "two_heaters.txt": ("12", "34", 400, 9.6),
    "dryer.dat": ("0", "1", 500, 85.4),
    "gas_furnace.csv": ("0", "1", 148, 54.3),
    "data_step_test.csv": ("1", "2", 285, 94.7),
    "robot-arm.csv": ("0", "1", 512, 93.7),
    "SNLS80mV.mat": (["V1"], ["V2"], 65_062, 87.2),
}


def percent(y, predicted):
    return 100 * np.mean(1 - np.linalg.norm(y - predicted, axis=0) / np.sqrt(len(y)) / y.std(0))


def records():
    if "JAXCTRL_DATA" not in os.environ:
        print("\nrecords: skipped, as JAXCTRL_DATA is not set")
        return
    warnings.simplefilter("ignore")

    def fitted(u, y, rows, **options):
        start = time.perf_counter()
        model = jc.identify(u[:rows], y[:rows], 1, **options)
        return time.perf_counter() - start, percent(y[rows:], model.simulate(u)[rows:])

    for name, (inputs, outputs, rows, peer) in RECORDS.items():
        log = read_log(Path(os.environ["JAXCTRL_DATA"], name), inputs, outputs, dt=1)
        u, y = (x[40_650:127_400] if name.endswith("mat") else x for x in log[:2])
        seconds, fit = fitted(u, y, rows)
        print(f"\n{name}, where the best peer has {peer}")
        check("fit", fit, at_least=peer - 3)
        check("seconds", seconds, at_most=10)

    seconds, fit = fitted(u, y, rows, nonlinear=True)
    print("\nthe Silverbox with a network")
    check("fit", fit, at_least=99)
    check("seconds", seconds, at_most=60)
    for spent, reached in with_jax_sysid(u, y, rows):
        print(f"  jax-sysid: {reached:.2f}% after {spent:.0f} s")
        if reached >= fit or spent > 10 * seconds:
            break
    check("jax-sysid's time for that fit over ours, at least", spent / seconds, at_least=10)


def with_jax_sysid(u, y, rows):
    """Its time so far and its fit, for a linear model with a network of our size beside it."""
    from jax_sysid.models import LinearModel, Model

    u, y = ((x - x[:rows].mean()) / x[:rows].std() for x in (u, y))

    def advanced(x, u, weights):
        A, B, _, _, inner, bias, outer = weights
        return A @ x + B @ u + outer @ jnp.tanh(inner @ jnp.append(x, u) + bias)

    def sensed(x, u, weights):
        return weights[2] @ x + weights[3] @ u

    start, normal = time.perf_counter(), np.random.default_rng(0).normal
    linear = LinearModel(3, 1, 1, feedthrough=True)
    linear.optimization(lbfgs_epochs=100, iprint=-1)
    linear.loss(rho_x0=1e-8, rho_th=1e-8)
    linear.fit(y[:rows], u[:rows])
    model = Model(3, 1, 1, state_fcn=advanced, output_fcn=sensed)
    network = normal(0, 0.35, (16, 4)), normal(0, 0.7, 16), np.zeros((3, 16))
    model.init([*linear.ssdata(), *network])
    model.loss(rho_x0=1e-8, rho_th=1e-8)
    model.optimization(lbfgs_epochs=500, iprint=-1)
    while True:
        model.fit(y[:rows], u[:rows])
        yield time.perf_counter() - start, percent(y[rows:], model.predict(model.x0, u)[0][rows:])
