"""The command line."""

from pathlib import Path
from typing import Annotated

import jax
import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Differentiable control research in JAX."""
    import matplotlib

    jax.config.update("jax_enable_x64", True)
    matplotlib.use("Agg")


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The folder for the plots.", file_okay=False)] = Path(
        "jaxctrl-demo"
    ),
) -> None:
    """Run the studies, print their figures and write their plots."""
    from .studies.demo import run

    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise typer.BadParameter(str(error), param_hint="--out") from error
    run(out)
