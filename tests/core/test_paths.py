import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import jaxctrl as jc


def test_parameters_lists_numbers_and_no_structure(loop):
    listed = jc.parameters(jc.replace(loop, {"sensor": [jc.Delay(2)]}))
    assert {"plant.x0", "controller.model.k", "reference.omega", "actuator.0.rate"} < set(listed)
    assert not any(path == "dt" or "steps" in path for path in listed)
    assert all(value.dtype == np.float64 for value in listed.values())


@given(data=st.data(), value=st.floats(0.1, 100))
def test_replace_changes_one_path_and_nothing_else(loop, data, value):
    before = jc.parameters(loop)
    path = data.draw(st.sampled_from(list(before)))
    after = jc.parameters(jc.replace(loop, {path: value}))
    for name in before:
        assert_array_equal(
            after[name],
            np.full(before[name].shape, value) if name == path else before[name],
            strict=True,
        )


def test_the_model_is_left_alone_when_it_is_the_same_object_as_the_plant():
    plant = jc.plants.VanDerPol()
    loop = jc.replace(jc.Loop(plant, jc.ComputedTorque(plant, 6), 0, 1e-3), {"plant.m": 3})
    assert (loop.plant.m, loop.controller.model.m, plant.m) == (3, 1.5, 1.5)


def test_entries_under_transformations(loop):
    def square(x):
        return jc.parameters(jc.replace(loop, {"plant.x0.1": x}))["plant.x0"].prod() ** 2

    assert np.allclose(jax.jit(jax.vmap(jax.grad(square)))(jnp.array([1.0, 2.0])), [0.02, 0.04])


def test_structure_and_whole_parts(loop):
    changed = jc.replace(loop, {"actuator.0": jc.Delay(1), "dt": 0.01})
    assert jc.replace(changed, {"actuator.0.steps": 4}).actuator[0].steps == 4
    assert changed.dt == 0.01


def test_a_part_is_checked_only_in_its_final_form():
    limits = jc.replace(jc.Saturation(0, 1), {"low": 5, "high": 6})
    assert (limits.low, limits.high) == (5, 6)


@pytest.mark.parametrize(
    ("path", "hint"),
    [
        ("controller.lambda", "Did you mean 'controller.Lambda'"),
        ("controler.K", "Did you mean 'controller.K'"),
        ("Lambda", "Did you mean 'controller.Lambda'"),
        ("plant.mass", "Did you mean 'plant.m'"),
        ("actuator.1.rate", "Did you mean 'actuator.0.rate'"),
        ("plant.x0.2", r"'plant.x0' has shape \(2,\)"),
    ],
)
def test_a_mistyped_path_gets_the_nearest_right_one(loop, path, hint):
    with pytest.raises(KeyError, match=hint):
        jc.replace(loop, {path: 1.0})


def test_a_tuple_of_integers_is_structure_and_opens_from_the_floats_of_format_1(tmp_path):
    def made(annotation):
        class Picking(jc.Filter):
            channels: annotation

            def step(self, state, signal, clock):
                return signal[self.channels[0] :], state

        return Picking([1, 0])

    jc.save(tmp_path / "old.jc", made(jax.Array))
    picking = jc.load(tmp_path / "old.jc", like=made(tuple[int, ...]))
    assert repr(picking.channels) == repr(made(tuple[int, ...]).channels) == "(1, 0)"
    assert not jc.parameters(picking)
