import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxctrl as jc
from jaxctrl.studies import oscillator as study
from parts import Masses, finite_difference, squared_error

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


def gains(law, drift, noise, score=study.late_error, delay=0):
    """The frozen model's error over the learning one's, in the six cases."""
    sensor = [jc.Noise(noise * np.array(study.NOISE)), jc.Delay(delay)]

    def errors(model):
        loops = [study.compensated(law, model, *case, sensor=sensor) for case in study.CASES[:6]]
        return np.array([score(study.drifted(loop, drift), KEY) for loop in loops])

    return errors(study.blended_cells()) / errors(study.blended_cells(learn=True))


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("law", [study.computed_torque, study.sliding_mode])
def test_learning_leaves_a_right_model_alone(law, noise):
    assert gains(law, "none", noise).min() > 1 / 1.3
    assert gains(law, "none", noise, study.rms_error).min() > 1 / 1.3


@pytest.mark.parametrize(("drift", "least"), [("k × 0.75", 100), ("b1 × 3", 10), ("friction", 3)])
@pytest.mark.parametrize(
    ("law", "noise"),
    [(study.computed_torque, 0), (study.computed_torque, 1), (study.sliding_mode, 0)],
)
def test_learning_follows_a_drift(law, noise, drift, least):
    assert gains(law, drift, noise).min() > least


def test_sliding_mode_under_noise_learns_down_to_the_error_of_a_right_model():
    sensor = [jc.Noise(study.NOISE), jc.Delay(0)]
    for case in study.CASES[:6]:
        right = study.compensated(study.sliding_mode, study.blended_cells(), *case, sensor=sensor)
        floor = study.late_error(study.drifted(right, "none"), KEY)
        learning = jc.replace(right, {"controller.model.rule": jc.Correction()})
        for drift in ("k × 0.75", "b1 × 3"):
            assert study.late_error(study.drifted(learning, drift), KEY) < 1.1 * floor


def test_faster_sampling_does_not_make_learning_noisier():
    def error(dt):
        model = study.blended_cells(learn=True)
        loop = study.compensated(
            study.computed_torque, model, 1.5, 4, sensor=[jc.Noise(study.NOISE)]
        )
        run = jc.simulate(jc.replace(study.drifted(loop, "k × 0.75"), {"dt": dt}), 30.0, key=KEY)
        return np.sqrt(np.mean(run.error[-round(5 / dt) :] ** 2))

    assert error(1e-4) < 1.5 * error(1e-3) < 2e-3


def test_it_still_learns_after_a_long_rest_in_float32(float32):
    loop = study.compensated(study.computed_torque, study.blended_cells(learn=True), 1.5, 4)
    resting = jc.simulate(
        jc.replace(study.drifted(loop, "none"), {"reference.amplitude": 0}), 500.0, save_every=1000
    )
    run = jc.simulate(study.drifted(loop, "k × 0.75"), 30.0, after=resting)
    assert np.sqrt(np.mean(run.error[-5000:] ** 2)) < 2e-3  # A frozen model errs by 0.27.


@pytest.mark.parametrize("rule", [jc.Correction(), jc.Merging(0.5)])
def test_what_was_learned_can_be_frozen_and_asked(rule):
    model = jc.CellModel.from_plant(
        jc.plants.VanDerPol(k=100), (-1, -5, -20), (1, 5, 20), 16, learn=rule
    )
    loop = jc.Loop(
        jc.plants.VanDerPol(),
        jc.SlidingMode(model, 6, 100, 1),
        jc.Sine(0.8, 3),
        1e-3,
        sensor=[jc.Delay(3)],
    )
    frozen = loop.controller.frozen(jc.simulate(loop, 30.0))
    phase = np.linspace(0, 6, 50)
    motion = 0.8 * np.sin(phase), 2.4 * np.cos(phase), -7.2 * np.sin(phase)
    true = jax.vmap(loop.plant.inverse_dynamics)(*motion)
    before, after = (abs(m.inverse_dynamics(*motion) - true).mean() for m in (model, frozen.model))
    assert after < before / (200 if isinstance(rule, jc.Correction) else 1.5)
    assert not frozen.model.learns
    assert jc.simulate(jc.replace(loop, {"controller": frozen}), 0.1).ok


def test_a_learned_model_answers_alike_after_the_precision_changes():
    def answer():
        loop = study.loop(study.computed_torque(study.blended_cells(learn=True)))
        frozen = loop.controller.frozen(jc.simulate(loop, 0.5))
        return np.array(frozen.model.inverse_dynamics(0.5, 1, -8))

    precise = answer()
    with jax.enable_x64(False):
        assert_allclose(answer(), precise, rtol=1e-3)


@pytest.mark.parametrize("rule", [jc.Correction(), jc.Merging()])
def test_gradients_pass_through_learning(loop, rule):
    model = jc.CellModel.from_plant(loop.controller.model, (-1, -5, -50), (1, 5, 50), 4, learn=rule)

    @jax.jit
    def cost(k):
        return squared_error(jc.replace(loop, {"controller.model": model, "plant.k": k}), 1.5)

    assert_allclose(jax.grad(cost)(120.0), finite_difference(cost, 120.0, 1e-8), rtol=1e-4)


def test_two_joints_through_the_same_classes():
    grid = [-1, -1, -2, -2, -9, -9], [1, 1, 2, 2, 9, 9], (9, 9, 2, 2, 2, 2)

    def error(model, **options):
        controller = jc.ComputedTorque(jc.CellModel.from_plant(model, *grid, **options), 5)
        run = jc.simulate(jc.Loop(Masses(), controller, jc.Sine([0.6, 0.4], [2, 3]), 1e-3), 20.0)
        return abs(run.error[-5000:]).max()

    assert error(Masses()) < 1e-3
    assert error(Masses(-0.2), learn=True) < error(Masses(-0.2)) / 20
