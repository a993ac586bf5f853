"""A plant from a plain function."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
from jaxtyping import Array, Float

from ..core.channels import Channels
from ..core.numbers import whole_number
from ..core.part import Vector
from ..core.plant import Plant, required_arguments


class FromFunction(Plant):
    """The plant dx/dt = `dynamics(t, x, u, params)`.

    `params` is a dict, and each of its entries has a path of its own, such as `plant.m`.

    Attributes:
        measure: The output, as `measure(t, x, params)`, or as `measure(t, x, u, params)` to read
            the held input. By default it is the whole state.
        inputs: Their number, which linear designs need where the equations leave it open.
        channels: The names and units of its signals, as `Channels`.
        events: A list of each `Event` at which the state jumps.
    """

    dynamics: Callable[..., Any]
    params: dict[str, Any] = eqx.field(metadata={"inline": True})
    x0: Vector
    measure: Callable[..., Any] | None = None
    inputs: int | None = eqx.field(static=True, default=None, kw_only=True)  # pyright: ignore[reportIncompatibleMethodOverride]
    channels: Channels | None = eqx.field(static=True, default=None, kw_only=True)
    events: Any = eqx.field(default=(), kw_only=True)

    def validate(self) -> None:
        if self.inputs is None and self.channels and self.channels.inputs:
            object.__setattr__(self, "inputs", len(self.channels.inputs))
        if not (callable(self.dynamics) and isinstance(self.params, dict)):
            raise TypeError("FromFunction takes a function (t, x, u, params), a dict, and x0.")
        if self.inputs is not None:
            whole_number(self.inputs, "FromFunction.inputs", least=1)
        for name in self.params:
            if (
                name in ("dynamics", "x0", "measure", "inputs", "channels", "events")
                or not isinstance(name, str)
                or "." in name
            ):
                raise ValueError(f"The parameter {name!r} could not have a path. Rename it.")

    def vector_field(
        self, t: Float[Array, ""], x: Float[Array, " states"], u: Float[Array, " inputs"]
    ) -> Float[Array, " states"]:
        return self.dynamics(t, x, u, self.params)

    def output(
        self, t: Float[Array, ""], x: Float[Array, " states"], u: Any = None
    ) -> Float[Array, " outputs"]:
        point = (t, x, u) if self.reads_input else (t, x)
        return x if self.measure is None else self.measure(*point, self.params)

    @property
    def reads_input(self) -> bool:
        return self.measure is not None and required_arguments(self.measure) == 4
