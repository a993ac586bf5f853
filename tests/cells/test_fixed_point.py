import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxctrl as jc
from jaxctrl.studies import oscillator as study
from parts import Masses, finite_difference, squared_error


@pytest.mark.parametrize(("delay", "millimetres"), [(0, 2.35), (3, 15.3)])
def test_the_whole_angle_reproduces_its_row_of_the_table(delay, millimetres):
    controller = jc.FixedPoint(study.published_cells(), Lambda=6, fraction=1)
    loop = study.loop(controller, 1.5, 4, sensor=[jc.Delay(delay)])
    assert_allclose(1e3 * study.rms_error(loop), millimetres, rtol=0.02)


def test_it_removes_the_error_of_a_wrong_model_on_two_joints_and_is_differentiable():
    def loop(law):
        parts = (
            Masses(x0=(0, 0, 0.6, 0.3)),
            law(Masses(-0.2), Lambda=4),
            jc.Sine([0.3, 0.1], [2, 3]),
        )
        return jc.Loop(*parts, 1e-3, actuator=[jc.Delay(2)])

    assert (
        squared_error(loop(jc.FixedPoint), 5.0) < squared_error(loop(jc.ComputedTorque), 5.0) / 1e3
    )

    @jax.jit
    def cost(fraction):
        return np.float64(1e9) * squared_error(
            jc.replace(loop(jc.FixedPoint), {"controller.fraction": fraction})
        )

    assert_allclose(jax.grad(cost)(0.4), finite_difference(cost, 0.4, 1e-4), rtol=1e-5)
