"""Compiling, caching, and what happens when either goes wrong."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxctrl.compiler import kernel, scan
from jaxctrl.compiler.c import cache, toolchain
from jaxctrl.compiler.primitive import scan_p
from jaxctrl.compiler.program import trace


def halved(start):
    return scan(lambda x, _: (jnp.arctan2(jnp.sin(x), 9) * 0 + x / 2, None), start, 3)[0]


def in_a_new_process():
    kernel._libraries.clear()
    return jax.jit(lambda x: halved(x))(8.0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, and XLA's table of functions as a new process has it."""
    register, names = jax.ffi.register_ffi_target, set(kernel._libraries)

    def once(name, *arguments, **options):
        if name not in names and name not in KNOWN:
            register(name, *arguments, **options)
        KNOWN.add(name)

    monkeypatch.setattr(jax.ffi, "register_ffi_target", once)
    monkeypatch.setattr(kernel, "_libraries", {})
    monkeypatch.setenv("JAXCTRL_CACHE", str(tmp_path))
    return tmp_path / "loops"


KNOWN = set()


def refuse(*_):
    raise AssertionError("It compiled again.")


def test_a_second_process_finds_the_loop_compiled_and_private(folder, monkeypatch):
    assert in_a_new_process() == 1
    (file,) = folder.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, file)] == [0o700, 0o600]
    monkeypatch.setattr(toolchain, "built", refuse)
    assert in_a_new_process() == 1


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:2000], lambda b: b[:-9] + b"x" * 9])
def test_a_damaged_file_is_compiled_again(folder, damage):
    in_a_new_process()
    (file,) = folder.iterdir()
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    assert in_a_new_process() == 1
    assert file.stat().st_size == len(whole)


def test_a_folder_that_is_unusable_full_or_open_to_others_is_left_alone(folder, monkeypatch):
    folder.write_text("A file is in the way.")
    assert in_a_new_process() == 1
    folder.unlink()
    folder.mkdir()
    folder.chmod(0o777)
    assert in_a_new_process() == 1
    folder.chmod(0o700)
    monkeypatch.setattr(os, "replace", lambda *_: open("/dev/full", "wb", 0).write(b"x"))  # noqa: SIM115
    assert in_a_new_process() == 1
    assert not list(folder.iterdir())


def test_the_cache_keeps_the_latest_within_its_size_under_several_writers(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 10_000)

    def use(number):
        cache.write(key := str(number % 20), data := bytes([number % 20]) * 968)
        assert cache.read(key) in (data, None)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(use, range(200)))
    cache.write("last", bytes(968))
    assert len(list(folder.iterdir())) == 10
    assert cache.read("last") == bytes(968)


@pytest.mark.parametrize("command", ["no-such-compiler", "false", "true"])
def test_without_a_compiler_it_warns_and_is_right(folder, monkeypatch, command):
    monkeypatch.setenv("CC", command)
    with pytest.warns(UserWarning, match=f"slower `lax.scan`, because the C compiler `{command}`"):
        assert in_a_new_process() == 1


def test_the_systems_own_compiler_serves_too(folder, monkeypatch):
    monkeypatch.setenv("CC", "gcc")
    assert_allclose(jax.vmap(lambda x: halved(x))(np.arange(40.0)), np.arange(40) / 8)


@pytest.mark.parametrize(
    ("system", "target", "magic"),
    [
        ("darwin", "aarch64-macos", b"\xcf\xfa\xed\xfe"),
        ("darwin", "x86_64-macos", b"\xcf\xfa\xed\xfe"),
        ("linux", "aarch64-linux-gnu", b"\x7fELF"),
        ("win32", "x86_64-windows-gnu", b"MZ"),
    ],
)
def test_it_builds_for_other_systems(system, target, magic):
    operations = trace(jax.vmap(halved), np.zeros(9)).program.operations
    (loop,) = (op.params["loop"] for op in operations if op.primitive is scan_p)
    command = *toolchain.ZIG, "cc", "-target", target, *toolchain.FLAGS
    library = toolchain.built(command, kernel.Kernel(loop).source(4).text, system)
    assert library.startswith(magic)
    assert b"handler" in library
