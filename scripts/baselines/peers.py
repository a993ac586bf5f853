"""The oscillator in other libraries."""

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
