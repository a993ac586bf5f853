"""Telling the user which way a function's loop runs, and why."""

from collections.abc import Callable
from typing import Any

import jax

from .c.toolchain import CompilerError
from .kernel import Kernel
from .primitive import scan_p
from .program import Program, from_jaxpr, trace
from .scalar.printable import UnprintableError, printable


class Explanation(str):
    """A sentence on how a loop runs. `is_native` says whether that is as compiled C."""

    is_native: bool = False

    __repr__ = str.__str__


def explained(function: Callable[[], Any]) -> Explanation:
    """How the last loop in a function runs. It is compiled, as only that shows that it can be."""
    if (platform := jax.default_backend()) != "cpu":
        return _plain(f"only the CPU has generated code, and JAX is set to `{platform}`")
    try:
        kernel = _kernel(trace(function).program)
        kernel.registered()
    except UnprintableError as error:
        return _plain(f"its step holds {error}")
    except CompilerError as error:
        return _plain(str(error))
    explanation = Explanation(
        f"This loop runs as native C, with about {kernel.work:,.0f} scalar operations in each step."
    )
    explanation.is_native = True
    return explanation


def _kernel(program: Program) -> Kernel:
    if loops := [op.params["loop"] for op in program.operations if op.primitive is scan_p]:
        return Kernel(loops[-1])
    for operation in program.operations:
        if operation.name == "scan":  # A step with a side effect never becomes a `Scan`.
            printable(from_jaxpr(operation.params["jaxpr"]))
    raise UnprintableError("a side effect")


def _plain(reason: str) -> Explanation:
    return Explanation(f"This loop runs as a plain lax.scan, because {reason}.")
