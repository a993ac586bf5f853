"""The sum of several controllers."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..core.checks import as_state
from ..core.controller import Controller, response, stepped
from ..core.sample import Sample
from .composite import Call, Composite, Inputs

Shares = Float[Array, "terms inputs"]


class Parallel(Composite):
    """The sum of the outputs of `terms`, such as feedback and an `OpenLoop` for feedforward.

    Each term sees its own share of the input as `applied`, and all of what a limit has cut. Of a
    `u0` that is not zero, the first term with a state starts with what those without one leave.
    The shares can be recorded as `"terms"`.
    """

    terms: tuple[Controller, ...]

    @property
    def members(self) -> list[str]:
        if not (isinstance(self.terms, tuple) and self.terms):
            raise TypeError("Parallel takes a list of controllers.")
        return [f"terms.{position}" for position in range(len(self.terms))]

    def first(self, sample: Sample) -> Shares:
        shares, keepers = [], []
        for position, term in enumerate(self.terms):
            state = as_state(term.init(sample))
            keepers += [position] if jax.tree.leaves(state) else []
            shares.append(response(stepped, term, state, sample)[0] * (position not in keepers))
        if len({share.shape for share in shares}) > 1:
            sizes = [len(share) for share in shares]
            raise ValueError(f"Outputs of {sizes} channels cannot be added by Parallel.")
        shares = jnp.stack(shares)
        shares = shares.at[keepers[0] if keepers else 0].add(sample.applied - shares.sum(0))
        return jnp.where(sample.applied == 0, 0, shares)

    def route(self, own: Shares, sample: Sample, call: Call) -> tuple[Inputs, Shares]:
        shares = []
        for position, path in enumerate(self.members):
            given = sample.with_key(position)
            if sample.knows_input:
                others = sum(share for i, share in enumerate(own) if i != position)
                given = given.with_input(
                    sample.applied - others, sample.cut, sample.beside + others
                )
            shares.append(call(path, given))
        return jnp.stack(shares).sum(0), jnp.stack(shares)

    def own_signals(self, own: Shares, sample: Sample) -> dict[str, Array]:
        return {"terms": own}
