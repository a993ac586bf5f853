"""Moving reductions over time into the loop, so that no trajectory is stored.

A cost such as `mean(run.error[2000:] ** 2)` is written for whole arrays, but it can be added up
one row at a time. A *stream* is an array with time as its first axis, whose rows can be computed
as the loop goes. Whatever is not recognised here is left alone, and its rows are stored.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .loops import scan
from .primitive import Scan, scan_p
from .program import Operation, Program, Value, shapes, trace
from .scalar.elementwise import ON_ENTRIES as ELEMENTWISE

REDUCTIONS: dict[str, Callable[..., Array]] = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}


def folded(program: Program) -> tuple[Program, list[Array]]:
    """An equivalent program, and the arrays that it takes before the inputs of this one."""
    captured: list[Array] = []
    if not all(operation.outputs for operation in program.operations):
        return program, captured  # Someone is debugging, and folding would drop their prints.
    for position in range(len(_scans(program))):
        for operation in _scans(program)[position : position + 1]:
            if not operation.params["loop"].batches and (plan := _Plan(program, operation)).totals:
                program, more, _, _ = trace(plan.evaluate, *shapes(program.inputs))
                captured = more + captured
    return program, captured


def _scans(program: Program) -> list[Operation]:
    return [operation for operation in program.operations if operation.primitive is scan_p]


def _params_for_one_row(op: Operation) -> dict[str, Any] | None:
    """How to apply an operation to a single row, if it treats all rows alike."""
    params = op.params
    first, *_ = op.inputs
    shape = op.outputs[0].aval.shape
    match op.name:
        case "slice":
            names = {"start_indices": 0, "limit_indices": 1, "strides": 1}
            return {name: params[name] and (one, *params[name][1:]) for name, one in names.items()}
        case "broadcast_in_dim" if params["broadcast_dimensions"][:1] == (0,):
            return params | {"shape": (1, *shape[1:])} if shape[0] == first.aval.shape[0] else None
        case "reshape" if params["dimensions"] is None and shape[:1] == first.aval.shape[:1]:
            return params | {"new_sizes": (1, *shape[1:])}
        case "dot_general":
            (summed, _), (shared, _) = params["dimension_numbers"]
            return None if 0 in summed or shared else params
    return params if op.name in ELEMENTWISE or _removed_axes(op) else None


def _removed_axes(op: Operation) -> tuple[int, ...]:
    if op.name in REDUCTIONS:
        return op.params["axes"]
    return op.params["dimensions"] if op.name == "squeeze" else ()


def _includes(steps: range, index: Array) -> Array:
    return (index >= steps[0]) & (index <= steps[-1]) & ((index - steps[0]) % steps.step == 0)


@dataclass
class _Plan:
    """Which operations after one scan can run inside it."""

    program: Program
    run: Operation
    streams: dict[Value, range] = field(init=False)
    """For each stream, the steps at which its rows are known."""
    row_operations: list[Operation] = field(default_factory=list)
    totals: list[Operation] = field(default_factory=list)
    flag: Value | None = None
    """A streamed value may depend on one truth value that is only known at the end: `ok`."""
    flagged: set[Value] = field(default_factory=set)
    """The streams that do."""

    def __post_init__(self) -> None:
        self.loop: Scan = self.run.params["loop"]
        self.rows = self.run.outputs[self.loop.carry_count :]
        self.streams = dict(zip(self.rows, self.loop.saved, strict=True))
        self.late = self.program.depending_on(self.run.outputs)
        self.producers = self.program.producers()
        for operation in self.program.operations:
            if not self.streams.keys().isdisjoint(operation.inputs):
                self._consider(operation)

    def _source(self, value: Value) -> Value:
        """The scalar that a value merely repeats, or else the value."""
        op = self.producers.get(value)
        is_repeated = op and op.name == "broadcast_in_dim" and op.inputs[0].aval.ndim == 0
        return op.inputs[0] if op and is_repeated else value

    def _consider(self, op: Operation) -> None:
        params = _params_for_one_row(op)
        if params is None or not (op.name in ELEMENTWISE or op.inputs[0] in self.streams):
            return
        if 0 in _removed_axes(op):
            self.totals.append(op)
            return
        ranges = [self.streams[value] for value in op.inputs if value in self.streams]
        steps = max(ranges, key=lambda steps: steps.start)
        lagged = range(steps.start - steps.step, steps.stop - steps.step, steps.step)
        if op.name == "slice":
            cut = (op.params[name] or [1] for name in ("start_indices", "limit_indices", "strides"))
            steps = steps[slice(*(entries[0] for entries in cut))]
        elif any(other not in (steps, lagged) for other in ranges):
            return
        if op.outputs[0].aval.shape[0] != len(steps):
            return  # A single row has been broadcast against something longer.
        late = {self._source(value) for value in op.inputs if value not in self.streams} & self.late
        is_flag = all(value.aval.shape == () and value.aval.dtype == bool for value in late)
        if op.name == "dot_general" and op.inputs[1] in self.late:
            return
        if is_flag and len({*late, self.flag} - {None}) <= 1 and op.outputs[0].aval.size:
            is_flagged = bool(late) or not self.flagged.isdisjoint(op.inputs)
            self.flag = late.pop() if late else self.flag
            self.streams[op.outputs[0]] = steps
            if is_flagged:
                self.flagged.add(op.outputs[0])
            self.row_operations.append(op._replace(params=params))

    def evaluate(self, *inputs: Array) -> list[Array]:
        """The program's outputs, with the totals computed inside the loop."""
        totals = tuple(op.outputs[0] for op in self.totals)
        early = tuple(self.program.used() - self.late)
        known = dict(zip(early, self.program.computing(early)(*inputs), strict=True))
        operations = [op for op in self.program.operations if op.outputs[0] in self.late]
        # A total's place in the program is taken by a choice between its two outcomes.
        remaining = tuple(
            op._replace(inputs=(self.flag,) if op.inputs[0] in self.flagged else ())
            if op.outputs[0] in totals
            else op
            for op in operations
            if op is not self.run
        )
        after = replace(self.program, operations=remaining).computing(self.program.outputs)
        stored = [i for i, row in enumerate(self.rows) if row in after.used()]
        carry, outcomes, rows = self._scan(known, stored)
        known |= dict(zip(self.run.outputs, carry, strict=False))
        known |= {self.rows[i]: row for i, row in zip(stored, rows, strict=True)}

        def apply(op: Operation, *arrays: Array) -> list[Array]:
            if op.outputs[0] not in totals:
                return op.bind(*arrays)
            key = totals.index(op.outputs[0])
            if not arrays:
                return [outcomes[key, True][0]]
            return [jnp.where(arrays[0], outcomes[key, True][0], outcomes[key, False][0])]

        return replace(after, inputs=tuple(known))(*known.values(), apply=apply)

    def _scan(self, known: dict[Value, Any], stored: list[int]) -> tuple[Any, Any, Any]:
        loop = self.loop
        operands = [known[value] for value in self.run.inputs]
        constants = operands[: loop.constant_count]
        start = operands[loop.constant_count :]

        def step(state: Any, index: Array) -> tuple[Any, list[Array]]:
            carry, held, totals = state
            results = loop.step.pasted(*constants, *carry, index)
            rows = results[loop.carry_count :]
            held = dict(held)
            totals = dict(totals)
            for flag in (True, False):
                now = {v: jnp.asarray(row)[None] for v, row in zip(self.rows, rows, strict=True)}
                self._fill_rows(now, known, held, flag, index)
                for key, op in enumerate(self.totals):
                    if flag or op.inputs[0] in self.flagged:
                        steps = self.streams[op.inputs[0]]
                        (part,) = op.bind(now[op.inputs[0]])
                        totals[key, flag] = _added(op, totals.get((key, flag)), part, steps, index)
            return (results[: loop.carry_count], held, totals), [rows[i] for i in stored]

        # A first pass with nothing held shows what must be carried.
        memory = trace(lambda: step((start, {}, {}), jnp.int32(0))[0][1:]).result
        held, totals = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), memory)
        saved = [loop.saved[i] for i in stored]
        state = start, held, totals
        (carry, _, totals), rows = scan(step, state, loop.length, saved, native=loop.is_native)
        return carry, totals, rows

    def _fill_rows(
        self, now: dict[Value, Any], known: dict[Value, Any], held: dict, flag: bool, index: Array
    ) -> None:
        """Add this step's row of each stream to `now`, and update the rows `held` for a step."""
        for number, op in enumerate(self.row_operations):
            steps, inputs = self.streams[op.outputs[0]], []
            for position, value in enumerate(op.inputs):
                if value not in self.streams:
                    is_whole = op.name == "dot_general"
                    row = known[value] if is_whole else self._row(value, known, flag, steps, index)
                elif op.name == "slice" or self.streams[value] == steps:
                    row = now[value]
                else:
                    row = held.get(key := (number, position, flag), now[value])
                    held[key] = jnp.where(_includes(self.streams[value], index), now[value], row)
                inputs.append(row)
            now[op.outputs[0]] = op.bind(*inputs)[0]

    def _row(
        self, value: Value, known: dict[Value, Any], flag: bool, steps: range, index: Array
    ) -> Array:
        """This step's row of a value that is not a stream, such as a weight for each time."""
        source, shape = self._source(value), value.aval.shape
        if source.aval.ndim == 0:
            scalar = flag if source is self.flag else known[source]
            return jnp.full(shape and (1, *shape[1:]), scalar, value.aval.dtype)
        return lax.dynamic_index_in_dim(known[value], (index - steps.start) // steps.step)


def _added(
    op: Operation, total: tuple[Array, Array] | None, part: Array, steps: range, index: Array
) -> tuple[Array, Array]:
    """A running total with one more part, and what rounding has lost from it so far."""
    before, lost = total or (part, jnp.zeros_like(part))
    after, is_first = part, index == steps[0]
    if op.name == "reduce_sum" and part.dtype == jnp.float32:  # Kahan's summation.
        after = before + (part - lost)
        error = jnp.where(is_first | ~jnp.isfinite(after), 0, (after - before) - (part - lost))
        lost = jnp.where(_includes(steps, index), error, lost)
    elif op.name in REDUCTIONS:
        after = REDUCTIONS[op.name](before, part)
    return jnp.where(is_first, part, jnp.where(_includes(steps, index), after, before)), lost
