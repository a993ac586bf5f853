"""A traced function as a flat list of operations, which is easier to rewrite than a jaxpr."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.core
import numpy as np
from jax.extend.core import Literal, Primitive
from jaxtyping import PyTree

# Constants up to this size are written into the program, where XLA can fold them.
_LARGEST_LITERAL = 64


@dataclass(frozen=True, eq=False)
class Value:
    """A variable of a program, or a constant."""

    aval: Any
    constant: Any = None


class Operation(NamedTuple):
    primitive: Primitive
    params: dict[str, Any]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @property
    def name(self) -> str:
        return self.primitive.name

    def bind(self, *arguments: Any) -> list[Any]:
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

    def computing(self, outputs: Iterable[Value]) -> "Program":
        """The program cut down to what these outputs need. It keeps all its inputs."""
        outputs = tuple(outputs)
        needed, kept = set(outputs), []
        for operation in reversed(self.operations):
            if not needed.isdisjoint(operation.outputs):
                kept.append(operation)
                needed.update(operation.inputs)
        return Program(self.inputs, tuple(reversed(kept)), outputs)

    def used(self) -> set[Value]:
        """Every value that is read or returned."""
        return {*self.outputs, *(value for op in self.operations for value in op.inputs)}

    def depending_on(self, sources: Iterable[Value]) -> set[Value]:
        """The sources, and every value that is computed from one of them."""
        reached = set(sources)
        for operation in self.operations:
            if not reached.isdisjoint(operation.inputs):
                reached.update(operation.outputs)
        return reached


class Traced(NamedTuple):
    """A program whose first inputs are the arrays that its function closed over."""

    program: Program
    captured: list[Any]
    result: PyTree[jax.ShapeDtypeStruct]
    has_effects: bool


def trace(function: Callable[..., Any], *arguments: Any, prune: bool = True) -> Traced:
    """Trace `function`, inline its calls to `jit`, and `prune` what its result does not need."""
    closed, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
    operations: list[Operation] = []
    captured: dict[Value, Any] = {}

    def constant(array: Any, aval: Any) -> Value:
        is_plain = not isinstance(array, jax.core.Tracer) and isinstance(aval.dtype, np.dtype)
        if is_plain and aval.size <= _LARGEST_LITERAL:
            return Value(aval, np.asarray(array, aval.dtype))
        captured[value := Value(aval)] = array
        return value

    def inline(closed: Any, inputs: Sequence[Value]) -> tuple[Value, ...]:
        jaxpr = closed.jaxpr
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, array in zip(jaxpr.constvars, closed.consts, strict=True):
            values[variable] = constant(array, variable.aval)

        def read(atoms: Iterable[Any]) -> tuple[Value, ...]:
            return tuple(
                constant(atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]
                for atom in atoms
            )

        for equation in jaxpr.eqns:
            operands = read(equation.invars)
            if equation.primitive.name == "jit":
                outputs = inline(equation.params["jaxpr"], operands)
            else:
                outputs = tuple(Value(variable.aval) for variable in equation.outvars)
                operations.append(Operation(equation.primitive, equation.params, operands, outputs))
            values.update(zip(equation.outvars, outputs, strict=True))
        return read(jaxpr.outvars)

    inputs = [Value(variable.aval) for variable in closed.jaxpr.invars]
    outputs = inline(closed, inputs)
    program = Program((*captured, *inputs), tuple(operations), outputs)
    if prune and not closed.effects:
        program = program.computing(outputs)
    return Traced(program, list(captured.values()), result, bool(closed.effects))


def shapes(values: Iterable[Value]) -> list[jax.ShapeDtypeStruct]:
    """Stand-ins for tracing a function of these values."""
    return [jax.ShapeDtypeStruct(value.aval.shape, value.aval.dtype) for value in values]


def size_in_bytes(values: Iterable[Value]) -> int:
    return sum(value.aval.size * value.aval.dtype.itemsize for value in values)
