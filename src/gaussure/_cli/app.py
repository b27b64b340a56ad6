"""The commands and their flags. Each imports its work when it runs, so --help is quick."""

import atexit
import errno
import gc
import io
import logging
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from gaussure._cli import flags
from gaussure._cli.console import say
from gaussure._cli.flags import Job
from gaussure._cli.parsing import OnceEach, expand_groups
from gaussure._core.errors import GaussureError
from gaussure._core.version import __version__

_FINDINGS_STATUS = 1
_MISTAKE_STATUS = 2
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# At Python's own threshold, garbage collections take a sixth of the time of the imports.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"gaussure {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Gaussian processes: predictions from a table, with error bars that you can trust."""


@app.command(cls=OnceEach)
def demo(
    output: Annotated[Path, flags.output("The picture to write.")] = Path("gaussure-demo.png"),
) -> None:
    """Fit two examples, print scores and write a picture."""
    from gaussure._cli.commands.demo import run_demo

    run_demo(output)


@app.command(cls=OnceEach)
@expand_groups
def fit(
    *,
    train: Annotated[list[Path], typer.Argument(metavar="TRAIN", help=flags.FILES)],
    output: Annotated[Path, flags.output("The model file to write.")],
    columns: flags.ColumnFlags,
    resume: Annotated[
        bool, typer.Option("--resume", help="Carry on from the checkpoint of a fit that stopped.")
    ] = False,
    check: Annotated[
        bool, typer.Option(help="Whether to end with the error on rows that the fit did not see.")
    ] = True,
    pattern: flags.PointFlags,
    settings: flags.EstimatorFlags,
    form: flags.FormatFlags,
) -> None:
    """Fit a model to a table, and save it. A target of text, or of 0s and 1s, means classes."""
    if bool(columns.target) == bool(pattern.point):
        raise GaussureError(
            "Give --target, the column to predict; or else --point, a coordinate of events."
        )
    if columns.target:
        flags.refuse(pattern._asdict(), "a table with a target")
        from gaussure._cli.commands.fit import fit_table

        fit_table(train, form, columns, settings, output=output, resume=resume, check=check)
    else:
        flags.refuse(columns.for_fits_only | columns.measures._asdict(), "a point pattern")
        from gaussure._cli.commands.fit_points import fit_points

        fit_points(train, form, pattern, settings, output=output)


@app.command(cls=OnceEach)
@expand_groups
def predict(
    *,
    model: flags.Model,
    data: flags.OptionalData = None,
    output: flags.TableOutput = None,
    keep: flags.Keep = None,
    keep_all: Annotated[bool, typer.Option("--keep-all", help="Copy every column.")] = False,
    horizon: Annotated[
        int | None, typer.Option(help="Forecast this many calendar steps, in place of DATA.")
    ] = None,
    future: Annotated[
        Path | None, typer.Option(help="A table of the other columns on the dates to forecast.")
    ] = None,
    sums: flags.SumFlags,
    options: flags.PredictionFlags,
    measures: flags.MeasureFlags,
    device: flags.Device = "auto",
    form: flags.FormatFlags,
) -> None:
    """Predict each row. It gets mean, std, lower and upper; or its class and probabilities."""
    flags.refuse({"censored": measures.censored, "event": measures.event}, "a prediction")
    if data and horizon is None:
        flags.refuse({"future": future}, "DATA, which has the rows themselves")
        flags.refuse(sums._asdict(), "DATA, whose rows the command total adds up")
        from gaussure._cli.commands.predict import write_predictions

        job = Job(model, data, measures=measures, device=device, form=form)
        write_predictions(job, options, keep=keep or [], keep_all=keep_all, output=output)
    elif horizon is not None and not data:
        about_files = {"keep": keep, "keep_all": keep_all} | measures._asdict()
        flags.refuse(about_files, "a forecast, which reads no file")
        job = Job(model, [future] if future else [], device=device, form=form)
        if any(sums):
            from gaussure._cli.commands.ask import write_forecast_totals

            write_forecast_totals(job, options, sums, horizon=horizon, output=output)
        else:
            from gaussure._cli.commands.predict import write_forecast

            write_forecast(job, options, horizon=horizon, output=output)
    else:
        raise GaussureError("Give either DATA, a file of rows to predict, or --horizon.")


