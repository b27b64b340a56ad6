"""The commands and their flags. Each imports its work when it runs, so --help is quick."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from gaussure._cli.console import say
from gaussure._errors import GaussureError
from gaussure._version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `fit` wrote.")]
Data = Annotated[Path, typer.Argument(metavar="DATA", help="A CSV or Parquet file.")]
Level = Annotated[float, typer.Option(help="The probability that an interval should cover.")]
Device = Annotated[str, typer.Option(help="A torch device, such as cpu or cuda.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Encoding = Annotated[str, typer.Option(help="The text encoding of a CSV file.")]
Decimal = Annotated[
    str | None,
    typer.Option(help="The decimal mark, . or , where a file leaves it in doubt."),
]
Target = Annotated[
    str | None,
    typer.Option(metavar="COL", help="The target, if not the model's own name for it."),
]


def _version(asked: bool) -> None:
    if asked:
        print(f"gaussure {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Gaussian processes: predictions from a table, with error bars that you can trust."""


@app.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The picture to write.")] = Path(
        "gaussure-demo.png"
    ),
) -> None:
    """Fit a toy function and a real table, print scores and write a picture."""
    from gaussure._cli.demo import run

    run(output)


@app.command()
def fit(
    train: Annotated[list[Path], typer.Argument(metavar="TRAIN...", help="CSV or Parquet files.")],
    target: Annotated[str, typer.Option(metavar="COL", help="The column to predict.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    drop: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="A column to leave out; repeatable."),
    ] = None,
    kernel: Annotated[str, typer.Option(help="For example 'Deep(RBF(), dim=4)'.")] = "auto",
    method: Annotated[str, typer.Option(help="For example 'Fourier(rank=40)'.")] = "auto",
    likelihood: Annotated[str, typer.Option(help="For example 'Gaussian(0.01)'.")] = "auto",
    target_transform: Annotated[str, typer.Option(help="auto, none or log.")] = "auto",
    tolerance: Annotated[
        float | None,
        typer.Option(help="The KL from the exact GP to accept, in nats a row."),
    ] = None,
    time_limit: Annotated[float | None, typer.Option(help="Seconds for the fit.")] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same model.")] = 0,
    device: Device = "auto",
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
) -> None:
    """Fit a model to numeric columns, and save it."""
    from gaussure._cli import commands

    regressor = commands.GPRegressor(
        *(kernel, method, likelihood),
        target_transform=target_transform,
        tolerance=tolerance,
        time_limit=time_limit,
        random_state=seed,
        device=device,
    )
    commands.fit(
        regressor,
        train,
        commands.Reading(encoding, decimal),
        target,
        drop or [],
        output,
    )


@app.command()
def predict(
    model: Model,
    data: Data,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A CSV or Parquet file; else stdout."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="A column to copy; repeatable."),
    ] = None,
    level: Level = 0.95,
    device: Device = "auto",
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
) -> None:
    """Write mean, std, lower and upper for each row."""
    from gaussure._cli import commands

    reading = commands.Reading(encoding, decimal)
    commands.predict(model, data, reading, output, keep or [], level, device)


@app.command()
def evaluate(
    model: Model,
    data: Data,
    as_json: Json = False,
    target: Target = None,
    level: Level = 0.95,
    device: Device = "auto",
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
) -> None:
    """Score a model on rows with known targets: rmse, mae, nlpd, crps and coverage."""
    from gaussure._cli import commands

    reading = commands.Reading(encoding, decimal)
    commands.evaluate(model, data, reading, target, level, as_json, device)


@app.command()
def calibrate(
    model: Model,
    data: Data,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Where to save; else MODEL itself."),
    ] = None,
    target: Target = None,
    level: Level = 0.95,
    device: Device = "auto",
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
) -> None:
    """Give intervals the conformal promise, from rows that the fit did not see."""
    from gaussure._cli import commands

    reading = commands.Reading(encoding, decimal)
    commands.calibrate(model, data, reading, target, level, output or model, device)


@app.command()
def inspect(model: Model, as_json: Json = False) -> None:
    """Describe a model and state its certificate."""
    from gaussure._cli import commands

    commands.inspect(model, as_json)


def main() -> None:
    """Runs a command. A user's mistake is one line on stderr, and exit status 2."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        try:
            app(prog_name="gaussure")
        except GaussureError as error:
            say(f"Error: {error}")
            sys.exit(2)
