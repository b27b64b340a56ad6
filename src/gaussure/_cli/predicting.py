"""The command that writes predictions, for a file's rows or for future dates."""

import sys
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
    if isinstance(gp, GPPointProcess):
        sources.refuse(noise._asdict(), "a point process")
        sheet, parts = points.predictions(gp, paths, form, asked.level)
    else:
        if isinstance(gp, GPClassifier):
            sources.refuse(noise._asdict(), "a fitted classifier")
        sheet, rows = sources.for_model(gp._fitted.schema, paths, form, [], noise)
        parts = _predictions(asked, gp, rows.X, rows.noise)
    _write(asked, {sheet.find(name): sheet.column(name) for name in keep}, parts)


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
    _write(asked, future, _predictions(asked, gp, pa.table(future), {}))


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


def _write(asked: Asked, kept: dict[str, Any], parts: dict[str, Any]) -> None:
    if clash := sorted(kept.keys() & parts.keys()):
        raise GaussureError(f"{brief(clash[0])} is the name of an output column too; rename it.")
    if asked.output:
        files.write(pa.table(kept | parts), asked.output)
    else:
        files.write_csv(pa.table(kept | parts), sys.stdout)
