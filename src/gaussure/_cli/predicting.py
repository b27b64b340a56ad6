"""The command that writes predictions, for a file's rows or for future dates."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from gaussure._cli import classes, points, sources
from gaussure._cli.flags import Format, Noise
from gaussure._errors import GaussureError, brief, whole_number
from gaussure._estimators.classifier import GPClassifier
from gaussure._estimators.point_process import GPPointProcess
from gaussure._tables import files
from gaussure._tables.columns import Date
from gaussure._tables.files import Sheet

MAX_HORIZON = 1_000_000


class Asked(NamedTuple):
    model: Path
    output: Path | None
    level: float
    latent: bool
    device: str

    def open(self, inputs: list[Path]) -> Any:
        if self.output:
            sources.check_output(self.output, [self.model, *inputs])
            files.check_output(self.output)
        return sources.open_model(self.model, self.device)


def predict(asked: Asked, paths: list[Path], form: Format, keep: list[str], noise: Noise) -> None:
    gp = asked.open(paths)

    def table(sheet: Sheet, parts: dict[str, Any]) -> pa.Table:
        return _joined({sheet.find(name): sheet.column(name) for name in keep}, parts)

    if isinstance(gp, GPPointProcess):
        sources.refuse(noise._asdict(), "a point process")
        _write(asked, [table(*points.predictions(gp, paths, form, asked.level))])
        return
    if isinstance(gp, GPClassifier):
        sources.refuse(noise._asdict(), "a fitted classifier")
    source = sources.source(paths, form, sources.known(gp._fitted.schema))
    roles = sources.roles(gp._fitted.schema, source.sheet, [], noise)
    samples = ((sheet, roles.sample(sheet)) for sheet in source.sheets())
    _write(asked, (table(s, _predictions(asked, gp, rows.X, rows.noise)) for s, rows in samples))


def forecast(asked: Asked, horizon: int) -> None:
    count, gp = whole_number("--horizon", horizon, high=MAX_HORIZON), asked.open([])
    sources.refuse({"horizon": isinstance(gp, GPPointProcess)}, "a point process")
    date, *others = used = gp._fitted.schema.used
    if others or not isinstance(date, Date):
        raise GaussureError(
            "--horizon needs a model whose only input is a date, and this one reads "
            f"{brief([column.name for column in used])}; give a file of future rows, or fit with "
            "--drop for the others and --type COL=date."
        )
    future = {date.name: date.future(count)}
    _write(asked, [_joined(future, _predictions(asked, gp, pa.table(future), {}))])


def _predictions(asked: Asked, gp: Any, X: pa.Table, noise: dict[str, Any]) -> dict[str, Any]:
    if isinstance(gp, GPClassifier):
        sources.refuse({"latent": asked.latent}, "classes")
        return classes.predictions(gp, X, asked.level)
    predicted, lower, upper = gp._predictions(X, asked.level, asked.latent, **noise)
    parts = {"mean": predicted.mean, "std": predicted.std, "lower": lower, "upper": upper}
    if gp._fitted.counts and not asked.latent:
        parts |= {"lower": lower.astype(int), "upper": upper.astype(int)}
    if len(targets := gp._fitted.schema.targets) > 1:
        parts = {
            f"{target or j}_{name}": values[:, j]
            for j, target in enumerate(targets)
            for name, values in parts.items()
        }
    return parts


def _joined(kept: dict[str, Any], parts: dict[str, Any]) -> pa.Table:
    if clash := sorted(kept.keys() & parts.keys()):
        raise GaussureError(f"{brief(clash[0])} is the name of an output column too; rename it.")
    return pa.table(kept | parts)


def _write(asked: Asked, tables: Iterable[pa.Table]) -> None:
    if asked.output:
        files.write(tables, asked.output)
    else:
        files.write_csv(tables, sys.stdout)
