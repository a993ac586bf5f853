"""Optimal gains of linear systems, differentiable in every matrix."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from ..compiler.rounding import epsilon
from ..core.numbers import root
from ..core.spectrum import Square, log_radius

Tall = Float[Array, "states inputs"]
Wide = Float[Array, "rows states"]
System = tuple[Square, Tall, Square]

# Each doubling squares the horizon's contraction, so these cover 2^48 samples.
_DOUBLINGS = 48
_IMPROVEMENTS = 30
_UNSTABLE = 1e-3


def discrete_gain(A: Square, B: Tall, Q: Square, R: Array) -> Float[Array, "inputs states"]:
    """The K of u = −K x that minimises Σ xᵀQx + uᵀRu."""
    return _gain(A, B, _cost_to_go(A, _per_unit_cost(B, R), Q), R)


def continuous_gain(A: Square, B: Tall, Q: Square, R: Array) -> Float[Array, "inputs states"]:
    """The K of u = −K x that minimises ∫ xᵀQx + uᵀRu, by a Cayley transform to discrete time."""
    G, identity = B @ jnp.linalg.solve(R, B.T), jnp.eye(len(A))
    # Beyond the poles of the open loop, and near the fastest of the closed one.
    shift = 2 * jnp.exp(jnp.maximum(log_radius(A), log_radius(jnp.block([[A, -G], [-Q, -A.T]]))))
    inverse = jnp.linalg.inv(A - shift * identity)
    W = 2 * shift * jnp.linalg.inv(A - shift * identity + G @ inverse.T @ Q)
    pushed = inverse @ B
    inputs = _per_unit_cost(pushed, (R + pushed.T @ Q @ pushed) / (2 * shift))
    return jnp.linalg.solve(R, B.T @ _cost_to_go(identity + W, inputs, W.T @ Q @ inverse))


def lyapunov(A: Square, Q: Square) -> Square:
    """The P of AᵀP + P A = −Q for a stable A, by a Cayley transform to discrete time."""
    shift, identity = jnp.exp(log_radius(A)), jnp.eye(len(A))
    inverse = jnp.linalg.inv(shift * identity - A)
    return _summed_over_time((shift * identity + A) @ inverse, 2 * shift * inverse.T @ Q @ inverse)


def predicted_covariance(A: Square, C: Wide, Q: Square, R: Array, doublings: int) -> Square:
    """The covariance of a Kalman filter's prediction after 2^`doublings` samples."""
    E = cost_root(A.T, _per_unit_cost(C.T, R), _semidefinite_root(Q), doublings)
    return E.T @ E


def cost_root(A: Square, B: Tall, C: Wide, doublings: int = _DOUBLINGS) -> Square:
    """The E with which ‖E x‖² is the least Σ ‖C x‖² + ‖u‖² over 2^`doublings` samples.

    This is the structure-preserving doubling algorithm, on square roots. On BBᵀ and CᵀC themselves,
    rounding acts like a further input, and in float32 a gain can get the wrong sign.
    """
    n = len(A)

    def double(_: Array, matrices: tuple[Square, Square, Square]) -> tuple[Square, Square, Square]:
        A, F, E = matrices
        M = E @ F.T
        # The blocks of this hold the roots of (I + MᵀM)⁻¹ and (I + MMᵀ)⁻¹.
        basis = jnp.linalg.qr(jnp.block([[M, jnp.eye(n)], [jnp.eye(n), -M.T]]))[0]
        pushed, seen = A @ F.T @ basis[n:, :n], E @ A
        A = A @ A - pushed @ (basis[:n, :n].T @ seen)
        return A, joint_root(F, pushed.T), joint_root(E, basis[:n, n:].T @ seen)

    return lax.fori_loop(0, doublings, double, (A, joint_root(B.T), joint_root(C)))[2]


def joint_root(*blocks: Wide) -> Square:
    """A square root of the sum of their squares, with the full rank that a derivative needs."""
    rows = jnp.vstack(blocks)
    numbers = jnp.finfo(rows.dtype)
    floor = jnp.maximum(numbers.eps * abs(lax.stop_gradient(rows)).max(0), numbers.tiny**0.7)
    return jnp.linalg.qr(jnp.vstack([rows, jnp.diag(floor)]), mode="r")


def _per_unit_cost(B: Tall, R: Array) -> Tall:
    return solve_triangular(jnp.linalg.cholesky(R), B.T, lower=True).T


def _gain(A: Square, B: Tall, P: Square, R: Array) -> Float[Array, "inputs states"]:
    return jnp.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)


