"""One controller that sets the reference of another."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.channels import choices
from ..core.checks import entries
from ..core.controller import Controller, output_count
from ..core.part import PerChannel
from ..core.sample import Sample
from .composite import Call, Composite, Inputs

Command = Float[Array, " commanded"]


class Cascade(Composite):
    """The output of `outer`, which can be recorded as `"command"`, is the reference of `inner`.

    While the actuator is at a limit, `outer` is told that its command was cut to what the inner
    loop has reached, so that it does not wind up.

    Attributes:
        tracks: The measured channels that `inner` sees. The leading ones follow the command, whose
            derivatives count as zero.
        u0: The command before the run, at which an outer `PID` starts its integral.
    """

    outer: Controller
    inner: Controller
    tracks: Any = eqx.field(static=True, converter=choices)
    u0: PerChannel = eqx.field(default=0.0, kw_only=True)

    @property
    def members(self) -> list[str]:
        return ["outer", "inner"]

    def first(self, sample: Sample) -> Command:
        count = output_count(self.outer, sample, self.u0)
        self.require_channels(count)
        u0 = jnp.broadcast_to(self.u0, count)
        resting = self.outer.resting_input(sample.with_input(u0))
        return u0 if resting is None else jnp.where(u0.any(), u0, resting)

    def route(self, own: Command, sample: Sample, call: Call) -> tuple[Inputs, Command]:
        seen = sample.positions(self.tracks)
        inside = sample.with_measurement(
            entries(sample.y, seen), [sample.channels[i] for i in seen]
        )
        outside = sample.with_key(0)
        if sample.knows_input:
            is_cut = sample.cut != 0 if len(sample.cut) == len(own) else sample.cut.any()
            reached = inside.with_reference(own).measured(1)[0]
            cut = jnp.where(is_cut, reached - own, 0) if sample.is_limited else jnp.zeros_like(own)
            outside = outside.with_input(own + cut, cut)
        command = call("outer", outside)
        return call("inner", inside.with_reference(command).with_key(1)), command

    def own_signals(self, own: Command, sample: Sample) -> dict[str, Array]:
        return {"command": own}
