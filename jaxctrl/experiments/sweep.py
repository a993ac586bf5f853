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
from ..core.divergence import Watched
from ..core.memory import require_memory
from ..core.part import combined, partitioned
from ..core.paths import replace
from ..core.progress import progress_bar
from ..core.trajectory import Trajectory
from .axes import Axis, axes_of, changes_at, grid_cases, watched_case
from .batches import Interrupted, in_batches, least_of_all_hosts
from .cases import Cases
from .store import Store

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
    dict or a whole `Trajectory`. Its `ok` is false where a run diverged, and the numbers there are
    NaN unless `fn` reads `run.ok` itself. Sums, means and extremes over time are taken during the
    run, which then stores nothing. Ctrl-C raises `Interrupted`, which holds what was done.

    Args:
        values: The values of each dotted path. They may be structure or whole parts, such as
            delays or controllers, which are compiled one by one. A dict gives them labels. An
            entry `"name": Cases(...)` is one axis on which several paths move together.
        seeds: Call `fn(loop, jax.random.key(seed))` for the seeds 0 to n − 1, as one more axis.
        store: A file for the results as they come. The same call resumes from it.
        progress: Show a progress bar.
    """
    axes, coordinates = axes_of(loop, values, seeds)
    batched = [axis for axis in axes if axis.is_batched]
    structural = [axis for axis in axes if not axis.is_batched]
    count = prod(len(axis.labels) for axis in batched)
    first = changes_at(batched, [0] * len(batched))
    programs = [_staged(fn, variant, first) for variant in _variants(loop, structural)]
    table = _table(programs, count)
    is_done = np.zeros((len(programs), count), bool)
    columns = jax.tree.leaves(table)

    def result() -> Any:
        name = getattr(fn, "__name__", "")
        name = name if name.isidentifier() and name not in (*coordinates, "ok") else "value"
        return _labelled(table, is_done, [*structural, *batched], coordinates, name)

    saved = nullcontext() if store is None else closing(Store(store, _experiment(programs, axes)))
    with saved as saved, progress_bar(is_done.size, "sweep", "run", progress) as bar:
        try:
            for variant, program in enumerate(programs):
                for start, stop, leaf, data in saved.batches(variant) if saved else ():
                    rows = columns[leaf][variant, start:stop]
                    rows[...] = np.frombuffer(data, rows.dtype).reshape(rows.shape)
                    is_done[variant, start:stop] = True
                bar.update(resumed := least_of_all_hosts(int(is_done[variant].sum())))
                for place, results in in_batches(
                    program, count, partial(grid_cases, batched), resumed
                ):
                    for column, rows in zip(columns, jax.tree.leaves(results), strict=True):
                        column[variant, place] = rows
                    if saved:
                        saved.add(variant, place, jax.tree.leaves(results))
                    is_done[variant, place] = True
                    bar.update(place.stop - place.start)
        except KeyboardInterrupt:
            raise Interrupted(result()) from None
    return result()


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
            return dataclasses.replace(value, final=None)  # It may differ between structures.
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


def _experiment(programs: list[Staged], axes: list[Axis]) -> list[bytes]:
    parts = [program.digest() for program in programs]
    for axis in axes:
        parts.append(repr((list(axis.values), len(axis.labels))).encode())
        parts += [values.tobytes() for values in axis.values.values() if axis.is_batched]
    return parts


def _table(programs: list[Staged], count: int) -> Watched:
    """Room for all results, by structure and case."""
    result, shape = programs[0].result, (len(programs), count)
    forms = {_form(program.result.value) for program in programs}
    if len(forms) > 1:
        raise ValueError(
            f"All cases must return the same shapes, but they give {' and '.join(forms)}."
        )
    needed = prod(shape) * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(result))
    require_memory(needed, f"The result of {prod(shape):,} cases", "Return less from each.")
    return jax.tree.map(lambda leaf: np.zeros((*shape, *leaf.shape), leaf.dtype), result)


def _form(value: PyTree) -> str:
    leaves = jax.tree.leaves_with_path(value)
    return ", ".join(f"{keystr(path)} {x.dtype}{list(x.shape)}".strip() for path, x in leaves)


def _labelled(
    table: Watched, is_done: np.ndarray, stored: list[Axis], coordinates: dict[str, Any], name: str
) -> Any:
    import xarray

    dimensions = [axis.name for axis in stored]
    shape = [len(axis.labels) for axis in stored]
    is_valid = table.trusted & is_done

    def gridded(column: Any) -> Any:
        if column.dtype != bool and not is_valid.all():
            column = column.astype(np.result_type(column.dtype, np.float32), copy=False)
            column[~is_valid] = np.nan
        return column.reshape((*shape, *column.shape[2:]))

    value = table.value
    if isinstance(value, Trajectory):
        times = np.broadcast_to(value.t[0, 0], value.t.shape).copy()
        times[is_done] = value.t[is_done]
        run = dataclasses.replace(jax.tree.map(gridded, value), t=times.reshape(*shape, -1))
        data = run.labelled(dimensions)
    else:
        variables = {}
        for key, column in (value if isinstance(value, dict) else {name: value}).items():
            variables[key] = (
                [*dimensions, *(f"{key}_{i}" for i in range(column.ndim - 2))],
                gridded(column),
            )
        data = xarray.Dataset(variables)
    flags = {} if "ok" in data else {"ok": table.ok}
    flags |= {} if is_done.all() else {"done": is_done}
    data = data.assign_coords(
        coordinates | {key: (dimensions, gridded(x)) for key, x in flags.items()}
    )
    data = data.transpose(*(key for key in coordinates if key in dimensions), ...)
    return data if isinstance(value, dict | Trajectory) else data[name]
