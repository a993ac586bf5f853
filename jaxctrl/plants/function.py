"""A plant from a plain function."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
from jaxtyping import Array, Float

from ..core.numbers import whole_number
from ..core.part import Vector
from ..core.plant import Plant


class FromFunction(Plant):
    """The plant dx/dt = `dynamics(t, x, u, params)`.

    `params` is a dict, and each of its entries has a path of its own, such as `plant.m`. The
    output is `measure(t, x, params)`, or the whole state. `inputs` is their number, which linear
    designs need where the equations leave it open.
    """

    dynamics: Callable[..., Any]
    params: dict[str, Any] = eqx.field(metadata={"inline": True})
    x0: Vector
    measure: Callable[..., Any] | None = None
    inputs: int | None = eqx.field(static=True, default=None, kw_only=True)  # pyright: ignore[reportIncompatibleMethodOverride]

    def validate(self) -> None:
        if not (callable(self.dynamics) and isinstance(self.params, dict)):
            raise TypeError("FromFunction takes a function (t, x, u, params), a dict, and x0.")
        if self.inputs is not None:
            whole_number(self.inputs, "FromFunction.inputs", least=1)
        for name in self.params:
            if (
                name in ("dynamics", "x0", "measure", "inputs")
                or not isinstance(name, str)
                or "." in name
            ):
                raise ValueError(f"The parameter {name!r} could not have a path. Rename it.")

    def vector_field(
        self, t: Float[Array, ""], x: Float[Array, " states"], u: Float[Array, " inputs"]
    ) -> Float[Array, " states"]:
        return self.dynamics(t, x, u, self.params)

    def output(self, t: Float[Array, ""], x: Float[Array, " states"]) -> Float[Array, " outputs"]:
        return x if self.measure is None else self.measure(t, x, self.params)
