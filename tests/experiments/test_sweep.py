import sys

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxctrl as jc
from parts import Linear, Proportional, integrator, squared_error


def test_a_grid_matches_single_runs(loop):
    axes = {
        "controller.Lambda": jnp.linspace(2, 8, 5),
        "plant.m": [1.2, 1.5, 2],
        "plant.x0.0": range(2),
    }
    result = jc.sweep(squared_error, loop, axes)
    assert result.dims == tuple(axes)
    assert result.name == "squared_error"
    for index in np.ndindex(result.shape):
        changes = {path: result[path].values[i] for path, i in zip(axes, index, strict=True)}
        assert_allclose(result[index], squared_error(jc.replace(loop, changes)), rtol=1e-9)


def test_32769_cases_match_a_closed_form():
    gains, mixing = np.linspace(0, 5, 32769), np.arange(9.0).reshape(3, 3)
    loop = jc.Loop(integrator(3, x0=1), Proportional(1), np.zeros(3), 0.1)
    result = jc.sweep(
        lambda loop: jnp.sum((mixing @ jc.simulate(loop, 0.5).x[-1]) ** 2),
        loop,
        {"controller.gain": gains},
    )
    assert_allclose(result, (mixing.sum(1) ** 2).sum() * (1 - 0.1 * gains) ** 10, rtol=1e-12)


def test_a_dict_gives_a_dataset_and_arrays_keep_their_axes(loop):
    def results(loop):
        run = jc.simulate(loop, 0.1)
        return {"peak": abs(run.u).max(), "x": run.x, "ok": run.ok}

    data = jc.sweep(results, loop, {"plant.x0": [(0, 1), (1, 0)]})
    assert data.x.dims == ("plant.x0", "x_0", "x_1")
    assert_array_equal(data.x.sel({"plant.x0": "1, 0"})[0], [1, 0])
    assert data.ok.all()


def test_structure_and_whole_parts_are_axes_too(loop):
    loop = jc.replace(loop, {"sensor": [jc.Delay(0)]})
    controllers = [loop.controller, jc.ComputedTorque(loop.plant, 5)]
    axes = {
        "controller.Lambda": [4, 6],
        "sensor.0.steps": np.array([0, 3]),
        "controller": controllers,
    }
    result = jc.sweep(squared_error, loop, axes)
    assert result.dims == tuple(axes)
    assert list(result.controller) == ["SlidingMode", "ComputedTorque"]
    changed = jc.replace(
        loop, {"sensor.0.steps": 3, "controller": jc.ComputedTorque(loop.plant, 4)}
    )
    assert_allclose(result[0, 1, 1], squared_error(changed), rtol=1e-9)
    assert result[:, 0].plot().axes.get_xlabel() == "controller"


def test_labelled_parts_solvers_and_sample_times(loop):
    axes = {"solver": {"rough": diffrax.Euler(), "fine": jc.RK4()}, "dt": [1e-3, 2e-3]}
    result = jc.sweep(squared_error, loop, axes)
    assert_allclose(
        result.sel(solver="fine", dt=2e-3), squared_error(jc.replace(loop, {"dt": 2e-3}))
    )


def test_seeds(loop):
    def cost(loop, key):
        return jnp.mean(jc.simulate(loop, 0.2, key=key).u ** 2)

    loop = jc.replace(loop, {"sensor": [jc.Noise(0.1)]})
    result = jc.sweep(cost, loop, {"sensor.0.std": [0.0, 0.1]}, seeds=3)
    assert result.dims == ("sensor.0.std", "seed")
    assert_allclose(result[1], [cost(loop, jax.random.key(seed)) for seed in range(3)], rtol=1e-9)


def test_a_diverged_run_is_never_a_good_score(fragile):
    loop = fragile

    def scores(loop):
        run = jax.jit(lambda loop: jc.simulate(loop, 1.0))(loop)
        return {
            "share": jnp.mean(abs(run.error) > 0.01),
            "count": (run.error > 0.01).sum(),
            "early": run.u[0, 0],
        }

    data = jc.sweep(scores, loop, {"controller.Lambda": [5, 3000]})
    assert_array_equal(data.ok, [True, False])
    assert_array_equal(data.to_dataarray().isnull(), [[False, True]] * 3)


def test_a_function_that_reads_ok_keeps_its_own_verdict(fragile):
    loop = fragile
    result = jc.sweep(
        lambda loop: jnp.where(jc.simulate(loop, 1.0).ok, 0, 7),
        loop,
        {"controller.Lambda": [5, 3000]},
    )
    assert_array_equal(result, [0, 7])
    assert_array_equal(result.ok, [True, False])


