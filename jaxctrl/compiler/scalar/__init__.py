"""From a traced step to the scalar program, which is what gets printed.

| File | Job |
|---|---|
| `printable` | Writes out calls, and finds what has no rule |
| `translate` | Goes through the operations, and decides what is stored and what is overwritten |
| `code`, `zeros` | The scalar program, with constants folded and nothing computed twice |
| `arrays` | Arrays as separate scalars, as memory, or as recipes |
| `elementwise`, `elementary`, `moves`, `indexing`, `reductions`, `matrices`, `random`, `control` | One rule for each operation |
| `loop` | A whole `Scan` |
| `flow` | Which statements matter, and which differ between cases |
"""  # noqa: E501