@jax.custom_jvp
def _cost_to_go(A: Square, B: Tall, Q: Square) -> Square:
    """The P with which xᵀPx is the least Σ xᵀQx + uᵀu."""
    P = _doubled(A, B, Q)
    is_right = _is_stabilising_solution(A, B, Q, P)

    def repaired(_: tuple[Array, Square]) -> tuple[Array, Square]:
        return jnp.array(True), _stabilising(A, B, Q, P)

    # The doubling never sees an unstable mode that costs nothing, so it leaves that unstable. A
    # loop that runs once at most stands for a `cond`, which under `vmap` would always run.
    return lax.while_loop(lambda state: ~state[0], repaired, (is_right, P))[1]


def _is_stabilising_solution(A: Square, B: Tall, Q: Square, P: Square) -> Array:
    K = _gain(A, B, P, jnp.eye(B.shape[1]))
    closed, cost = A - B @ K, Q + K.T @ K
    rounding = epsilon(P.diagonal())
    allowed = jnp.sqrt(jnp.sqrt(rounding) * cost.diagonal() + 100 * rounding * P.diagonal())
    is_solution = abs(cost + closed.T @ P @ closed - P) <= jnp.outer(allowed, allowed)
    return is_solution.all() & jnp.isfinite(P).all() & (log_radius(closed) < _UNSTABLE)


def _doubled(A: Square, B: Tall, Q: Square) -> Square:
    E = cost_root(A, B, _semidefinite_root(Q))
    return E.T @ E


def _semidefinite_root(Q: Square) -> Square:
    """Cholesky's rows, the largest pivot first. What is left below rounding counts as zero."""
    sizes = root(Q.diagonal())
    unit = jnp.where(sizes > 0, sizes, 1)

    def eliminated(rest: Square, _: None) -> tuple[Square, Array]:
        pivot = rest.diagonal().argmax()
        counts = rest[pivot, pivot] > 2 * len(Q) * jnp.finfo(Q.dtype).eps
        row = jnp.where(
            counts, rest[pivot] * lax.rsqrt(jnp.where(counts, rest[pivot, pivot], 1)), 0
        )
        return rest - jnp.outer(row, row), row

    return lax.scan(eliminated, (Q + Q.T) / 2 / jnp.outer(unit, unit), length=len(Q))[1] * sizes


def _stabilising(A: Square, B: Tall, Q: Square, fallback: Square) -> Square:
    """Hewer's iteration, from the gain for a Q that weighs every state that the inputs move."""

    def spread(reach: Square, _: None) -> tuple[Square, None]:
        return B @ B.T + (A - jnp.eye(len(A))) @ reach @ (A - jnp.eye(len(A))).T / pace**2, None

    # These weights make the start about as fast as the plant, whatever the units of its states.
    pace = jnp.exp(log_radius(A - jnp.eye(len(A))))
    reach = lax.scan(spread, B @ B.T, length=len(A) - 1)[0].diagonal()
    start = _doubled(A, B, Q + jnp.diag(jnp.where(reach > 0, pace**2 / reach, 0)))

    def improved(_: Array, P: Square) -> Square:
        K = _gain(A, B, P, jnp.eye(B.shape[1]))
        better = _summed_over_time(A - B @ K, Q + K.T @ K)
        return jnp.where(jnp.isfinite(better).all(), better, P)

    P = lax.fori_loop(0, _IMPROVEMENTS, improved, start)
    return jnp.where(jnp.isfinite(P).all(), P, fallback)


def _summed_over_time(A: Square, cost: Square) -> Square:
    """Σ (Aᵏ)ᵀ `cost` Aᵏ, which is linear in the cost."""

    def add_later_steps(total: Square, power: Square) -> tuple[Square, None]:
        return total + power.T @ total @ power, None

    powers = lax.scan(lambda power, _: (power @ power, power), A, length=_DOUBLINGS)[1]
    return lax.scan(add_later_steps, cost, powers)[0]


@_cost_to_go.defjvp
def _cost_to_go_changes(system: System, changes: System) -> tuple[Square, Square]:
    """The root of a singular Q has no derivative. P has: it is stationary in the gain."""
    A, B, _ = system
    P = _cost_to_go(*system)
    K = _gain(A, B, P, jnp.eye(B.shape[1]))

    def one_step(A: Square, B: Tall, Q: Square) -> Square:
        return (Q + Q.T) / 2 + (A - B @ K).T @ P @ (A - B @ K)

    return P, _summed_over_time(A - B @ K, jax.jvp(one_step, system, changes)[1])
