"""The commands that take a fitted model and rows."""

import json
import math
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from gaussure._cli import outputs
from gaussure._cli.classes import Classification
from gaussure._cli.console import certify, say, show
from gaussure._cli.flags import Asked, Case, Folds
from gaussure._cli.points import Points
from gaussure._cli.regression import Regression
from gaussure._cli.task import Columns, Task
from gaussure._core.atomic import replacing
from gaussure._core.errors import GaussureError, brief, counted, whole_number
from gaussure._estimators.classifier import GPClassifier
from gaussure._estimators.loading import load
from gaussure._estimators.point_process import GPPointProcess
from gaussure._estimators.regressor import GPRegressor
from gaussure._tables import writing
from gaussure._tables.read.files import Sheet

MAX_HORIZON, MAX_DRAWS = 1_000_000, 10_000
_TASKS = {GPRegressor: Regression, GPClassifier: Classification, GPPointProcess: Points}


def predict(
    case: Case, horizon: int | None, keep: list[str], asked: Asked, output: Path | None
) -> None:
    _check_table(case, output)
    if horizon is None:
        _write(_kept(_task(case).predictions(asked), keep), output)
    else:
        steps = whole_number("--horizon", horizon, high=MAX_HORIZON)
        _write([_joined(*_task(case).forecast(steps, asked))], output)


def simulate(case: Case, count: int, seed: int, keep: list[str], output: Path | None) -> None:
    _check_table(case, output)
    count = whole_number("--count", count, high=MAX_DRAWS)
    _write(_kept(_task(case).draws(count, whole_number("--seed", seed, low=0)), keep), output)


def _check_table(case: Case, output: Path | None) -> None:
    if output:
        outputs.check(output, "table", [case.model, *case.data])
        writing.check_output(output)


def _kept(parts: Iterable[tuple[Sheet, Columns]], keep: list[str]) -> Iterator[pa.Table]:
    for sheet, results in parts:
        yield _joined({sheet.find(name): sheet.column(name) for name in keep}, results)


def _write(tables: Iterable[pa.Table], output: Path | None) -> None:
    if output:
        writing.write(tables, output)
    else:
        writing.write_csv(tables, sys.stdout)


def evaluate(case: Case, folds: Folds, level: float, as_json: bool) -> None:
    scores = _task(case).scores(folds, level)
    if as_json:
        plain = {
            target: {name: v if math.isfinite(v) else None for name, v in by_name.items()}
            for target, by_name in scores.items()
        }
        print(json.dumps(plain if len(plain) > 1 else plain.popitem()[1]))
        return
    for target, by_name in scores.items():
        show({**({"target": target} if len(scores) > 1 else {}), **by_name})


def report(case: Case, level: float, output: Path) -> None:
    outputs.check(output, "web page", [case.model, *case.data])
    if output.suffix.lower() not in ("", ".html", ".htm"):
        raise GaussureError(f"The report is a web page, so name an .html file, not {output}.")
    title = case.model.name + f" on {case.data[0].name}" * (str(case.data[0]) != "-")
    text = _task(case).page(title, level)
    with replacing(output) as file:
        file.write(text.encode(errors="replace"))
    say(f"Wrote {output}.")


def update(case: Case, output: Path, force: bool) -> None:
    outputs.check(output, "model", case.data)
    with outputs.locked(output):
        rows = (task := _task(case)).update(force)
        task.gp.save(output)
    say(f"Added {counted(rows, 'row')}, and wrote {output}.")
    certify(task.gp)


def calibrate(case: Case, level: float, output: Path, force: bool) -> None:
    outputs.check(output, "model", case.data)
    with outputs.locked(output):
        rows = (task := _task(case)).calibrate(level, force)
        task.gp.save(output)
    say(f"Calibrated it on {counted(rows, 'row')}, and wrote {output}.")


def _task(case: Case) -> Task:
    gp = load(case.model, device=case.device)
    if type(gp) not in _TASKS:
        raise GaussureError(
            f"{case.model} holds a model that acts; use it from Python, or inspect it."
        )
    return _TASKS[type(gp)](gp, case)


def _joined(kept: Columns, results: Columns) -> pa.Table:
    if clash := sorted(kept.keys() & results.keys()):
        raise GaussureError(f"{brief(clash[0])} is the name of an output column too; rename it.")
    return pa.table(kept | results)
