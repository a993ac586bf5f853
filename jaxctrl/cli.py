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
    files: Annotated[
        list[Path],
        typer.Argument(
            help="Text, workbooks or MATLAB files, one for each experiment.",
            exists=True,
            dir_okay=False,
        ),
    ],
    inputs: Annotated[
        list[str],
        typer.Option(
            "--input", help="A column's name, or its position from 0. Repeat it for more inputs."
        ),
    ],
    outputs: Annotated[list[str], typer.Option("--output", help="The same for each output.")],
    dt: Annotated[
        float | None,
        typer.Option(help="The sample time. The default is the time column's, or else 1."),
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook.")] = None,
    nonlinear: Annotated[bool, typer.Option("--nonlinear", help="Add a small network.")] = False,
    max_order: Annotated[int, typer.Option(help="The most poles for each output.")] = 10,
    max_delay: Annotated[int | None, typer.Option(help="The longest delay, in samples.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    plot: Annotated[
        Path | None,
        typer.Option(
            help="Where to write the plot. Without --json, the default is a new NAME-fit.png here.",
            dir_okay=False,
        ),
    ] = None,
    model_file: Annotated[
        Path | None,
        typer.Option(
            "--save",
            help="Where to write the model, for `jaxctrl.load`. Without --json, the default is a "
            "new NAME-model.jc here.",
            dir_okay=False,
        ),
    ] = None,
) -> None:
    """Fit a model to logged experiments."""
    from .files.logs import read_logs
    from .files.saving import save
    from .identification.identify import LeftOutWarning, PoorFitWarning, identify
    from .identification.report import as_dict, as_text

    try:
        for path in (plot, model_file):
            if path and path.exists() and any(map(path.samefile, files)):
                raise ValueError(f"{path} is one of the logs, and would be lost. Choose another.")
        logs = read_logs(files, inputs, outputs, dt, sheet)
        first, notes = logs[0], [note for log in logs for note in log.notes]
        names = [f"column {name}" if name.isdecimal() else name for name in first.names]
        options = {"nonlinear": nonlinear, "max_order": max_order, "max_delay": max_delay}
        u, y = ([getattr(log, side) for log in logs] for side in "uy")
        with warnings.catch_warnings():
            for category in (PoorFitWarning, LeftOutWarning):
                warnings.simplefilter("ignore", category)
            model = identify(u, y, 1 if first.dt is None else first.dt, names=names, **options)
        samples = sum(map(len, y))
        print(
            json.dumps(as_dict(model, samples, notes))
            if as_json
            else as_text(model, samples, notes)
        )
        if model_file or not as_json:
            save(model_file := model_file or _unused(f"{files[0].stem}-model", ".jc"), model)
            typer.echo(f"The model is in {model_file}", err=as_json)
        if plot or not as_json:
            plot = plot or _unused(f"{files[0].stem}-fit", ".png")
            model.plot(first.u, first.y)[0].figure.savefig(plot, dpi=130)
            typer.echo(f"The plot is in {plot}", err=as_json)
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from error


def _unused(stem: str, suffix: str) -> Path:
    paths = (Path(f"{stem}{f'-{n}' * (n > 1)}{suffix}") for n in itertools.count(1))
    return next(path for path in paths if not path.exists())
