"""The commands that describe a model: evaluate, report and inspect."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from gaussure._atomic import replacing
from gaussure._cli import classes, points, sources
from gaussure._cli.console import printable, say, show
from gaussure._cli.flags import Folds, Format, Noise
from gaussure._cli.folds import splits
from gaussure._distributions.base import Array, Distribution
from gaussure._errors import positive_number
from gaussure._estimators.classifier import GPClassifier
from gaussure._estimators.point_process import GPPointProcess
from gaussure._estimators.saving import Saved
from gaussure._tables.roles import Sample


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
    level, gp = positive_number("level", level, below=1), sources.open_model(model, device)
    if isinstance(gp, GPPointProcess):
        sources.refuse({"target": targets} | noise._asdict() | folds._asdict(), "a point process")
        _print([points.scores(gp, paths, form)], [], as_json)
        return
    parts: Iterator[tuple[Any, Sample]]
    if folds == Folds():
        source = sources.source(paths, form, sources.known(gp._fitted.schema))
        samples = sources.labelled_parts(gp, source.sheet, source.sheets(), targets, noise)
        parts = ((gp, rows.take(rows.counted.nonzero()[0])) for rows in samples)
    else:
        sheet, rows = sources.labelled(gp, paths, form, targets, noise)
        pairs = splits(folds, sheet, rows.counted.nonzero()[0])
        parts = ((_refitted(gp, rows.take(train)), rows.take(test)) for train, test in pairs)
    if isinstance(gp, GPClassifier):
        _print([classes.scores([(own, held.X, held.y) for own, held in parts], level)], [], as_json)
        return
    totals, count = np.zeros(()), 0
    for own, held in parts:
        totals = totals + _terms(held.truth, *own._predictions(held.X, level, **held.noise)).sum(1)
        count += len(held.X)
    _print(_scores(totals / count), held.y.column_names, as_json)


def _print(each: list[dict[str, Any]], targets: list[str], as_json: bool) -> None:
    if as_json:
        plain = [{k: v if math.isfinite(v) else None for k, v in own.items()} for own in each]
        print(json.dumps(dict(zip(targets, plain, strict=True)) if len(each) > 1 else plain[0]))
        return
    for j, figures in enumerate(each):
        show(({"target": targets[j]} if len(each) > 1 else {}) | figures)


def scores(y: Array, predicted: Distribution, lower: Array, upper: Array) -> list[dict[str, Any]]:
    """The scores of each target."""
    return _scores(_terms(y, predicted, lower, upper).mean(1))


def _terms(y: Array, predicted: Distribution, lower: Array, upper: Array) -> Array:
    """(scores, rows, targets), so that folds can be pooled."""
    error, covered = np.abs(y - predicted.mean), (lower <= y) & (y <= upper)
    terms = np.stack([error**2, error, -predicted.log_prob(y), predicted.crps(y), covered])
    return terms.reshape(len(terms), len(y), -1)


def _scores(means: Array) -> list[dict[str, Any]]:
    names = ("rmse", "mae", "nlpd", "crps", "coverage")
    each = means.T.tolist()
    return [dict(zip(names, [square**0.5, *rest], strict=True)) for square, *rest in each]


def _refitted(gp: Any, rows: Sample) -> Any:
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
    from gaussure import _report  # It loads matplotlib, which the others do without.

    sources.check_output(output, [model, *paths])
    gp = sources.open_model(model, device)
    title = f"{model.name} on {paths[0].name}" if str(paths[0]) != "-" else model.name
    if isinstance(gp, GPPointProcess):
        sources.refuse({"target": targets} | noise._asdict(), "a point process")
        text = points.report(gp, paths, form, title, level)
    else:
        rows = sources.labelled(gp, paths, form, targets, noise)[1]
        page: Any = _report.class_page if isinstance(gp, GPClassifier) else _report.page
        text = page(gp, rows.X, rows.y, title=title, level=level, **rows.noise)
    with replacing(output) as file:
        file.write(text.encode(errors="replace"))
    say(f"Wrote {output}.")


def inspect(model: Path, as_json: bool) -> None:
    summary = Saved(model).summary()
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    if isinstance(summary.get("columns"), list):
        kinds = summary.pop("column_types", None) or dict.fromkeys(summary["columns"], "number")
        named = (name if kind == "number" else f"{name} ({kind})" for name, kind in kinds.items())
        summary["columns"] = ", ".join(named)
    certificates, tried = summary.get("certificate", []), summary.pop("tried", ())
    listed = certificates if isinstance(certificates, list) else [certificates]
    summary["certificate"] = " ".join(certificate["sentence"] for certificate in listed) or None
    summary["notes"] = " ".join(summary.get("notes", ())) or None
    summary |= {name: "yes" if v else "no" for name, v in summary.items() if isinstance(v, bool)}
    summary["written_by"] = f"gaussure {summary['written_by']}"
    show({name.replace("_", " "): v for name, v in summary.items() if v is not None})
    for entry in tried:
        choice = ", ".join(entry[name] for name in ("kernel", "method", "likelihood"))
        scale = " on the log scale" * (entry["target_transform"] == "log")
        print(printable(f"tried {choice}{scale}: {entry['score']:.3f} by {entry['by']}"))
