"""The command that proposes an experiment's next runs."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gaussure._cli import sources
from gaussure._cli.console import say
from gaussure._cli.flags import Experiment, Format
from gaussure._core.errors import GaussureError, brief, counted
from gaussure._tables import writing
from gaussure._tables.read.text import word_key
from gaussure.optimize import Integer, Optimizer, Real

_FAILED = ("fail", "failed", "error")


def suggest(runs: Path, asked: Experiment, form: Format, output: Path | None) -> None:
    space = dict(map(_range, asked.ranges or ())) | dict(map(_choice, asked.choice or ()))
    if not space:
        raise GaussureError("Give each input, as --range temp=20:80 or --choice kind=a,b.")
    if asked.target in space:
        raise GaussureError(f"{brief(asked.target)} is both the target and an input; rename one.")
    if output and output.exists():  # It may hold results that are nowhere else.
        raise GaussureError(f"The output {output} exists; choose another name, or delete it first.")
    limits = {name: ends[:2] for name, ends in map(_ends, asked.limit or ())}
    search = Optimizer(space, constraints=limits, random_state=asked.seed)
    if runs.exists() and (
        runs.suffix.lower() in (".xlsx", ".parquet")
        or len(runs.read_bytes().strip().splitlines()) > 1
    ):
        _tell(search, sources.load([runs], form, [*space, asked.target]), space, [*limits], asked)
    else:
        say(f"{runs} has no runs yet, so these fill the space evenly.")
    rows = search.ask(asked.batch, explore=asked.explore)
    columns: dict[str, Any] = {name: [row[name] for row in rows] for name in space}
    table = pa.table(
        columns | {n: pa.nulls(len(rows), pa.float64()) for n in (asked.target, *limits)}
    )
    if output:
        writing.write(table, output)
    else:
        writing.write_csv(table, sys.stdout)


def _tell(
    search: Optimizer, sheet: Any, space: dict[str, Any], limits: list[str], asked: Experiment
) -> None:
    """A run with no result is pending, and one marked "failed" has failed."""
    kinds = {name: "number" if isinstance(one, Real) else "category" for name, one in space.items()}
    marks = [
        str(cell).strip().lower() in _FAILED for cell in sheet.column(asked.target).to_pylist()
    ]
    sheet = sheet.blanked(asked.target, np.array(marks)) if any(marks) else sheet
    cells = sheet.typed(kinds | dict.fromkeys([asked.target, *limits], "number")).to_pylist()
    for i, (row, failed) in enumerate(zip(cells, marks, strict=True)):
        outputs = {name: row.pop(name) for name in (asked.target, *limits)}
        if all(cell is None for cell in row.values()) and outputs[asked.target] is None:
            continue
        for name, choices in space.items():
            if isinstance(choices, list) and row[name] is not None:
                row[name] = next(
                    (c for c in choices if word_key(c).lower() == word_key(row[name]).lower()),
                    row[name],
                )
        value = outputs.pop(asked.target)
        try:
            if value is None and not failed:
                search.pending_.append(search._space.checked(row))
            else:
                search.tell(row, None if failed else -value if asked.maximize else value, outputs)
        except GaussureError as error:
            raise GaussureError(f"In {sheet.origin.place(i)}: {error}") from None
    say(f"Read {counted(len(search.runs_), 'finished run')} and {len(search.pending_):,} pending.")


def _ends(flag: str) -> tuple[str, list[Any]]:
    name, _, text = flag.rpartition("=")
    try:
        low, high, *words = text.split(":")
        if name and {*words} <= {"log", "int"}:
            return name, [float(low) if low else None, float(high) if high else None, *words]
    except ValueError:
        pass
    raise GaussureError(
        f"{brief(flag)} is not like temp=20:80, rate=0.001:1:log or layers=1:8:int."
    )


def _range(flag: str) -> tuple[str, Any]:
    name, (low, high, *words) = _ends(flag)
    try:
        return name, (Integer if "int" in words else Real)(low, high, "log" in words)
    except GaussureError as error:
        raise GaussureError(f"Bad --range {brief(flag)}: {error}") from None


def _choice(flag: str) -> tuple[str, Any]:
    name, _, text = flag.partition("=")
    if not (name and text):
        raise GaussureError(
            f"--choice takes a name and its values, as in kind=a,b, not {brief(flag)}."
        )
    return name, [choice.strip() for choice in text.split(",")]
