import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxctrl as jc
from parts import Feedforward, Linear, Masses, Proportional, integrator, squared_error


def test_every_signal_has_a_row_for_each_time(loop):
    run = jc.simulate(loop, 10.0, record=["S", "integral"])
    assert_array_equal(run.t, np.arange(10001) * 1e-3)
    assert run.x.shape == run.y.shape == (10001, 2)
    for signal in (run.u, run.reference, run.error, *run.signals.values()):
        assert signal.shape == (10001, 1)
    assert run.ok


@pytest.mark.parametrize(
    ("duration", "dt", "rows"), [(0.3, 0.1, 4), (0.7, 0.1, 8), (0, 0.1, 1), (1, 1 / 3, 4)]
)
def test_rounding_does_not_reject_a_valid_duration(duration, dt, rows):
    assert len(jc.simulate(jc.Loop(integrator(), Feedforward(), 1.0, dt), duration).t) == rows


def test_times_that_went_through_float32_are_accepted():
    loop = jc.Loop(integrator(), Feedforward(), 1.0, np.float32(0.001))
    assert len(jc.simulate(loop, np.float32(0.3)).t) == 301


def test_row_k_belongs_to_time_k():
    run = jc.simulate(jc.Loop(integrator(x0=0.25), Proportional(3), 1.0, 0.1), 1.0)
    assert_allclose(run.x[:, 0], 1 - 0.75 * 0.7 ** np.arange(11))
    assert_array_equal(run.y, run.x)
    assert_allclose(run.u, 3 * (1 - run.x))
    assert_allclose(run.error, 1 - run.x)


def test_the_error_is_of_the_true_output():
    loop = jc.Loop(integrator(), Proportional(3), 1.0, 0.1, sensor=[jc.Disturbance(0.5)])
    run = jc.simulate(loop, 1.0)
    assert_allclose(run.y, run.x + 0.5)
    assert_allclose(run.error, 1 - run.x)


def test_the_same_system_in_nanoseconds_gives_the_same_curve():
    def curve(unit):
        plant = Linear(np.array([[0, 1], [-4, -0.4]]) / unit, np.array([[0], [1]]) / unit, [1, 0])
        reference = jc.Sine(1, 2 / unit) + jc.Step(1, at=unit)
        loop = jc.Loop(
            plant, Proportional(2), reference, 0.01 * unit, actuator=[jc.LowPass(9 / unit)]
        )
        return jc.simulate(loop, 3 * unit).x

    assert_allclose(curve(1e-9), curve(1.0), atol=1e-12)


def test_a_pulse_gives_the_same_response_wherever_it_falls():
    def response(k):
        pulse = jc.Step(1, at=k / 1000) + jc.Step(-1, at=(k + 1) / 1000)
        loop = jc.Loop(Linear([[-2.0]], [[1.0]], [0]), Feedforward(), pulse, 1e-3)
        return jc.simulate(loop, 10.0).x[k : k + 50]

    assert response(1).max() > 9e-4
    for k in (9, 13, 18, 1003, 4087, 9871):
        assert_array_equal(response(k), response(1))


def test_integers_do_not_truncate_the_state(loop):
    runs = [
        jc.simulate(jc.replace(loop, {"plant.x0": x0}), 0.1)
        for x0 in ([1, 0], np.array([1, 0]), [1.0, 0.0])
    ]
    assert_array_equal(runs[0].x, runs[2].x)
    assert_array_equal(runs[1].x, runs[2].x)


def test_new_numbers_do_not_trace_again():
    traces = []

    class Counted(Proportional):
        def output(self, state, sample):
            traces.append(1)
            return super().output(state, sample)

    jc.simulate(jc.Loop(integrator(), Counted(0.5), 1, 0.1), 1.0)
    once = len(traces)
    for gain in range(10):
        jc.simulate(jc.Loop(integrator(x0=gain), Counted(gain), gain / 3, 0.1), 1)
    assert len(traces) == once


@pytest.mark.parametrize("every", [4, 7, 100, 101])
def test_save_every_keeps_every_nth_row(loop, every):
    full, thinned = jc.simulate(loop, 0.1), jc.simulate(loop, 0.1, save_every=every)
    for name in ("t", "x", "u", "error"):
        assert_allclose(getattr(thinned, name), getattr(full, name)[::every], rtol=1e-12)
    assert_allclose(thinned.final.x, full.final.x, rtol=1e-12)


