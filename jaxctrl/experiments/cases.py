"""Cases in which several paths move together."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..core.numbers import whole_number
from ..machine import require_memory


@dataclass(frozen=True)
class Cases:
    """Paired lists: case i takes the i-th value of every path.

    Give it to `sweep` as the values, or as one named axis among others, or to `tune` as its
    `scenarios`.
    """

    values: Mapping[str, Any]

    def __post_init__(self) -> None:
        lengths = {
            path: len(x) if hasattr(x, "__len__") else None for path, x in self.values.items()
        }
        if len(set(lengths.values())) != 1 or None in lengths.values():
            raise ValueError(f"Cases need lists of one length, but their lengths are {lengths}.")

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def __repr__(self) -> str:
        return f"Cases({len(self):,} of {', '.join(self.values)})"

    @classmethod
    def random(cls, ranges: Mapping[str, Any], count: int, key: PRNGKeyArray) -> "Cases":
        """Independent uniform draws from each path's `(low, high)`, which may be arrays."""
        generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        return cls._drawn(ranges, count, generator.random)

    @classmethod
    def quasi_random(cls, ranges: Mapping[str, Any], count: int) -> "Cases":
        """Scrambled Halton points, which cover the `(low, high)` ranges more evenly than chance."""
        from scipy.stats import qmc

        return cls._drawn(ranges, count, lambda shape: qmc.Halton(shape[1], rng=0).random(shape[0]))

    @classmethod
    def _drawn(cls, ranges: Mapping[str, Any], count: int, uniform: Any) -> "Cases":
        count, boxes = whole_number(count, "count", least=1), {}
        for path, pair in ranges.items():
            boxes[path] = box = np.broadcast_arrays(*pair) if np.iterable(pair) else ()
            if len(box) != 2 or not np.all((box[0] <= box[1]) & np.isfinite(box[1] - box[0])):
                raise ValueError(
                    f"The range of {path!r} must be a finite (low, high), not {pair!r}."
                )
        ends = np.cumsum([0, *(low.size for low, _ in boxes.values())])
        require_memory(24 * count * int(ends[-1]), f"Drawing {count:,} cases", "Draw fewer.")
        parts = zip(
            boxes.items(), np.split(uniform((count, ends[-1])), ends[1:-1], axis=1), strict=True
        )
        return cls(
            {
                path: low + (high - low) * x.reshape(count, *low.shape)
                for (path, (low, high)), x in parts
            }
        )
