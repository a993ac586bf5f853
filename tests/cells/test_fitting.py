import jax
import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import io, signal

import jaxctrl as jc
from parts import Masses


def fit(model, q, dq, ddq, force):
    miss = model.inverse_dynamics(q, dq, ddq).reshape(force.shape) - force
    return 100 * (1 - np.linalg.norm(miss) / np.linalg.norm(force - force.mean(0)))


def test_the_measured_emps_axis(data):
    def load(name):
        record = io.loadmat(data / name)
        position, force = record["qm"].ravel(), (record["gtau"] * record["vir"]).ravel()
        q = signal.filtfilt(*signal.butter(4, 100, fs=1000), position)
        dq = np.gradient(q, 1e-3)
        return (position, force), [x[50:-50] for x in (q, dq, np.gradient(dq, 1e-3), force)]

    log, samples = load("DATA_EMPS.mat")
    _, validation = load("DATA_EMPS_PULSES.mat")
    assert fit(jc.CellModel.from_data(*samples), *validation) > 87.6
    assert fit(jc.CellModel.from_log(*log, dt=1e-3), *validation) > 87.6


def test_a_noisy_run_gives_a_model_of_another_motion_and_says_what_it_covers():
    plant = jc.plants.VanDerPol()
    reference = jc.Sine(0.8, 3) + jc.Sine(0.5, 7.3) + jc.Sine(0.1, 17)
    loop = jc.Loop(
        plant, jc.ComputedTorque(plant, 6), reference, 1e-3, sensor=[jc.Noise([1e-3, 1e-2])]
    )
    run = jc.simulate(loop, 30.0, key=jax.random.key(0))
    phase = np.linspace(0, 7, 200)
    motion = np.sin(phase), 6 * np.cos(phase), -36 * np.sin(phase)
    force = np.array(jax.vmap(plant.inverse_dynamics)(*motion))
    model = jc.CellModel.from_run(run)
    assert fit(model, *motion, force) > 99.8
    assert fit(jc.CellModel.from_log(run.y[:, 0], run.u, 1e-3), *motion, force) > 99.5
    assert model.coverage(run).mean() > 0.95
    assert model.coverage(1.2, 0, 70) < 0.2
    assert model.coverage(5, 0, 0) == 0
    assert model.plot("coverage").get_ylabel() == "velocity"
    assert model.plot("angle", axes=(0, 2)).get_ylabel() == "acceleration"
    assert model.plot(ax=pyplot.figure().add_subplot(projection="3d")).get_zlabel() == "force"
    assert run.plot_phase().get_ylabel() == "velocity (m/s)"


def test_data_on_one_orbit_give_a_finite_model_that_is_right_on_it():
    phase = np.linspace(0, 20, 3000)
    q, dq, ddq = np.sin(phase), 2 * np.cos(phase), -4 * np.sin(phase)
    model = jc.CellModel.from_data(q, dq, ddq, 3 * ddq + 5 * q + dq**3, shape=(5, 40, 5))
    assert model.cells.grid.shape == (5, 40, 5)
    assert fit(model, q, dq, ddq, 3 * ddq + 5 * q + dq**3) > 99.5
    assert abs(model.inverse_dynamics(1, 0, 4)) < 50


def test_two_joints():
    plant, rng = Masses(), np.random.default_rng(0)
    taught, fresh = rng.uniform(-1, 1, (2, 3, 4000, 2))
    forces = [np.array(jax.vmap(plant.inverse_dynamics)(*motion)) for motion in (taught, fresh)]
    model = jc.CellModel.from_data(*taught, forces[0] + 0.1 * rng.normal(size=(4000, 2)))
    assert fit(model, *fresh, forces[1]) > 98.5


def test_a_map_with_one_input_in_any_units():
    x = np.random.default_rng(0).uniform(0, 6, 500)
    cells = jc.RotationCells.from_data(1e3 * x, 1e-3 * np.sin(x))
    assert_allclose(cells(1e3 * x)[:, 0], 1e-3 * np.sin(x), atol=3e-6)
    assert len(cells.plot().lines) == 1


@pytest.mark.parametrize("inputs", [1, 2])
def test_a_narrow_bump_is_not_smoothed_away(inputs):
    rng = np.random.default_rng(0)
    taught, fresh = rng.uniform(-1, 1, (2, 5000, inputs))

    def bump(x):
        return np.exp(-30 * ((x - 0.25) ** 2).sum(1))

    cells = jc.RotationCells.from_data(taught, bump(taught) + 0.01 * rng.normal(size=5000))
    assert np.std(cells(fresh)[:, 0] - bump(fresh)) < 0.05 * bump(fresh).std()


def test_an_output_far_smaller_than_its_input_keeps_its_digits(float32):
    cells = jc.RotationCells.from_function(lambda x: 1e-9 * x, [0], [1e3], 8)
    x = np.linspace(0, 1e3, 50)
    assert_allclose(cells(x)[:, 0], 1e-9 * x, atol=1e-11)


RAMP = np.linspace(0, 1, 200)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jc.CellModel.from_data(RAMP, RAMP, RAMP, RAMP[1:]), r"\(199,\)"),
        (lambda: jc.CellModel.from_data(RAMP, RAMP, 0 * RAMP, RAMP), "Input 2 is constant"),
        (lambda: jc.CellModel.from_data(*[RAMP[:5]] * 4), "at least 20 samples"),
        (
            lambda: jc.CellModel.from_data(*[RAMP] * 3, np.where(RAMP > 0.5, np.nan, 1)),
            "Sample 100",
        ),
        (lambda: jc.CellModel.from_data(*[RAMP] * 4, shape=1000), "1,000,000,000 cells"),
        (lambda: jc.CellModel.from_log(RAMP, RAMP, 0.01, cutoff=60), "below 50 Hz"),
        (lambda: jc.CellModel.from_plant(Masses(), [-1] * 6, [1] * 6, 64), "68,719,476,736 cells"),
    ],
)
def test_bad_data_name_the_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()
