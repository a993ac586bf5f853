"""`python -m jaxctrl`."""

from .cli import app

app(prog_name="jaxctrl")
