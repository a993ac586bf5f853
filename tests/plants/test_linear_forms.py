"""Dead times, feedthrough and discrete plants, against python-control and closed forms."""

import control
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import jaxctrl as jc

GAINS, LAGS = np.array([[12.8, -18.9], [6.6, -19.4]]), np.array([[16.7, 21], [10.9, 14.4]])
DEAD_TIMES = np.array([[1, 3.2], [7.05, 0]])


def test_a_transfer_matrix_has_exact_steps_between_samples():
    den = [[[lag, 1] for lag in row] for row in LAGS]
    plant = jc.plants.TransferMatrix(GAINS[..., None], den, DEAD_TIMES, dt=0.5)
    loop = jc.Loop(plant, jc.OpenLoop([1, 2]), [0, 0], 0.5)

    def exact(dead_times):
        t = np.arange(61)[:, None, None] / 2
        return (GAINS * -jnp.expm1(-jnp.maximum(t - dead_times, 0) / LAGS)) @ np.array([1, 2])

    assert_allclose(jc.simulate(loop, 30.0).y, exact(DEAD_TIMES), atol=1e-10)
    steps = control.step_response(plant.to_control(), np.arange(61) / 2).outputs
    assert_allclose(np.einsum("ijt,j->ti", steps, [1, 2]), exact(DEAD_TIMES), atol=1e-10)
    swept = jc.sweep(
        lambda x: jc.simulate(x, 30.0).y[-1, 0], loop, {"plant.dead_time.0.1": [2, 20]}
    )
    assert_allclose(swept[1], exact(jnp.array(DEAD_TIMES).at[0, 1].set(20))[-1, 0])


@pytest.mark.parametrize("dt", [0, 0.1])
def test_transfer_matrices_come_from_python_control_and_go_back(dt):
    num, den = [[[1, 0.2], [2]], [[0], [1, 0.3]]], [[[2, 1], [1]], [[1], [1, 0.5, 0.3]]]
    system = control.tf(num, den, dt, inputs=["a", "b"])
    back = jc.plants.Linear.from_control(system).to_control()
    assert (back.dt, back.input_labels) == (dt, ["a", "b"])
    assert_allclose(back(0.3 + 2j), system(0.3 + 2j), atol=1e-12)


def test_an_output_reads_the_input_that_was_held():
    lead = jc.plants.Linear.from_transfer_function([2, 1], [1, 1])
    own = jc.plants.FromFunction(lambda t, x, u, p: u - x, {}, [0], lambda t, x, u, p: 2 * u - x)
    discrete = jc.plants.Linear.from_control(lead.to_control().sample(0.1))
    for plant in (lead, own, discrete):
        run = jc.simulate(jc.Loop(plant, jc.OpenLoop(1), 0, 0.1), 2.0)
        assert_allclose(run.y[:, 0], (1 + np.exp(-run.t)) * (run.t > 0), atol=1e-12)
    assert_allclose(jc.linearise(lead).response(3), (6j + 1) / (3j + 1))
    # The held input is a state of the loop: with u = −0.6 y it alternates and grows.
    assert not jc.linearise(jc.Loop(lead, jc.PID(0.6), 0, 0.01)).is_stable


def ramps(seconds, **options):
    plant = jc.plants.Linear(np.zeros((2, 2)), np.eye(2))
    return jc.Loop(plant, jc.OpenLoop([1, 2]), 0, 0.01, sensor=[jc.DeadTime(seconds, **options)])


def test_a_dead_time_is_in_seconds_for_each_channel_and_has_a_gradient():
    run = jc.simulate(ramps([0.004, 0.333]), 2.0)
    assert_allclose(
        run.y, np.maximum(run.t[:, None] - np.array([0.004, 0.333]), 0) * [1, 2], atol=1e-12
    )
    slope = jax.grad(lambda x: jc.simulate(ramps(x, longest=1), 2.0).y[-1, 1])
    assert_allclose([slope(0.0), slope(0.5)], -2)
    with pytest.raises(ValueError, match="above `longest`"):
        jc.sweep(lambda x: jc.simulate(x, 1.0).y, ramps(0, longest=1), {"sensor.0.seconds": [2.0]})


def test_the_delay_margin_is_where_a_swept_dead_time_loses_the_loop():
    plant = jc.plants.Linear([[-1, 2], [0, -0.5]], [[1, 0.5], [-0.4, 1]], x0=[1, 1])
    loop = jc.Loop(plant, jc.PID([9, 5], 3), [0, 0], 0.002, actuator=[jc.DeadTime([0, 0])])
    system = jc.linearise(loop)

    def growth(loop):
        error = abs(jc.simulate(loop, 100.0).error)
        return error[-5000:].max() / error[-10000:-5000].max()

    for channel, mask in ((0, [1, 0]), (1, [0, 1]), (None, [1, 1])):
        dead_times = system.margins(channel).delay * np.outer([0.995, 1.005], mask)
        below, above = jc.sweep(growth, loop, {"actuator.0.seconds": dead_times})
        assert below < 1 < above


def test_disk_margins_match_python_control_and_the_spinning_satellite():
    loop = jc.Loop(jc.plants.Linear.from_transfer_function(25, [1, 10, 10, 10]), jc.PID(1), 0, 0.01)
    system = jc.linearise(loop)
    size, gain, phase = control.disk_margins(system.to_control(), np.geomspace(0.1, 100, 5000))
    ours = system.disk_margins()
    assert_allclose([ours.size, 20 * np.log10(ours.gain[1]), ours.phase], [size, gain, phase], 1e-4)

    # Each loop alone has perfect margins. Seiler, Packard and Gahinet give 0.0997 for both.
    units = np.diag([1, 1e4])
    C = np.linalg.solve(units, [[1, 10], [-10, 1]])
    satellite = jc.plants.Linear([[0, 10], [-10, 0]], units, C)
    system = jc.linearise(jc.Loop(satellite, jc.PID(1), [0, 0], 1e-6))
    assert system.disk_margins(0).size > 1.99
    assert_allclose(system.disk_margins().size, 0.0997, rtol=2e-3)


@pytest.mark.parametrize("count", [2, 3, 6])
def test_a_spline_at_rest_is_scipys_clamped_one(count):
    times, values = np.arange(count) ** 1.5, np.cos(np.arange(count))
    t = np.linspace(0, times[-1], 50)
    found = jax.vmap(jc.Spline(times, values, at_rest=True))(t)[:, 0]
    assert_allclose(found, CubicSpline(times, values, bc_type="clamped")(t), atol=1e-12)
