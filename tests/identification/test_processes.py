"""A process engineer's records: several outputs, gaps, closed loops, and plants that saturate."""

import jax
import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import jaxctrl as jc

pytestmark = pytest.mark.filterwarnings("ignore:The validated fit")


def percent(y, predicted):
    return 100 * np.mean(
        1 - np.linalg.norm(y - predicted, axis=0) / np.linalg.norm(y - y.mean(0), axis=0)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "inputs", "outputs", "rows", "least"),
    [
        ("CD_player_arm.dat", [0, 1], [2, 3], 1024, 72),
        ("evaporator.dat", [0, 1, 2], [3, 4, 5], 3150, 60),
        ("two_heaters_short.txt", [1, 2], [3, 4], 134, 70),
    ],
)
def test_measured_records_with_several_outputs(data, name, inputs, outputs, rows, least):
    layout = {"delimiter": ",", "skiprows": 1} if name.endswith("txt") else {}
    u, y = (np.loadtxt(data / name, usecols=x, **layout) for x in (inputs, outputs))
    assert percent(y[rows:], jc.identify(u[:rows], y[:rows], 1).simulate(u)[rows:]) > least


def under_pi(seed, steps=1):
    rng, pole = np.random.default_rng(seed), np.exp(-1 / 15)
    load = signal.lfilter([0.03], [1, -0.97], rng.normal(size=1000)) + 0.04 * rng.normal(size=1000)
    error = steps * np.repeat(rng.choice([-1.0, 1.0], 20), 50) - load
    plant, law = np.r_[np.zeros(7), -3 * (1 - pole)], [-0.42, 0.4]
    closed = np.polynomial.polynomial.polyadd(np.poly([pole, 1]), np.convolve(plant, law))
    u = signal.lfilter(np.convolve(law, [1, -pole]), closed, error)
    return 50 + u, 7 + signal.lfilter(plant, [1, -pole], u) + load


def test_a_closed_loop_gives_the_plant_with_an_honest_uncertainty():
    models = [jc.identify(*under_pi(seed), 1) for seed in range(8)]
    assert {model.delays for model in models} == {(7,)}
    assert all("closed loop" in model.notes[0] for model in models)
    assert all(abs(model.gain + 3) < min(3 * model.gain_uncertainty, 0.3) for model in models)


@pytest.mark.parametrize("logger", [0, 0.01])
def test_a_closed_loop_that_nothing_excites_is_not_called_good(logger):
    u, y = under_pi(0, steps=0)
    with pytest.warns(UserWarning, match="cannot tell the plant from its controller"):
        assert jc.identify(u, y + logger * np.random.default_rng(1).normal(size=1000), 1).is_poor


