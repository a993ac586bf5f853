"""Learning, predictive control, coefficient networks and identification."""

import time
import warnings
from functools import partial

import jax
import numpy as np
from scipy import signal

import jaxctrl as jc
from baselines import peers, plain
from jaxctrl.studies import laguerre as predictive
from jaxctrl.studies import oscillator as van_der_pol
from timing import check, compare

from .loops import SLIDING_GAINS
from .scale import gradient_bytes


def learning():
    for rate in (van_der_pol.FILTER_RATE, None):
        models = {
            "learning": van_der_pol.blended_cells(learn=True),
            "frozen": van_der_pol.blended_cells(),
        }
        _learning_run(f"default rule, lag compensation {'on' if rate else 'off'}", models, rate)
    published = {
        "learning": van_der_pol.published_cells(learn=jc.Merging()),
        "frozen": van_der_pol.published_cells(),
    }
    _learning_run("published rule", published, None)

    x = np.random.default_rng(0).uniform(van_der_pol.LOW, van_der_pol.HIGH, (10**6, 3))
    cells = jc.RotationCells.empty(van_der_pol.LOW, van_der_pol.HIGH, van_der_pol.SHAPE)
    teach = {f"alpha = {a}": partial(cells.teach, x, plain.exact_force(x.T), a) for a in (1.0, 0.9)}
    check("seconds", max(compare("teaching a million samples", teach, None).values()), at_most=1)


def _learning_run(name, models, rate):
    laws = {
        key: van_der_pol.sliding_mode(model, actuator_rate=rate) for key, model in models.items()
    }
    loops = {key: van_der_pol.loop(law, solver=jc.RK4()) for key, law in laws.items()}
    times = compare(
        f"{name}: one run", {k: partial(jc.simulate, x, 10.0) for k, x in loops.items()}, None
    )
    check("time over the frozen run", times["learning"] / times["frozen"], at_most=3)
    check(
        "GB for the gradient",
        gradient_bytes(loops["learning"], 10.0, SLIDING_GAINS) / 1e9,
        at_most=1,
    )


def mpc():
    warnings.simplefilter("ignore", FutureWarning)  # CasADi has much to say about NumPy.
    plant = predictive.plant()
    loop = jc.replace(
        predictive.loop(plant, order=8, pole=0.6, horizon=40, R=0.1), {"actuator": []}
    )
    setpoints = np.array(jc.simulate(loop, 12.0).reference[:, 0])

    def cost(result):
        error, u = (
            (result.error[:, 0], result.u[:, 0]) if isinstance(result, jc.Trajectory) else result
        )
        return np.sum(error**2) + 0.1 * np.sum(np.diff(u, prepend=0) ** 2)

    runs = {
        "jaxctrl": partial(jc.simulate, loop, 12.0),
        "do-mpc": peers.with_do_mpc(plant, loop.dt, 40, 0.1, predictive.LIMITS, setpoints),
    }
    times = compare("constrained MPC: 121 samples, horizon 40", runs, 0.01, cost)
    check("times faster than do-mpc", times["do-mpc"] / times["jaxctrl"], at_least=10)
    check("cost over do-mpc's", cost(runs["jaxctrl"]()) / cost(runs["do-mpc"]()), at_most=1.01)


def networks():
    def train(noise, recipe=None):
        return partial(
            jc.laguerre.train, predictive.family(noise), jax.random.key(0), recipe, progress=False
        )

    def error(estimator, noise):
        fresh = predictive.family(noise).draw(jax.random.key(2), 100_000)
        return np.mean((estimator(fresh.responses) - fresh.coefficients) ** 2)

    times = compare("training", {"5% noise": train(0.05), "clean": train(0.0)}, None)
    check("error at 5% noise", error(train(0.05)(), 0.05), at_most=1.05 * 2.47e-6)
    check("error on clean data", error(train(0.0)(), 0.0), at_most=1e-9)
    # Ten times the source's examples, in batches of its size. Its 34 leave the corners uncovered.
    start = time.perf_counter()
    published = train(0.0, jc.laguerre.Recipe.published(steps=45_000, examples=340, batch=29))()
    seconds = time.perf_counter() - start
    steps, _, validation = np.array(published.history).T
    check(
        f"published error after {steps[-1]:.0f} steps, {seconds:.0f} s",
        error(published, 0.0),
        at_most=1e-6,
    )
    reached = seconds * steps[np.argmax(validation < 1e-6)] / steps[-1]
    check("its time to validate at 1e-6 over ours", reached / times["clean"], at_least=5)


def identification():
    rng = np.random.default_rng(0)
    for length, limit in ((1000, 3), (10**6, 30)):
        u = np.repeat(rng.normal(size=length // 5), 5)
        y = signal.lfilter([0, 0, 0, 1, 0.5], np.poly([0.9, 0.8 + 0.4j, 0.8 - 0.4j]).real, u)
        start = time.perf_counter()
        model = jc.identify(u, y + 0.05 * y.std() * rng.normal(size=length), 0.1)
        print(f"\nidentify, {length:,} samples: order {model.order}, fit {model.fit:.1f}%")
        check("seconds", time.perf_counter() - start, at_most=limit)
