"""A function of a loop, over a grid of values."""

from collections.abc import Callable, Mapping
from math import prod
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import PyTree

from ..core.compiler.staging import Staged
from ..core.divergence import Watched, watched
from ..core.memory import require_memory
from ..core.part import combined, partitioned, whole_number
from ..core.paths import replace
from .axes import Axis, axis
from .batches import in_batches
from ..core.progress import progress_bar

if TYPE_CHECKING:
    import xarray


def sweep(
    fn: Callable[..., Any],
    loop: PyTree,
    values: Mapping[str, Any],
    *,
    seeds: int | None = None,
    progress: bool = True,
) -> "xarray.DataArray | xarray.Dataset":
    """Evaluate `fn(loop)` for every combination of `values`, on all cores.

    The result has the paths as dimensions: a `DataArray`, or a `Dataset` where `fn` returns a
    dict. Its coordinate `ok` is false where a run diverged, and the numbers there are NaN unless
    `fn` reads `run.ok` itself.

    Args:
        values: The values of each dotted path. They may be structure or whole parts, such as
            delays or controllers, which are compiled one by one. A dict gives them labels.
        seeds: Call `fn(loop, jax.random.key(seed))` for the seeds 0 to n − 1, as one more axis.
        progress: Show a progress bar.
    """
    axes = [axis(loop, path, given) for path, given in values.items()]
    if seeds is not None:
        numbers = np.arange(whole_number(seeds, "seeds", least=1), dtype=np.uint32)
        axes.append(Axis("seed", numbers, numbers.astype(int)))
    batched = [axis for axis in axes if axis.is_batched]
    structural = [axis for axis in axes if not axis.is_batched]
    sizes, variants = ([len(axis.values) for axis in group] for group in (batched, structural))
    count = prod(sizes)

    def cases_at(cases: np.ndarray) -> dict[str, np.ndarray]:
        indices = np.unravel_index(cases, sizes) if sizes else ()
        return {a.path: np.asarray(a.values)[i] for a, i in zip(batched, indices, strict=True)}

    table: Any = None
    with progress_bar(count * prod(variants), "sweep", "run", progress) as bar:
        for variant in np.ndindex(*variants):
            changes = {a.path: a.values[i] for a, i in zip(structural, variant, strict=True)}
            first = {axis.path: axis.values[0] for axis in batched}
            staged = _staged(fn, replace(loop, changes), first, seeds is not None)
            table = _table(table, staged.result, (*variants, count))
            for place, results in in_batches(staged, count, cases_at):
                for column, rows in zip(*map(jax.tree.leaves, (table, results)), strict=True):
                    column[*variant, place] = rows
                bar.update(place.stop - place.start)
    names = getattr(fn, "__name__", "value")
    return _labelled(
        table, [*structural, *batched], axes, names if names.isidentifier() else "value"
    )


def _staged(fn: Callable[..., Any], loop: PyTree, first: PyTree, is_seeded: bool) -> Staged:
    numbers, rest = partitioned(loop)

    def case(numbers: list[Any], changes: dict[str, Any]) -> Watched:
        keys = [jax.random.key(changes.pop("seed"))] if is_seeded else []
        result = watched(fn, replace(combined(numbers, rest), changes), *keys)
        entries = result.value.values() if isinstance(result.value, dict) else [result.value]
        if not (entries and jax.tree_util.all_leaves(entries)):
            raise TypeError(
                "The function of a sweep must return a number, an array or a dict of them, not "
                f"{type(result.value).__name__}."
            )
        return result

    return Staged(case, numbers, first)


def _table(table: Any, result: Watched, shape: tuple[int, ...]) -> Watched:
    """Room for all results: `table` if there is one, once it is known to suit `result`."""
    if table is None:
        needed = prod(shape) * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(result))
        require_memory(needed, f"The result of {prod(shape):,} cases", "Return less from each.")
        return jax.tree.map(lambda leaf: np.zeros((*shape, *leaf.shape), leaf.dtype), result)
    before = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape[len(shape) :])}", table.value)
    now = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", result.value)
    if before != now:
        raise ValueError(
            f"All cases must return the same shapes, but they give {before} and {now}."
        )
    return table


def _labelled(table: Watched, stored: list[Axis], axes: list[Axis], name: str) -> Any:
    import xarray

    dimensions, shape = [axis.path for axis in stored], [len(axis.values) for axis in stored]

    def variable(name: str, column: Any) -> xarray.Variable:
        own = column.shape[table.ok.ndim :]
        if column.dtype != bool and not table.trusted.all():
            column = column.astype(np.result_type(column.dtype, np.float32), copy=False)
            column[~table.trusted] = np.nan
        extra = [f"{name}_{i}" for i in range(len(own))]
        result = xarray.Variable([*dimensions, *extra], column.reshape((*shape, *own)))
        return result.transpose(*(axis.path for axis in axes), ...)

    is_dict = isinstance(table.value, dict)
    columns = table.value if is_dict else {"value" if name == "ok" else name: table.value}
    coordinates: dict[str, Any] = {axis.path: axis.labels for axis in axes}
    if "ok" not in columns:
        coordinates["ok"] = variable("ok", table.ok)
    data = xarray.Dataset({key: variable(key, x) for key, x in columns.items()}, coordinates)
    return data if is_dict else data[next(iter(columns))]
