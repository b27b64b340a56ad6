"""The command that fits a table."""

import itertools
import time
import warnings
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gaussure._cli import outputs, sources
from gaussure._cli.console import certify, say
from gaussure._cli.flags import Columns, Format, Noise, Settings
from gaussure._core.checkpoints import CheckpointFile
from gaussure._core.errors import GaussureError, brief, counted, one_of
from gaussure._core.processes import ProcessGroup
from gaussure._estimators.classifier import GPClassifier
from gaussure._estimators.regressor import GPRegressor
from gaussure._inference.specification import Specification, specification
from gaussure._tables.encode.labels import as_written
from gaussure._tables.read.kinds import KINDS
from gaussure._tables.read.roles import Roles
from gaussure.methods import Exact
from gaussure.methods._finite import FiniteMethod


def fit(
    settings: Settings,
    paths: list[Path],
    form: Format,
    columns: Columns,
    output: Path,
    resume: bool,
) -> None:
    # A slip in a flag is reported before any file is read.
    plan, asked = specification(settings._asdict()), dict(map(_type, columns.types or ()))
    targets, drop = columns.target or [], columns.drop or []
    usual = None if plan.likelihood is None or plan.traits.classes else "number"
    processes = ProcessGroup.joined(settings.device)
    with warnings.catch_warnings():
        checkpoint = CheckpointFile(output.with_name(f"{output.name}.checkpoint"), resume)
        if processes.leads:
            outputs.check(output, "model", paths)
        else:
            warnings.simplefilter("ignore")
        began, source = time.perf_counter(), sources.source(paths, form, targets, processes)
        sheet, noise = source.sheet, columns.noise
        roles = Roles.of(sheet, targets, drop, asked, noise._asdict(), usual, columns.group)
        y = roles._replace(measures={}).sample(sheet).y
        binary = not _asks_for_numbers(plan, noise) and all(k != "number" for _, k in roles.targets)
        if binary and source.streams and _are_classes(y, binary):  # Other rows may hold a 2.
            y = roles._replace(measures={}).sample(sheet := source.whole()).y
        classes = _are_classes(y, binary) or bool(plan.traits.classes)
        gp = _estimator(settings, columns.class_weight, noise, classes)
        gp.set_params(column_types=roles.types)
        # Beside a device such as /dev/null there is no place for one.
        kept = checkpoint if processes.leaders(output.is_file() or not output.exists()) else None
        if isinstance(gp, GPRegressor):
            gp._fit_source(source, roles, kept)
        elif processes.leads:
            rows = roles.sample(sheet := sheet if sheet.rows == source.rows else source.whole())
            if (y := rows.y).num_columns == 1:
                y = pa.table([as_written(sheet.column(*y.column_names), y[0])], y.column_names)
            fitted = gp.fit(rows.X, y, **rows.noise, groups=rows.groups, checkpoint=kept)._fitted
            schema = fitted.schema._with(notations=rows.notations, notes=sheet.notes)
            gp._state = fitted._with(schema=schema)
    if not processes.leads:
        return
    gp.save(output)
    if kept:
        kept.path.unlink(missing_ok=True)
    for note in gp.notes_:
        say(note)
    state, seconds = gp._fitted, time.perf_counter() - began
    size = f"{counted(state.rows, 'row')} of {counted(len(state.schema.used), 'column')}"
    task = " as classes" * isinstance(gp, GPClassifier)
    say(f"Fitted {size}{task} by {gp.method_} in {seconds:.1f} s, and wrote {output}.")
    if state.holds_rows:
        say(f"{output} holds training rows, so share it only with those who may see them.")
    certify(gp)


def _estimator(
    settings: Settings, class_weight: str | None, noise: Noise, classes: bool
) -> GPRegressor | GPClassifier:
    if not classes:
        sources.refuse({"class_weight": class_weight}, "a target of numbers")
        return GPRegressor(**settings.arguments)
    gp = sources.configured(GPClassifier(class_weight=class_weight), settings, "classes")
    sources.refuse(noise._replace(weight=None)._asdict(), "classes")
    return gp


def _asks_for_numbers(plan: Specification, noise: Noise) -> bool:
    """Whether some flag is mostly meant for a regression."""
    method = plan.method is not None and not isinstance(plan.method, Exact | FiniteMethod)
    scale = plan.mean == "linear" or plan.transform != "auto"
    return method or scale or plan.tolerance is not None or any(noise._replace(weight=None))


def _are_classes(y: pa.Table, binary: bool) -> bool:
    """If `binary`, so are targets of 0s and 1s, unless another target is a quantity."""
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
    values = (pc.unique(cells).drop_null() for cells in itertools.compress(y.columns, numbers))
    if binary and all(len(few) == 2 and {*few.to_pylist()} == {0, 1} for few in values):
        return True
    if any(numbers) and not all(numbers):
        raise GaussureError(
            "Some targets are numbers and some are classes; fit a model to each kind, or give "
            "--type COL=boolean or COL=number."
        )
    return not any(numbers)


def _type(flag: str) -> tuple[str, str]:
    name, equals, kind = flag.rpartition("=")
    if not equals:
        raise GaussureError(f"--type takes COL=KIND, as in zip=category, not {brief(flag)}.")
    return name, one_of(f"The type of column {brief(name)}", kind.strip(), KINDS)
