"""The published benchmark, against figures from an independent NumPy and C implementation."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxctrl as jc
from jaxctrl.studies import oscillator as study

pytestmark = pytest.mark.slow

# Computed torque with the exact model and with frozen cells, then sliding mode with each.
PUBLISHED = np.array(
    [
        [1.272578550e-02, 1.228421303e-02, 3.963568551e-03, 3.933090903e-03],
        [8.501070885e-02, 8.470968921e-02, 2.869490361e-03, 2.855271695e-03],
        [1.417325637e-01, 1.515179462e-01, 1.276751740e-03, 1.251345624e-03],
        [1.840374704e-02, 2.096698363e-02, 1.070534977e-04, 1.796905785e-04],
        [7.842449615e-03, 9.172672825e-03, 2.547922573e-03, 2.510950664e-03],
        [5.473752316e-03, 6.862809128e-03, 1.246893386e-03, 1.178264818e-03],
        [1.558027774e-02, 1.434586783e-02, 4.267020180e-03, 3.766240998e-01],
        [2.132837831e-02, 1.906378442e-02, 4.738929777e-03, 3.089896188e-01],
    ]
)
CONTROLLERS = (study.computed_torque, study.sliding_mode)


def errors(model, **options):
    loops = [
        [study.loop(make(model), *case, **options) for make in CONTROLLERS] for case in study.CASES
    ]
    return np.array([[study.rms_error(loop) for loop in row] for row in loops])


@pytest.mark.parametrize(("x64", "exact", "frozen"), [(True, 1e-6, 1e-6), (False, 1e-3, 0.25)])
def test_published_table(x64, exact, frozen):
    with jax.enable_x64(x64):
        assert_allclose(errors(jc.plants.VanDerPol()), PUBLISHED[:, ::2], rtol=exact)
        assert_allclose(errors(study.published_cells()), PUBLISHED[:, 1::2], rtol=frozen)


@pytest.mark.parametrize("x64", [True, False])
def test_default_cells_track_like_the_exact_model_even_beyond_the_grid(x64):
    with jax.enable_x64(x64):
        assert_allclose(errors(study.blended_cells()), PUBLISHED[:, ::2], rtol=0.05)


@pytest.mark.parametrize(("make", "best"), list(zip(CONTROLLERS, (4.84e-4, 1.47e-6), strict=True)))
def test_tuning_under_mismatch_reaches_the_best_known_loss(make, best):
    loop = study.loop(make(study.mismatched_model()))
    bounds = {path: pair for path, pair in study.BOUNDS.items() if path in jc.parameters(loop)}
    assert study.loss(jc.tune(study.loss, loop, bounds).loop) < 1.02 * best


def test_published_online_columns():
    online = [
        [1.783482803e-02, 3.943812648e-03],
        [9.275245253e-02, 2.897774138e-03],
        [1.556925323e-01, 1.305870768e-03],
        [5.284182757e-02, 2.685426741e-04],
        [1.673417019e-02, 2.518322175e-03],
        [2.055074693e-02, 1.200647429e-03],
        [1.749268573e-02, 3.524804864e-01],
        [1.923348412e-02, 3.068876225e-01],
    ]
    assert_allclose(errors(study.published_cells(learn=jc.Merging(0.9))), online, rtol=1e-6)


def test_blending_and_lag_compensation_gain_200_times():
    model = study.blended_cells()
    better = np.array(
        [
            [study.rms_error(study.compensated(law, model, *case)) for law in CONTROLLERS]
            for case in study.CASES
        ]
    )
    gains = errors(study.published_cells(), solver=jc.RK4()) / better
    assert np.all(np.exp(np.log(gains[:6]).mean(0)) > 200)
    assert np.all(better < [3e-4, 4.3e-6])


def test_three_controllers_under_noise_and_delay():
    table = 1e3 * study.noise_and_delay()
    delayed = [[152, 149, 149, 143], [1.25, 2.6, 9.7, 20], [3.18, 7.8, 19, 31]]
    assert_allclose(table.sel({"sensor.0.std": "clean"}), delayed, rtol=0.025)
    assert_allclose(table[:, 1, 0], [150, 1.32, 3.26], rtol=0.1)


def test_tuning_on_unblended_cells_where_the_gradient_misleads():
    loop = study.loop(study.computed_torque(study.published_cells()), 1.5, 4)
    tuned = jc.tune(study.loss, loop, {"controller.Lambda": (1, 60)})
    assert study.loss(tuned.loop) < study.loss(loop) / 500


def test_gains_tuned_over_many_plants_and_references_are_best_on_fresh_ones():
    loop = study.loop(study.sliding_mode(jc.plants.VanDerPol()))
    one = jc.tune(study.loss, loop, study.BOUNDS, steps=30).loop
    scenarios = jc.Cases.quasi_random(study.UNCERTAIN, 32)
    many = jc.tune(
        study.scenario_loss, loop, study.BOUNDS, scenarios=scenarios, search=64, steps=30
    ).loop
    fresh = jc.Cases.random(study.UNCERTAIN, 512, jax.random.key(0))
    losses = [
        float(jc.sweep(study.scenario_loss, x, fresh).mean(skipna=False)) for x in (many, loop, one)
    ]
    print(losses)
    assert losses[0] < 0.9 * min(losses[1:])
