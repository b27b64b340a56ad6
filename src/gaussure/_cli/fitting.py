"""The commands that write a model: fit, update and calibrate."""

import time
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
from gaussure._links import Classes
from gaussure._tables.kinds import KINDS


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
) -> None:
    # A slip in a flag is reported before any file is read.
    likelihood, asked = recipe(settings._asdict()).likelihood, dict(map(_type, columns.types))
    sources.check_output(output, paths)
    sheet, noise = sources.load(paths, form, columns.targets), columns.noise
    kinds = {sheet.find(name): kind for name, kind in asked.items()}
    left_out = {sheet.find(name) for name in (*columns.targets, *columns.drop, *noise) if name}
    inputs = [n for n in sheet.names if n not in left_out and kinds.get(n) != "ignore"]
    if not inputs:
        raise GaussureError(f"{sheet.where} has no column left to predict from.")
    if sheet.unnamed:
        say(f"Left out {counted(sheet.unnamed, 'unnamed column')} of {sheet.where}.")
    usual = None if likelihood is None or isinstance(likelihood, Classes) else "number"
    targets = [(name, kinds.get(sheet.find(name), usual)) for name in columns.targets]
    if any(kind in ("date", "ignore") for _, kind in targets):
        raise GaussureError("The --type of a target must be number, category or boolean.")
    rows = sources.sample(sheet, {name: kinds.get(name) for name in inputs}, targets, noise)

    gp: GPRegressor | GPClassifier
    if _are_classes(rows.y) or isinstance(likelihood, Classes):
        gp, defaults = GPClassifier(class_weight=class_weight), Settings._field_defaults
        others = {k: v != defaults[k] for k, v in settings._asdict().items() if not hasattr(gp, k)}
        sources.refuse(others | noise._replace(weight=None)._asdict(), "classes")
    else:
        gp = GPRegressor()
        sources.refuse({"class_weight": class_weight}, "a target of numbers")
    gp.set_params(
        **{name: value for name, value in settings._asdict().items() if hasattr(gp, name)}
    )
    gp.set_params(column_types={name: kinds[name] for name in inputs if name in kinds} or None)

    began = time.perf_counter()
    gp.fit(rows.X, rows.y, **rows.noise).save(output)
    for note in gp.notes_:
        say(note)
    size = (
        f"{counted(rows.counted.sum(), 'row')} of {counted(len(gp._fitted.schema.used), 'column')}"
    )
    seconds = time.perf_counter() - began
    task = " as classes" * isinstance(gp, GPClassifier)
    say(f"Fitted {size}{task} by {gp.method_} in {seconds:.1f} s, and wrote {output}.")
    _certify(gp)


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
