"""The nonlinear part of an identified model."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..compiler import scan
from ..core.part import Matrix, Part, Vector
from ..core.paths import replace

Basis = Float[Array, " order"]


class Layer(Part):
    """`outer` (tanh(`inner` z + `bias`) − tanh(`bias`)). It is bounded, and zero at zero."""

    inner: Matrix
    bias: Vector
    outer: Matrix

    def __call__(self, z: Array) -> Array:
        return self.outer @ (jnp.tanh(self.inner @ z + self.bias) - jnp.tanh(self.bias))


class StateNetwork(Part):
    """Corrections to a linear model. As they are bounded, the model stays stable.

    Attributes:
        motion: Adds to the next state of the basis, from its state and the arriving inputs.
        sensing: Adds to the output, from that state.
    """

    motion: Layer
    sensing: Layer

    def in_units(self, inputs: np.ndarray, output: float) -> "StateNetwork":
        """The same network, for inputs and an output that are so many times as large."""
        units = np.append(np.full(len(self.motion.outer), output), inputs)
        changes = {
            "motion.inner": self.motion.inner / units,
            "sensing.inner": self.sensing.inner / output,
        }
        changes |= {
            "motion.outer": output * self.motion.outer,
            "sensing.outer": output * self.sensing.outer,
        }
        return replace(self, changes)


def advanced(
    A: Array, coefficients: Array, network: StateNetwork | None, basis: Basis, arriving: Array
) -> Basis:
    """The state of the basis once these inputs have arrived."""
    linear = basis @ A + coefficients @ arriving
    return linear if network is None else linear + network.motion(jnp.append(basis, arriving))


def sensed(B: Array, network: StateNetwork | None, basis: Basis) -> Float[Array, ""]:
    return basis @ B if network is None else basis @ B + network.sensing(basis)[0]


@jax.jit
def responses(
    system: tuple, network: StateNetwork | None, first: Basis, arriving: Array
) -> tuple[Array, Array]:
    """The states and the outputs for inputs that are delayed already.

    `system` is A, B and the coefficients, and `first` what the past leaves in the first state.
    """
    A, B, coefficients = system

    def sample(basis: Basis, k: Array) -> tuple[Basis, tuple[Basis, Array]]:
        basis = advanced(A, coefficients, network, basis, arriving[k]) + (k == 0) * first
        return basis, (basis, sensed(B, network, basis))

    return scan(sample, jnp.zeros_like(first), len(arriving))[1]
