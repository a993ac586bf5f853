"""The same loops in other libraries."""

import warnings

import control
import diffrax
import jax.numpy as jnp
import numpy as np

from .plain import DT, OSCILLATOR_START, oscillator_sample


def with_diffrax(gains):
    """The sampled loop as the ODE whose Euler step it is."""

    def field(t, state, _):
        following, _ = oscillator_sample(gains, t, state)
        return tuple((new - old) / DT for new, old in zip(following, state, strict=True))

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        diffrax.Euler(),
        *(0.0, 10.0, DT, OSCILLATOR_START),
        saveat=diffrax.SaveAt(t0=True, steps=True, fn=lambda t, x, _: 1.5 * jnp.sin(10 * t) - x[0]),
        max_steps=10000,
    )
    return jnp.mean(solution.ys**2)


def with_python_control(gains):
    system = control.nlsys(
        lambda t, x, u, _: oscillator_sample(gains, t, x, xp=np)[0],
        lambda t, x, u, _: 1.5 * np.sin(10 * t) - x[0],
        **{"states": 4, "inputs": 0, "outputs": 1, "dt": DT},
    )
    response = control.input_output_response(system, DT * np.arange(10001), 0, OSCILLATOR_START)
    return np.mean(response.outputs**2)


def with_do_mpc(plant, dt, horizon, effort, limits, setpoints):
    """A function that runs constrained MPC with a free move at every step, and gives (error, u)."""
    with warnings.catch_warnings(action="ignore"):
        import do_mpc

    discrete = control.ss(*(np.array(m) for m in (plant.A, plant.B, plant.C)), 0).sample(dt)
    A, B, C = discrete.A, discrete.B, discrete.C
    model = do_mpc.model.Model("discrete")
    x, last, target = (
        model.set_variable("_x", name, n) for name, n in (("x", 2), ("last", 1), ("r", 1))
    )
    move = model.set_variable("_u", "move")
    for name, following in (("x", A @ x + B @ (last + move)), ("last", last + move), ("r", target)):
        model.set_rhs(name, following)
    model.setup()
    mpc = do_mpc.controller.MPC(model)
    mpc.settings.n_horizon, mpc.settings.t_step = horizon, dt
    mpc.settings.supress_ipopt_output()
    mpc.set_objective(mterm=(C @ x - target) ** 2, lterm=(C @ x - target) ** 2 + effort * move**2)
    mpc.set_rterm(move=0)
    mpc.bounds["lower", "_x", "last"] = limits["u_min"]
    mpc.bounds["upper", "_x", "last"] = limits["u_max"]
    mpc.bounds["lower", "_u", "move"] = -dt * limits["u_rate"]
    mpc.bounds["upper", "_u", "move"] = dt * limits["u_rate"]
    mpc.setup()

    def run():
        mpc.reset_history()
        mpc.set_initial_guess()
        x, u, rows = np.zeros(2), 0.0, []
        for r in setpoints:
            u += mpc.make_step(np.array([*x, u, r])).item()
            rows.append((r - (C @ x).item(), u))
            x = A @ x + B[:, 0] * u
        return np.array(rows).T

    return run
