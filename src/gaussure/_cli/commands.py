"""What the commands do."""

import json
import math
import os
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from gaussure import metrics
from gaussure._cli.console import printable, say, show
from gaussure._distributions.base import Array
from gaussure._errors import GaussureError, brief
from gaussure._estimators import settings, state
from gaussure._estimators.regressor import GPRegressor as GPRegressor
from gaussure._estimators.regressor import load
from gaussure._tables import files
from gaussure._tables.files import Sheet


class Reading(NamedTuple):
    encoding: str
    decimal: str | None


def fit(
    gp: GPRegressor,
    paths: list[Path],
    reading: Reading,
    target: str,
    drop: list[str],
    output: Path,
) -> None:
    settings.recipe(gp.get_params())  # A slip in a flag is reported before any file is read.
    check_output(output, paths)
    sheets = [files.read(path, *reading) for path in paths]
    first = sheets[0]
    target = first.find(target)
    left_out = {target, *map(first.find, drop)}
    inputs = [name for name in first.names if name not in left_out]
    if not inputs:
        raise GaussureError(f"{first.path} has no column left to predict {brief(target)} from.")
    if unnamed := first.table.num_columns - len(first.names):
        say(f"Left out {unnamed} unnamed column{'s' * (unnamed > 1)} of {first.path}.")
    table = pa.concat_tables(sheet.numbers([*inputs, target]) for sheet in sheets)

    began = time.perf_counter()
    gp.fit(table.select(inputs), table.select([target]))
    gp.save(output)
    say(
        f"Fitted {table.num_rows:,} rows of {len(inputs):,} columns by {gp.method_} in "
        f"{time.perf_counter() - began:.1f} s, and wrote {output}."
    )
    print(gp.certificate_)


def predict(
    model: Path,
    data: Path,
    reading: Reading,
    output: Path | None,
    keep: list[str],
    level: float,
    device: str,
) -> None:
    if output:
        check_output(output, [model, data])
    gp = _open(model, device)
    sheet = files.read(data, *reading, known=gp._fitted.schema.names or ())
    kept = {sheet.find(name): sheet.column(name) for name in keep}
    predicted, lower, upper = gp._predictions(sheet.numbers(_inputs(gp, sheet, None)), level)
    results = {"mean": predicted.mean, "std": predicted.std, "lower": lower, "upper": upper}
    if clash := sorted(kept.keys() & results.keys()):
        raise GaussureError(f"--keep {clash[0]} has the name of an output column; rename it.")
    if output:
        files.write(pa.table(kept | results), output)
    else:
        files.write_csv(pa.table(kept | results), sys.stdout)


def evaluate(
    model: Path,
    data: Path,
    reading: Reading,
    target: str | None,
    level: float,
    as_json: bool,
    device: str,
) -> None:
    gp = _open(model, device)
    result = scores(gp, *_labelled(gp, files.read(data, *reading), target), level)
    if as_json:
        print(json.dumps({k: v if math.isfinite(v) else None for k, v in result.items()}))
    else:
        show(dict(result))


def scores(gp: GPRegressor, X: Any, y: Array, level: float = 0.95) -> dict[str, float]:
    predicted, lower, upper = gp._predictions(X, level)
    return {
        "rmse": metrics.rmse(y, predicted),
        "mae": metrics.mae(y, predicted),
        "nlpd": metrics.nlpd(y, predicted),
        "crps": metrics.crps(y, predicted),
        "coverage": metrics.coverage(y, lower, upper),
    }


def calibrate(
    model: Path,
    data: Path,
    reading: Reading,
    target: str | None,
    level: float,
    output: Path,
    device: str,
) -> None:
    check_output(output, [data])
    gp = _open(model, device)
    X, y = _labelled(gp, files.read(data, *reading), target)
    gp.calibrate(X, y, level).save(output)
    say(f"Calibrated the intervals on {len(y):,} rows, and wrote {output}.")


def inspect(model: Path, as_json: bool) -> None:
    summary = state.summary(model)
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    if isinstance(summary["columns"], list):
        summary["columns"] = ", ".join(summary["columns"])
    certificates, tried = summary["certificate"], summary.pop("tried")
    listed = certificates if isinstance(certificates, list) else [certificates]
    summary["certificate"] = " ".join(certificate["sentence"] for certificate in listed)
    summary["holds_training_rows"] = "yes" if summary["holds_training_rows"] else "no"
    summary["written_by"] = f"gaussure {summary['written_by']}"
    show({name.replace("_", " "): v for name, v in summary.items() if v is not None})
    for entry in tried:
        choice = ", ".join(entry[name] for name in ("kernel", "method", "likelihood"))
        scale = " on the log scale" * (entry["target_transform"] == "log")
        print(printable(f"tried {choice}{scale}: {entry['score']:.3f} by {entry['by']}"))


def check_output(output: Path, inputs: list[Path]) -> None:
    """Refuses, before the work, an output that cannot be written or would lose an input."""
    if os.path.isdir(output):
        raise GaussureError(f"The output {output} is a folder; name a file.")
    if not os.path.isdir(output.parent):
        raise GaussureError(f"The output's folder {output.parent} does not exist; create it.")
    if not os.access(output if os.path.exists(output) else output.parent, os.W_OK):
        raise GaussureError(f"You have no permission to write {output}.")
    if os.path.exists(output) and any(os.path.exists(p) and output.samefile(p) for p in inputs):
        raise GaussureError(f"The output {output} is also an input; choose another name.")


def _open(model: Path, device: str) -> GPRegressor:
    gp = load(model, device=device)
    if (count := len(gp._fitted.fits)) > 1:
        raise GaussureError(f"{model} has {count} targets, and the commands take one; use Python.")
    return gp


def _inputs(gp: GPRegressor, sheet: Sheet, target: str | None) -> list[str]:
    schema = gp._fitted.schema
    if schema.names is not None:
        return list(schema.names)
    names = [name for name in sheet.names if name != target]
    if len(names) != schema.count:
        raise GaussureError(
            f"The model takes {schema.count} columns by position, as it was fitted without "
            f"names, and {sheet.path} has {len(names)}."
        )
    return names


def _labelled(gp: GPRegressor, sheet: Sheet, target: str | None) -> tuple[pa.Table, Array]:
    if (target := target or gp._fitted.schema.targets[0]) is None:
        raise GaussureError("The model does not know its target's name; give --target.")
    inputs = _inputs(gp, sheet, target := sheet.find(target))
    table = sheet.numbers([*inputs, target])
    return table.remove_column(len(inputs)), table.column(len(inputs)).to_numpy()
