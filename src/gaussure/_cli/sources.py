"""From a command's files and flags to what an estimator takes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gaussure._cli.console import say
from gaussure._cli.flags import Format, Noise
from gaussure._distributions.base import Array
from gaussure._errors import GaussureError, brief
from gaussure._tables import files
from gaussure._tables.files import Sheet
from gaussure._tables.schema import Schema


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
        present = ~np.isnan(self.truth.reshape(len(self.X), -1)).any(1)
        return present & (self.noise.get("sample_weight", np.ones(1)) > 0)

    def take(self, rows: Any) -> "Sample":
        noise = {name: values[rows] for name, values in self.noise.items()}
        return Sample(self.X.take(rows), self.y.take(rows), noise)


def load(paths: Sequence[Path], form: Format, known: Sequence[str] = ()) -> Sheet:
    return files.load(paths, files.Reading(*form), known)


def sample(sheet: Sheet, kinds: dict[str, str | None], targets: list[str], noise: Noise) -> Sample:
    """The columns are typed together, since one may settle another's decimal mark."""
    if noise.noise_std and noise.noise_variance:
        raise GaussureError("Give --noise-std or --noise-variance, not both.")
    measures = {flag: sheet.find(name) for flag, name in noise._asdict().items() if name}
    own = {sheet.find(name): name for name in kinds}  # an input may also be a measure
    measures = {flag: own.get(name, name) for flag, name in measures.items()}
    targets = [sheet.find(name) for name in targets]
    if len({*targets, *own}) < len(targets) + len(own):
        raise GaussureError(f"A target is named twice, or is also an input: {brief(targets)}.")
    table = sheet.typed(kinds | dict.fromkeys([*targets, *measures.values()], "number"))
    unlabelled = np.any([table[name].is_null().to_numpy() for name in targets], 0)
    arguments = {}
    for flag, name in measures.items():
        values = np.where(unlabelled, 1.0, table[name].to_numpy())
        if (bad := ~(values >= 0)).any():
            raise GaussureError(
                f"Column {brief(name)} is empty or negative in "
                f"{sheet.origin.place(int(bad.argmax()))}; give every row a number of 0 or more."
            )
        keyword = "sample_weight" if flag == "weight" else "noise_variance"
        arguments[keyword] = values**2 if flag == "noise_std" else values
    return Sample(table.select(list(kinds)), table.select(targets), arguments)


def for_model(
    schema: Schema, paths: Sequence[Path], form: Format, targets: list[str], noise: Noise
) -> tuple[Sheet, Sample]:
    """A fitted model's columns, as the kinds that it knows them by."""
    kinds: dict[str, str | None] = {column.name: column.kind for column in schema.used}
    sheet = load(paths, form, list(kinds) if schema.names else ())
    if schema.names is None:
        others = {sheet.find(name) for name in (*targets, *noise) if name}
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
    schema: Schema, paths: Sequence[Path], form: Format, given: list[str] | None, noise: Noise
) -> tuple[Sheet, Sample]:
    """The same with its targets, which are the model's own unless `given`."""
    targets = given or [name for name in schema.targets if name]
    if len(targets) != len(schema.targets):
        raise GaussureError(
            f"The model has {len(schema.targets)} target(s); name each by --target, in order."
        )
    sheet, rows = for_model(schema, paths, form, targets, noise)
    if not rows.counted.any():
        raise GaussureError(f"No row of {sheet.where} has a target and a weight above zero.")
    if skipped := int((~rows.counted).sum()):
        say(f"Skipped {skipped:,} row{'s' * (skipped > 1)} with no target or no weight.")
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
