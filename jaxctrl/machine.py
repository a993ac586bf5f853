"""What this process may use of its machine, and refusing a job that cannot fit."""

import os
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path

import jax
import psutil

# Where Linux shows a container its limits. Without one, a file is missing or says "max".
_CONTAINER = Path("/sys/fs/cgroup")
# The limit, the use, and the entry for the files that can be dropped: in cgroup v2 and in v1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    (
        "memory/memory.limit_in_bytes",
        "memory/memory.usage_in_bytes",
        "memory/memory.stat",
        "total_inactive_file",
    ),
)
_QUOTA_FILES = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")


class TooLargeError(MemoryError, ValueError):
    """A job was refused because it would not fit in memory."""


@cache
def core_count() -> int:
    """The cores that the processor affinity and a container's quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in _words(name))
            cores = min(cores or 1, ceil(quota / period)) if quota > 0 else cores
    return cores or 1


def available_bytes(on_device: bool = False) -> int:
    """The memory that is free for NumPy's arrays, or else on the device where JAX computes."""
    statistics = jax.local_devices()[0].memory_stats() if on_device else None
    if statistics and "bytes_limit" in statistics:
        return statistics["bytes_limit"] - statistics["bytes_in_use"]
    available = psutil.virtual_memory().available
    for limit, used, details, droppable in _MEMORY_FILES:
        with suppress(OSError, ValueError):
            spare = int(_words(limit)[0]) - int(_words(used)[0])
            if spare < available:
                entries = _words(details)
                available = min(available, spare + int(entries[entries.index(droppable) + 1]))
    return available


def require_memory(needed: float, job: str, remedy: str, on_device: bool = False) -> None:
    if needed > (available := available_bytes(on_device)):
        raise TooLargeError(
            f"{job} needs {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is free. "
            f"{remedy}"
        )


def _words(name: str) -> list[str]:
    return (_CONTAINER / name).read_text().split()
