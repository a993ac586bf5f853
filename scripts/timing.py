"""Timing several ways of doing one job, side by side."""

import time

import jax
import numpy as np


def timed(function, budget=1.5):
    """The result, the seconds of the first call, and the median seconds of a warm one."""

    def once():
        start = time.perf_counter()
        result = jax.block_until_ready(function())
        return result, time.perf_counter() - start

    (result, first), (_, warm) = once(), once()
    repeats = int(min(budget / warm, 200))
    return result, first, np.median([warm, *(once()[1] for _ in range(repeats))])


def compare(job, contenders, rtol=1e-6, value=lambda result: result):
    """Print each contender's time beside the first one's, once their results are seen to agree."""
    print(f"\n{job}")
    times, expected = {}, None
    for name, function in contenders.items():
        result, first, times[name] = timed(function)
        if rtol is not None:
            result = np.asarray(value(result))
            expected = result if expected is None else expected
            np.testing.assert_allclose(result, expected, rtol=rtol, err_msg=f"{job}: {name}")
        ratio = times[name] / next(iter(times.values()))
        print(
            f"  {name:<30}{1e3 * times[name]:>11.3f} ms{ratio:>9.2f} x   first call {first:5.2f} s"
        )
    return times


def check(what, value, *, at_most=np.inf, at_least=-np.inf):
    target = f"at most {at_most:g}" if np.isfinite(at_most) else f"at least {at_least:g}"
    verdict = "met" if at_least <= value <= at_most else "MISSED"
    print(f"  -> {what}: {value:.3g} ({target}: {verdict})")
