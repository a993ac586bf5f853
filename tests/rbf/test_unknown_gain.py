import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxctrl as jc
from jaxctrl.studies import arm
from parts import Chain


def square(amplitude):
    return jc.GaussianBasis.grid([-1.5 * amplitude] * 2, [1.5 * amplitude] * 2, 5)


def late_error(run):
    return np.sqrt(np.mean(run.error[20000:] ** 2))


def test_van_der_pol_with_a_known_g():
    plant = Chain(lambda x: (1 - x[0] ** 2) * x[1] - x[0], lambda x: 2 + jnp.cos(x[0]), [0, 0])
    loop = jc.Loop(
        plant, jc.RBFAdaptive(plant, square(1), 5, 5, jc.GradientLaw(50)), jc.Sine(1, 1), 1e-3
    )
    assert_allclose(late_error(jc.simulate(loop, 30.0)), 2.7104e-3, rtol=1e-4)


def pole(**options):
    controller = jc.RBFUnknownGain(square(0.5), 5, 5, g_low=1, **options)
    return jc.Loop(jc.plants.CartPole(track="pole"), controller, jc.Sine(0.5, 1), 1e-3)


def test_the_pole_with_f_and_g_unknown():
    loop = pole(law=jc.GradientLaw(50))
    run = jc.simulate(loop, 30.0, record="g")
    assert_allclose(late_error(run), 5.5020e-3, rtol=1e-4)
    assert run.signals["g"].min() >= 1 - 1e-12
    assert_allclose(late_error(jc.simulate_continuous(loop, 30.0)), 5.5020e-3, rtol=0.02)
    frozen = jc.replace(loop, {"controller": loop.controller.frozen(run)})
    assert_allclose(jc.simulate(frozen, 1.0).final.controller.gain, run.final.controller.gain)


def test_the_lecture_form_tracks_but_chatters():
    safe, lecture = (jc.simulate(pole(lecture=form), 30.0) for form in (False, True))
    assert late_error(lecture) < 0.01
    assert abs(np.diff(lecture.u, axis=0)).mean() > 20 * abs(np.diff(safe.u, axis=0)).mean()


def test_the_default_does_not_drift_under_noise():
    plant = Chain(jnp.sin, lambda x: 1.5, [0.5])
    controller = jc.RBFUnknownGain(jc.GaussianBasis(np.linspace(-1, 1, 5), 0.5), 2, 1, g_low=1)
    loop = jc.Loop(plant, controller, 0, 0.01, sensor=[jc.Noise(0.1)])
    run = jc.simulate(loop, 4000.0, key=jax.random.key(0), record=["g", "weight_norm"])
    assert run.signals["g"].max() < 5
    assert run.signals["weight_norm"].max() < 10


def with_payload(controller):
    plant = jc.plants.TwoLinkArm(x0=np.pi / 6 * np.array([0, 1, 2, 0]), payload=jc.Step(5, at=8))
    return arm.rms_error(jc.simulate(jc.replace(arm.loop(controller), {"plant": plant}), 16.0), 11)


def test_the_unknown_g_table():
    positions = jc.GaussianBasis.halton([-np.pi / 6] * 2, [np.pi / 6] * 2, 30, widths=np.pi / 3)
    regularised = jc.RBFRegularised(
        arm.lecture_basis(), 30, 20, g_low=0.08, law=jc.GradientLaw(200)
    )
    assert_allclose(with_payload(arm.lecture_controller(200)), [3.0e-4, 9.0e-4], rtol=0.02)
    assert_allclose(
        with_payload(jc.RBFPassivity(positions, [150, 30], 20)), [1.06e-4, 7.55e-5], rtol=0.01
    )
    assert_allclose(with_payload(regularised), [9.25e-4, 3.21e-4], rtol=0.01)


def test_the_composite_law_needs_g():
    with pytest.raises(TypeError, match="needs a known g"):
        jc.simulate(pole(law=jc.CompositeLaw()), 1.0)
