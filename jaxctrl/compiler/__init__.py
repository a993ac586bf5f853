"""Running long loops with small steps at the speed of C. Nothing here knows of control.

`scan` is one JAX primitive, so it sees its step after `vmap` and `grad` have been applied, and
prints that step as C.

| File | Job |
|---|---|
| `program` | A traced function as a flat list of operations |
| `loops`, `rings` | `scan`: what moves out of the loop, and delay lines that need not shift |
| `primitive` | The loop as a primitive, and its rules for `vmap` and for unused outputs |
| `derivatives`, `accumulation`, `checkpoints` | Its forward and reverse derivatives |
| `scalar/` | The step as a scalar program |
| `c/` | The scalar program as C, and its compilation |
| `kernel`, `plain` | The two ways to run: that C, or a real `lax.scan` |
| `lowering`, `explanation` | The choice between them, and its reason for the user |
| `marks` | A note that stays with some arrays under every transformation |
| `rounding` | How finely a loop computes |
| `folding` | Costs added up inside the loop, so that no trajectory is stored |
| `staging` | Whole functions, traced on every call and compiled once |
"""

from . import derivatives as _derivatives  # noqa: F401  (registers rules)
from . import lowering as _lowering  # noqa: F401  (registers lowerings)
from .loops import in_64_bits, prepared, scan, stayed_finite

__all__ = ["in_64_bits", "prepared", "scan", "stayed_finite"]
