"""The commands that write a model: fit, update and calibrate."""

import time
import warnings
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gaussure._cli import sources
from gaussure._cli.console import printable, say
from gaussure._cli.flags import Format, Noise, Settings
from gaussure._errors import GaussureError, brief, counted, one_of
from gaussure._estimators.classifier import GPClassifier
from gaussure._estimators.regressor import GPRegressor
from gaussure._estimators.settings import recipe
from gaussure._journal import Checkpoint
from gaussure._links import Classes
from gaussure._tables.kinds import KINDS
from gaussure._tables.roles import Roles
from gaussure._team import Team


class Columns(NamedTuple):
    """What the flags say of a table's columns."""

    targets: list[str]
    drop: list[str]
    types: list[str]
    noise: Noise


def fit(
    settings: Settings,
    class_weight: str | None,
    paths: list[Path],
    form: Format,
    columns: Columns,
    output: Path,
    resume: bool,
) -> None:
    # A slip in a flag is reported before any file is read.
    likelihood, asked = recipe(settings._asdict()).likelihood, dict(map(_type, columns.types))
    usual = None if likelihood is None or isinstance(likelihood, Classes) else "number"
    with Team.joined() as team, warnings.catch_warnings():
        checkpoint = Checkpoint(output.with_name(f"{output.name}.checkpoint"), resume)
        if team.leads:
            sources.check_output(output, paths)
        else:
            warnings.simplefilter("ignore")
        began, source = time.perf_counter(), sources.source(paths, form, columns.targets, team)
        sheet, noise = source.sheet, columns.noise
        roles = Roles.of(sheet, columns.targets, columns.drop, asked, noise._asdict(), usual)
        y = roles._replace(measures={}).sample(sheet).y
        gp = _estimator(
            settings, class_weight, noise, _are_classes(y) or isinstance(likelihood, Classes)
        )
        gp.set_params(column_types=roles.types)
        # Beside a device such as /dev/null there is no place for one.
        kept = checkpoint if team.leaders(output.is_file() or not output.exists()) else None
        if isinstance(gp, GPRegressor):
            gp._fit_source(source, roles, kept)
        elif team.leads:
            rows = roles.sample(source.whole())
            gp.fit(rows.X, rows.y, **rows.noise, checkpoint=kept)
    if not team.leads:
        return
    gp.save(output)
    if kept:
        kept.path.unlink(missing_ok=True)
    if sheet.unnamed:
        say(f"Left out {counted(sheet.unnamed, 'unnamed column')} of {sheet.where}.")
    for note in gp.notes_:
        say(note)
    now, seconds = gp._fitted, time.perf_counter() - began
    size = f"{counted(now.summary()['rows'], 'row')} of {counted(len(now.schema.used), 'column')}"
    task = " as classes" * isinstance(gp, GPClassifier)
    say(f"Fitted {size}{task} by {gp.method_} in {seconds:.1f} s, and wrote {output}.")
    _certify(gp)


def _estimator(
    settings: Settings, class_weight: str | None, noise: Noise, classes: bool
) -> GPRegressor | GPClassifier:
    if not classes:
        sources.refuse({"class_weight": class_weight}, "a target of numbers")
        return GPRegressor(**settings._asdict())
    gp = sources.configured(GPClassifier(class_weight=class_weight), settings, "classes")
    sources.refuse(noise._replace(weight=None)._asdict(), "classes")
    return gp


def _are_classes(y: pa.Table) -> bool:
    for name, cells in zip(y.column_names, y.columns, strict=True):
        distinct = pc.count_distinct(cells).as_py()
        if pa.types.is_timestamp(cells.type) or (
            pa.types.is_string(cells.type) and distinct > max(len(cells) / 2, 20)
        ):
            raise GaussureError(
                f"The target {brief(name)} holds neither numbers nor classes, but {distinct:,} "
                f"values such as {brief(str(cells.drop_null()[0]))}; make them numbers."
            )
    numbers = [pa.types.is_floating(cells.type) for cells in y.columns]
    if any(numbers) and not all(numbers):
        raise GaussureError(
            "Some targets are numbers and some are classes; fit a model to each kind, or give "
            "--type COL=boolean or COL=number."
        )
    return not any(numbers)


def update(
    model: Path,
    paths: list[Path],
    form: Format,
    targets: list[str] | None,
    noise: Noise,
    output: Path,
    device: str,
) -> None:
    sources.check_output(output, paths)
    gp = sources.open_model(model, device)
    if not isinstance(gp, GPRegressor):
        raise GaussureError(f"A {gp._kind} cannot be updated; fit it again on all the rows.")
    rows = sources.labelled(gp, paths, form, targets, noise)[1]
    gp.partial_fit(rows.X, rows.y, **rows.noise).save(output)
    say(f"Added {counted(rows.counted.sum(), 'row')}, and wrote {output}.")
    _certify(gp)


def calibrate(
    model: Path,
    paths: list[Path],
    form: Format,
    targets: list[str] | None,
    noise: Noise,
    level: float,
    output: Path,
    device: str,
) -> None:
    sources.check_output(output, paths)
    gp = sources.open_model(model, device)
    if not isinstance(gp, GPRegressor | GPClassifier):
        raise GaussureError("A point process has no targets to calibrate on; use evaluate.")
    rows = sources.labelled(gp, paths, form, targets, noise)[1]
    gp.calibrate(rows.X, rows.y, level, **rows.noise).save(output)
    say(f"Calibrated it on {rows.counted.sum():,} rows, and wrote {output}.")


def _type(flag: str) -> tuple[str, str]:
    name, equals, kind = flag.rpartition("=")
    if not equals:
        raise GaussureError(f"--type takes COL=KIND, as in zip=category, not {brief(flag)}.")
    return name, one_of(f"The type of column {brief(name)}", kind.strip(), KINDS)


def _certify(gp: GPRegressor | GPClassifier) -> None:
    if not isinstance(certificates := gp.certificate_, list):
        print(certificates)
        return
    for target, certificate in zip(gp._fitted.schema.targets, certificates, strict=True):
        print(printable(f"{target}: {certificate}"))
