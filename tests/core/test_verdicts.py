"""A run says why and when it failed, and a failed run never wins."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

import jaxctrl as jc
from parts import Chain, integrator

F = jc.plants.FromFunction


def free(dynamics, x0, dt=0.01, u=0.0, **options):
    return jc.Loop(
        F(lambda t, x, u, p: dynamics(t, x, u), {}, x0), jc.OpenLoop(u), 0, dt, **options
    )


def singular():
    plant = Chain(lambda x: 0.0, lambda x: 1 - x[0], [0.0, 1 / 3])
    return jc.Loop(plant, jc.FeedbackLinearisation(plant, 50, 1), lambda t: t / 3.005, 0.01)


@pytest.mark.parametrize(
    ("loop", "failure", "time", "words"),
    [
        (free(lambda t, x, u: x**2, [0.5]), jc.Failure.DIVERGED, 2, "diverged"),
        (free(lambda t, x, u: 9 * x, [1e-20]), jc.Failure.EXPLODED, 3.07, "exploded"),
        (free(lambda t, x, u: 9 * x + u, [0], u=1), jc.Failure.EXPLODED, 3.05, "exploded"),
        (singular(), jc.Failure.SINGULAR, 3, "g became singular"),
        (free(lambda t, x, u: -1e9 * (t > 1) * x, [1]), jc.Failure.SOLVER, 1, "implicit solver"),
        (
            free(
                lambda t, x, u: jnp.where(t < 2, 0, -jnp.sign(x)),
                [1e-3],
                solver=diffrax.ImplicitEuler(),
            ),
            *(jc.Failure.SOLVER, 2, "solver failed"),
        ),
    ],
)
def test_a_run_says_why_and_when(loop, failure, time, words):
    run = jc.simulate(loop, 6.0)
    assert (not run.ok, run.failure) == (True, failure)
    assert abs(run.failed_at - time) < 0.12
    assert words in repr(run)
    later = jc.simulate(loop, 0.1, after=run)
    assert (later.failure, later.failed_at) == (failure, run.failed_at)


@pytest.mark.parametrize(
    "loop",
    [
        free(lambda t, x, u: 1e30 - x, [0]),
        free(lambda t, x, u: 1e15 * t**5, [1]),
        free(lambda t, x, u: 20 * x * (1 - x), [1e-30]),
        free(lambda t, x, u: 1e-20 + (t > 5.5), [0]),
    ],
)
def test_a_state_that_is_only_large_or_has_settled_is_no_explosion(loop):
    run = jc.simulate(loop, 6.0)
    assert run.ok
    assert run.failed_at == np.inf


def passed_through(f):
    wrapped = jax.custom_jvp(f)
    wrapped.defjvp(lambda x, dx: jax.jvp(f, x, dx))
    return wrapped


WRAPPERS = {
    "checkpoint": jax.checkpoint,
    "cond": lambda f: lambda a: lax.cond(a < 1e3, f, lambda a: a, a),
    "map": lambda f: lambda a: lax.map(f, jnp.stack([-a * a, a])).min(),
    "while": lambda f: lambda a: lax.while_loop(lambda s: s < 0, lambda s: f(a), -1.0),
    "custom_jvp": passed_through,
    "grad": lambda f: jax.grad(jax.jit(f)),
    "grad of checkpoint": lambda f: jax.grad(jax.checkpoint(f)),
    "grad of map": lambda f: jax.grad(lambda a: lax.map(f, a[None])[0]),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_sweep_sees_a_failure_under_any_transform(name):
    loop = jc.Loop(F(lambda t, x, u, p: p["a"] * x + u, {"a": 1}, [1]), jc.PID(1), 0, 0.01)

    def cost(a):
        return jnp.tanh(jc.simulate(jc.replace(loop, {"plant.a": a}), 2.0).x[-1, 0])

    result = jc.sweep(
        lambda loop: WRAPPERS[name](cost)(loop.plant.params["a"]), loop, {"plant.a": [-1, 40]}
    )
    assert result.ok.values.tolist() == np.isfinite(result.values).tolist() == [True, False]


def arm_controllers():
    arm = jc.plants.TwoLinkArm()
    basis = jc.GaussianBasis.halton([-1, -1, -3, -3], [1.5, 1.5, 3, 3], 30)
    return [
        jc.ComputedTorque(arm, 15),
        jc.SlidingMode(arm, 15, 100, 0.5),
        jc.RBFAdaptive(arm, basis, 20, 10, jc.GradientLaw(2000)),
        jc.RBFPassivity(jc.GaussianBasis.halton([-1, -1], [1.5, 1.5], 20), [150, 30], 10),
    ]


@pytest.mark.parametrize("controller", arm_controllers(), ids=lambda c: type(c).__name__)
def test_an_arm_settles_after_a_step_far_beyond_its_torque(controller):
    limits = [jc.Saturation([-140, -45], [140, 45])]
    loop = jc.Loop(jc.plants.TwoLinkArm(), controller, [1.2, -0.9], 1e-3, actuator=limits)
    assert abs(jc.simulate(loop, 8.0).error[-1]).max() < 0.01


def test_a_linear_controllers_integrator_does_not_wind_up():
    def overshoot(**options):
        law = jc.LinearController([[0, 0], [0, -50]], [[1], [1]], [[4, -1]], 4, **options)
        loop = jc.Loop(integrator(), law, 10, 0.01, actuator=[jc.Saturation(-1, 1)])
        return jc.metrics.overshoot(jc.simulate(loop, 40.0))

    assert overshoot() < 0.01 < 0.5 < overshoot(anti_windup=False)


GAIN, TABLE = 1.0, {"weights": np.ones(2)}


def helper():
    return GAIN * TABLE["weights"][0]


def test_simulate_notices_what_a_users_function_reads(monkeypatch):
    offset = 0.0

    @jax.jit
    def compiled(u):
        return helper() * u

    class Own(jc.Controller):
        level = 1.0

        def step(self, state, sample):
            return self.level + offset, state

    loop = jc.Loop(F(lambda t, x, u, p: compiled(u), {}, [0]), Own(), 0, 0.5)
    ends = [jc.simulate(loop, 1.0).x[-1, 0]]
    for change in (
        lambda: monkeypatch.setitem(globals(), "GAIN", 2.0),
        lambda: TABLE["weights"].fill(3),
        lambda: setattr(Own, "level", 5.0),
    ):
        change()
        ends.append(jc.simulate(loop, 1.0).x[-1, 0])
    offset = 2.0
    ends.append(jc.sweep(lambda loop: jc.simulate(loop, 1.0).x[-1, 0], loop, {"reference": [0]})[0])
    assert_allclose(ends, [1, 2, 6, 30, 42])


def test_a_global_with_the_name_of_an_attribute_compiles_nothing(monkeypatch):
    traces = []
    loop = free(lambda t, x, u: traces.append(x.size) or u, [0])
    for size in range(3):
        monkeypatch.setitem(globals(), "size", size)
        jc.simulate(loop, 1.0)
    assert len(traces) == 1
