"""How finely numbers are computed, which in a native loop is finer than they are stored."""

import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array, Float

# A native loop computes in 64 bits. In float32 its constants are at best sums of two, of 24 bits.
NATIVE_EPSILON = 2.0**-46

epsilon_p = Primitive("jaxctrl_epsilon")


def epsilon(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The relative rounding of the arithmetic that gave `x`."""
    return epsilon_p.bind(lax.stop_gradient(x)) if x.dtype == jnp.float32 else _of_type(x)


def _of_type(x: Array) -> Array:
    return jnp.full(x.shape, jnp.finfo(x.dtype).eps, x.dtype)


epsilon_p.def_impl(_of_type)
epsilon_p.def_abstract_eval(lambda x: x)
batching.defvectorized(epsilon_p)
mlir.register_lowering(epsilon_p, mlir.lower_fun(_of_type, multiple_results=False))
