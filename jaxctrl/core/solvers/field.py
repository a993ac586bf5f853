"""A plant's vector field during one sample, traced once for all of a solver's stages."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float

from ...compiler.loops import hoisted
from ...compiler.program import Program, trace

State = Float[Array, " states"]

# With more entries than this in all its operations, a field is better looped over than repeated.
_LONGEST_REPEATED = 600


class Field(eqx.Module):
    """dx/dt as a function of the time since the sample, and of the state.

    Counting time from the sample keeps a step exactly `dt` long, however late in a run it comes.
    """

    constants: list[Any]
    t: Float[Array, ""]
    u: Float[Array, " inputs"]
    function: Callable[..., State] = eqx.field(static=True)
    """Of the constants, t, x and u."""
    program: Program | None = eqx.field(static=True, default=None)
    """The same, unless someone is debugging."""

    @classmethod
    def traced(cls, vector_field: Callable[..., State], t: Array, x: State, u: Array) -> "Field":
        if jax.config.jax_disable_jit:
            return cls([], t, u, vector_field)
        program, constants, _, has_effects = trace(vector_field, t, x, u)
        if not has_effects:
            prelude, program = hoisted(program, len(constants))
            constants = prelude(*constants)
        function = jax.jit(lambda *inputs: program(*inputs)[0])
        return cls(constants, t, u, function, None if has_effects else program)

    def __call__(self, later: Any, x: State) -> State:
        is_now = isinstance(later, float) and later == 0
        return self.function(*self.constants, self.t if is_now else self.t + later, x, self.u)

    @property
    def is_long(self) -> bool:
        return self.program is not None and self.program.work > _LONGEST_REPEATED
