"""Evaluating one function for many cases, in batches, on all cores."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from math import ceil

import jax
import numpy as np
from jaxtyping import Int, PyTree

from ..core.compiler.kernel import LANES
from ..core.compiler.staging import Staged
from ..core.memory import available_bytes, require_memory

# The share of free memory that the batches in flight may take together.
_MEMORY_SHARE = 0.25


def in_batches(
    staged: Staged, count: int, cases_at: Callable[[Int[np.ndarray, " cases"]], PyTree]
) -> Iterator[tuple[slice, PyTree]]:
    """The results for cases 0 to `count`, in order, a batch at a time."""
    require_memory(staged.bytes_per_case, "One case", "Keep fewer samples with `save_every`.")
    on_cpu = jax.default_backend() == "cpu"
    fitting = max(int(_MEMORY_SHARE * available_bytes() / staged.bytes_per_case), 1)
    threads = min(os.cpu_count() or 1, count, fitting) if on_cpu else 1
    widest = min(LANES, fitting // threads) if on_cpu else fitting
    width = ceil(count / (threads * ceil(count / (threads * widest))))
    evaluate = staged.batched(width)

    def batch(start: int) -> tuple[slice, PyTree]:
        results = evaluate(cases_at(np.minimum(np.arange(start, start + width), count - 1)))
        stop = min(start + width, count)
        return slice(start, stop), jax.tree.map(lambda array: array[: stop - start], results)

    # Only a few batches wait at any time, so that memory stays level and Ctrl-C is prompt.
    pool, waiting = ThreadPoolExecutor(threads), deque[Future]()
    try:
        for start in range(0, count, width):
            waiting.append(pool.submit(batch, start))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