def test_a_changed_global_is_noticed(loop):
    settings = {"duration": 0.1, "weight": 1.0}

    def cost(loop):
        return settings["weight"] * squared_error(loop, settings["duration"])

    for change in ({}, {"weight": 2.0}, {"duration": 0.2}):
        settings |= change
        assert_allclose(jc.sweep(cost, loop, {"plant.m": [1.5]})[0], cost(loop), rtol=1e-9)


def test_a_repeated_sweep_does_not_compile_again(loop, caplog):
    jc.sweep(lambda loop: squared_error(loop), loop, {"plant.m": [1, 2]})
    loop = jc.replace(loop, {"plant.k": 100})
    with jax.log_compiles():
        jc.sweep(lambda loop: squared_error(loop), loop, {"plant.m": [3, 4]})
    assert "XLA compilation" not in caplog.text


def test_float32(float32):
    loop = jc.Loop(Linear([[-1]], [[1]], [0]), Proportional(1), 1, 0.01)
    result = jc.sweep(
        lambda loop: jc.simulate(loop, 20.0).x[-1, 0], loop, {"controller.gain": [0.1, 3]}
    )
    assert result.dtype == np.float32
    assert_allclose(result.sel({"controller.gain": 0.1}), 1 / 11, rtol=1e-4)


@pytest.mark.parametrize(
    ("fn", "axes", "message"),
    [
        (squared_error, {"plant.M": [1]}, "Did you mean 'plant.m'"),
        (squared_error, {"plant.m": 1.5}, "must be a list or an array"),
        (squared_error, {"plant.m": []}, "no values"),
        (lambda loop: (1.0, 2.0), {"plant.m": [1]}, "a number, an array or a dict"),
        (lambda loop: jc.simulate(loop, 0.1).t, {"dt": [0.1, 0.01]}, "same shapes"),
        (
            squared_error,
            dict.fromkeys(("plant.m", "plant.k", "plant.a"), np.ones(10**5)),
            "GB of memory",
        ),
    ],
)
def test_bad_sweeps_name_the_cause(loop, fn, axes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.sweep(fn, loop, axes)


def test_paired_random_and_quasi_random_cases(loop):
    def product(loop):
        return loop.plant.m * loop.plant.x0[1] + loop.controller.K

    ranges = {"plant.m": (1, 2), "plant.x0": ([0, 2], [0, 4])}
    for cases, rtol in (
        (jc.Cases.random(ranges, 1000, jax.random.key(0)), 0.05),
        (jc.Cases.quasi_random(ranges, 1000), 0.003),
    ):
        result = jc.sweep(product, loop, {"controller.K": [0, 1], "draw": cases})
        assert result.dims == ("controller.K", "draw")
        assert_allclose(result[1], 1 + result["plant.m"] * cases.values["plant.x0"][:, 1])
        assert_allclose(result[0].mean(), 4.5, rtol=rtol)
    assert_array_equal(
        jc.sweep(product, loop, jc.Cases({"plant.m": [1, 3], "controller.K": [0, 1]})), [2, 7]
    )


def test_whole_trajectories_and_a_stability_map(fragile):
    loop = fragile
    data = jc.sweep(
        lambda loop: jc.simulate(loop, 1.0),
        loop,
        {"controller.Lambda": [5, 3000], "plant.m": [1.5, 2]},
    )
    assert data.x.dims == ("controller.Lambda", "plant.m", "t", "state")
    assert_allclose(data.x[0, 0], jc.simulate(loop, 1.0).x, atol=1e-10)
    assert data.error[1].isnull().all()
    assert data.ok.plot().get_array().tolist() == [[True, True], [False, False]]


def test_a_loop_made_in_float64_can_be_swept_in_float32(loop):
    masses = {"plant.m": [1.0, 2.0]}
    precise = jc.sweep(squared_error, loop, masses)
    with jax.enable_x64(False):
        assert_allclose(jc.sweep(squared_error, loop, masses), precise, rtol=1e-2)


def test_whole_runs_of_different_shapes_are_refused(loop):
    with pytest.raises(ValueError, match=r"same shapes.*\[11\]"):
        jc.sweep(lambda loop: jc.simulate(loop, 0.01), loop, {"dt": [1e-3, 2e-3]})


def test_draws_of_an_array_stay_numbers(loop):
    cases = jc.Cases.random({"plant.x0": ([0, 1], [1, 2])}, 5, jax.random.key(0))
    result = jc.sweep(lambda loop: loop.plant.x0[1], loop, cases)
    assert_allclose(result["plant.x0.1"], result)


def test_progress_stays_out_of_logs_and_obeys_tqdm_disable(loop, capsys, monkeypatch):
    def printed():
        jc.sweep(lambda loop: loop.plant.m, loop, {"plant.m": [1, 2]})
        return capsys.readouterr().err

    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    assert not printed()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "sweep" in printed()
    monkeypatch.setenv("TQDM_DISABLE", "1")
    assert not printed()
