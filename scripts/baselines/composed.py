"""Loops with observers, cascades and events, each as a loop and as a `lax.scan` written by hand."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

import jaxctrl as jc

INERTIA, UP = np.array([0.02, 0.02, 0.04]), np.array([0, 0, 1.0])
HOVER = np.r_[np.zeros(6), UP, 1, 0, 0, 0, 1, 0, np.zeros(3)]
AMPLITUDES, FREQUENCIES = np.array([1, 1, 0.3]), np.array([1.0, 2, 1])
WING = np.array([0.8, 0.2314, 0.6918, -0.6245, 0.0095, 0.0214])
STEPS = 10_000


def rk4(field, x, dt):
    k1 = field(x)
    k2 = field(x + dt / 2 * k1)
    k3 = field(x + dt / 2 * k2)
    return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + field(x + dt * k3))


def mean_square(sample, start):
    return jnp.mean(jax.lax.scan(sample, start, jnp.arange(STEPS + 1))[1] ** 2)


def flight(x, u):
    _, velocity, up, forward, left, spin = x.reshape(6, 3)
    turning = spin @ jnp.stack([forward, left, up])
    axes = [jnp.cross(turning, axis) for axis in (up, forward, left)]
    torque = u[1:] - jnp.cross(spin, INERTIA * spin)
    return jnp.concatenate([velocity, u[0] / 1.1 * up - 9.81 * UP, *axes, torque / INERTIA])


def attitude_law(KR, Kw, attitude, wanted):
    up, forward, left, spin = attitude.reshape(4, 3)
    z = wanted / jnp.linalg.norm(wanted)
    y = jnp.array([0, z[2], -z[1]]) / jnp.sqrt(z[1] ** 2 + z[2] ** 2)
    turn = jnp.stack([jnp.cross(y, z), y, z]) @ jnp.stack([forward, left, up]).T
    error = jnp.array([turn[2, 1] - turn[1, 2], turn[0, 2] - turn[2, 0], turn[1, 0] - turn[0, 1]])
    return jnp.append(
        wanted @ up, jnp.cross(spin, INERTIA * spin) - INERTIA * (KR * error / 2 + Kw * spin)
    )


class Position(jc.Controller):
    Kp: float

    def step(self, state, sample):
        e, de = sample.errors(2)
        return self.Kp * e + 4 * de + sample.reference(2) + 9.81 * UP, None


class Attitude(jc.Controller):
    KR: float

    def step(self, state, sample):
        return attitude_law(self.KR, 20, sample.y, sample.reference()), None


def quadrotor():
    plant = jc.plants.FromFunction(lambda t, x, u, p: flight(x, u), {}, HOVER, inputs=4)
    law = jc.Cascade(jc.Every(5, Position(4)), Attitude(100), range(6, 18))

    def by_hand(gains):
        def sample(state, k):
            x, phase = state[0], FREQUENCIES * k * 1e-3
            e = AMPLITUDES * jnp.sin(phase) - x[:3]

            def outer():
                de = AMPLITUDES * FREQUENCIES * jnp.cos(phase) - x[3:6]
                return (
                    gains[0] * e + 4 * de - AMPLITUDES * FREQUENCIES**2 * jnp.sin(phase) + 9.81 * UP
                )

            wanted = jax.lax.cond(k % 5 == 0, outer, lambda: state[1])
            u = attitude_law(gains[1], 20, x[6:], wanted)
            return (rk4(lambda x: flight(x, u), x, 1e-3), wanted), e

        return mean_square(sample, (HOVER, jnp.zeros(3)))

    gains = {"controller.outer.controller.Kp": 4.0, "controller.inner.KR": 100.0}
    return jc.Loop(plant, law, jc.Sine(AMPLITUDES, FREQUENCIES), 1e-3), gains, by_hand


def features(x):
    roll, rate = x
    return jnp.array([1, roll, rate, abs(roll) * rate, abs(rate) * rate, roll**3])


def rocking(x, u):
    return jnp.array([x[1], u[0] + WING @ features(x)])


def wing_rock():
    plant = jc.plants.FromFunction(lambda t, x, u, p: rocking(x, u), {}, [1.2, 1])
    law = jc.MRAC(jc.plants.Linear([[0, 1], [0, 0]], [0, 1]), features, [4, 4], jc.GradientLaw(10))
    P = linalg.solve_continuous_lyapunov(np.array([[0, -4], [1, -4]]), -np.eye(2))

    def by_hand(gains):
        def sample(state, k):
            (x, model, weights, line), r = state, jnp.sin(1e-3 * k)
            weights += 1e-3 * gains[0] * features(x) * (P[1] @ (x - model))
            line = jnp.append(line[1:], 4 * (r - x.sum()) - weights @ features(x))
            push = 4 * (r - model.sum())
            model += 1e-3 * jnp.array([model[1] + 5e-4 * push, push])
            u = (line[:1] + line[1:2]) / 2
            return (rk4(lambda x: rocking(x, u), x, 1e-3), model, weights, line), r - x[0]

        return mean_square(sample, (plant.x0, plant.x0, jnp.zeros(6), jnp.zeros(22)))

    loop = jc.Loop(plant, law, jc.Sine(1, 1), 1e-3, actuator=[jc.DeadTime(0.0205)])
    return loop, {"controller.law.F": 10.0}, by_hand


def extended_kalman():
    plant = jc.plants.Pendulum(damping=0.2)
    law = jc.Observed(jc.ComputedTorque(plant, 5), jc.Kalman(plant, [0, 1e-4], 1e-6, P0=1e-2))

    def moved(x, u):
        return rk4(lambda x: jnp.array([x[1], u - 9.81 * jnp.sin(x[0]) - 0.2 * x[1]]), x, 1e-3)

    def by_hand(gains):
        def sample(state, k):
            (x, estimate, P, integral), t, pole = state, 1e-3 * k, gains[0]
            K = P[0] / (P[0, 0] + 1e-6)
            (q, dq), P = estimate + K * (x[0] - estimate[0]), P - jnp.outer(K, P[0])
            e, de = jnp.sin(t) - q, jnp.cos(t) - dq
            u = pole**3 * integral + 3 * pole**2 * e + 3 * pole * de - jnp.sin(t)
            u += 9.81 * jnp.sin(q) + 0.2 * dq
            A = jax.jacfwd(moved)(estimate := jnp.array([q, dq]), u)
            P = A @ P @ A.T + np.diag([0, 1e-4])
            return (moved(x, u + 0.5), moved(estimate, u), P, integral + 1e-3 * e), jnp.sin(t) - x[
                0
            ]

        return mean_square(sample, (jnp.zeros(2), jnp.zeros(2), 1e-2 * jnp.eye(2), 0.0))

    filters = {"sensor": [jc.Select("q")], "actuator": [jc.Disturbance(0.5)]}
    loop = jc.Loop(plant, law, jc.Sine(1, 1), 1e-3, **filters)
    return loop, {"controller.controller.Lambda": 5.0}, by_hand


def ball():
    """With drag. The hand-written loop finds a bounce by two steps of Newton's method."""

    def falling(x):
        return jnp.array([x[1], -9.81 - 0.01 * x[1] * abs(x[1])])

    def by_hand(gains):
        def bounced(x):
            h = x[0] / -x[1]
            for _ in range(2):
                there = rk4(falling, x, h)
                h -= there[0] / there[1]
            return rk4(falling, rk4(falling, x, h) * jnp.array([1, -gains[0]]), 1e-3 - h)

        def sample(x, _):
            end = rk4(falling, x, 1e-3)
            return jax.lax.cond(end[0] < 0, bounced, lambda _: end, x), x[0]

        return mean_square(sample, jnp.array([20.0, 0]))

    bounce = jc.Event(lambda t, x, p: x[0], lambda t, x, p: x * jnp.array([1, -p["e"]]))
    plant = jc.plants.FromFunction(
        lambda t, x, u, p: falling(x), {"e": 1}, [20, 0], events=[bounce]
    )
    return jc.Loop(plant, jc.OpenLoop(), 0, 1e-3), {"plant.e": 1.0}, by_hand
