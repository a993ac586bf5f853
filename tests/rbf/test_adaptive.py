"""The tables come from an independent NumPy implementation."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxctrl as jc
from jaxctrl.studies import arm
from parts import Chain, finite_difference


@pytest.mark.parametrize("x64", [True, False])
def test_the_sampled_arm(x64):
    with jax.enable_x64(x64):
        run = jc.simulate(arm.loop(arm.lecture_controller()), 8.0)
        assert_allclose(arm.rms_error(run), [1.6522e-3, 4.6045e-3], rtol=1e-4 if x64 else 5e-3)


@pytest.mark.parametrize(
    ("F", "errors"),
    [(20, (1.6534e-3, 4.6136e-3)), (250, (1.3226e-4, 3.9762e-4)), (0, (4.5820e-2, 6.1034e-2))],
)
def test_the_continuous_arm(F, errors):
    assert_allclose(
        arm.rms_error(jc.simulate_continuous(arm.loop(arm.lecture_controller(F)), 8.0)),
        errors,
        rtol=1e-4,
    )


def test_the_composite_law_beats_the_claim_and_has_learned():
    controller = arm.composite_controller()
    run = jc.simulate(arm.loop(controller), 8.0)
    assert np.all(arm.rms_error(run) < np.array([1e-5, 2e-5]))
    assert abs(run.u).max() < 1000
    frozen = jc.simulate(arm.loop(controller.frozen(run)), 5.0, after=run, record="weight_norm")
    assert np.all(arm.rms_error(frozen) < np.array([4e-5, 1e-4]))
    assert np.ptp(frozen.signals["weight_norm"]) == 0


def test_the_composite_law_on_other_references():
    rng = np.random.default_rng(0)
    for _ in range(10):
        slow = jc.Sine(rng.uniform(0.3, 0.5, 2), rng.uniform(1, 2, 2), rng.uniform(0, 6, 2))
        signal = slow + jc.Sine(rng.uniform(0.1, 0.2, 2), rng.uniform(2.5, 3.5, 2))
        run = jc.simulate(arm.loop(arm.composite_controller(signal), signal), 8.0)
        assert np.all(arm.rms_error(run) < np.array([4e-5, 8e-5]))


def test_the_composite_law_lasts_in_float32(float32):
    run = jc.simulate(arm.loop(arm.composite_controller()), 1000.0, save_every=10)
    assert np.all(arm.rms_error(run, 990) < 2e-4)


def test_the_default_law_beats_the_claim_also_behind_a_lag_and_a_delay():
    controller = jc.replace(arm.composite_controller(), {"law": None})
    assert np.all(arm.rms_error(jc.simulate(arm.loop(controller), 8.0)) < np.array(arm.CLAIM) / 4)
    run = jc.simulate(arm.loop(controller, sensor=[jc.Delay(2)], actuator=[jc.LowPass(200)]), 8.0)
    assert np.all(arm.rms_error(run) < 2e-3)  # The delay alone accounts for 1.5e-3.


def test_the_default_law_does_the_same_on_any_time_scale():
    def errors(speed):
        plant = Chain(lambda x: speed * jnp.sin(3 * x[0]), lambda x: 1.0, [0.5])
        controller = jc.RBFAdaptive(plant, FIVE, 4 * speed, 1)
        return jc.simulate(jc.Loop(plant, controller, jc.Sine(1, speed), 0.01 / speed), 30 / speed)

    assert abs(errors(1).error[-600:]).max() < 0.02
    for speed in (1e-2, 1e3):
        assert_allclose(errors(speed).error, errors(1).error, atol=1e-7)


def test_a_count_of_stages_may_be_typed_as_a_float():
    assert jc.CompositeLaw(stages=2.0).stages * [0] == [0, 0]


LINE = Chain(jnp.sin, lambda x: 1.0, [0.5])
FIVE = jc.GaussianBasis(np.linspace(-1, 1, 5), 0.5)


def drifting(law, duration=400.0, run=jc.simulate):
    sensor = [jc.Disturbance(lambda t: 0.1 * jnp.sin(200 * t))]
    loop = jc.Loop(LINE, jc.RBFAdaptive(LINE, FIVE, 2, 1, law), 0, 0.01, sensor=sensor)
    return run(loop, duration, record="weight_norm")


@pytest.mark.parametrize(
    ("change", "size", "error"),
    [
        (jc.SigmaModification(0.005), 1.9854, 2.6675e-3),
        (jc.EModification(0.05), 3.0508, 3.5639e-3),
        (jc.DeadZone(0.15), 3.0919, 4.0849e-3),
        (jc.Projection(3), 3.0, 3.5179e-3),
    ],
)
def test_the_drift_table(change, size, error):
    run = drifting(jc.GradientLaw(50, [change]))
    assert_allclose(np.linalg.norm(run.final.controller.adaptation.weights), size, rtol=1e-4)
    assert_allclose(np.sqrt(np.mean(run.x[30000:] ** 2)), error, rtol=1e-4)


def test_the_plain_law_bursts_and_the_default_does_not():
    assert abs(drifting(jc.GradientLaw(50)).x[30000:]).max() > 1
    run = drifting(None, 4000.0)
    assert run.signals["weight_norm"].max() < 3
    assert abs(run.x[30000:]).max() < 0.01


@pytest.mark.parametrize("run", [jc.simulate, jc.simulate_continuous])
@pytest.mark.parametrize("law", [jc.GradientLaw(50), jc.CompositeLaw(20, 100, rate=10)])
def test_modifications_combine_with_either_law(law, run):
    changes = [jc.SigmaModification(1e-4), jc.EModification(1e-3), jc.Projection(0.3)]
    size = drifting(jc.replace(law, {"modifications": changes}), 3.0, run).signals["weight_norm"]
    assert 0.29 < size.max() < 0.3 + 1e-6


@pytest.mark.parametrize("run", [jc.simulate, jc.simulate_continuous])
def test_v_never_rises_where_f_can_be_represented(run):
    basis = jc.GaussianBasis.grid([-1, -1], [1, 1], 3)
    true = np.random.default_rng(0).normal(size=9)
    plant = Chain(lambda x: basis(x) @ true, lambda x: 2 + jnp.cos(x[0]), [0.5, 0])
    controller = jc.RBFAdaptive(plant, basis, 3, 2, jc.GradientLaw(np.linspace(5, 9, 9)))
    result = run(
        jc.Loop(plant, controller, jc.Sine(1, 1), 1e-3), 10.0, record=["r", "weights", "estimate"]
    )
    V = controller.lyapunov(result, true)
    assert np.diff(V).max() < (1e-6 if run is jc.simulate else 1e-10)
    assert_allclose(
        V[0] - V[-1], 3 * np.trapezoid(result.signals["r"][:, 0] ** 2, result.t), rtol=0.02
    )
    assert controller.plot_lyapunov(result, true).get_ylabel() == "V"
    assert len(controller.plot_estimate(result, plant)[0].lines) == 2
    assert len(result.plot("weights")[0].lines) == 9


@pytest.mark.slow
@pytest.mark.parametrize("stages", [1, 2])
def test_the_stiff_composite_law_in_continuous_time_agrees_with_its_samples(stages):
    plant = Chain(lambda x: -jnp.sin(x[0]) - x[1], lambda x: 2.0, [0, 1])
    controller = jc.RBFAdaptive(
        plant, jc.GaussianBasis.around(jc.Sine(1, 1), 7, 4), 5, 5, jc.CompositeLaw(stages=stages)
    )
    loop = jc.Loop(plant, controller, jc.Sine(1, 1), 1e-4, solver=diffrax.Kvaerno5())
    continuous = jc.simulate_continuous(loop, 2.0, max_step=0.1, save_every=1000, record="estimate")
    sampled = jc.simulate(
        jc.replace(loop, {"solver": jc.RK4()}), 2.0, save_every=1000, record="estimate"
    )
    assert_allclose(continuous.signals["estimate"], sampled.signals["estimate"], atol=3e-3)
    assert_allclose(continuous.error, sampled.error, atol=2e-5)


@pytest.mark.parametrize(
    "law", [jc.GradientLaw(20, [jc.EModification(0.01), jc.Projection(9)]), None]
)
def test_gradients_through_the_adaptation_from_zero_weights_on_a_centre(law):
    basis = jc.GaussianBasis([[0, 0], [0.5, 1], [1, 0]], [0.8, 1.2], normalised=law is None)
    loop = jc.Loop(
        jc.plants.Duffing(),
        jc.RBFAdaptive(jc.plants.Duffing(), basis, 4, 3, law),
        lambda t: 1 - jnp.cos(t),
        1e-2,
    )
    values = {
        p: x
        for p, x in jc.parameters(loop).items()
        if p.startswith("controller") and "model" not in p
    }
    cost = jax.jit(
        lambda values: 1e6 * jnp.mean(jc.simulate(jc.replace(loop, values), 3.0).error ** 2)
    )
    for path, gradient in jax.grad(cost)(values).items():
        expected = finite_difference(
            lambda x, path=path: cost(values | {path: x}), values[path], 1e-5
        )
        assert_allclose(gradient, expected, rtol=1e-4, atol=1e-7, err_msg=path)


def test_centres_and_widths_can_be_swept_and_tuned():
    def cost(loop):
        return jnp.mean(jc.simulate(loop, 5.0).error[200:] ** 2)

    loop = jc.Loop(LINE, jc.RBFAdaptive(LINE, FIVE, 2, 1, jc.GradientLaw(5)), jc.Sine(2, 2), 0.01)
    assert (
        jc.sweep(
            cost,
            loop,
            {"controller.basis.widths": [0.05, 1], "controller.basis.centres.0": [-2, 0]},
        ).argmin(...)["controller.basis.widths"]
        == 1
    )
    tuned = jc.tune(
        cost,
        loop,
        {"controller.basis.centres": (-3, 3), "controller.basis.widths": (0.1, 3)},
        search=0,
    )
    assert tuned.cost < cost(loop) / 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jc.GaussianBasis([0, 1], 0), "widths must be positive"),
        (lambda: jc.GaussianBasis([0, 1], [1, 1, 1]), "do not suit"),
        (lambda: jc.GaussianBasis.grid([0] * 12, [1] * 12, 10), "1,000,000,000,000 neurons"),
        (lambda: jc.GradientLaw(-1), "must not be negative"),
        (
            lambda: jc.simulate(arm.loop(jc.RBFAdaptive(jc.plants.TwoLinkArm(), FIVE, 1, 1)), 1),
            r"1 input\(s\).*\(4,\)",
        ),
    ],
)
def test_bad_networks_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
