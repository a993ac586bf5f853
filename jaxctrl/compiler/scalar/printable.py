"""A step in terms of the operations that have a rule, or the reason why there is none."""

import linecache
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...origin import is_users_file
from .. import plain
from ..program import Operation, Program, Value, Writer, from_jaxpr, scan_counts, shapes
from . import random
from .translate import RULES

# Marks for JAX's transformations, which have done their work by now.
_MARKS = frozenset(
    """copy jaxctrl_mark name nonbatchable nondifferentiable_backward nontraceable
    optimization_barrier pvary random_clone reshard sharding_constraint stage
    stop_gradient""".split()
)
# The parameter that holds what each of these calls.
_CALLS: dict[str, str] = dict.fromkeys(("custom_jvp_call", "custom_vjp_call"), "call_jaxpr")
_CALLS |= {"closed_call": "call_jaxpr", "eval_jaxpr": "call_jaxpr"}
_CALLS |= {"custom_vmap_call": "call", "remat2": "jaxpr"}
# Primitives of Equinox and Lineax, which are implemented in JAX.
_WRITTEN_IN_JAX = frozenset(
    "linear_solve maybe_set select_if_vmap unvmap_all unvmap_any unvmap_max".split()
)

# Past these sizes the libraries behind XLA are quicker than plain loops.
_LONGEST_SORT = 128
_LARGEST_MATRIX = 64
_LARGEST_PRODUCT = 64**3
# Such a constant has to stand in the text of the C.
_LARGEST_TABLE = 200_000


class UnprintableError(Exception):
    """A step holds something that the C printer has no rule for."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.tracebacks: list[Any] = []

    def __str__(self) -> str:
        """The cause, with the innermost line of the user's own code that led to it."""
        for frame in (frame for calls in self.tracebacks if calls for frame in calls.frames):
            if is_users_file(frame.file_name):
                line = linecache.getline(frame.file_name, frame.line_num).strip()
                place = f"{frame.file_name}:{frame.line_num}"
                return f"{self.args[0]}, from {place}" + (line and f", `{line}`")
        return self.args[0]


def printable(program: Program) -> Program:
    """The program with its calls written out, and with programs in its loops and branches."""
    program = program.rewritten(_rewritten)
    program = program.computing(program.outputs)
    for value in (*program.inputs, *program.outputs):
        _require_type(value)
    return program


def _rewritten(writer: Writer, operation: Operation) -> Any:
    try:
        return _in_printable_terms(writer, operation)
    except UnprintableError as error:
        error.tracebacks += operation.tracebacks
        raise


def _in_printable_terms(writer: Writer, operation: Operation) -> Any:
    name, params, inputs = operation.name, operation.params, operation.inputs
    for value in (*inputs, *operation.outputs):
        _require_type(value)
    if name in _MARKS:
        return inputs
    if name in _CALLS:
        return writer.program(from_jaxpr(params[_CALLS[name]]), inputs, _rewritten)
    if name == "custom_linear_solve":
        lengths = params["const_lengths"]
        constants = inputs[lengths.matvec + lengths.vecmat :][: lengths.solve]
        solve = from_jaxpr(params["jaxprs"].solve)
        return writer.program(solve, (*constants, *inputs[sum(lengths) :]), _rewritten)
    if name == "platform_index":
        suits = [options is None or "cpu" in options for options in params["platforms"]]
        return [Value(operation.outputs[0].aval, np.array(suits.index(True), np.int32))]
    if name == "cond" and inputs[0].constant is not None:
        branch = params["branches"][np.clip(inputs[0].constant, 0, len(params["branches"]) - 1)]
        return writer.program(from_jaxpr(branch), inputs[1:], _rewritten)
    if name in _CONTROL:
        return writer.operation(operation._replace(params=_CONTROL[name](params)), *inputs)
    if function := _in_other_terms(operation):
        expansion = from_jaxpr(jax.make_jaxpr(function)(*shapes(inputs)))
        return writer.program(expansion, inputs, _rewritten)
    if name not in RULES:
        raise UnprintableError(f"the operation `{name}`")
    if problem := _beyond_its_rule(operation):
        raise UnprintableError(f"`{name}` {problem}")
    return None


def _in_other_terms(operation: Operation) -> Callable[..., Any] | None:
    name, params = operation.name, operation.params
    if name in random.ON_KEYS:
        return random.in_words(operation)
    if name in _WRITTEN_IN_JAX:
        return partial(operation.primitive.impl, **params)
    if name == "call_hi_primitive":
        return partial(operation.primitive.to_lojax, **params)
    if name == "jaxctrl_scan":
        return partial(plain.run, params["loop"])
    if name == "top_k":
        return partial(_largest, count=params["k"], axis=params.get("axis", -1))
    if name == "conv_general_dilated" and _is_plain_filter(operation):
        return partial(
            _correlated, padding=params["padding"][0], shape=operation.outputs[0].aval.shape
        )
    return None


