"""From a command's files and flags to what an estimator takes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gaussure import _loading
from gaussure._cli.console import say
from gaussure._cli.flags import Format, Noise
from gaussure._distributions.base import Array
from gaussure._errors import GaussureError, brief, counted
from gaussure._estimators.base import Estimator
from gaussure._estimators.classifier import GPClassifier
from gaussure._tables import files
from gaussure._tables.files import Sheet
from gaussure._tables.schema import Schema

Targets = list[tuple[str, str | None]]  # names, and their kinds where those are known


class Sample(NamedTuple):
    """Rows of files. Every part has one entry for each of them."""

    X: pa.Table
    y: pa.Table
    noise: dict[str, Any]  # as the estimator's keyword arguments

    @property
    def truth(self) -> Array:
        """(rows,), or (rows, targets), with NaN where it is missing."""
        values = np.column_stack([column.to_numpy() for column in self.y.columns])
        return values if values.shape[1] > 1 else values[:, 0]

    @property
    def counted(self) -> Any:
        """Whether each row has every target, and a weight above zero."""
        present = np.all([column.is_valid().to_numpy() for column in self.y.columns], 0)
        return present & (self.noise.get("sample_weight", np.ones(1)) > 0)

    def take(self, rows: Any) -> "Sample":
        noise = {name: values[rows] for name, values in self.noise.items()}
        return Sample(self.X.take(rows), self.y.take(rows), noise)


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


def load(paths: Sequence[Path], form: Format, known: Sequence[str] = ()) -> Sheet:
    return files.load(paths, files.Reading(*form), known)


def sample(sheet: Sheet, kinds: dict[str, str | None], targets: Targets, noise: Noise) -> Sample:
    """The columns are typed together, since one may settle another's decimal mark."""
    if noise.noise_std and noise.noise_variance:
        raise GaussureError("Give --noise-std or --noise-variance, not both.")
    measures = {flag: sheet.find(name) for flag, name in noise._asdict().items() if name}
    own = {sheet.find(name): name for name in kinds}  # an input may also be a measure
    measures = {flag: own.get(name, name) for flag, name in measures.items()}
    names = [sheet.find(name) for name, _ in targets]
    if len({*names, *own}) < len(names) + len(own):
        raise GaussureError(f"A target is named twice, or is also an input: {brief(names)}.")
    wanted = {name: kind for name, (_, kind) in zip(names, targets, strict=True)}
    table = sheet.typed(kinds | wanted | dict.fromkeys(measures.values(), "number"))
    # A row that will be skipped, or is blank, needs no measures.
    gaps = [table[name].is_null().to_numpy() for name in names or table.column_names]
    unlabelled = np.any(gaps, 0) if names else np.all(gaps, 0)
    arguments = {}
    for flag, name in measures.items():
        values = np.where(unlabelled, 1.0, table[name].to_numpy())
        if (bad := ~(values >= 0)).any():
            raise GaussureError(
                f"Column {brief(name)} is empty or negative in "
                f"{sheet.origin.place(int(bad.argmax()))}; give every row a number of 0 or more."
            )
        keyword = {"weight": "sample_weight", "noise_std": "noise_variance"}.get(flag, flag)
        arguments[keyword] = values**2 if flag == "noise_std" else values
    return Sample(table.select(list(kinds)), table.select(names), arguments)


def for_model(
    schema: Schema, paths: Sequence[Path], form: Format, targets: Targets, noise: Noise
) -> tuple[Sheet, Sample]:
    """A fitted model's columns, as the kinds that it knows them by."""
    kinds: dict[str, str | None] = {column.name: column.kind for column in schema.used}
    sheet = load(paths, form, list(kinds) if schema.names else ())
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
    return sheet, sample(sheet, kinds, targets, noise)


def labelled(
    gp: Any, paths: Sequence[Path], form: Format, given: list[str] | None, noise: Noise
) -> tuple[Sheet, Sample]:
    """The same with its targets, which are the model's own unless `given`."""
    schema, kind = gp._fitted.schema, "number"
    if isinstance(gp, GPClassifier):
        refuse(noise._asdict(), "a fitted classifier")
        labels = gp._fitted.labels
        kinds = {bool: "boolean", str: "category"}
        kind = "boolean" if labels.several else kinds.get(type(labels.values[0]), "number")
    targets = given or [name for name in schema.targets if name]
    if len(targets) != len(schema.targets):
        raise GaussureError(
            f"The model has {len(schema.targets)} target(s); name each by --target, in order."
        )
    sheet, rows = for_model(schema, paths, form, [(name, kind) for name in targets], noise)
    if not rows.counted.any():
        raise GaussureError(f"No row of {sheet.where} has a target and a weight above zero.")
    if skipped := int((~rows.counted).sum()):
        say(f"Skipped {counted(skipped, 'row')} with no target or no weight.")
    return sheet, rows


def check_output(output: Path, inputs: Sequence[Path]) -> None:
    """Refuses, before the work, an output that cannot be written or would lose an input."""
    if os.path.isdir(output):
        raise GaussureError(f"The output {output} is a folder; name a file.")
    if not os.path.isdir(output.parent):
        raise GaussureError(f"The output's folder {output.parent} does not exist; create it.")
    if not os.access(output if os.path.exists(output) else output.parent, os.W_OK):
        raise GaussureError(f"You have no permission to write {output}.")
    sources = ["/dev/stdin" if str(path) == "-" else path for path in inputs]
    if output.is_file() and any(os.path.exists(p) and output.samefile(p) for p in sources):
        raise GaussureError(f"The output {output} is also an input; choose another name.")