def experiment(seed, level=0.0, rows=300):
    rng = np.random.default_rng(seed)
    u = level + np.repeat(rng.normal(size=(rows // 5 + 40, 2)), 5, axis=0)
    y = 5 + signal.lfilter([0, 0, 0, 0.2], [1, -0.9], u[:, 0])
    return u[200:], y[200:] + 0.01 * rng.normal(size=rows)


def test_experiments_with_gaps_are_pieces_of_one_fit():
    (u, y), other = experiment(0), experiment(1, level=4)
    u[100:130], u[201, 1], y[50:60] = np.nan, np.nan, np.nan
    with pytest.warns(UserWarning, match=r"Experiment 1: 30 row\(s\) from row 100 on are left out"):
        model = jc.identify([u, other[0]], [y, other[1]], 1)
    assert model.delays[0] == 3
    assert_allclose(model.gain, [2, 0], atol=0.01)
    assert "No effect of u[1]" in " ".join(model.notes)
    u, y = experiment(2, level=-3)
    assert percent(y[:, None], model.simulate(u, start=y[:20])) > 96
    bounded = jc.identify(u, y, 1, max_order=1, max_delay=2)
    assert (bounded.order, max(bounded.delays)) == (1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("x64", [True, False])
def test_a_plant_that_saturates_gets_a_network_and_a_controller(x64, tmp_path):
    rng = np.random.default_rng(0)
    u = 50 + 20 * np.repeat(rng.normal(size=400), 5)
    y = 300 + 40 * np.tanh(signal.lfilter([0, 0, 0.004, 0.003], [1, -1.6, 0.69], u - 50))
    with jax.enable_x64(x64):
        model = jc.identify(u[:1000], y[:1000] + 0.4 * rng.normal(size=1000), 1, nonlinear=True)
        assert percent(y[1000:, None], model.simulate(u[1000:], start=y[1000:1050])) > 97
        jc.save(tmp_path / "model.jc", model)
        model = jc.load(tmp_path / "model.jc")
        replay = jc.simulate(jc.Loop(model, jc.OpenLoop(jc.Samples(u, 1)), 0, 1), 1999.0)
        assert_allclose(replay.y, model.simulate(u), rtol=1e-5)
        run = jc.simulate(jc.Loop(model, jc.LaguerreMPC(model, u_rate=3), 335, 1), 150.0)
        assert abs(run.error[-10:]).max() < 0.01


def test_a_linear_plant_gets_no_network():
    assert not jc.identify(*experiment(0), 1, nonlinear=True).is_nonlinear


SHELL = (
    [[4.05, 1.77, 5.88], [5.39, 5.72, 6.9], [4.38, 4.42, 7.2]],
    [[50, 60, 50], [50, 60, 40], [33, 44, 19]],
    [[27, 28, 27], [18, 14, 15], [20, 22, 0]],
)


@pytest.mark.slow
def test_the_shell_fractionator_from_noisy_steps_to_limits_in_odd_units():
    (gains, lags, dead_times), inputs, outputs = (
        SHELL,
        np.array([1e3, 1, 0.01]),
        np.array([0.01, 50, 1]),
    )
    num = (np.outer(outputs, 1 / inputs) * gains)[..., None]
    plant = jc.plants.TransferMatrix(num, [[[x, 1] for x in row] for row in lags], dead_times, dt=4)
    steps = np.repeat(np.random.default_rng(0).choice([-0.2, 0.2], (20, 3)), 40, axis=0) * inputs
    test = jc.Loop(
        plant, jc.OpenLoop(jc.Samples(steps, 4)), [0] * 3, 4, sensor=[jc.Noise(0.03 * outputs)]
    )
    run = jc.simulate(test, 3196.0, key=jax.random.key(0))
    model = jc.identify(run.u, run.y, 4)
    assert_allclose(model.gain, num[..., 0], rtol=0.05)
    lowest = np.array([-np.inf, -np.inf, -0.5]) * outputs
    limits = {"u_min": -inputs / 2, "u_max": inputs / 2, "u_rate": 0.05 * inputs, "y_min": lowest}
    run = jc.simulate(
        jc.Loop(plant, jc.LaguerreMPC(model, **limits), [0.3, -0.2] * outputs[:2], 4), 2000.0
    )
    assert abs(run.error[-20:] / outputs[:2]).max() < 1e-3
    assert (run.y[:, 2] > -0.52).all()


def test_tables_go_by_their_headings_and_short_experiments_count():
    tables = [
        pandas.DataFrame(np.c_[experiment(x, rows=30)], columns=list("aby")) for x in range(4)
    ]
    tables[1] = tables[1].convert_dtypes()
    tables[1].loc[9, "y"] = pandas.NA
    u = [x[list(order)] for x, order in zip(tables, ["ab", "ba"] * 2, strict=True)]
    with pytest.warns(UserWarning, match="lack an output"):
        model = jc.identify(u, [x.y for x in tables], 1)
    assert_allclose(model.gain, [2, 0], atol=0.2)
    assert_allclose(model.simulate(tables[0][["b", "a"]]), model.simulate(u[0]))