@pytest.mark.parametrize("every", [1, 10])
def test_a_continued_run_equals_one_long_run(loop, every):
    loop = jc.replace(loop, {"sensor": [jc.Noise(0.01), jc.Delay(3)]})
    options = {"key": jax.random.key(3), "save_every": every}
    first = jc.simulate(loop, 0.2, **options)
    second = jc.simulate(loop, 0.3, after=first, **options)
    whole = jc.simulate(loop, 0.5, **options)
    for name in ("t", "x", "y", "u", "error"):
        joined = np.concatenate([getattr(first, name), getattr(second, name)])
        assert_allclose(joined, getattr(whole, name), rtol=1e-9, atol=1e-12)


def test_a_diverged_run_is_flagged_and_has_no_error(fragile):
    loop = fragile
    run = jc.simulate(jc.replace(loop, {"controller.Lambda": 3000}), 1.0)
    assert not run.ok
    assert np.isnan(run.error).all()
    assert np.isfinite(run.x[:3]).all()


def test_a_loop_is_a_pytree_of_arrays():
    plant = jc.plants.FromFunction(lambda t, x, u, p: -p["a"] * x + u, {"a": 2}, x0=1)
    loop = jc.Loop(plant, Proportional(1), jnp.sin, 0.01)
    gradient = jax.jit(jax.grad(squared_error))(loop)
    assert_allclose(
        jc.parameters(gradient)["plant.a"], eqx.filter_grad(squared_error)(loop).plant.params["a"]
    )
    assert gradient.plant.params["a"] < 0


def test_a_network_can_be_a_controller():
    class Neural(jc.Controller):
        network: eqx.nn.MLP
        unused: int = 3

        def step(self, state, sample):
            return self.network(sample.y[: self.unused]), state

    controller = Neural(eqx.nn.MLP(2, 1, 8, 1, key=jax.random.key(0)))
    loop = jc.Loop(jc.plants.VanDerPol(x0=(1, 0)), controller, 0.0, 1e-3)
    run = jc.simulate(loop, 0.1)
    assert_allclose(run.u, jax.vmap(controller.network)(run.x), rtol=1e-12)
    assert "controller.network.layers.0.weight" in jc.parameters(loop)


def test_a_plant_may_have_more_inputs_than_references():
    class Both(jc.Controller):
        def step(self, state, sample):
            return jnp.array([1.0, 2.0]), state

    run = jc.simulate(jc.Loop(integrator(2), Both(), 0.0, 0.1, actuator=[jc.LowPass(1e9)]), 1.0)
    assert_allclose(run.x[-1], [1, 2])
    assert run.error.shape == (11, 1)


def test_labelled_data_and_plots(loop):
    run = jc.simulate(loop, 0.1, record="S")
    data = run.to_xarray()
    assert_array_equal(data.error.sel(tracked=0), run.error[:, 0])
    assert data.S.shape == (101, 1)
    axes = run.plot(label="cost $1 or $^")
    assert [ax.get_ylabel() for ax in axes] == ["output (m)", "error (m)", "input (N)"]
    assert len(run.plot(ax=axes)[1].lines) == 2
    axes[0].figure.canvas.draw()
    batch = jax.vmap(lambda m: jc.simulate(jc.replace(loop, {"plant.m": m}), 0.1))(jnp.ones(3))
    assert batch.to_xarray().x.dims == ("run_0", "t", "state")


