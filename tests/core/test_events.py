import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxctrl as jc


def falling(t, x, u, p):
    return jnp.array([x[1], u[0] - 9.81])


BOUNCE = jc.Event(lambda t, x, p: x[0], lambda t, x, p: jnp.array([x[0], -p["e"] * x[1]]))


def ball(dt, e=0.8, events=(BOUNCE,)):
    plant = jc.plants.FromFunction(falling, {"e": e}, [1, 0], events=events)
    return jc.Loop(plant, jc.OpenLoop(), 0, dt)


def exact_height(height, e, t):
    speed = jnp.sqrt(2 * 9.81 * height)
    since = t - speed / 9.81
    while since > 2 * e * speed / 9.81:
        speed *= e
        since -= 2 * speed / 9.81
    return e * speed * since - 9.81 / 2 * since**2


def height(loop, start, e, t):
    return jc.simulate(jc.replace(loop, {"plant.x0.0": start, "plant.e": e}), t).x[-1, 0]


@pytest.mark.parametrize("dt", [0.01, 0.5])
def test_a_ball_and_its_gradient_match_the_closed_form(dt):
    found = jax.value_and_grad(height, (1, 2))(ball(dt), 1.0, 0.8, 3.5)
    exact = jax.value_and_grad(exact_height, (0, 1))(1.0, 0.8, 3.5)
    assert_allclose(jax.tree.leaves(found), jax.tree.leaves(exact), rtol=1e-8)


def test_a_ball_in_float32(float32):
    assert_allclose(height(ball(0.01), 1.0, 0.8, 3.0), exact_height(1.0, 0.8, 3.0), rtol=1e-4)


def test_bounces_that_pile_up_fail_at_the_right_time():
    def ends(loop):
        run = jc.simulate(loop, 5.0)
        return {"when": run.failed_at, "why": run.failure, "ok": run.ok}

    e = np.array([0, 0.1, 0.5, 0.8])
    result = jc.sweep(ends, ball(0.01), {"plant.e": e})
    assert (result.why == jc.Failure.EVENTS).all()
    assert_allclose(result.when, np.sqrt(2 / 9.81) * (1 + e) / (1 - e), atol=0.011)


class Carrier(jc.Plant):
    """It drops a payload at a position, and picks another up at a time."""

    place: float = 0.5
    x0: jax.Array = (0, 0, 3)

    def vector_field(self, t, x, u):
        return jnp.array([x[1], (u[0] - x[1] * abs(x[1])) / x[2], 0])

    def events(self):
        return [
            jc.Event(lambda t, x, p: p.place - x[0], lambda t, x, p: x.at[2].add(-2)),
            jc.Event(lambda t, x, p: 1.2 - t, lambda t, x, p: x.at[2].add(0.25)),
        ]


def test_a_payload_dropped_at_a_position_matches_finite_differences():
    def run(place):
        return jc.simulate(jc.Loop(Carrier(place), jc.PID(5, 0, 3), 1, 0.1), 1.5)

    assert run(0.5).x[-1, 2] == 1.25
    slope = jax.grad(lambda place: run(place).x[-1, 0])(0.5)
    assert_allclose(slope, (run(0.50001).x[-1, 0] - run(0.49999).x[-1, 0]) / 2e-5, rtol=1e-5)
    with pytest.raises(TypeError, match="events"):
        jc.simulate_continuous(jc.Loop(Carrier(), jc.PID(1), 1, 0.1), 1.0)


def test_a_guard_that_dips_between_two_samples_is_seen():
    ceiling = jc.Event(lambda t, x, p: 2 - x[0], lambda t, x, p: x.at[1].multiply(-1))
    loop = jc.replace(ball(1.0, events=[ceiling]), {"plant.x0.1": 4.6})
    speed = np.sqrt(4.6**2 - 2 * 9.81)
    since = 1 - (4.6 - speed) / 9.81
    assert_allclose(jc.simulate(loop, 1.0).x[-1, 0], 2 - speed * since - 9.81 / 2 * since**2)
