"""Refusing a job that cannot fit, before it is started."""

import jax
import psutil


def available_bytes() -> int:
    """The memory that is free on the device where JAX computes."""
    statistics = jax.local_devices()[0].memory_stats()
    if statistics and "bytes_limit" in statistics:
        return statistics["bytes_limit"] - statistics["bytes_in_use"]
    return psutil.virtual_memory().available


def require_memory(needed: float, job: str, remedy: str) -> None:
    if needed > (available := available_bytes()):
        raise TooLargeError(
            f"{job} needs {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is free. "
            f"{remedy}"
        )


class TooLargeError(MemoryError, ValueError):
    """A job was refused because it would not fit in memory."""