def test_importing_changes_no_setting():
    code = (
        "import jax, diffrax, optax, sys; before = dict(jax.config.values); import jaxctrl;"
        "assert dict(jax.config.values) == before; assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


class Forgetful(jc.Controller):
    def step(self, state, sample):
        return sample.reference()


class Growing(jc.Controller):
    def init(self, sample):
        return 0

    def step(self, state, sample):
        return 0.0, state + sample.y


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dt": 0}, "dt must be a positive"),
        ({"dt": -1e-3}, "dt must be a positive"),
        ({"dt": float("nan")}, "dt must be a positive"),
        ({"dt": 0.3}, "not a multiple of dt"),
        ({"plant.x0": [1, 2, 3]}, r"x0.*shape \(3,\)"),
        ({"plant.m": [1, 2]}, r"VanDerPol.m must be one number.*\(2,\)"),
        ({"plant.m": "heavy"}, "VanDerPol.m must be one number"),
        ({"plant": Masses()}, r"reference has shape \(1,\).*2 output"),
        ({"plant": jnp.sin}, "FromFunction"),
        (
            {"plant": Linear(np.ones((1, 2)), [[1.0]], [0, 0])},
            r"vector field of Linear has shape \(1,\)",
        ),
        ({"plant": integrator()}, "1 derivative"),
        ({"reference": jc.Sine([1, 2], 1)}, r"reference has shape \(2,\)"),
        ({"reference": "sine"}, "function of time"),
        ({"controller.K": [1, 2]}, r"SlidingMode.K has shape \(2,\).*1 channel"),
        ({"controller.w": 0}, "w must be positive"),
        ({"controller.model": integrator()}, "inverse_dynamics"),
        ({"controller": Forgetful()}, "must return a pair"),
        ({"controller": Growing()}, "Growing.step returns has the shapes"),
        ({"actuator": [jc.LowPass([1, 2])]}, r"LowPass.rate has shape \(2,\)"),
        ({"actuator": [jnp.tanh]}, "actuator.0 must be a jaxctrl.Filter"),
        ({"sensor": [jc.Noise(0.1)]}, "needs a random key"),
        ({"solver": "rk4"}, "diffrax solver"),
    ],
)
def test_a_bad_loop_names_the_cause(loop, changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.simulate(jc.replace(loop, changes), 1.0)


@pytest.mark.parametrize(
    ("duration", "options", "message"),
    [
        (-1, {}, "duration must be a positive"),
        (1e12, {}, "too long for memory"),
        (1, {"save_every": 0}, "save_every must be a whole number"),
        (1, {"key": 0}, "random key"),
        (1, {"record": "s"}, "no signal 's'.*'S'"),
    ],
)
def test_a_bad_call_names_the_cause(loop, duration, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.simulate(loop, duration, **options)


def test_a_run_too_long_for_memory_is_refused():
    loop = jc.Loop(integrator(500), Feedforward(), np.ones(500), 1e-3)
    with pytest.raises(MemoryError, match=r"needs 20,008.0 GB.*save_every"):
        jc.simulate(loop, 1e6)


def test_a_phase_portrait_shows_the_outputs_own_rate_whatever_the_order_of_the_states():
    plant = jc.plants.CartPole()
    run = jc.simulate(jc.Loop(plant, jc.LQR(plant), 1, 0.01), 2.0)
    assert_allclose(run.plot_phase().lines[-1].get_xydata(), run.x[:, ::2], atol=2e-3)


def test_continued_runs_save_the_rows_of_one_long_run_and_keep_their_dt(loop):
    runs = [jc.simulate(loop, 0.025, save_every=10)]
    for _ in range(2):
        runs.append(jc.simulate(loop, 0.025, save_every=10, after=runs[-1]))
    whole = jc.simulate(loop, 0.075, save_every=10)
    for name in "tx":
        assert_allclose(np.concatenate([getattr(run, name) for run in runs]), getattr(whole, name))
    with pytest.raises(ValueError, match=r"cannot be continued with dt = 0\.005"):
        jc.simulate(jc.replace(loop, {"dt": 0.005}), 1.0, after=whole)


class Unusual(jc.Controller):
    phasor: jax.Array
    key: jax.Array
    terms: int

    def init(self, sample):
        return jnp.inf  # Stands for "not yet".

    def step(self, state, sample):
        wave = sum(jnp.real(self.phasor * jnp.exp(1j * sample.t)) for _ in range(self.terms))
        return sample.reference() * wave + jax.random.normal(self.key), state


def test_complex_numbers_raw_keys_numpy_counts_and_infinite_markers_in_a_part():
    key = jax.random.PRNGKey(0)
    loop = jc.Loop(integrator(), Unusual(jnp.array(1 + 2j), key, np.int64(3)), 1, 0.1)

    def last(size):
        return jc.simulate(jc.replace(loop, {"reference": size}), 1.0).u[-1, 0]

    wave = 3 * (np.cos(1) - 2 * np.sin(1))
    assert jc.simulate(loop, 1.0).ok
    assert_allclose(jax.value_and_grad(last)(1.0), (wave + jax.random.normal(key), wave))
