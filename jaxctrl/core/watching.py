"""Finding out whether a function that calls `simulate` met a run that failed.

A cost need not turn NaN when its run diverges: the share of samples with an error above some
bound is then zero, the best possible score. Sweeps and tuning must know in any case.
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
from jax import lax
from jax.extend.core import jaxprs_in_params
from jaxtyping import Array, Bool, PyTree

from ..compiler.marks import mark_p, marked
from ..compiler.program import Operation, Program, Value, from_jaxpr, scan_counts, trace
from .failure import Failure
from .trajectory import Trajectory

Verdict = tuple[Any, Any]
"""`Watched.ok` and `Watched.trusted`."""
_PASSED = True, True


def reported(run: Trajectory) -> Trajectory:
    """The same run, with its `failure` marked so that `watched` can find it."""
    if not isinstance(run.ok, jax.core.Tracer):
        return run
    signals = {name: getattr(run, name) for name in ("x", "y", "u", "error", "signals", "final")}
    failure, signals = marked(run.failure, signals)
    ok = failure == Failure.NONE
    failed_at = jnp.where(ok, jnp.inf, run.failed_at)
    return dataclasses.replace(run, **signals, ok=ok, failure=failure, failed_at=failed_at)


class Watched(NamedTuple):
    """A function's result, and what became of the runs inside it."""

    value: PyTree
    ok: Bool[Array, ""]
    """Whether every run was `ok`."""
    trusted: Bool[Array, ""]
    """Whether every run was `ok`, apart from those whose `ok` the function reads itself."""


def watched(function: Callable[..., PyTree], *arguments: Any, is_staged: bool = False) -> Watched:
    """Call a function and watch its runs. That is quicker if `is_staged` directly by `trace`."""
    program, captured, result, has_effects = trace(lambda: function(*arguments), prune=False)
    wanted = [True] * len(program.outputs)
    values, verdict = _judged(program, wanted, *captured, is_staged=is_staged and not has_effects)
    return Watched(jax.tree.unflatten(jax.tree.structure(result), values), *verdict)


def _judged(
    program: Program, wanted: Sequence[bool], *inputs: Any, is_staged: bool = False
) -> tuple[list[Any], Verdict]:
    """A program's outputs, of which the function uses those `wanted`, and its runs' verdict."""
    used = program.computing(compress(program.outputs, wanted)).used()
    holders = [x for x in program.operations if x.primitive is mark_p or _holds_mark(x.params)]
    outputs = (*program.outputs, *(value for op in holders for value in _telling(op)))
    extended = dataclasses.replace(program, outputs=outputs)
    results = (extended.pasted if is_staged else extended)(*inputs)
    known, verdict = dict(zip(outputs, results, strict=True)), _PASSED
    for operation in holders:
        is_used = [value in used for value in operation.outputs]
        arrays = [known[value] for value in _telling(operation)]
        if operation.primitive is mark_p:
            ok = jnp.all(arrays[0] == Failure.NONE)
            verdict = _both(verdict, (ok, True if is_used[0] else ok))
        else:  # The operation stays as it is, with its own rules for derivatives, and runs again.
            verdict = _both(verdict, _inside(operation, is_used, lax.stop_gradient(arrays)))
    return results[: len(program.outputs)], verdict


def _telling(operation: Operation) -> tuple[Value, ...]:
    return operation.inputs[:1] if operation.primitive is mark_p else operation.inputs


def _both(first: Verdict, second: Verdict) -> Verdict:
    return first[0] & second[0], first[1] & second[1]


def _holds_mark(params: dict[str, Any]) -> bool:
    equations = (equation for jaxpr in jaxprs_in_params(params) for equation in jaxpr.eqns)
    return any(x.primitive is mark_p or _holds_mark(x.params) for x in equations)


def _inside(operation: Operation, wanted: list[bool], arrays: Sequence[Any]) -> Verdict:
    """The verdict on the runs inside a branch, a loop or a call."""
    params = operation.params

    def judge(jaxpr: Any, wanted: Sequence[bool] = wanted) -> Callable[..., Any]:
        return partial(_judged, from_jaxpr(jaxpr), wanted)

    if operation.name == "cond":
        branches = [lambda b=branch: judge(b)(*arrays[1:])[1] for branch in params["branches"]]
        return lax.switch(arrays[0], branches)
    if operation.name == "scan":
        constants, carried = scan_counts(params)

        def step(carry: list[Any], rows: Any) -> tuple[list[Any], Verdict]:
            results, verdict = judge(params["jaxpr"])(*arrays[:constants], *carry, *rows)
            return results[:carried], verdict

        start, stacks = list(arrays[constants:][:carried]), arrays[constants + carried :]
        ok, trusted = lax.scan(step, start, stacks, params["length"], params["reverse"])[1]
        return ok.all(), trusted.all()
    if operation.name == "while":
        tested, constants = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

        def goes_on(state: Any) -> Array:
            return jnp.any(from_jaxpr(params["cond_jaxpr"])(*arrays[:tested], *state[0])[0])

        def advance(state: Any) -> Any:
            carry, verdict = judge(params["body_jaxpr"])(*arrays[tested:constants], *state[0])
            return carry, _both(state[1], verdict)

        return lax.while_loop(goes_on, advance, (list(arrays[constants:]), _PASSED))[1]
    if operation.name in ("closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"):
        return judge(params.get("call_jaxpr") or params["jaxpr"])(*arrays)[1]
    return _PASSED
