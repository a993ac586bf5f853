"""What this process may use of its machine."""

import os
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path


@cache
def core_count() -> int:
    """The cores that the processor affinity and a container's quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # Without a limit the quota is "max".
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores or 1, ceil(quota / period))
    return cores or 1
