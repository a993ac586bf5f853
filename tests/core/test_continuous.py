import diffrax
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxctrl as jc
from parts import Feedforward, Proportional, integrator

LOOP = jc.Loop(integrator(), Proportional(2), 1, 0.1, actuator=[jc.LowPass(8)])


def test_it_matches_a_closed_form_with_its_gradients():
    def final(size, **options):
        return jc.simulate_continuous(jc.replace(LOOP, {"reference": size}), 1.0, **options).x[
            -1, 0
        ]

    run = jc.simulate_continuous(LOOP, 2.0, save_every=2)
    assert_allclose(run.error[:, 0], (1 + 4 * run.t) * np.exp(-4 * run.t), atol=1e-8)
    assert_allclose(run.u[:, 0], 16 * run.t * np.exp(-4 * run.t), atol=1e-8)
    slopes = (
        jax.grad(final)(1.0),
        jax.jacfwd(lambda x: final(x, adjoint=diffrax.ForwardMode()))(1.0),
    )
    assert_allclose(slopes, 1 - 5 * np.exp(-4), rtol=1e-7)


def test_it_does_not_step_over_a_late_pulse():
    pulse = jc.Step(1, at=9.37) + jc.Step(-1, at=9.38)
    assert_allclose(
        jc.simulate_continuous(jc.Loop(integrator(), Feedforward(), pulse, 0.01), 10.0).x[-1],
        0.01,
        rtol=1e-5,
    )


def test_a_blow_up_shows_in_ok_and_in_a_sweep():
    plant = jc.plants.FromFunction(lambda t, x, u, p: x**2, {}, [1])
    loop = jc.Loop(plant, Feedforward(), 0, 0.1)
    result = jc.sweep(
        lambda loop: jc.simulate_continuous(loop, 2.0).x[-1, 0], loop, {"plant.x0": [0.25, 1]}
    )
    assert_allclose(result, [0.5, np.nan], rtol=1e-7)


class Echo(jc.ContinuousController):
    def output(self, state, sample):
        return sample.applied


CELLS = {"low": (-1, -1, -1), "high": (1, 1, 1), "shape": 2, "learn": True}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            lambda: {"sensor": [jc.LowPass(1), jc.Delay(1)]},
            r"Delay \(sensor.1\) only exists in samples",
        ),
        (lambda: {"controller": jc.FixedPoint(jc.plants.Duffing(), 1)}, "FixedPoint only exists"),
        (
            lambda: {"controller.model": jc.CellModel.from_plant(jc.plants.Duffing(), **CELLS)},
            "learning of CellModel",
        ),
        (lambda: {"controller": Echo()}, "cannot depend on the input"),
        (lambda: {"solver": diffrax.Euler()}, "Euler has no error estimate"),
    ],
)
def test_what_only_exists_in_samples_is_refused_by_name(loop, changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jc.simulate_continuous(jc.replace(loop, changes()), 1.0)


def test_a_late_jump_in_float32_is_no_divergence():
    def run(at):
        controller = jc.PID(20, 5, 3, rate=50)
        loop = jc.Loop(jc.plants.Pendulum(damping=0.1), controller, jc.Step(1, at=at), 0.01)
        return np.array(jc.simulate_continuous(loop, 10.0).x)

    for at in (1.005, 4.005, 8.005):
        precise = run(at)
        with jax.enable_x64(False):
            assert_allclose(run(at), precise, atol=1e-3)


def test_a_sampled_run_follows_on_from_a_continuous_one():
    later = jc.simulate(LOOP, 0.5, after=jc.simulate_continuous(LOOP, 1.0))
    assert_allclose(later.t, [1.1, 1.2, 1.3, 1.4, 1.5])
    assert_allclose(later.error[0, 0], 5.4 * np.exp(-4.4), atol=1e-8)
