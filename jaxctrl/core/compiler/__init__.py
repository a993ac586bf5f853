"""Everything that is done for the compiler's sake.

`scan` is `lax.scan` for long loops with small bodies. It is one JAX primitive, so it sees the
step after `vmap` and `grad` have been applied, and hands XLA the form that runs fastest.

| File | Job |
|---|---|
| `program` | A traced function as a flat list of operations |
| `primitive` | `scan`, and its rules for `vmap` and for unused outputs |
| `derivatives` | Its forward and reverse derivatives, with checkpoints for long runs |
| `simplify` | Small solves, products and indexing, in terms of plain arithmetic |
| `matrices` | Its rules for factorisations and solves |
| `scalars` | Small arrays as separate scalars, each with one lane for each case of a batch |
| `kernel` | The loop itself, in tiles, and the hint that makes XLA compile it as one kernel |
| `folding` | Costs added up inside the loop, so that no trajectory is stored |
| `staging` | Whole functions, traced on every call and compiled once |
"""

from . import derivatives as _derivatives  # noqa: F401  (registers rules)
from . import kernel as _kernel  # noqa: F401  (registers lowerings)
from .primitive import scan, stayed_finite

__all__ = ["scan", "stayed_finite"]
