import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxctrl as jc
from parts import Masses, finite_difference, squared_error


def assert_gradients_match(loop, cost, paths=None):
    values = {p: x for p, x in jc.parameters(loop).items() if paths is None or p in paths}
    function = jax.jit(lambda values: cost(jc.replace(loop, values)))
    reverse = jax.jit(jax.grad(function))(values)
    forward = jax.jit(jax.jacfwd(function))(values)
    for path, value in values.items():
        expected = finite_difference(lambda x, path=path: function(values | {path: x}), value, 1e-5)
        assert_allclose(reverse[path], expected, rtol=2e-5, atol=1e-11, err_msg=path)
        assert_allclose(forward[path], reverse[path], rtol=1e-9, atol=1e-15, err_msg=path)
        assert np.any(expected) or path == "controller.model.x0", path


def test_every_number_in_a_loop_has_the_right_gradient(loop):
    loop = jc.replace(loop, {"u0": 3})
    chain = [
        jc.LowPass(200),
        jc.Saturation(-20, 60),
        jc.RateLimit(900),
        jc.Disturbance(jc.Sine(2, 9)),
    ]
    loop = jc.replace(loop, {"actuator": chain, "sensor": [jc.Delay(2), jc.Noise([1e-3, 1e-2])]})

    def cost(loop):
        run = jc.simulate(loop, 1.5, key=jax.random.key(0), save_every=2)
        return jnp.mean(run.error**2) + 1e-6 * jnp.mean(run.u**2) + 1e-3 * run.final.x[0]

    assert_gradients_match(loop, cost)


def test_gradients_of_two_joints_on_a_spline():
    reference = jc.Spline([0, 0.1, 0.3, 0.4, 0.6], np.sin(np.arange(10.0)).reshape(5, 2) / 9)
    controller = jc.ComputedTorque(Masses(0.2), Lambda=[4, 6])
    paths = ("plant.coupling", "plant.x0", "controller.Lambda", "reference.values")
    assert_gradients_match(jc.Loop(Masses(), controller, reference, 1e-3), squared_error, paths)


def test_gradients_through_blended_cells(loop):
    model = jc.CellModel.from_plant(loop.plant, (-1, -5, -50), (1, 5, 50), (5, 4, 3))
    paths = ("controller.Lambda", "controller.K", "plant.m", "controller.model.cells.grid.high")
    assert_gradients_match(jc.replace(loop, {"controller.model": model}), squared_error, paths)


def test_every_number_can_be_batched(loop):
    scales = jnp.array([0.9, 1.0, 1.2])
    batch = jax.tree.map(lambda leaf: jnp.stack([s * leaf for s in scales]), loop)
    expected = [squared_error(jax.tree.map(lambda leaf, s=s: s * leaf, loop)) for s in scales]
    assert_allclose(jax.vmap(squared_error)(batch), expected, rtol=1e-10)


@pytest.mark.parametrize("blend", [True, False])
def test_gradients_are_finite_at_zero_error_on_a_cell_face_and_on_a_centre(blend):
    plant = jc.plants.VanDerPol()
    for shape in (4, 5):
        model = jc.CellModel.from_plant(plant, (-1, -1, -1), (1, 1, 1), shape, blend=blend)
        loop = jc.Loop(plant, jc.SlidingMode(model, 6, 100, 0.1), 0.0, 1e-3)
        gradient = jax.grad(squared_error)(loop, 0.01)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))


def test_a_diverged_case_spoils_no_other(fragile):
    loop = fragile

    def cost(mass, gain):
        run = jc.simulate(jc.replace(loop, {"plant.m": mass, "controller.Lambda": gain}), 0.5)
        return jnp.where(run.ok, jnp.mean(run.error**2), 0)

    gains = jnp.array([4.0, 3000.0, 6.0])
    function = jax.jit(jax.value_and_grad(cost))
    alone = np.array([function(1.5, gain) for gain in gains[::2]])
    together = np.array(jax.vmap(function, (None, 0))(1.5, gains)).T
    assert_allclose(together[::2], alone, rtol=1e-9)
    shared = jax.grad(lambda mass: jax.vmap(cost, (None, 0))(mass, gains).sum())(1.5)
    assert_allclose(shared, alone[:, 1].sum(), rtol=1e-9)


def test_a_long_run_checkpoints_by_itself(loop):
    def cost(gain):
        run = jc.simulate(jc.replace(loop, {"controller.K": gain}), 4000.0, save_every=1000)
        return jnp.mean(run.error**2)

    compiled = jax.jit(jax.grad(cost)).lower(20.0).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 80e6  # All carries would take 160 MB.
    assert_allclose(compiled(20.0), finite_difference(jax.jit(cost), 20.0, 1e-4), rtol=1e-5)
