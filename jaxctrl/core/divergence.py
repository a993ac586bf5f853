"""Finding out whether a function that calls `simulate` met a diverged run.

A cost need not turn NaN when its run diverges: the share of samples with an error above some
bound is then zero, the best possible score. Sweeps and tuning must know in any case.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, PyTree

from .compiler.program import trace
from .trajectory import Trajectory

_MARK = "jaxctrl.ok"


def reported(run: Trajectory) -> Trajectory:
    """The same run, with its `ok` marked so that `watched` can find it."""
    if not isinstance(run.ok, jax.core.Tracer):
        return run
    return dataclasses.replace(run, ok=checkpoint_name(run.ok, _MARK))


class Watched(NamedTuple):
    """A function's result, and what became of the runs inside it."""

    value: PyTree
    ok: Bool[Array, ""]
    """Whether every run stayed finite."""
    trusted: Bool[Array, ""]
    """Whether every run stayed finite, apart from those whose `ok` the function reads itself."""


def watched(function: Callable[..., PyTree], *arguments: Any) -> Watched:
    program, captured, result, _ = trace(lambda: function(*arguments), prune=False)
    used = program.computing(program.outputs).used()
    marks = [op for op in program.operations if op.name == "name" and op.params["name"] == _MARK]
    outputs = (*program.outputs, *(mark.inputs[0] for mark in marks))
    values = dataclasses.replace(program, outputs=outputs)(*captured)
    count = len(program.outputs)
    flags = jnp.array([jnp.all(flag) for flag in values[count:]], bool)
    is_read = jnp.array([mark.outputs[0] in used for mark in marks], bool)
    value = jax.tree.unflatten(jax.tree.structure(result), values[:count])
    return Watched(value, flags.all(), (flags | is_read).all())
