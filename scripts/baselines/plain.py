"""The benchmark's loops as a competent user writes them for the one problem.

Small arrays, `jnp.linalg.solve` and `lax.scan`. Each gives the mean squared error for three gains.
"""

import jax
import jax.numpy as jnp
import numpy as np

DT = 1e-3
HALF_RANGE = np.array([2.0, 20.0, 200.0])


def bias(q, dq):
    return 150 * q + (0.1 - 2 * (0.64 - q**2)) * dq


def exact_force(point):
    return 1.5 * point[2] + bias(point[0], point[1])


def cell_table():
    """e_A, e_B and the angle for each of the 32³ cells."""
    centres = (np.moveaxis(np.indices((32, 32, 32)), 0, -1) + 0.5) / 16 * HALF_RANGE - HALF_RANGE
    forces = exact_force(np.moveaxis(centres, -1, 0))[..., None] * np.array([1, 0, 0])
    a, b = (
        np.concatenate([x, np.sqrt(5000**2 - (x**2).sum(-1, keepdims=True))], -1) / 5000
        for x in (forces, centres)
    )
    cosine = (a * b).sum(-1, keepdims=True)
    sine = np.linalg.norm(b - cosine * a, axis=-1, keepdims=True)
    return np.concatenate([a, (b - cosine * a) / sine, np.arctan2(sine, cosine)], -1)


def cell_force(table):
    table = jnp.asarray(table)

    def force(point):
        index = jnp.clip(jnp.floor((point + HALF_RANGE) * (16 / HALF_RANGE)), 0, 31).astype(int)
        cell = table[index[0], index[1], index[2]]
        e_a, e_b, angle = cell[:4], cell[4:8], cell[8]
        lifted = jnp.append(point, jnp.sqrt(5000**2 - point @ point))
        generator = jnp.outer(e_a, e_b) - jnp.outer(e_b, e_a)
        once = generator @ lifted
        return point[0] + jnp.sin(angle) * once[0] + (1 - jnp.cos(angle)) * (generator @ once)[0]

    return force


def oscillator_sample(gains, t, state, model=exact_force, xp=jnp):
    """The next (q, q̇, ∫e, force), and the error."""
    (lam, push, width), (q, dq, integral, force) = gains, state
    target = 1.5 * xp.sin(10 * t)
    e, de = target - q, 15 * xp.cos(10 * t) - dq
    surface = lam**2 * integral + 2 * lam * e + de
    wanted = -100 * target + lam**2 * e + 2 * lam * de + push * xp.tanh(surface / width)
    force = force + 0.025 * (model(xp.array([q, dq, wanted])) - force)
    return (q + DT * dq, dq + DT * (force - bias(q, dq)) / 1.5, integral + DT * e, force), e


OSCILLATOR_START = (0.001, 15.001, 0.0, 0.0)


def oscillator(gains, model=exact_force):
    def step(carry, k):
        x, integral, force = carry
        (q, dq, integral, force), e = oscillator_sample(gains, k * DT, (*x, integral, force), model)
        return (jnp.array([q, dq]), integral, force), e

    start = (jnp.array(OSCILLATOR_START[:2]), 0.0, 0.0)
    return jnp.mean(jax.lax.scan(step, start, jnp.arange(10001))[1] ** 2)


def arm_mass(q):
    inertia = 1.06 * jnp.cos(q[1])
    return jnp.array([[3.82 + 2 * inertia, 0.71 + inertia], [0.71 + inertia, 0.71]])


def arm_bias(q, dq):
    coriolis = 1.06 * jnp.sin(q[1]) * jnp.array([[-dq[1], -dq[0] - dq[1]], [dq[0], 0]])
    return coriolis @ dq + jnp.array([81.82 * jnp.cos(q[0]), 0]) + 24.06 * jnp.cos(q[0] + q[1])


def adaptive(gains, centres, mass=arm_mass, bias=arm_bias):
    """The gradient law on a mechanical plant whose joints follow (π/6) sin(2t + jπ/2)."""
    (kv, lam, rate), joints = gains, centres.shape[1] // 2

    def slope(x, u):
        q, dq = x[:joints], x[joints:]
        return jnp.concatenate([dq, jnp.linalg.solve(mass(q), u - bias(q, dq))])

    def step(carry, k):
        x, weights = carry
        phase = 2 * DT * k + np.pi / 2 * np.arange(joints)
        target = np.pi / 6 * jnp.sin(phase)
        e, de = target - x[:joints], np.pi / 3 * jnp.cos(phase) - x[joints:]
        r, phi = de + lam * e, jnp.exp(-0.125 * ((x - centres) ** 2).sum(1))
        weights = weights - DT * rate * phi[:, None] * r
        u = mass(x[:joints]) @ (kv * r + lam * de - 4 * target - phi @ weights)
        a = slope(x, u)
        b = slope(x + DT / 2 * a, u)
        c = slope(x + DT / 2 * b, u)
        return (x + DT / 6 * (a + 2 * (b + c) + slope(x + DT * c, u)), weights), e

    start = jnp.zeros(2 * joints), jnp.zeros((len(centres), joints))
    return jnp.mean(jax.lax.scan(step, start, jnp.arange(8001))[1] ** 2)
