"""Telling whether a store holds the experiment that is about to run.

No hash of the program would outlive an upgrade, or see inside a callback. So the axes and the
loop's numbers are compared, and then a few stored cases are computed again.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from ..compiler.staging import Staged
from ..core.paths import parameters
from ..core.watching import Watched
from ..files.results import Results
from ..files.store import Store
from .axes import Axis
from .batches import in_batches, least_of_all_hosts

_RECOMPUTED = 16
# How far a case may differ, by format and bytes of a float. Releases before format 2 took one
# step of RK4 in each sample, and computed float32 in 32 bits.
_TOLERANCES = {(1, 8): 2e-4, (1, 4): 2e-3, (2, 8): 1e-7, (2, 4): 3e-5}
# A chattering run magnifies rounding. It may differ by this many times what a nudge does to it.
_ROUGHNESS = 100


def description(results: Results, axes: list[Axis], variants: list[PyTree]) -> dict[str, Any]:
    values = {
        path: _digest(x) for axis in axes if axis.is_batched for path, x in axis.values.items()
    }
    numbers = [
        {path: _digest(x) for path, x in parameters(loop).items() if path not in values}
        for loop in variants
    ]
    return {"layout": results.layout, "values": values, "numbers": numbers}


def _digest(array: Any) -> str:
    return hashlib.sha256(np.asarray(array).tobytes()).hexdigest()[:16]


def resume(
    store: Store,
    results: Results,
    described: dict[str, Any],
    programs: list[Staged],
    cases_at: Callable[[np.ndarray], PyTree],
) -> None:
    """Fill the results from the store, or refuse it."""
    if store.description and (difference := _difference(store.description, described)):
        raise store.refusal(f"holds a different experiment: {difference}")
    store.read_into(results)
    tolerance = _TOLERANCES.get((store.version, jnp.result_type(float).itemsize), 0)
    for variant, program in enumerate(programs):
        done = np.flatnonzero(results.is_done[variant, : first_missing(results, variant)])
        cases = done[np.linspace(0, len(done) - 1, min(len(done), _RECOMPUTED)).astype(int)]
        if not len(cases):
            continue
        stored, now = results.at(variant, cases), _computed(program, cases_at, cases)
        if store.version == 1:  # It took a run that exploded but stayed finite for `ok`.
            stored = stored._replace(ok=stored.ok & now.ok, trusted=stored.trusted & now.trusted)
        if _agree(stored, now, [], tolerance):
            continue
        nudged = [_computed(program.nudged(seed), cases_at, cases) for seed in range(3)]
        if not _agree(stored, now, nudged, tolerance):
            raise store.refusal("holds a different experiment: its cases come out otherwise now")
    store.accept(described)


def first_missing(results: Results, variant: int) -> int:
    return least_of_all_hosts(int(np.append(results.is_done[variant], False).argmin()))


def _difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    def outline(described: dict[str, Any]) -> Any:
        layout = described["layout"]
        shapes = [
            (jax.tree_util.keystr(k), x.shape, x.dtype)
            for k, x in jax.tree.leaves_with_path(layout["like"])
        ]
        labels = [np.asarray(layout["coordinates"][name]).tolist() for name in layout["variants"]]
        return [*layout["variants"].items(), *layout["grid"].items()], shapes, repr(labels)

    if outline(old) != outline(new) or old["values"] != new["values"]:
        return "its axes, values, precision or shapes differ"
    for before, now in zip(old["numbers"], new["numbers"], strict=True):
        # A later release may have added numbers, or dropped some.
        if changed := [path for path in before if now.get(path, before[path]) != before[path]]:
            return f"its loop has another {changed[0]}"
    return None


def _computed(program: Staged, cases_at: Callable[..., PyTree], cases: np.ndarray) -> Watched:
    batches = [part for _, part in in_batches(program, len(cases), lambda i: cases_at(cases[i]))]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *batches)


def _agree(stored: Watched, now: Watched, nudged: list[Watched], tolerance: float) -> bool:
    def close(*arrays: Any, counted: Any = slice(None)) -> bool:
        stored, now, *nudged = (np.asarray(x, complex)[counted] for x in arrays)
        sizes = np.where(np.isfinite(now), abs(now), 0)
        # A signal that passes through zero is judged by its size, and a result of zero by the rest.
        scale = sizes.max(tuple(range(1, now.ndim)), initial=0, keepdims=True)
        allowed = tolerance * (scale + 1e-6 * np.median(scale) if scale.size else scale)
        with np.errstate(invalid="ignore"):
            allowed = allowed + _ROUGHNESS * sum(np.nan_to_num(abs(x - now)) for x in nudged)
            is_close = (abs(stored - now) <= allowed) | (stored == now)
        return bool((is_close | (np.isnan(stored) & np.isnan(now))).all())

    everything = stored, now, *nudged
    counted = stored.trusted & now.trusted  # The others are NaN in the end, whatever they hold.
    values = zip(*(jax.tree.leaves(result.value) for result in everything), strict=True)
    is_same = close(*(result.ok for result in everything))
    return is_same and all(close(*leaves, counted=counted) for leaves in values)
