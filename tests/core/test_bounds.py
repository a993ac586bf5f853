import pytest

import jaxctrl as jc
from parts import Proportional


@pytest.mark.parametrize("dynamics", [lambda t, x, u, p: u[0] + u[1], lambda t, x, u, p: x[1] + u])
def test_an_index_past_the_end_is_an_error_and_not_the_last_channel(dynamics):
    plant = jc.plants.FromFunction(dynamics, {}, 0.0)
    with pytest.raises(IndexError, match="FromFunction reads a channel"):
        jc.simulate(jc.Loop(plant, Proportional(1), 1, 0.1), 1.0)
    with pytest.raises(IndexError, match="FromFunction reads a channel"):
        jc.linearise(plant, u=0)
