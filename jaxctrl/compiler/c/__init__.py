"""From the scalar program to machine code.

| File | Job |
|---|---|
| `printer` | The scalar program as C, for one case |
| `lanes` | The same for several cases at once, on vectors |
| `types.h` | The types and macros that the C uses |
| `handler.h` | Its entry from XLA, which shares out the tiles |
| `toolchain` | Compiling and loading |
| `cache` | Compiled loops on disk |
"""
