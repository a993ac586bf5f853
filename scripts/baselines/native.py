"""The loops of `loops.c`, compiled with the system's C compiler."""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np


@cache
def _library():
    source = Path(__file__).with_name("loops.c")
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "loops.so")
        flags = ["-O3", "-march=native", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, source, "-o", target, "-lm"], check=True)
        return ctypes.CDLL(str(target))


def loop(name, gains, table=None):
    """A function without arguments that runs one loop."""
    function = getattr(_library(), name)
    function.restype = ctypes.c_double
    pointers = [
        x if x is None else np.ctypeslib.as_ctypes(np.array(x, float)) for x in (gains, table)
    ]
    return lambda: function(*pointers)
