import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxctrl as jc


def tanks(t, x, u, p):
    return jnp.array([u[0] - x[0], x[0] - x[1]])


def named(**options):
    channels = jc.Channels({"upper": "m", "lower $x$": "cm"}, {"pump": "V"}, tracked="lower $x$")
    plant = jc.plants.FromFunction(tanks, {}, [0, 0], channels=channels)
    return jc.Loop(plant, jc.PID(1, 0.5), 2, 0.1, **options)


def test_names_reach_the_controller_tables_metrics_and_plots():
    run = jc.simulate(named(sensor=[jc.Select(["lower $x$", 0])]), 40.0)
    assert_allclose(run.error[:, 0], 2 - run.x[:, 1])
    assert abs(run.error[-1, 0]) < 1e-4
    assert_allclose(run.to_xarray().y.sel(output="upper"), run.x[:, 0])
    assert run.to_pandas().attrs["units"]["u.pump"] == "V"
    table = jc.metrics.table(run)
    assert_allclose(table.loc["lower $x$", "rms"], np.sqrt(np.mean(run.error**2)))
    assert_allclose(table.loc["pump", "effort"], jc.metrics.effort(run))
    panels = run.plot("tracking", "x", "upper")
    assert [panel.get_ylabel() for panel in panels] == ["output (cm)", "x", "upper (m)"]
    label = panels[1].get_legend().get_texts()[1]
    assert (label.get_text(), label.get_parse_math()) == ("lower $x$ (cm)", False)
    assert_allclose(jc.trim(named().plant, 3).x, 3)


@pytest.mark.parametrize(
    ("sensor", "message"),
    [("uper", "Did you mean 'upper'"), ("upper", r"applies to \(lower"), (2, "no channel 2")],
)
def test_a_wrong_channel_is_named(sensor, message):
    with pytest.raises(ValueError, match=message):
        jc.simulate(named(sensor=[jc.Select(sensor)]), 1.0)


def test_a_tip_is_not_taken_for_joints():
    class Tip(jc.plants.TwoLinkArm):
        def output(self, t, x):
            angles = jnp.cumsum(x[:2])
            return jnp.array([jnp.cos(angles).sum(), jnp.sin(angles).sum(), x[2], x[3]])

    arm = jc.plants.TwoLinkArm()
    for law in (jc.ComputedTorque(arm, 5), jc.FeedbackLinearisation(arm, 5, 5)):
        with pytest.raises(ValueError, match="tip's position"):
            jc.simulate(jc.Loop(Tip(), law, [1, 1], 0.01), 1.0)


def test_rates_are_found_by_name_in_any_order():
    arm = jc.plants.TwoLinkArm()
    loop = jc.Loop(arm, jc.FeedbackLinearisation(arm, 5, 5), [1, 0.5], 0.01)
    mixed = jc.replace(loop, {"sensor": [jc.Select(["dq1", "q0", "dq0", "q1"])]})
    assert_allclose(jc.simulate(mixed, 1.0).x, jc.simulate(loop, 1.0).x, atol=1e-12)


def test_a_batch_is_drawn_as_a_median_with_a_band():
    loop, gains = named(), np.linspace(0.5, 2, 21)
    runs = jax.vmap(lambda Kp: jc.simulate(jc.replace(loop, {"controller.Kp": Kp}), 5.0))(gains)
    (panel,) = runs.plot("u")
    assert_allclose(panel.lines[0].get_ydata(), np.median(runs.u[..., 0], axis=0))
    heights = panel.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(heights.max(), np.quantile(runs.u, 0.95, axis=0).max())
    grid = {"controller.Kp": gains, "controller.Ki": [0.2, np.nan]}
    swept = jc.sweep(lambda loop: jc.simulate(loop, 5.0), loop, grid)
    (panel,) = jc.plot_runs(swept, "error", by="controller.Ki")
    assert panel.get_title("left") == "21 of 42 runs failed"


def test_ordinary_words_stay_free_as_the_fields_of_a_users_parts():
    class Repeating(jc.Controller):
        period: float
        gain: float

        def step(self, state, sample):
            return self.gain * sample.errors(1)[0] / self.period, None

    class Fault(jc.Filter):
        start: float
        passed: float

        def step(self, state, signal, clock):
            return jnp.where(clock.t < self.start, signal, self.passed * signal), None

    loop = jc.Loop(jc.plants.Linear(0, 1), Repeating(2, 1), 1, 0.1, actuator=[Fault(1e9, 0.5)])
    assert_allclose(jc.linearise(loop).poles[0], np.log(0.95) / 0.1)
