"""The exact step of a plant that is linear in its state: x ← x + (∫ exp(A s) ds) f(x, u).

The input is held, so f may depend on it in any way, as long as A does not.
"""

import jax
import jax.numpy as jnp

from ...compiler.program import Operation, Value
from ...compiler.scalar import moves
from ..spectrum import exponential_integral
from .field import Field, State

_LINEAR = {*moves.RULES, "add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "copy"}
# Operations that are linear in any one of their first so many operands, if the others are constant.
_SCALING = {"mul": 2, "dot_general": 2, "div": 1, "gather": 1, "dynamic_slice": 1}


def is_linear(field: Field) -> bool:
    """Whether the field is A x + g(u) with a constant A, judged by its operations."""
    if (program := field.program) is None:
        return False
    t, x, u = program.inputs[-3:]
    of_state, changing = program.depending_on([x]), program.depending_on([x, u])
    is_timeless = program.outputs[0] not in program.depending_on([t])
    on_state = (op for op in program.operations if op.outputs[0] in of_state)
    return is_timeless and all(_keeps_linear(op, of_state, changing) for op in on_state)


def _keeps_linear(op: Operation, of_state: set[Value], changing: set[Value]) -> bool:
    moving = [i for i, value in enumerate(op.inputs) if value in changing]
    if op.name == "convert_element_type":
        return jnp.issubdtype(op.outputs[0].aval.dtype, jnp.floating)
    if op.name in ("scatter", "scatter-add"):
        return 1 not in moving and (op.name != "scatter" or op.params["update_jaxpr"] is None)
    if op.name == "select_n":
        return 0 not in moving
    if op.name == "custom_linear_solve":
        return min(moving) >= sum(op.params["const_lengths"])
    return op.name in _LINEAR or (len(moving) == 1 and moving[0] < _SCALING.get(op.name, 0))


def exact_step(field: Field, x: State, dt: float) -> State:
    t, origin, u = (jnp.zeros(array.shape, array.dtype) for array in (field.t, x, field.u))
    A = jax.jacfwd(lambda x: field.function(*field.constants, t, x, u))(origin)
    return x + dt * exponential_integral(dt * A) @ field(0.0, x)
