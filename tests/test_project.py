"""The docs run, every public name is in them, and imports run one way."""

import ast
import importlib.util
import pkgutil
import re
import runpy
from pathlib import Path

import equinox as eqx
import jax
import pytest

import jaxctrl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LAYERS = [
    ("machine", "origin", "progress", "plots"),
    ("compiler",),
    ("core",),
    ("filters", "references"),
    ("linear",),
    ("plants", "controllers"),
    ("observers", "cells", "rbf", "laguerre"),
    ("mpc",),
    ("files", "metrics"),
    ("experiments", "identification"),
    ("studies", "cli", "__main__", "__init__"),
]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run_as_a_new_user_gets_them(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jax.config.update("jax_enable_x64", False)
    try:
        exec("\n".join(examples(page)), {"__name__": "__main__"})
    finally:
        jax.config.update("jax_enable_x64", True)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([\w./-]+\.\w+)\)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_every_public_name_is_documented_and_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))
    for module in script["MODULES"]:
        for name, value in script["public"](module):
            assert value.__doc__, name
            assert not value.__doc__.startswith(f"{name}("), name  # What a dataclass makes up.
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"]()


def test_no_module_keeps_an_array():
    """JAX remembers an array's first conversion, and then fails once the precision changes."""
    for found in pkgutil.walk_packages(jaxctrl.__path__, "jaxctrl."):
        if found.name != "jaxctrl.__main__":
            for name, value in vars(importlib.import_module(found.name)).items():
                assert not eqx.is_array(value), f"{found.name}.{name}"


def layer(module):
    return next(
        i for i, names in enumerate(LAYERS) for n in names if f"{module}.".startswith(f"{n}.")
    )


def test_imports_run_one_way():
    for path in (ROOT / "jaxctrl").rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), ".".join(parts[:-1])
                )
                for alias in node.names:
                    imported = f"{base}.{alias.name}".removeprefix("jaxctrl.")
                    assert layer(imported) <= layer(".".join(parts[1:])), (
                        f"{path} imports {imported}"
                    )
