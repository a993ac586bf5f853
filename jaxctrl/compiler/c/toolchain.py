"""Compiling C and loading it. The compiler is Zig's clang, from PyPI, unless `CC` names another."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache as remembered
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from . import cache

ZIG = sys.executable, "-m", "ziglang"
FLAGS = "-O2 -g0 -w -fPIC -ffp-contract=fast -fno-math-errno -fno-trapping-math".split()
# The lanes are written out already, and looking for more takes most of clang's time.
FLAGS += ["-fno-tree-slp-vectorize", "-fno-strict-aliasing"]
# In a step with more lines than this, clang's reordering only makes it run out of registers,
# and so does spreading each constant over a vector before the loop.
_LONGEST_SCHEDULED = 3000
# Zig would take a minute to build C's runtime, so the library links to what Python has loaded.
_LINKING = {
    "linux": ["-nostdlib"],
    "darwin": ["-nostdlib", "-undefined", "dynamic_lookup"],
    "win32": ["-nostdlib", "-DWITHOUT_RUNTIME", "ucrtbase.lib", "ntdll.lib"],
}
# On Windows it must name those functions, and the system's libraries that have them.
_LIBM = """acos acosh asin asinh atan atan2 atanh cbrt ceil cos cosh erf erfc exp2 floor fma fmod
    log2 nextafter pow rint round sin sinh sqrt tan ceilf floorf nextafterf rintf roundf"""
_IMPORTS = {
    "ucrtbase": [*_LIBM.split(), "memcpy", "memmove", "memset"],
    "ntdll": ["___chkstk_ms == __chkstk", "__chkstk"],
}


class CompilerError(Exception):
    """The C compiler is missing, or its work cannot be loaded."""


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    macros: str
    """What it predefines, which tells its version and all that this processor can do."""

    @property
    def vector_bytes(self) -> int:
        return 64 if "__AVX512F__" in self.macros else 32 if "__AVX2__" in self.macros else 16

    def library(self, source: str, has_lanes: bool) -> ctypes.CDLL:
        command = self.command
        if "__clang__" in self.macros and source.count("\n") > _LONGEST_SCHEDULED:
            command += ("-mllvm", "-enable-misched=false")
            command += ("-mllvm", "-disable-machine-licm") * has_lanes
        identity = source, self.macros, *command[1:], version("jaxlib")
        key = hashlib.sha256("\0".join(identity).encode()).hexdigest()
        if (library := cache.read(key)) is None:
            cache.write(key, library := built(command, source))
        # A copy of our own stays as it is, whatever happens in the cache.
        try:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                (path := Path(folder, f"{key}.library")).write_bytes(library)
                return ctypes.CDLL(str(path))
        except OSError as error:
            raise CompilerError(f"its compiled code cannot be loaded: {error}") from error


def compiler() -> Compiler:
    found = _probed(os.environ.get("CC", ""))
    if isinstance(found, str):
        raise CompilerError(found)
    return found


@remembered
def _probed(named: str) -> Compiler | str:
    program = shlex.split(named, posix=os.name == "posix") or (*ZIG, "cc")
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    tuning = ["-march=native", "-mprefer-vector-width=512"] if is_x86 else ["-mcpu=native"]
    command = (*program, *FLAGS, *tuning)
    try:
        return Compiler(command, _output({"loop.c": ""}, [*command, "-dM", "-E"]).decode())
    except CompilerError as error:
        return str(error)


def built(command: Sequence[str], source: str, system: str = sys.platform) -> bytes:
    """The source as a shared library."""
    files, before = {"loop.c": source}, []
    is_zig = tuple(command[: len(ZIG)]) == ZIG
    for name, functions in _IMPORTS.items() if is_zig and system == "win32" else ():
        files[f"{name}.def"] = "\n".join([f"LIBRARY {name}.dll", "EXPORTS", *functions])
        machine = "arm64" if platform.machine().lower() == "arm64" else "i386:x86-64"
        before.append([*ZIG, "dlltool", "-m", machine, "-d", f"{name}.def", "-l", f"{name}.lib"])
    linking = _LINKING.get(system, []) if is_zig else ["-lm"]
    return _output(files, [*command, "-shared", "-I", jax.ffi.include_dir()], linking, before)


def _output(
    files: dict[str, str],
    command: list[str],
    linking: Sequence[str] = (),
    before: Sequence[Any] = (),
) -> bytes:
    """What a command makes of `loop.c`, in a folder of its own with these files."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text)
            # Zig would keep every object for ever, in a folder that may not be writable.
            caches = dict.fromkeys(("ZIG_LOCAL_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR"), folder)
            for step in (*before, [*command, "loop.c", *linking, "-o", "loop.out"]):
                done = subprocess.run(
                    step, cwd=folder, env=os.environ | caches, capture_output=True
                )
                if done.returncode:
                    raise OSError(done.stderr.decode(errors="replace")[:500] or "no message")
            return Path(folder, "loop.out").read_bytes()
    except OSError as error:
        name = "ziglang" if command[0] == ZIG[0] else command[0]
        raise CompilerError(f"the C compiler `{name}` failed: {error}".strip()) from error
