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
from pathlib import Path

import jax
import jaxlib

from . import cache

_FLAGS = "-O2 -g0 -w -fPIC -ffp-contract=fast -fno-math-errno -fno-trapping-math".split()
# The lanes are written out already, and looking for more takes most of clang's time.
_FLAGS += ["-fno-tree-slp-vectorize", "-fno-strict-aliasing"]
# On Windows a library must name those that it uses. Elsewhere Python has loaded libm already.
_LINKING = {"linux": ["-nostdlib"], "darwin": ["-undefined", "dynamic_lookup"]}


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

    def library(self, source: str) -> ctypes.CDLL:
        identity = source, self.macros, *self.command[1:], jaxlib.__version__
        key = hashlib.sha256("\0".join(identity).encode()).hexdigest()
        if (library := cache.read(key)) is None:
            cache.write(key, library := built(self.command, source))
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
    program = shlex.split(named, posix=os.name == "posix") or [
        sys.executable,
        "-m",
        "ziglang",
        "cc",
    ]
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    tuning = ["-march=native", "-mprefer-vector-width=512"] if is_x86 else ["-mcpu=native"]
    command = (*program, *_FLAGS, *tuning)
    try:
        return Compiler(command, _output(command, "", "-dM", "-E").decode())
    except CompilerError as error:
        return str(error)


def built(command: Sequence[str], source: str, system: str = sys.platform) -> bytes:
    """The source as a shared library."""
    return _output(
        command, source, "-shared", "-I", jax.ffi.include_dir(), *_LINKING.get(system, ())
    )


def _output(command: Sequence[str], source: str, *options: str) -> bytes:
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "loop.c").write_text(source)
            # Zig would keep every object for ever, in a folder that may not be writable.
            caches = dict.fromkeys(("ZIG_LOCAL_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR"), folder)
            done = subprocess.run(
                [*command, *options, "loop.c", "-o", "loop.out"],
                cwd=folder,
                env=os.environ | caches,
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
            if done.returncode:
                raise OSError(done.stderr.decode(errors="replace").strip()[:500] or done.returncode)
            return Path(folder, "loop.out").read_bytes()
    except OSError as error:
        raise CompilerError(f"the C compiler `{Path(command[0]).name}` failed: {error}") from error
