"""The command line."""

import itertools
import json
import warnings
from pathlib import Path
from typing import Annotated

import jax
import typer

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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


@app.command()
def identify(
    file: Annotated[
        Path,
        typer.Argument(help="A CSV or whitespace-separated file.", exists=True, dir_okay=False),
    ],
    inputs: Annotated[
        list[str],
        typer.Option(
            "--input", help="A column's name, or its position from 0. Repeat it for more inputs."
        ),
    ],
    output: Annotated[str, typer.Option(help="The output's column.")],
    dt: Annotated[
        float | None,
        typer.Option(help="The sample time. The default is the time column's, or else 1."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    plot: Annotated[
        Path | None,
        typer.Option(
            help="Where to write the plot. Without --json, the default is a new NAME-fit.png here.",
            dir_okay=False,
        ),
    ] = None,
) -> None:
    """Fit a linear model to a logged experiment."""
    from .files.logs import read_log
    from .identification.identify import PoorFitWarning, identify
    from .identification.report import as_dict, as_text

    try:
        log = read_log(file, inputs, output)
        with warnings.catch_warnings(action="ignore", category=PoorFitWarning):
            step = log.dt or 1 if dt is None else dt
            model = identify(log.u, log.y, step, names=[f"Column {name}" for name in log.names])
        print(json.dumps(as_dict(model, log)) if as_json else as_text(model, log))
        if plot or not as_json:
            plot = plot or _unused(f"{file.stem}-fit", ".png")
            labels = [f"column {name}" if name.isdecimal() else name for name in log.names]
            names = ", ".join(labels[:-1]), labels[-1]
            model.plot(log.u, log.y, names=names)[0].figure.savefig(plot, dpi=130)
            typer.echo(f"The plot is in {plot}", err=as_json)
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {file.name}: {error}", err=True)
        raise typer.Exit(1) from error


def _unused(stem: str, suffix: str) -> Path:
    paths = (Path(f"{stem}{f'-{n}' * (n > 1)}{suffix}") for n in itertools.count(1))
    return next(path for path in paths if not path.exists())
