"""Parts as a user would write them, shared by the tests."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxctrl as jc


class Feedforward(jc.ContinuousController):
    """Sends the reference straight to the plant."""

    def output(self, state, sample):
        return sample.reference()

    def signals(self, state, sample):
        return {"applied": sample.applied}


class Proportional(jc.ContinuousController):
    gain: float

    def output(self, state, sample):
        return self.gain * sample.errors(1)[0]


class Linear(jc.Plant):
    A: jax.Array
    B: jax.Array
    x0: jax.Array

    def vector_field(self, t, x, u):
        return self.A @ x + self.B @ u


class Masses(jc.Mechanical):
    """Two coupled masses on springs."""

    coupling: float = 0.4
    x0: jax.Array = (0.2, -0.1, 0, 0)

    def mass_matrix(self, q):
        off = self.coupling * jnp.cos(q[0] - q[1])
        return jnp.array([[2.0, off], [off, 1.0]])

    def bias_force(self, q, dq):
        return jnp.array([[3.0, -1.0], [-1.0, 2.0]]) @ q + 0.1 * dq


def integrator(channels=1, x0=0.0):
    return Linear(np.zeros((channels, channels)), np.eye(channels), np.full(channels, x0))


def through(filters, signal, duration=1.0, dt=0.01, key=None, channels=1):
    """The run in which a chain of filters is fed a signal."""
    loop = jc.Loop(integrator(channels), Feedforward(), signal, dt, actuator=filters)
    return jc.simulate(loop, duration, key=key, record="applied")


def squared_error(loop, duration=0.5):
    return jnp.mean(jc.simulate(loop, duration).error ** 2)


def finite_difference(function, x, step=1e-6):
    """The derivative by each entry of `x`, on the last axes."""
    x = np.asarray(x, float)
    columns = []
    for unit in np.eye(x.size).reshape(-1, *x.shape):
        h = step * max(1e-2, abs((x * unit).sum()))
        columns.append((np.asarray(function(x + h * unit)) - function(x - h * unit)) / (2 * h))
    return np.stack(columns, -1).reshape(np.shape(columns[0]) + x.shape)


class Chain(jc.ControlAffine):
    """Any chain of integrators, from two functions."""

    drift: Callable
    gain: Callable
    x0: jax.Array

    def f(self, x):
        return self.drift(x)

    def g(self, x):
        return self.gain(x)
