"""From a command's files and flags to what an estimator takes."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from gaussure import _loading
from gaussure._cli.console import say
from gaussure._cli.flags import Format, Noise, Settings
from gaussure._errors import GaussureError, counted
from gaussure._estimators.base import Estimator
from gaussure._estimators.classifier import GPClassifier
from gaussure._tables import files
from gaussure._tables.files import Sheet
from gaussure._tables.roles import Roles, Sample
from gaussure._tables.schema import Schema
from gaussure._tables.source import Source
from gaussure._team import Team

E = TypeVar("E", bound=Estimator[Any])


def open_model(path: Path, device: str) -> Any:
    model = _loading.load(path, device=device)
    if not isinstance(model, Estimator):
        raise GaussureError(f"{path} holds a model that acts; use it from Python, or inspect it.")
    return model


def refuse(flags: dict[str, Any], what: str) -> None:
    """Refuses the first of these flags that was given."""
    for name, given in flags.items():
        if given:
            raise GaussureError(
                f"--{name.replace('_', '-')} does not apply to {what}; leave it out."
            )


def configured(gp: E, settings: Settings, what: str) -> E:
    """The estimator with these settings. One that it lacks must be at its default."""
    given, defaults = settings._asdict(), Settings._field_defaults
    refuse({k: given.pop(k) != v for k, v in defaults.items() if not hasattr(gp, k)}, what)
    return gp.set_params(**given)


def load(paths: Sequence[Path], form: Format, known: Sequence[str] = ()) -> Sheet:
    return files.load(files.expanded(paths), files.Reading(*form), known)


def source(
    paths: Sequence[Path], form: Format, known: Sequence[str], team: Team = Team()
) -> Source:
    return Source(files.expanded(paths), files.Reading(*form), known, team)


def known(schema: Schema) -> list[str]:
    """The names that a header should have."""
    return [column.name for column in schema.used] if schema.names else []


def roles(
    schema: Schema, sheet: Sheet, targets: list[tuple[str, str | None]], noise: Noise
) -> Roles:
    """A fitted model's columns, as the kinds that it knows them by."""
    kinds: dict[str, str | None] = {column.name: column.kind for column in schema.used}
    if schema.names is None:
        others = {sheet.find(name) for name in (*dict(targets), *noise) if name}
        names = [name for name in sheet.names if name not in others]
        if len(names) != schema.count:
            raise GaussureError(
                f"The model takes {schema.count} columns by position, as it was fitted without "
                f"names, and {sheet.where} has {len(names)}."
            )
        pairs = zip(names, schema.columns, strict=True)
        kinds = {name: column.kind if column.width else "category" for name, column in pairs}
    return Roles(kinds, targets, noise._asdict())


def labelled(
    gp: Any, paths: Sequence[Path], form: Format, given: list[str] | None, noise: Noise
) -> tuple[Sheet, Sample]:
    """All rows with their targets, which are the model's own unless `given`."""
    sheet = load(paths, form, known(gp._fitted.schema))
    (rows,) = labelled_parts(gp, sheet, [sheet], given, noise)
    return sheet, rows


def labelled_parts(
    gp: Any, first: Sheet, sheets: Iterable[Sheet], given: list[str] | None, noise: Noise
) -> Iterator[Sample]:
    """The same for each of `sheets` that has a row with a target. `first` shows their names."""
    schema, kind = gp._fitted.schema, "number"
    if isinstance(gp, GPClassifier):
        refuse(noise._asdict(), "a fitted classifier")
        labels = gp._fitted.labels
        kinds = {bool: "boolean", str: "category"}
        kind = "boolean" if labels.several else kinds.get(type(labels.values[0]), "number")
    targets = given or [name for name in schema.targets if name]
    if len(targets) != len(schema.targets):
        raise GaussureError(
            f"Name the model's {counted(len(schema.targets), 'target')} by --target, in order."
        )
    used = skipped = 0
    for rows in map(roles(schema, first, [(name, kind) for name in targets], noise).sample, sheets):
        used, skipped = used + int(rows.counted.sum()), skipped + int((~rows.counted).sum())
        if rows.counted.any():
            yield rows
    if not used:
        raise GaussureError(f"No row of {first.where} has a target and a weight above zero.")
    if skipped:
        say(f"Skipped {counted(skipped, 'row')} with no target or no weight.")


def check_output(output: Path, inputs: Sequence[Path]) -> None:
    """Refuses, before the work, an output that cannot be written or would lose an input."""
    if os.path.isdir(output):
        raise GaussureError(f"The output {output} is a folder; name a file.")
    if not os.path.isdir(output.parent):
        raise GaussureError(f"The output's folder {output.parent} does not exist; create it.")
    if not os.access(output if os.path.exists(output) else output.parent, os.W_OK):
        raise GaussureError(f"You have no permission to write {output}.")
    sources: list[Any] = ["/dev/stdin" if str(path) == "-" else path for path in inputs]
    sources += [found for path in inputs for found in glob.glob(str(path), recursive=True)]
    if output.is_file() and any(os.path.exists(p) and output.samefile(p) for p in sources):
        raise GaussureError(f"The output {output} is also an input; choose another name.")
