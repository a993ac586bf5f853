"""A function of a loop, over many cases."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.tree_util import keystr
from jaxtyping import PyTree

from ..compiler.staging import Staged
from ..core.part import combined, partitioned
from ..core.paths import replace, with_room
from ..core.trajectory import Trajectory
from ..core.watching import Watched
from ..files.results import Results
from ..files.store import Store
from ..progress import progress_bar
from .axes import Axis, axes_of, changes_at, grid_cases, watched_case
from .batches import Interrupted, in_batches
from .cases import Cases
from .resuming import description, first_missing, resume

if TYPE_CHECKING:
    import xarray

_MOST_VARIANTS = 10_000


def sweep(
    fn: Callable[..., Any],
    loop: PyTree,
    values: Mapping[str, Any] | Cases,
    *,
    seeds: int | None = None,
    store: str | os.PathLike | None = None,
    progress: bool = True,
) -> "xarray.DataArray | xarray.Dataset":
    """Evaluate `fn(loop)` for every combination of `values`, on all cores, devices and hosts.

    The result has the paths as dimensions: a `DataArray`, or a `Dataset` where `fn` returns a
    dict or a whole `Trajectory`. Its `ok` is false where a run failed, and the numbers there are
    NaN unless `fn` reads `run.ok` itself. Sums, means and extremes over time are taken during the
    run, which then stores nothing. Ctrl-C raises `Interrupted`, which holds what was done.

    Args:
        values: The values of each dotted path. They may be structure or whole parts, such as
            delays or controllers, which are compiled one by one. A dict gives them labels. An
            entry `"name": Cases(...)` is one axis on which several paths move together.
        seeds: Call `fn(loop, jax.random.key(seed))` for the seeds 0 to n − 1, as one more axis.
        store: A file for the results as they come. The same call resumes from it, and `load`
            opens it.
        progress: Show a progress bar.
    """
    axes, coordinates = axes_of(loop, values, seeds)
    batched = [axis for axis in axes if axis.is_batched]
    structural = [axis for axis in axes if not axis.is_batched]
    count = prod(len(axis.labels) for axis in batched)
    first = changes_at(batched, [0] * len(batched))
    values = {path: x for axis in batched for path, x in axis.values.items()}
    variants = [with_room(variant, values) for variant in _variants(loop, structural)]
    programs = [_staged(fn, variant, first) for variant in variants]
    name = getattr(fn, "__name__", "")
    name = name if name.isidentifier() and name not in (*coordinates, "ok") else "value"
    sizes = [{axis.name: len(axis.labels) for axis in group} for group in (structural, batched)]
    results = Results(name, sizes[0], sizes[1], coordinates, _like(programs))
    cases_at = partial(grid_cases, batched)

    saved = nullcontext() if store is None else closing(Store(store))
    with saved as saved, progress_bar(results.is_done.size, "sweep", "run", progress) as bar:
        if saved:
            resume(saved, results, description(results, axes, variants), programs, cases_at)
        try:
            for variant, program in enumerate(programs):
                bar.update(resumed := first_missing(results, variant))
                for place, batch in in_batches(program, count, cases_at, resumed):
                    results.put(variant, place, jax.tree.leaves(batch))
                    if saved:
                        saved.add(variant, place, jax.tree.leaves(batch))
                    bar.update(place.stop - place.start)
        except KeyboardInterrupt:
            raise Interrupted(results.labelled()) from None
    return results.labelled()


def _variants(loop: PyTree, axes: list[Axis]) -> list[PyTree]:
    sizes = [len(axis.labels) for axis in axes]
    if prod(sizes) > _MOST_VARIANTS:
        raise ValueError(
            f"{', '.join(axis.name for axis in axes)} give {prod(sizes):,} structures to compile, "
            f"and the limit is {_MOST_VARIANTS:,}. Sweep numbers instead."
        )
    return [replace(loop, changes_at(axes, indices)) for indices in np.ndindex(*sizes)]


def _staged(fn: Callable[..., Any], loop: PyTree, first: PyTree) -> Staged:
    numbers, rest = partitioned(loop)

    def signals(*arguments: Any) -> Any:
        value = fn(*arguments)
        if isinstance(value, Trajectory):
            # `final` may differ between structures, and the table has `ok` for the failures.
            return dataclasses.replace(value, final=None, failure=None, failed_at=None)
        entries = value.values() if isinstance(value, dict) else [value]
        if not (entries and jax.tree_util.all_leaves(entries)):
            raise TypeError(
                "The function of a sweep must return a number, an array or a dict of them, or a "
                f"Trajectory, not {type(value).__name__}."
            )
        return value

    def one_case(numbers: list[Any], case: PyTree) -> Watched:
        return watched_case(signals, combined(numbers, rest), case, is_staged=True)

    return Staged(one_case, numbers, first)


def _like(programs: list[Staged]) -> Watched:
    """The result of no case at all, which has the shapes of one."""
    forms = {_form(program.result.value) for program in programs}
    if len(forms) > 1:
        raise ValueError(
            f"All cases must return the same shapes, but they give {' and '.join(forms)}."
        )
    return jax.tree.map(lambda x: np.zeros((0, *x.shape), x.dtype), programs[0].result)


def _form(value: PyTree) -> str:
    leaves = jax.tree.leaves_with_path(value)
    return ", ".join(f"{keystr(path)} {x.dtype}{list(x.shape)}".strip() for path, x in leaves)