@app.command(cls=OnceEach)
@expand_groups
def simulate(
    *,
    model: flags.Model,
    data: flags.Data,
    count: Annotated[int, typer.Option(help="How many functions to draw.")] = 10,
    noise: Annotated[bool, typer.Option("--noise", help="Draw new observations.")] = False,
    output: flags.TableOutput = None,
    keep: flags.Keep = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same draws.")] = 0,
    device: flags.Device = "auto",
    form: flags.FormatFlags,
) -> None:
    """Draw whole functions from the posterior. Each is a column of values at the rows."""
    from gaussure._cli.commands.predict import write_draws

    job = Job(model, data, device=device, form=form)
    write_draws(job, count=count, seed=seed, noise=noise, keep=keep or [], output=output)


@app.command(cls=OnceEach)
@expand_groups
def total(
    *,
    model: flags.Model,
    data: flags.Data,
    by: flags.By = None,
    times: Annotated[str | None, flags.column("A factor on each row, such as a price.")] = None,
    latent: Annotated[bool, typer.Option("--latent", help="Leave out the noise.")] = False,
    question: flags.QuestionFlags,
    measures: flags.MeasureFlags,
    device: flags.Device = "auto",
    form: flags.FormatFlags,
) -> None:
    """Add up the predictions of the rows, with an interval. A classifier counts one class."""
    from gaussure._cli.commands.ask import write_totals

    job = Job(model, data, measures=measures, device=device, form=form)
    write_totals(job, question, by=by or [], times=times, latent=latent)


@app.command(cls=OnceEach)
@expand_groups
def contrast(
    *,
    model: flags.Model,
    data: flags.Data,
    change: Annotated[
        tuple[str, str, str], typer.Option(metavar="COL FROM TO", help="A column and two values.")
    ],
    until: Annotated[
        float | None,
        typer.Option(metavar="TIME", help="Count a lifetime up to here; else the longest seen."),
    ] = None,
    by: flags.By = None,
    question: flags.QuestionFlags,
    device: flags.Device = "auto",
    form: flags.FormatFlags,
) -> None:
    """Give the average effect on the rows of changing one column, with an interval."""
    from gaussure._cli.commands.ask import write_contrast

    job = Job(model, data, device=device, form=form)
    write_contrast(job, question, by=by or [], change=change, until=until)


@app.command(cls=OnceEach)
@expand_groups
def sobol(
    *,
    model: flags.Model,
    data: flags.Data,
    question: flags.QuestionFlags,
    device: flags.Device = "auto",
    form: flags.FormatFlags,
) -> None:
    """Share out the variance among the columns, as each varies over its values in DATA."""
    from gaussure._cli.commands.ask import write_indices

    write_indices(Job(model, data, device=device, form=form), question)


@app.command(cls=OnceEach)
@expand_groups
def invert(
    *,
    model: flags.Model,
    data: flags.Data,
    column: Annotated[str, flags.column("The input to find, such as a concentration.")],
    target: Annotated[str | None, flags.column("The readings, if not the model's name.")] = None,
    output: flags.TableOutput = None,
    keep: flags.Keep = None,
    level: flags.Level = 0.95,
    device: flags.Device = "auto",
    form: flags.FormatFlags,
) -> None:
    """Read a calibration curve backwards: find the input that gave each reading of the target."""
    from gaussure._cli.commands.invert import write_inverses

    job = Job(model, data, [target] if target else None, device=device, form=form)
    write_inverses(job, column=column, level=level, keep=keep or [], output=output)


@app.command(cls=OnceEach)
@expand_groups
def evaluate(
    *,
    as_json: flags.Json = False,
    level: flags.Level = 0.95,
    folds: flags.FoldFlags,
    job: Job,
) -> None:
    """Score a model on rows with known targets. A point process takes another pattern."""
    from gaussure._cli.commands.evaluate import print_backtest, print_scores

    if folds.horizon is None:
        print_scores(job, folds, level=level, as_json=as_json)
    else:
        print_backtest(job, folds, level=level, as_json=as_json)


@app.command(cls=OnceEach)
@expand_groups
def check(*, as_json: flags.Json = False, job: Job) -> None:
    """Compare new rows with the training rows. The exit status is 1 if there is any finding."""
    from gaussure._cli.commands.check import print_findings

    if not print_findings(job, as_json=as_json):
        raise typer.Exit(_FINDINGS_STATUS)


