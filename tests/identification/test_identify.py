import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import jaxctrl as jc
from parts import Feedforward

pytestmark = pytest.mark.filterwarnings("ignore:The validated fit is poor")


def fit(model, u, y):
    """On the second half."""
    y, predicted = y[len(y) // 2 :], model.simulate(u)[len(y) // 2 :, 0]
    return 100 * (1 - np.linalg.norm(y - predicted) / np.linalg.norm(y - y.mean()))


@pytest.mark.parametrize(
    ("name", "layout", "least"),
    [
        ("dryer.dat", {}, 85),
        ("gas_furnace.csv", {"delimiter": ",", "skiprows": 1}, 52),
        ("data_step_test.csv", {"delimiter": ",", "usecols": (1, 2)}, 90),
        ("robot-arm.csv", {"delimiter": ",", "skiprows": 1}, 93),
    ],
)
def test_measured_records(data, name, layout, least):
    u, y = np.loadtxt(data / name, **layout).T
    assert fit(jc.identify(u[: len(u) // 2], y[: len(u) // 2], 1), u, y) > least
    assert jc.identify(u, y, 1).fit > least


def random_record(rng, length=1000):
    order, poles = rng.integers(1, 7), []
    while len(poles) < order:
        pole = rng.uniform(0.3, 0.97) * np.exp(1j * rng.uniform(0.05, 3) * (rng.random() < 0.5))
        poles += [pole, pole.conjugate()] if pole.imag else [pole]
    u = np.repeat(rng.normal(size=length), rng.choice([1, 5]))[:length]
    numerator = np.r_[np.zeros(rng.choice([0, 1, 4, 15])), rng.normal(size=order)]
    return u, signal.lfilter(numerator, np.poly(poles).real, u)


@pytest.mark.slow
@pytest.mark.parametrize(("lag", "count", "least"), [(0, 25, 95), (0.98, 10, 90)])
def test_random_systems_with_white_noise_and_with_drift(lag, count, least):
    rng = np.random.default_rng(7)
    for _ in range(count):
        u, y = random_record(rng)
        noise = signal.lfilter([1], [1, -lag], rng.normal(size=1000))
        assert (
            fit(jc.identify(u[:500], (y + 0.05 * y.std() * noise / noise.std())[:500], 0.1), u, y)
            > least
        )


def two_inputs(rng, noise=0.0, length=800):
    u = np.repeat(rng.normal(size=(length // 4, 2)), 4, axis=0)
    u[:4] = 0
    parts = (
        signal.lfilter(b, [1, -1.6, 0.8], x)
        for b, x in zip(([0, 0.1, 0.3], [0] * 7 + [-2, 1]), u.T, strict=True)
    )
    free = 0.8 ** (np.arange(length) / 2) * np.cos(np.arctan2(0.4, 0.8) * np.arange(length))
    return u * [1, 1e3] + [0, 5e3], 300 + sum(parts) + 4 * free + noise * rng.normal(size=length)


def test_it_recovers_poles_delays_gains_and_the_initial_state_in_the_units_of_the_data():
    u, y = two_inputs(np.random.default_rng(0), noise=1e-3)
    model = jc.identify(u, y, 0.5)
    assert model.delays == (1, 7)
    assert_allclose(sorted(model.poles[:2], key=np.imag), [0.8 - 0.4j, 0.8 + 0.4j], atol=5e-3)
    assert_allclose(model.gain, [2, -5e-3], rtol=0.02)
    assert model.fit > 99
    assert_allclose(
        model.simulate(np.full((5, 2), 3), from_rest=True),
        model.simulate(np.full((500, 2), 3))[-5:],
    )
    assert [panel.get_ylabel() for panel in model.plot(u, y)] == ["output", "input"]

    class Replay(Feedforward):
        def output(self, state, sample):
            return jax.numpy.asarray(u)[sample.k]

    assert_allclose(
        jc.simulate(jc.Loop(model, Replay(), 0, 0.5), 399.5).y, model.simulate(u), rtol=1e-12
    )
    with pytest.raises(ValueError, match=r"sampled every 0.5 s"):
        jc.Loop(model, Replay(), 0, 0.1)


def test_the_uncertainty_is_the_spread_over_repeated_experiments():
    rng = np.random.default_rng(0)
    u = rng.normal(size=400)
    y = signal.lfilter([0, 1], [1, -0.6], u)
    models = [jc.identify(u, y + 0.2 * rng.normal(size=400), 1) for _ in range(20)]
    values = np.array([(m.coefficients[0, 0], m.uncertainty[0, 0]) for m in models if m.order == 1])
    assert len(values) > 16
    assert 0.6 < values[:, 0].std() / values[:, 1].mean() < 1.6


def test_a_single_step_is_validated_across_the_record():
    u = 1.0 * (np.arange(400) > 20)
    y = signal.lfilter([0, 0, 0, 0.2], [1, -0.9], u) + 0.01 * np.random.default_rng(0).normal(
        size=400
    )
    model = jc.identify(u, y, 1)
    assert "each fifth" in model.validation.method
    assert model.fit > 95
    assert_allclose(model.gain, 2, rtol=0.01)


@pytest.mark.parametrize("start", [1, 3])
def test_a_step_in_the_first_rows_is_not_taken_for_an_initial_state(start):
    u = 10 + 5.0 * (np.arange(300) >= start)
    y = 40 + signal.lfilter([0, 0, 0.1], [1, -0.95], u - 10)
    model = jc.identify(u, y + 0.05 * np.random.default_rng(0).normal(size=300), 1)
    assert_allclose(model.gain, 2, rtol=0.02)


@pytest.mark.parametrize("x64", [True, False])
def test_an_integrator(x64):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.normal(size=100), 10)
    y = signal.lfilter([0, 0.01], np.poly([1, 0.8]), u)
    with jax.enable_x64(x64):
        model = jc.identify(u[:500], (y + 0.01 * y.std() * rng.normal(size=1000))[:500], 1)
        assert fit(model, u, y) > 95


def test_a_long_delay_behind_an_input_whose_past_is_unknown():
    rng = np.random.default_rng(0)
    u = np.repeat(rng.choice([-1.0, 1.0], 150), 8)
    y = signal.lfilter(np.r_[np.zeros(60), 0.3], [1, -0.7], u) + 0.02 * rng.normal(size=1200)
    model = jc.identify(u, y, 1)
    assert model.delays == (60,)
    assert_allclose(model.gain, 1, rtol=0.01)


@pytest.mark.parametrize(("hold", "pole", "delay"), [(2, 0.8, 3), (3000, 0.999, 500)])
def test_a_long_record_that_is_fast_or_slow(hold, pole, delay):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.normal(size=120_000 // hold), hold)
    y = signal.lfilter([1 - pole], [1, -pole], np.pad(u, (delay, 0))[: len(u)])
    assert fit(jc.identify(u, y + 0.05 * rng.normal(size=len(u)), 1), u, y) > 99


def test_mpc_on_an_identified_model_controls_the_real_plant():
    plant = jc.plants.Linear.from_transfer_function([4], [1, 0.8, 4])
    test = jc.Loop(
        plant, Feedforward(), 0, 0.1, actuator=[jc.Noise(1), jc.Delay(3)], sensor=[jc.Noise(0.01)]
    )
    run = jc.simulate(test, 100.0, key=jax.random.key(0))
    model = jc.identify(run.u[3:], run.y[:-3], 0.1)
    controller = jc.LaguerreMPC(model, u_max=1.3)
    loop = jc.Loop(plant, controller, 1, 0.1, actuator=[jc.Delay(3)])
    assert abs(jc.simulate(loop, 20.0).error[-50:]).max() < 1e-3


@pytest.mark.filterwarnings("default")
def test_a_poor_fit_is_called_poor():
    u, y = np.random.default_rng(0).normal(size=(2, 300))
    with pytest.warns(UserWarning, match="poor"):
        assert "(poor)" in repr(jc.identify(u, y, 1))


WAVE = np.sin(np.arange(100.0))


@pytest.mark.parametrize(
    ("u", "y", "message"),
    [
        (np.ones(100), WAVE, "u column 0 is constant at 1"),
        (WAVE[:10], WAVE[:10], "too few rows: 10"),
        (WAVE, WAVE[1:], "100 rows and y has 99"),
        (WAVE, np.where(np.arange(100) == 7, np.inf, WAVE), "y has an infinite value in row 7"),
        (np.c_[WAVE, 2 * WAVE + 1], WAVE, "u column 1 only repeats"),
        ([WAVE, WAVE], [WAVE], "2 experiment"),
    ],
)
def test_bad_records_name_the_cause(u, y, message):
    with pytest.raises(ValueError, match=message):
        jc.identify(u, y, 1)
