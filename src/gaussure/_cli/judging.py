"""The commands that describe a model: evaluate, report and inspect."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from gaussure._atomic import replacing
from gaussure._cli import sources
from gaussure._cli.console import printable, say, show
from gaussure._cli.flags import Folds, Format, Noise
from gaussure._cli.folds import splits
from gaussure._cli.sources import Sample
from gaussure._distributions.base import Array, Distribution
from gaussure._errors import positive_number
from gaussure._estimators.regressor import GPRegressor
from gaussure._estimators.saving import Saved
from gaussure._loading import load


def evaluate(
    model: Path,
    paths: list[Path],
    form: Format,
    targets: list[str] | None,
    noise: Noise,
    folds: Folds,
    level: float,
    as_json: bool,
    device: str,
) -> None:
    level, gp = positive_number("level", level, below=1), load(model, device=device)
    sheet, rows = sources.labelled(gp._fitted.schema, paths, form, targets, noise)
    places, terms = rows.counted.nonzero()[0], []
    for train, test in splits(folds, sheet, places) if folds != Folds() else [(None, places)]:
        own, held = gp if train is None else _refitted(gp, rows.take(train)), rows.take(test)
        terms.append(_terms(held.truth, *own._predictions(held.X, level, **held.noise)))
    each = _means(np.concatenate(terms, 1))
    if as_json:
        plain = [{k: v if math.isfinite(v) else None for k, v in own.items()} for own in each]
        named = dict(zip(rows.y.column_names, plain, strict=True))
        print(json.dumps(named if len(each) > 1 else plain[0]))
        return
    for name, figures in zip(rows.y.column_names, each, strict=True):
        show(({"target": name} if len(each) > 1 else {}) | figures)


def scores(y: Array, predicted: Distribution, lower: Array, upper: Array) -> list[dict[str, Any]]:
    """The scores of each target."""
    return _means(_terms(y, predicted, lower, upper))


def _terms(y: Array, predicted: Distribution, lower: Array, upper: Array) -> Array:
    """(scores, rows, targets), so that folds can be pooled."""
    error, covered = np.abs(y - predicted.mean), (lower <= y) & (y <= upper)
    terms = np.stack([error**2, error, -predicted.log_prob(y), predicted.crps(y), covered])
    return terms.reshape(len(terms), len(y), -1)


def _means(terms: Array) -> list[dict[str, Any]]:
    names = ("rmse", "mae", "nlpd", "crps", "coverage")
    each = terms.mean(1).T.tolist()
    return [dict(zip(names, [square**0.5, *rest], strict=True)) for square, *rest in each]


def _refitted(gp: GPRegressor, rows: Sample) -> GPRegressor:
    """A new model with the same settings and column types. It learns from these rows alone."""
    schema = gp._fitted.schema
    columns = zip(rows.X.column_names, schema.used if schema.names else schema.columns, strict=True)
    types = {name: column.kind for name, column in columns}
    say(f"Fitting a fold of {len(rows.X):,} rows.")
    return clone(gp).set_params(column_types=types).fit(rows.X, rows.y, **rows.noise)


def report(
    model: Path,
    paths: list[Path],
    form: Format,
    targets: list[str] | None,
    noise: Noise,
    level: float,
    output: Path,
    device: str,
) -> None:
    from gaussure._report import page  # It loads matplotlib, which the others do without.

    sources.check_output(output, [model, *paths])
    gp = load(model, device=device)
    rows = sources.labelled(gp._fitted.schema, paths, form, targets, noise)[1]
    title = f"{model.name} on {paths[0].name}" if str(paths[0]) != "-" else model.name
    text = page(gp, rows.X, rows.y, title=title, level=level, **rows.noise)
    with replacing(output) as file:
        file.write(text.encode(errors="replace"))
    say(f"Wrote {output}.")


def inspect(model: Path, as_json: bool) -> None:
    summary = Saved(model).summary()
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    if isinstance(summary["columns"], list):
        kinds = summary.pop("column_types", None) or dict.fromkeys(summary["columns"], "number")
        named = (name if kind == "number" else f"{name} ({kind})" for name, kind in kinds.items())
        summary["columns"] = ", ".join(named)
    certificates, tried = summary["certificate"], summary.pop("tried")
    listed = certificates if isinstance(certificates, list) else [certificates]
    summary["certificate"] = " ".join(certificate["sentence"] for certificate in listed)
    summary["notes"] = " ".join(summary.get("notes", ())) or None
    summary["holds_training_rows"] = "yes" if summary["holds_training_rows"] else "no"
    summary["written_by"] = f"gaussure {summary['written_by']}"
    show({name.replace("_", " "): v for name, v in summary.items() if v is not None})
    for entry in tried:
        choice = ", ".join(entry[name] for name in ("kernel", "method", "likelihood"))
        scale = " on the log scale" * (entry["target_transform"] == "log")
        print(printable(f"tried {choice}{scale}: {entry['score']:.3f} by {entry['by']}"))