def _largest(array: Any, count: int, axis: int) -> tuple[Any, Any]:
    order = jnp.argsort(array, axis, descending=True).astype(np.int32)
    order = lax.slice_in_dim(order, 0, count, axis=axis)
    return jnp.take_along_axis(array, order, axis), order


def _is_plain_filter(operation: Operation) -> bool:
    """Whether a convolution is that of `jnp.convolve`: one channel, along one axis."""
    params = operation.params
    steps = {params[name] for name in ("window_strides", "lhs_dilation", "rhs_dilation")}
    arrays = *operation.inputs, *operation.outputs
    layouts = zip(arrays, params["dimension_numbers"], strict=True)
    return steps == {(1,)} and all(x.aval.size == x.aval.shape[axes[2]] for x, axes in layouts)


def _correlated(signal: Any, taps: Any, padding: tuple[int, int], shape: tuple[int, ...]) -> Any:
    signal = lax.pad(signal.ravel(), np.zeros((), signal.dtype), [(*padding, 0)])
    places = jnp.arange(len(signal) - taps.size + 1)[:, None] + jnp.arange(taps.size)
    return (signal[places] @ taps.ravel()).reshape(shape)


def _beyond_its_rule(operation: Operation) -> str | None:
    params, result = operation.params, operation.outputs[0].aval
    source = operation.inputs[0].aval if operation.inputs else result
    match operation.name:
        case "sort" if source.shape[params["dimension"]] > _LONGEST_SORT:
            return f"of more than {_LONGEST_SORT} entries"
        case "lu" | "cholesky" | "qr" if max(source.shape[-2:]) > _LARGEST_MATRIX:
            return f"of a matrix with more than {_LARGEST_MATRIX} rows or columns"
        case "qr" if params["pivoting"]:
            return "with pivoting"
        case "dot_general":
            terms = np.prod([source.shape[axis] for axis in params["dimension_numbers"][0][0]])
            factors = max(value.aval.size for value in operation.inputs)
            if result.size * terms > max(_LARGEST_PRODUCT, 16 * factors) and terms > 16:
                return "of two large matrices, which XLA multiplies faster"
        case "scatter" if params["update_jaxpr"] is not None:
            return "with a function to apply"
        case "bitcast_convert_type" if source.shape != result.shape:
            return "between types of different widths"
        case "pow" if source.dtype.kind != "f":
            return "of whole numbers"
    return None


def has_scalar_type(dtype: Any) -> bool:
    if not isinstance(dtype, np.dtype):
        return False
    return dtype.kind in "biu" or dtype in (np.float32, np.float64, jax.dtypes.float0)


def _require_type(value: Value) -> None:
    dtype = value.aval.dtype
    if value.constant is not None and value.aval.size > _LARGEST_TABLE:
        raise UnprintableError("a large constant in a `jit` inside a branch or a loop")
    if not (has_scalar_type(dtype) or (random.is_threefry(dtype) and value.constant is None)):
        raise UnprintableError(f"numbers of the type {dtype}")


def _cond(params: dict[str, Any]) -> dict[str, Any]:
    return {"branches": [printable(from_jaxpr(branch)) for branch in params["branches"]]}


def _scan(params: dict[str, Any]) -> dict[str, Any]:
    body = from_jaxpr(params["jaxpr"])
    constants, carried = scan_counts(params)
    return params | {"body": printable(body), "constants": constants, "carried": carried}


def _while(params: dict[str, Any]) -> dict[str, Any]:
    test, body = from_jaxpr(params["cond_jaxpr"]), from_jaxpr(params["body_jaxpr"])
    tested, carried = params["cond_nconsts"], len(body.outputs)
    if test.outputs[0].aval.shape:
        test, body = _until_all_end(test, body, tested)
    constants = tested + params["body_nconsts"]
    return {
        "test": printable(test),
        "body": printable(body),
        "constants": constants,
        "carried": carried,
    }


def _until_all_end(test: Program, body: Program, tested: int) -> tuple[Program, Program]:
    """Under a `vmap` inside the step, a loop goes on for all, and those that have ended stand."""
    writer = Writer()
    carry = body.inputs[-len(body.outputs) :]
    (goes_on,) = writer.program(test, (*test.inputs[:tested], *carry))

    def chosen(goes_on: Any, new: Any, old: Any) -> Any:
        return jnp.where(jnp.expand_dims(goes_on, range(goes_on.ndim, new.ndim)), new, old)

    pairs = zip(writer.program(body, body.inputs), carry, strict=True)
    outputs = [writer.function(chosen, goes_on, *pair)[0] for pair in pairs]
    body = Program((*test.inputs[:tested], *body.inputs), *writer.finished(outputs))
    writer = Writer()
    is_any = writer.function(jnp.any, *writer.program(test, test.inputs))
    return replace(test, operations=tuple(writer.operations), outputs=is_any), body


_CONTROL = {"cond": _cond, "scan": _scan, "while": _while}
