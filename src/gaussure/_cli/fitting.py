"""The commands that write a model: fit, update and calibrate."""

import time
from pathlib import Path

from gaussure._cli import sources
from gaussure._cli.console import printable, say
from gaussure._cli.flags import Format, Noise, Settings
from gaussure._errors import GaussureError, brief, one_of
from gaussure._estimators.regressor import GPRegressor
from gaussure._estimators.settings import recipe
from gaussure._loading import load
from gaussure._tables.kinds import KINDS


def fit(
    settings: Settings,
    paths: list[Path],
    form: Format,
    targets: list[str],
    drop: list[str],
    types: list[str],
    noise: Noise,
    output: Path,
) -> None:
    gp = GPRegressor(**settings._asdict())
    recipe(gp.get_params())  # A slip in a flag is reported before any file is read.
    asked = dict(map(_type, types))
    sources.check_output(output, paths)
    sheet = sources.load(paths, form, targets)
    kinds = {sheet.find(name): kind for name, kind in asked.items()}
    left_out = {sheet.find(name) for name in (*targets, *drop, *noise) if name}
    inputs = [n for n in sheet.names if n not in left_out and kinds.get(n) != "ignore"]
    if not inputs:
        raise GaussureError(f"{sheet.where} has no column left to predict from.")
    if sheet.unnamed:
        say(f"Left out {sheet.unnamed} unnamed column{'s' * (sheet.unnamed > 1)} of {sheet.where}.")
    rows = sources.sample(sheet, {name: kinds.get(name) for name in inputs}, targets, noise)
    gp.set_params(column_types={name: kinds[name] for name in inputs if name in kinds} or None)

    began = time.perf_counter()
    gp.fit(rows.X, rows.y, **rows.noise).save(output)
    for note in gp.notes_:
        say(note)
    say(
        f"Fitted {rows.counted.sum():,} rows of {len(gp._fitted.schema.used):,} columns by "
        f"{gp.method_} in {time.perf_counter() - began:.1f} s, and wrote {output}."
    )
    _certify(gp)


def update(
    model: Path,
    paths: list[Path],
    form: Format,
    targets: list[str] | None,
    noise: Noise,
    output: Path,
    device: str,
) -> None:
    sources.check_output(output, paths)
    gp = load(model, device=device)
    rows = sources.labelled(gp._fitted.schema, paths, form, targets, noise)[1]
    gp.partial_fit(rows.X, rows.y, **rows.noise).save(output)
    say(f"Added {rows.counted.sum():,} rows, and wrote {output}.")
    _certify(gp)


def calibrate(
    model: Path,
    paths: list[Path],
    form: Format,
    targets: list[str] | None,
    noise: Noise,
    level: float,
    output: Path,
    device: str,
) -> None:
    sources.check_output(output, paths)
    gp = load(model, device=device)
    rows = sources.labelled(gp._fitted.schema, paths, form, targets, noise)[1]
    gp.calibrate(rows.X, rows.y, level, **rows.noise).save(output)
    say(f"Calibrated the intervals on {rows.counted.sum():,} rows, and wrote {output}.")


def _type(flag: str) -> tuple[str, str]:
    name, equals, kind = flag.rpartition("=")
    if not equals:
        raise GaussureError(f"--type takes COL=KIND, as in zip=category, not {brief(flag)}.")
    return name, one_of(f"The type of column {brief(name)}", kind.strip(), KINDS)


def _certify(gp: GPRegressor) -> None:
    now = gp._fitted
    for target, fit in zip(now.schema.targets, now.fits, strict=True):
        print(printable(f"{target}: " * (len(now.fits) > 1) + str(fit.guarantee)))
