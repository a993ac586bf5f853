"""Evaluating one function for many cases, in batches, on all cores and devices."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from math import ceil
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Int, PyTree

from ..compiler.staging import Staged
from ..machine import available_bytes, core_count, require_memory

# The share of free memory that the batches in flight may take together.
_MEMORY_SHARE = 0.25
# Enough cases to fill a GPU, and few enough to keep the progress bar and Ctrl-C alive.
_WIDEST_ON_GPU = 1 << 17
# The scalar operations of a batch on the CPU: enough to hide Python's share, and under a second.
_WORK_ON_CPU = 2e9


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a sweep or a tuning. `partial` is the result of what was done."""

    def __init__(self, partial: Any) -> None:
        super().__init__("What was done is this exception's `partial`: `sys.last_value.partial`.")
        self.partial = partial


def least_of_all_hosts(number: int) -> int:
    """Hosts must agree on every size, or they would run different programs."""
    if jax.process_count() == 1:
        return number
    return int(np.min(multihost_utils.process_allgather(np.int32(min(number, 2**31 - 1)))))


def _widest_on_cpu(staged: Staged) -> int:
    if not staged.work_per_case:
        return 128
    return 1 << int(np.clip(np.log2(_WORK_ON_CPU / staged.work_per_case), 4, 11))


def in_batches(
    staged: Staged,
    count: int,
    cases_at: Callable[[Int[np.ndarray, " cases"]], PyTree],
    first: int = 0,
) -> Iterator[tuple[slice, PyTree]]:
    """The results for the cases from `first` to `count`, in order, a batch at a time."""
    if first >= count:
        return
    require_memory(
        staged.bytes_per_case, "One case", "Keep fewer samples with `save_every`.", on_device=True
    )
    on_cpu = jax.default_backend() == "cpu"
    devices = jax.device_count()
    room = (
        _MEMORY_SHARE
        * available_bytes(on_device=True)
        / (jax.local_device_count() if on_cpu else 1)
    )
    fitting = least_of_all_hosts(max(int(room / staged.bytes_per_case), 1))
    threads = min(core_count(), count, fitting) if on_cpu and devices == 1 else 1
    workers = threads * devices
    widest = min(_widest_on_cpu(staged) if on_cpu else _WIDEST_ON_GPU, fitting // threads)
    width = devices * ceil(count / (workers * ceil(count / (workers * widest))))
    evaluate = staged.batched(width)

    def batch(start: int) -> tuple[slice, PyTree]:
        results = evaluate(cases_at(np.minimum(np.arange(start, start + width), count - 1)))
        stop = min(start + width, count)
        return slice(start, stop), jax.tree.map(lambda array: array[: stop - start], results)

    # Only a few batches wait at any time, so that memory stays level and Ctrl-C is prompt.
    pool, waiting = ThreadPoolExecutor(threads), deque[Future]()
    try:
        for start in range(first, count, width):
            waiting.append(pool.submit(batch, start))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
