"""The arguments and groups of flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer


def column(text: str) -> Any:
    return typer.Option(metavar="COL", help=text)


def output(text: str) -> Any:
    return typer.Option("--output", "-o", help=text)


FILES = "CSV, TSV, Parquet or .xlsx files; - is standard input."
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `fit` wrote.")]
Data = Annotated[list[Path], typer.Argument(metavar="DATA...", help=FILES)]
Level = Annotated[float, typer.Option(help="The probability that an interval should cover.")]
Device = Annotated[str, typer.Option(help="A torch device, such as cpu or cuda.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
InPlace = Annotated[Path | None, output("Where to save; else MODEL itself.")]
Targets = Annotated[list[str] | None, column("A target, if not the model's own name for it.")]


class Format(NamedTuple):
    """What a file may leave in doubt."""

    encoding: Annotated[str, typer.Option(help="The encoding of a text file.")] = "utf-8"
    decimal: Annotated[str | None, typer.Option(help="The decimal mark: . or ,")] = None
    separator: Annotated[str | None, typer.Option(help="What is between cells.")] = None
    date_order: Annotated[str | None, typer.Option(help="dmy, mdy or ymd, for 03/04/20.")] = None
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook.")] = None


class Noise(NamedTuple):
    """The columns that say how well each row is measured."""

    weight: Annotated[str | None, column("Weights, which divide each row's noise.")] = None
    noise_std: Annotated[str | None, column("Known errors, in the target's units.")] = None
    noise_variance: Annotated[str | None, column("Known errors, as variances.")] = None
    exposure: Annotated[str | None, column("The time or size behind each count.")] = None


class Pattern(NamedTuple):
    """A point pattern, which has no target."""

    point: Annotated[list[str] | None, column("A coordinate of the points; repeatable.")] = None
    window: Annotated[
        str | None, typer.Option(help="Where points were sought: 0:10,0:4, or a file of corners.")
    ] = None
    covariates: Annotated[
        Path | None, typer.Option(help="A table of places with values, or .npz rasters.")
    ] = None


class Settings(NamedTuple):
    """The estimator's own arguments."""

    kernel: Annotated[str, typer.Option(help="For example 'Deep(RBF(), dim=4)'.")] = "auto"
    method: Annotated[str, typer.Option(help="For example 'Fourier(rank=40)'.")] = "auto"
    likelihood: Annotated[str, typer.Option(help="For example 'Gaussian(0.01)'.")] = "auto"
    mean: Annotated[str, typer.Option(help="constant, zero or linear.")] = "constant"
    target_transform: Annotated[str, typer.Option(help="auto, none or log.")] = "auto"
    tolerance: Annotated[
        float | None, typer.Option(help="The KL from the exact GP to accept, in nats a row.")
    ] = None
    optimize: Annotated[bool, typer.Option(help="Whether hyperparameters are fitted.")] = True
    training: Annotated[str | None, typer.Option(help="For example 'Training(epochs=20)'.")] = None
    time_limit: Annotated[float | None, typer.Option(help="Seconds for the fit.")] = None
    random_state: Annotated[
        int, typer.Option("--seed", help="The same seed gives the same model.")
    ] = 0
    device: Device = "auto"


class Folds(NamedTuple):
    """How to cross-validate."""

    folds: Annotated[
        int | None, typer.Option(help="Cross-validate: refit MODEL's settings on parts of DATA.")
    ] = None
    group: Annotated[str | None, column("Cross-validate, keeping each group in one fold.")] = None
    forward: Annotated[str | None, column("Cross-validate forward along this time.")] = None


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer each group as its flags, and hands the command the group."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if parameter.annotation in (Format, Noise, Settings, Folds, Pattern):
            groups[name] = parameter.annotation
            flat += inspect.signature(parameter.annotation).parameters.values()
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def run(**given: Any) -> None:
        made = {name: group(*map(given.pop, group._fields)) for name, group in groups.items()}
        command(**given, **made)

    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    run.__signature__ = signature  # type: ignore[attr-defined]
    return run
