"""A traced function as a flat list of operations, which is easier to rewrite than a jaxpr."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.core
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import Literal, Primitive, jaxprs_in_params
from jaxtyping import PyTree

# Constants up to this size are written into the program, where their zeros and ones fold away.
_LARGEST_LITERAL = 144


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """A variable of a program, or a constant."""

    aval: Any
    constant: Any = None


class Operation(NamedTuple):
    primitive: Primitive
    params: dict[str, Any]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    tracebacks: tuple[Any, ...] = ()
    """The calls that led to it, for messages: one for each `jit` around it, the innermost first."""

    @property
    def name(self) -> str:
        return self.primitive.name

    def bind(self, *arguments: Any) -> list[Any]:
        with source_info_util.user_context(self.tracebacks[-1] if self.tracebacks else None):
            result = self.primitive.bind(*arguments, **self.primitive.get_bind_params(self.params))
        return list(result) if self.primitive.multiple_results else [result]


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    inputs: tuple[Value, ...]
    operations: tuple[Operation, ...]
    outputs: tuple[Value, ...]

    def __repr__(self) -> str:
        return f"<{len(self.operations)} operations>"

    def __call__(
        self, *arguments: Any, apply: Callable[..., Sequence[Any]] = Operation.bind
    ) -> list[Any]:
        """Evaluate the program, with `apply(operation, *inputs)` for each operation."""
        known = dict(zip(self.inputs, arguments, strict=True))

        def read(values: Iterable[Value]) -> list[Any]:
            return [known[value] if value.constant is None else value.constant for value in values]

        for operation in self.operations:
            results = apply(operation, *read(operation.inputs))
            known.update(zip(operation.outputs, results, strict=True))
        return read(self.outputs)

    def pasted(self, *arguments: Any) -> list[Any]:
        """Evaluate the program directly under `trace`, which then copies it without JAX's help.

        This is some twenty times quicker than a call, but no transformation may come between,
        and the program may have no side effect.
        """
        return _paste_p.bind(*arguments, program=self)

    def computing(self, outputs: Iterable[Value]) -> "Program":
        """The program cut down to what these outputs need. It keeps all its inputs."""
        outputs = tuple(outputs)
        needed, kept = set(outputs), []
        for operation in reversed(self.operations):
            if not needed.isdisjoint(operation.outputs):
                kept.append(operation)
                needed.update(operation.inputs)
        return Program(self.inputs, tuple(reversed(kept)), outputs)

    @cached_property
    def work(self) -> int:
        """A rough count of its scalar operations. What is inside a loop or a call counts once."""
        inner = (jaxpr for op in self.operations for jaxpr in jaxprs_in_params(op.params))
        sizes = (value.aval.size for op in self.operations for value in op.outputs)
        return sum(sizes) + sum(map(_work, inner))

    def used(self) -> set[Value]:
        """Every value that is read or returned."""
        return {*self.outputs, *(value for op in self.operations for value in op.inputs)}

    def producers(self) -> dict[Value, Operation]:
        return {value: operation for operation in self.operations for value in operation.outputs}

    def depending_on(self, sources: Iterable[Value]) -> set[Value]:
        """The sources, and every value that is computed from one of them."""
        reached = set(sources)
        for operation in self.operations:
            if not reached.isdisjoint(operation.inputs):
                reached.update(operation.outputs)
        return reached

    def hoisted(self, count: int, staying: Iterable[Value] = ()) -> tuple["Program", "Program"]:
        """What follows from the first `count` inputs alone, and the rest, which takes its results.

        In a loop whose first inputs are constant, the first part need only run once.
        """
        constants, varying = self.inputs[:count], self.inputs[count:]
        fixed = {*constants, *self.producers()} - self.depending_on(varying) - set(staying)
        body = Program((), tuple(op for op in self.operations if fixed.isdisjoint(op.outputs)), ())
        body = body.computing(self.outputs)
        read = (*(value for op in body.operations for value in op.inputs), *self.outputs)
        results = tuple(dict.fromkeys(value for value in read if value in fixed))
        prelude = Program(constants, self.computing(results).operations, results)
        return prelude, Program((*results, *varying), body.operations, self.outputs)

    def rewritten(self, rewrite: Callable[["Writer", Operation], Any]) -> "Program":
        """A copy in which `rewrite` may write other operations, and return their outputs.

        It returns `None` to keep an operation.
        """
        writer = Writer()
        return Program(self.inputs, *writer.finished(writer.program(self, self.inputs, rewrite)))


def _work(jaxpr: Any) -> int:
    inner = (inner for equation in jaxpr.eqns for inner in jaxprs_in_params(equation.params))
    sizes = (getattr(x.aval, "size", 0) for equation in jaxpr.eqns for x in equation.outvars)
    return sum(sizes) + sum(map(_work, inner))


_paste_p = Primitive("jaxctrl_paste")
_paste_p.multiple_results = True
_paste_p.def_abstract_eval(lambda *_, program: [value.aval for value in program.outputs])


class Writer:
    """Collects the operations of a new program. Each method returns the outputs of what it adds.

    Args:
        captures: Keep large constants and outer tracers out of the program, in `captured`.
    """

    def __init__(self, captures: bool = False) -> None:
        self.operations: list[Operation] = []
        self.captured: dict[Value, Any] = {}
        self._captures = captures

    def finished(self, outputs: Sequence[Value]) -> tuple[tuple[Operation, ...], tuple[Value, ...]]:
        return tuple(self.operations), tuple(outputs)

    def operation(self, like: Operation, *inputs: Value) -> tuple[Value, ...]:
        outputs = tuple([Value(value.aval) for value in like.outputs])
        self.operations.append(
            Operation(like.primitive, like.params, inputs, outputs, like.tracebacks)
        )
        return outputs

    def program(
        self, program: Program, inputs: Sequence[Value], rewrite: Any = None
    ) -> tuple[Value, ...]:
        renamed = dict(zip(program.inputs, inputs, strict=True))
        for operation in program.operations:
            operands = tuple([renamed.get(value, value) for value in operation.inputs])
            outputs = rewrite and rewrite(self, operation._replace(inputs=operands))
            outputs = self.operation(operation, *operands) if outputs is None else outputs
            renamed.update(zip(operation.outputs, outputs, strict=True))
        return tuple(renamed.get(value, value) for value in program.outputs)

    def function(self, function: Callable[..., Any], *inputs: Value) -> tuple[Value, ...]:
        return self.jaxpr(jax.make_jaxpr(function)(*shapes(inputs)), inputs)

    def jaxpr(self, closed: Any, inputs: Sequence[Value], callers: tuple = ()) -> tuple[Value, ...]:
        """Add a jaxpr, with its calls to `jit` written out."""
        jaxpr = getattr(closed, "jaxpr", closed)
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, array in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            values[variable] = self._constant(array, variable.aval)

        def read(atoms: Iterable[Any]) -> tuple[Value, ...]:
            return tuple(
                self._constant(atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]
                for atom in atoms
            )

        for equation in jaxpr.eqns:
            operands, primitive, params = read(equation.invars), equation.primitive, equation.params
            calls = equation.source_info.traceback, *callers
            if primitive.name == "jit":
                outputs = self.jaxpr(params["jaxpr"], operands, calls)
            elif primitive is _paste_p:
                outputs = self.program(params["program"], operands)
            else:
                outputs = tuple(Value(variable.aval) for variable in equation.outvars)
                self.operations.append(Operation(primitive, params, operands, outputs, calls))
            values.update(zip(equation.outvars, outputs, strict=True))
        return read(jaxpr.outvars)

    def _constant(self, array: Any, aval: Any) -> Value:
        is_plain = not isinstance(array, jax.core.Tracer) and isinstance(aval.dtype, np.dtype)
        if is_plain and (aval.size <= _LARGEST_LITERAL or not self._captures):
            return Value(aval, np.array(array, aval.dtype))  # A copy: its owner may change it.
        if not self._captures:
            return Value(aval, array)
        self.captured[value := Value(aval)] = array
        return value


class Traced(NamedTuple):
    """A program whose first inputs are the arrays that its function closed over."""

    program: Program
    captured: list[Any]
    result: PyTree[jax.ShapeDtypeStruct]
    has_effects: bool


def trace(function: Callable[..., Any], *arguments: Any, prune: bool = True) -> Traced:
    """Trace `function`, inline its calls to `jit`, and `prune` what its result does not need."""
    # JAX remembers traces by their function, and would miss a change to a global that it reads.
    closed, result = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*arguments)
    writer = Writer(captures=True)
    inputs = [Value(variable.aval) for variable in closed.jaxpr.invars]
    written = writer.finished(writer.jaxpr(closed, inputs))
    program = Program((*writer.captured, *inputs), *written)
    if prune and not closed.effects:
        program = program.computing(program.outputs)
    return Traced(program, list(writer.captured.values()), result, bool(closed.effects))


def from_jaxpr(closed: Any) -> Program:
    writer = Writer()
    inputs = tuple(Value(variable.aval) for variable in getattr(closed, "jaxpr", closed).invars)
    return Program(inputs, *writer.finished(writer.jaxpr(closed, inputs)))


def scan_counts(params: dict[str, Any]) -> tuple[int, int]:
    """How many of the operands of a `lax.scan` are constant, and how many are carried."""
    if "num_consts" in params:  # JAX 0.10.
        return params["num_consts"], params["num_carry"]
    constants, carry, _ = params["ft_in"].unpack()
    return len(constants), len(carry)


def shapes(values: Iterable[Value]) -> list[Any]:
    """Stand-ins for tracing a function of these values."""
    return [value.aval for value in values]


def size_in_bytes(values: Iterable[Value]) -> int:
    return sum(value.aval.size * value.aval.dtype.itemsize for value in values)
