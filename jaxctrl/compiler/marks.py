"""A mark that stays with some arrays through every transformation, and carries a note on them.

JAX drops whatever no result depends on. So the arrays pass through the mark unchanged, and so do
their tangents and cotangents. As long as any of them is used, the note is computed too.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval
from jaxtyping import Array, PyTree

mark_p = Primitive("jaxctrl_mark")
mark_p.multiple_results = True


def marked(note: Array, tree: PyTree) -> tuple[Array, PyTree]:
    """The note, which is made of whole numbers, and the tree, both as they are."""
    leaves, structure = jax.tree.flatten(tree)
    note, *leaves = mark_p.bind(note, *leaves)
    return note, structure.unflatten(leaves)


def _marked_changes(note: Array, changes: Sequence[Any]) -> list[Any]:
    moving = {i: change for i, change in enumerate(changes) if not isinstance(change, ad.Zero)}
    moving = marked(note, moving)[1]
    return [moving.get(i, change) for i, change in enumerate(changes)]


def _jvp(arrays: Sequence[Array], changes: Sequence[Any]) -> tuple[Any, list[Any]]:
    return mark_p.bind(*arrays), [changes[0], *_marked_changes(arrays[0], changes[1:])]


def _transpose(cotangents: Sequence[Any], note: Array, *arrays: Any) -> list[Any]:
    pulled = zip(_marked_changes(note, cotangents[1:]), arrays, strict=True)
    return [None, *(change if ad.is_undefined_primal(x) else None for change, x in pulled)]


def _drop_unused(wanted: list[bool], *arguments: Any) -> tuple[list[bool], Any]:
    equation, kept = arguments[-1], [any(wanted), *wanted[1:]]
    variables = {
        name: list(compress(getattr(equation, name), kept)) for name in ("invars", "outvars")
    }
    return kept, equation.replace(**variables) if any(wanted) else None


mark_p.def_impl(lambda *arrays: arrays)
mark_p.def_abstract_eval(lambda *types: types)
mlir.register_lowering(mark_p, lambda _, *arrays: arrays)
batching.primitive_batchers[mark_p] = lambda arrays, axes: (mark_p.bind(*arrays), axes)
ad.primitive_jvps[mark_p] = _jvp
ad.primitive_transposes[mark_p] = _transpose
partial_eval.dce_rules[mark_p] = _drop_unused
