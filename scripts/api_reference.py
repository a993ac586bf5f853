"""Write docs/api.md from the docstrings."""

import dataclasses
import inspect
from pathlib import Path

import jaxctrl as jc

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = jc, jc.plants, jc.laguerre, jc.metrics


def public(module):
    """The names that a module offers, with what they are."""
    found = ((name, getattr(module, name)) for name in module.__all__)
    return [(name, value) for name, value in found if not inspect.ismodule(value)]


def _default(value):
    if value is inspect.Parameter.empty:
        return ""
    is_plain = value is None or isinstance(value, bool | int | float | str | tuple)
    return f"={value!r}" if is_plain else "=..."


def _signature(function):
    words = []
    for p in inspect.signature(function).parameters.values():
        if p.kind is p.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        words += [] if p.name == "self" else [f"{stars}{p.name}{_default(p.default)}"]
    return f"({', '.join(words)})"


def _members(cls):
    """Methods and properties, each under the first public class that documents it."""
    listed = {value for module in MODULES for _, value in public(module)} - {cls}
    fields = (
        {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else ()
    )
    seen = set(fields)
    for owner in cls.__mro__:
        if (
            owner in listed
            or not owner.__module__.startswith("jaxctrl")
            or owner.__name__ == "Part"
        ):
            break
        for name, member in vars(owner).items():
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            function = getattr(function, "method", function)
            is_public = name == "__call__" or not name.startswith("_")
            if is_public and name not in seen and inspect.isfunction(function) and function.__doc__:
                seen.add(name)
                call = (
                    ""
                    if isinstance(member, property)
                    else _signature(function).replace("cls, ", "")
                )
                yield f"{name}{call}", inspect.cleandoc(function.__doc__)


def _markdown(text):
    """Turn the sections of a docstring into lists."""
    lines, in_list = [], False
    for line in text.splitlines():
        in_list = line in ("Args:", "Attributes:") or (in_list and bool(line))
        if in_list and line.startswith("    ") and not line.startswith("     "):
            name, rest = line.strip().split(": ", 1)
            line = f"- `{name}`: {rest}"
        lines.append(f"  {line.strip()}" if in_list and line.startswith(" ") else line)
    return "\n".join(lines)


def page():
    parts = ["# API reference", "Built from the docstrings by `scripts/api_reference.py`."]
    for module in MODULES:
        parts.append(f"## `{module.__name__}`")
        for name, value in public(module):
            is_class = inspect.isclass(value)
            is_base = is_class and (inspect.isabstract(value) or name == "RK4")
            call = "" if is_base else _signature(value.__init__ if is_class else value)
            parts += [f"### `{name}{call}`", _markdown(inspect.cleandoc(value.__doc__))]
            for member, text in _members(value) if is_class else ():
                parts.append(f"**`.{member}`** {_markdown(text)}")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
