"""How good a new model is, in a few plain lines."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone

from gaussure._cli.folds import held_out
from gaussure._core.errors import GaussureError, brief
from gaussure._estimators import answers, class_scores, classes, explaining
from gaussure._estimators.intake import Measured
from gaussure._models.ensemble import Ensemble
from gaussure._models.panel import Panel
from gaussure._tables.read.roles import Sample
from gaussure.methods import Exact, StateSpace
from gaussure.plot._report.words import listed, number

_FEWEST, _REFITTED, _EXPLAINED, _SERIES = 20, 3000, 24, 200


def lines(gp: Any, rows: Sample, seconds: float) -> list[str]:
    """The fit took these `seconds`, and a second one gets half of them."""
    state, rows = gp._fitted, rows.take(rows.counted.nonzero()[0])
    if len(rows.X) < _FEWEST:
        return ["There are too few rows to tell its error on new ones."]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They would be about another model, or made-up rows.
        try:
            said = [*_scores(gp, rows, max(seconds / 2, 10))]
        except GaussureError as error:
            said = [f"Its error on new rows is not known: {error}"]
        return [*said, *_columns(state, rows)]


def _scores(gp: Any, rows: Sample, limit: float) -> Iterator[str]:
    """Leaving one row out would flatter a network or a stack, so those are fitted again."""
    state = gp._fitted
    if isinstance(state.fits[0], Panel):
        yield from map(_of_series, state.fits, state.names)
        return
    plain = not (state.labels or state.groups or state.copies) and state.pieces.content
    plain = plain and all(
        isinstance(m.method, Exact | StateSpace)
        and not (isinstance(m, Ensemble) or m.lead.kernel._trains)
        for m in state.fits
    )
    if plain and not any(column.kind == "date" for column in state.schema.columns):
        predicted, where = gp.loo(), "On each row when it is left out"
    else:
        train, test, words = held_out(rows, _REFITTED)
        part, rows = rows.take(train), rows.take(test)
        twin = clone(gp).set_params(time_limit=limit)
        state = twin.fit(part.X, part.y, **part.noise, groups=part.groups)._fitted
        where = f"On {words}, after a quick second fit to {len(train):,} others"
        if state.labels:
            yield _of_classes(state, rows, where)
            return
        predicted = answers.distribution(state, rows.X, False, Measured(**rows.noise))
    y = rows.truth.reshape(len(rows.X), -1)
    mean, lower, upper = (
        a.reshape(y.shape) for a in (predicted.mean, *map(predicted.quantile, (0.025, 0.975)))
    )
    for j, name in enumerate(state.names):
        if not (known := ~np.isnan(y[:, j])).any():
            continue
        error, beside = np.sqrt(np.mean((y - mean)[known, j] ** 2)), ""
        if state.baseline is not None and "exposure" not in rows.noise:
            line = state.baseline.distribution(state.schema.inputs(rows.X)).mean.reshape(y.shape)
            theirs = (
                state.baseline.stds[j]
                if rows.X.num_rows == state.rows
                else np.sqrt(np.mean((y - line)[known, j] ** 2))
            )
            beside = f", against {number(float(theirs))} for a linear model"
        yield f"{where}, the typical error in {brief(name)} is {number(float(error))}{beside}."
        yield _held(((lower <= y) & (y <= upper))[known, j])


def _held(inside: Any) -> str:
    short = inside.mean() < min(0.95 - 2 * (0.0475 / len(inside)) ** 0.5, 0.93)
    verdict = ", so they are too narrow" * bool(short)
    return f"The 95% intervals held {inside.mean():.0%} of those values{verdict}."


def _of_classes(state: Any, rows: Sample, where: str) -> str:
    truth, several = classes.truth(state, rows.y, len(rows.X))[0], state.labels.several
    (sure, right), (_, theirs) = (
        class_scores.claims(chances(state, rows.X), truth, several)
        for chances in (classes.probabilities, classes.baseline)
    )
    return (
        f"{where}, it is right {right.mean():.0%} of the time, against {theirs.mean():.0%} for a "
        f"linear model. On average it was {sure.mean():.0%} sure."
    )


def _of_series(panel: Any, name: str) -> str:
    parts = []
    for place in range(0, len(panel.codes), len(panel.codes) // _SERIES + 1):
        series = panel.series(place)
        (median, lower, upper), y = series.one_step_ahead(), series.rows.y
        later = slice(max(len(y) // 2, 1), None)
        parts.append(
            np.stack([y - median, y - np.roll(y, 1), (lower <= y) & (y <= upper)])[:, later]
        )
    error, naive, inside = np.concatenate(parts, 1)
    ours, theirs = (number(float(np.sqrt(np.mean(e**2)))) for e in (error, naive))
    return (
        f"One step ahead, over the later half of the rows, the typical error in {brief(name)} is "
        f"{ours}, against {theirs} for repeating the last value. {_held(inside)}"
    )


def _columns(state: Any, rows: Sample) -> list[str]:
    if (
        not 1 < sum(c.kind != "series" for c in state.schema.used) <= 300
        or state.schema.gaps is None
    ):
        return []
    some = rows.X.take(np.linspace(0, len(rows.X) - 1, _EXPLAINED).astype(int))
    _, values, names = explaining.explained(state.alone(0), some, None)
    sizes = np.abs(values).mean(0)
    top = [names[j] for j in np.argsort(-sizes)[:5] if sizes[j] > 0.1 * sizes.max()]
    return [f"What matters most: {listed(top)}."] * bool(top)