@app.command(cls=OnceEach)
@expand_groups
def report(
    *,
    files: Annotated[
        list[Path], typer.Argument(metavar="[MODEL] DATA", help="A model, if any. " + flags.FILES)
    ],
    output: Annotated[Path, flags.output("The page to write.")] = Path("report.html"),
    title: Annotated[str | None, typer.Option(help="The heading of the page.")] = None,
    level: flags.Level = 0.95,
    columns: flags.ColumnFlags,
    device: flags.Device = "auto",
    form: flags.FormatFlags,
) -> None:
    """Write one HTML page on how a model does on DATA. With no MODEL, part of DATA fits one."""
    from gaussure._cli.commands.report import write_report

    write_report(files, form, columns, device=device, title=title, level=level, output=output)


@app.command(cls=OnceEach)
@expand_groups
def suggest(
    *,
    runs: Annotated[
        Path, typer.Argument(metavar="RUNS", help="The runs so far, if there are any.")
    ],
    experiment: flags.ExperimentFlags,
    output: Annotated[Path | None, flags.output("A new file for the runs; else stdout.")] = None,
    form: flags.FormatFlags,
) -> None:
    """Propose the next runs of an experiment, and say which setting seems best so far."""
    from gaussure._cli.commands.suggest import suggest_runs

    suggest_runs(runs, form, experiment, output=output)


@app.command(cls=OnceEach)
@expand_groups
def threshold(
    *,
    model: flags.Model,
    data: flags.OptionalData = None,
    recall: Annotated[
        float | None, typer.Option(help="The share of the class of interest in DATA to find.")
    ] = None,
    costs: Annotated[
        tuple[float, float] | None, typer.Option(help="Those of a false alarm and of a miss.")
    ] = None,
    positive: flags.Positive = None,
    output: flags.InPlace = None,
    form: flags.FormatFlags,
) -> None:
    """Choose the chance from which a model of two classes names the class of interest."""
    from gaussure._cli.commands.change import set_threshold

    job = Job(model, data or [], form=form)
    set_threshold(job, positive=positive, recall=recall, costs=costs, output=output or model)


@app.command(cls=OnceEach)
@expand_groups
def update(*, output: flags.InPlace = None, force: flags.Force = False, job: Job) -> None:
    """Add new rows to a model. Its encoding and hyperparameters stay as they are."""
    from gaussure._cli.commands.change import update_model

    update_model(job, force=force, output=output or job.model)


@app.command(cls=OnceEach)
@expand_groups
def calibrate(
    *,
    output: flags.InPlace = None,
    level: flags.Level = 0.95,
    force: flags.Force = False,
    job: Job,
) -> None:
    """Give intervals the conformal promise. It needs rows that the fit did not see."""
    from gaussure._cli.commands.change import calibrate_model

    calibrate_model(job, level=level, force=force, output=output or job.model)


@app.command(cls=OnceEach)
def inspect(model: flags.Model, as_json: flags.Json = False) -> None:
    """Describe a model and state its certificate."""
    from gaussure._cli.commands.inspect import describe_model

    describe_model(model, as_json=as_json)


def main() -> None:
    """Runs a command. A user's mistake is one line on stderr, and exit status 2."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # A last collection of torch's modules would take a fifth of a run.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as files are read, whatever the locale
    log = logging.getLogger("gaussure")
    log.setLevel(logging.INFO)
    log.handlers[:] = [logging.StreamHandler()]
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        try:
            _run_command()
        except GaussureError as error:
            _fail(str(error))
        except (MemoryError, RuntimeError) as error:
            from gaussure._core.devices import device_fault

            fault = device_fault(error)
            if not fault:
                raise
            _fail(str(fault))
        except BrokenPipeError:  # A reader such as `head` has all that it wants.
            _discard_output()
        except OSError as error:
            if error.errno not in _FULL_DISK:
                raise
            _discard_output()
            _fail(f"Cannot write the output: {error.strerror}.")


def _run_command() -> None:
    try:
        app(prog_name="gaussure")
    finally:
        sys.stdout.flush()


def _discard_output() -> None:
    """Sends what is left of stdout nowhere, or Python would fail on it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str) -> NoReturn:
    say(f"Error: {message}")
    sys.exit(_MISTAKE_STATUS)
