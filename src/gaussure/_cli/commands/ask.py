"""The commands that put one question about all the rows: totals, contrasts and Sobol indices."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussure._cli import outputs
from gaussure._cli.commands.predict import check_output, join_columns
from gaussure._cli.console import say
from gaussure._cli.flags import Job, PredictionFlags, QuestionFlags, SumFlags, refuse
from gaussure._cli.tasks.base import Columns
from gaussure._cli.tasks.loading import load_task
from gaussure._cli.tasks.table import TableTask
from gaussure._core.data import Positions
from gaussure._core.errors import GaussureError, brief, whole_number
from gaussure._estimators import forecasting, questions
from gaussure._estimators.forecast_totals import add_up_future
from gaussure._estimators.measures import Measured
from gaussure._estimators.questions import Subject
from gaussure._tables.read.files import Sheet
from gaussure._tables.read.samples import Sample
from gaussure.likelihoods._distribution import Distribution


class _Rows(NamedTuple):
    """The rows of the files that are not blank."""

    sheet: Sheet
    places: Positions  # in the sheet
    sample: Sample

    @classmethod
    def read(cls, task: TableTask, required_columns: Sequence[str]) -> "_Rows":
        ((sheet, sample),) = task.reader.stream_inputs(required_columns, at_once=True)
        places = np.flatnonzero(~sheet.blank_rows)
        if not len(places):
            raise GaussureError(f"Every row of {sheet.where} is blank; give some rows.")
        return cls(sheet, places, sample.take(places))

    def column(self, name: str, kind: str) -> pa.ChunkedArray:
        """Returns a column that must have no gap."""
        table, _ = self.sheet.parse_columns({name: kind}, {})
        cells = table[name].take(self.places)
        if cells.null_count:
            place = self.sheet.origin.place(int(self.places[cells.is_null().to_numpy().argmax()]))
            raise GaussureError(f"Column {brief(name)} is empty in {place}; fix or drop that row.")
        return cells

    def groups(self, by: Sequence[str]) -> tuple[Columns, Positions | None]:
        """Returns the labels of each group in sorted order, and the group of each row."""
        if not by:
            return {}, None
        cells = {name: forecasting.as_given(self.column(name, "category")) for name in by}
        labels, places = questions.find_groups(pa.table(cells))
        return {self.sheet.find(name): labels[name] for name in cells}, places


def write_totals(
    job: Job, flags: QuestionFlags, *, by: list[str], times: str | None, latent: bool
) -> None:
    task, subject = _load(job, flags)
    rows = _Rows.read(task, [*by, times] if times else by)
    labels, groups = rows.groups(by)
    weights = rows.column(times, "number").to_numpy() if times else None
    measured = Measured(**rows.sample.noise)
    totals = questions.total(subject, rows.sample.X, groups, weights, latent, measured)
    _write(labels, _describe(subject, totals, flags.level), flags.output)


def write_contrast(
    job: Job,
    flags: QuestionFlags,
    *,
    by: list[str],
    change: tuple[str, str, str],
    until: float | None,
) -> None:
    task, subject = _load(job, flags)
    subject = subject._replace(until=until)
    rows = _Rows.read(task, by)
    labels, groups = rows.groups(by)
    column, *values = change
    measured = Measured(**rows.sample.noise)
    changes = questions.contrast(subject, rows.sample.X, {column: values}, groups, measured)
    if subject.horizon < math.inf:
        say(f"This is the change in the mean time up to {subject.horizon:g}; --until sets another.")
    _write(labels, _describe(subject, changes, flags.level), flags.output)


def write_indices(job: Job, flags: QuestionFlags) -> None:
    """Each input takes the values that its column has in the files."""
    task, subject = _load(job, flags)
    X = _Rows.read(task, []).sample.X
    pairs = zip(task.reader.columns(X.column_names), X.columns, strict=True)
    indices = questions.sobol(subject, {own.name: cells for own, cells in pairs if own.width})
    answers: Columns = {}
    for name, index in {"first": indices.first, "total": indices.total}.items():
        described = _describe(subject, index, flags.level)
        answers |= {f"{name}_{part}": values for part, values in described.items()}
    _write({"column": pa.array(indices.columns)}, answers, flags.output)


def write_forecast_totals(
    job: Job,
    options: PredictionFlags,
    sums: SumFlags,
    *,
    horizon: int,
    output: Path | None,
) -> None:
    additions = {name: getattr(options, name) for name in ("explain", "components", "exact_bounds")}
    refuse(additions, "totals")
    steps = whole_number("--horizon", horizon, high=forecasting.MAX_HORIZON)
    task, subject = _load(job, QuestionFlags(output=output))
    future = task.reader.read_future()
    task.reader.note_missing_exposure([] if future is None else future.column_names)
    labels, totals = add_up_future(
        subject, steps, future, sums.within, sums.cumulative, options.latent
    )
    columns: Columns = dict(zip(labels.column_names, labels.columns, strict=True))
    _write(columns, _describe(subject, totals, options.level), output)


def _load(job: Job, flags: QuestionFlags) -> tuple[TableTask, Subject]:
    check_output(job, flags.output)
    task = load_task(job)
    if not isinstance(task, TableTask):
        raise GaussureError(
            f"This needs a model of a table, and {job.model} has a {task.gp._kind}."
        )
    if not task.state.labels:
        refuse({"class": flags.of_class}, "a regression")
    return task, task.gp._subject(flags.of_class)


def _describe(subject: Subject, answer: Distribution, level: float) -> Columns:
    columns = {
        "mean": answer.mean,
        "std": answer.std,
        "lower": answer.quantile((1 - level) / 2),
        "upper": answer.quantile((1 + level) / 2),
    }
    return {**(columns if subject.state.labels else forecasting.by_target(subject.state, columns))}


def _write(labels: Columns, answers: Columns, output: Path | None) -> None:
    outputs.write_table([join_columns(labels, answers)], output)
