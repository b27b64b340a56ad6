"""Forecasts from rolling origins, beside the seasonal naive forecast."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gaussure._core.data import Array, Positions
from gaussure._core.errors import GaussureError, whole_number
from gaussure._estimators import answers
from gaussure._estimators.forecasting import axes
from gaussure._estimators.measures import Measured
from gaussure._estimators.naive import Beat
from gaussure._estimators.state import State
from gaussure._models.series.layout import group_rows
from gaussure._tables.encode.columns import Column
from gaussure._tables.encode.groups import number_codes, row_codes
from gaussure._tables.read import calendar
from gaussure._tables.read.samples import Sample

_FEWEST_DATES = 5  # before the first origin


class Backtest(NamedTuple):
    """Each part has an entry for each row that was forecast."""

    series: NDArray[np.str_]
    step: Positions  # from 1
    error: Array  # of the median
    naive: Array  # the error of the value one season before, or of the last value
    covered: NDArray[np.bool_]

    def scores(self, which: Positions | slice = slice(None)) -> dict[str, float]:
        error = self.error[which]
        return {
            "mae": float(np.abs(error).mean()),
            "rmse": float(np.mean(error**2) ** 0.5),
            "coverage": float(self.covered[which].mean()),
            "naive_mae": float(np.abs(self.naive[which]).mean()),
        }

    def by(self, labels: Positions | NDArray[np.str_]) -> dict[str, dict[str, float]]:
        """Returns the scores of the rows that have each label."""
        distinct, places = np.unique(labels, return_inverse=True)
        return {str(distinct[place]): self.scores(rows) for place, rows in group_rows(places)}


class _Timeline(NamedTuple):
    """Where the rows of a history lie in time."""

    by_series: list[Positions]  # the rows of each series, in order
    steps: Positions  # of each row, from 0
    days: Array  # of each row
    beat: Beat
    names: NDArray[np.str_]  # of each row's series

    @classmethod
    def of(cls, state: State, rows: Sample) -> "_Timeline":
        date, keys = axes(state)
        table = state.schema.table(rows.X)
        days = calendar.days(date.in_own_zone(table[date.name]))
        codes = row_codes(np.zeros(len(days)), *(key.of_table(table) for key in keys))
        in_time = days.argsort(kind="stable")
        by_series = [in_time[places] for _, places in group_rows(number_codes(codes)[in_time])]
        gaps = np.concatenate([np.diff(np.unique(days[places])) for places in by_series])
        step_days = float(np.median(gaps)) if len(gaps) else 0.0
        return cls(
            by_series=by_series,
            steps=_number_steps(days, by_series, step_days),
            days=days,
            beat=Beat(date.pace, step_days or date.pace.days, date.zone),
            names=_series_names(table, keys),
        )

    def split(self, origin: int, horizon: int) -> list[tuple[Positions, Positions]]:
        """Returns the rows before the origin and within the horizon, of each series with both."""
        pairs = []
        for rows in self.by_series:
            ahead = self.steps[rows] - origin
            past = rows[ahead < 0]
            later = rows[(ahead >= 0) & (ahead < horizon)]
            if len(past) and len(later):
                pairs.append((past, later))
        return pairs


def backtest(
    state: State,
    rows: Sample,
    refit: Callable[[Sample], State],
    horizon: int,
    origins: int,
    level: float,
) -> Backtest:
    """Returns the errors of a new fit at each origin.

    The origins are `horizon` steps apart, and the last leaves that many.
    """
    if rows.y.num_columns > 1:
        raise GaussureError("A backtest takes one target, and this model has several.")
    horizon = whole_number("--horizon", horizon)
    origins = whole_number("--folds", origins)
    timeline = _Timeline.of(state, rows)
    count = timeline.steps.max() + 1
    needed = horizon * origins + _FEWEST_DATES
    if count < needed:
        raise GaussureError(
            f"{origins} forecasts of {horizon:,} steps need at least {needed:,} "
            f"dates, and there are {count:,}; give the whole history, or lower --horizon "
            "or --folds."
        )
    tests = []
    for origin in range(count - horizon * origins, count, horizon):
        if pairs := timeline.split(origin, horizon):
            fit = refit(rows.take(np.flatnonzero(timeline.steps < origin)))
            tests.append(_test(fit, rows, timeline, origin, pairs, level))
    if not tests:
        raise GaussureError("No series has rows on both sides of an origin; lower --horizon.")
    return Backtest._make(map(np.concatenate, zip(*tests, strict=True)))


def _test(
    fit: State,
    rows: Sample,
    timeline: _Timeline,
    origin: int,
    pairs: list[tuple[Positions, Positions]],
    level: float,
) -> Backtest:
    """Returns the errors of a fit to the rows before one origin, on the later ones of `pairs`."""
    truth = rows.truth
    days = timeline.days
    naive = [
        truth[past[timeline.beat.find_sources(days[past], days[later])]] for past, later in pairs
    ]
    places = np.concatenate([later for _, later in pairs])
    held = rows.take(places)
    y = truth[places]
    predicted, lower, upper = answers.intervals(fit, held.X, level, measured=Measured(**held.noise))
    return Backtest(
        series=timeline.names[places],
        step=timeline.steps[places] - origin + 1,
        error=y - predicted.quantile(0.5),
        naive=y - np.concatenate(naive),
        covered=(lower <= y) & (y <= upper),
    )


def _number_steps(days: Array, by_series: list[Positions], step_days: float) -> Positions:
    """Returns each row's step, from 0.

    Dates share a step if they lie within one and no series has two of them, as when one store
    reports on Sundays and another on Mondays.
    """
    dates, ranks = np.unique(days, return_inverse=True)
    successors = np.full(len(dates), len(dates))  # the next date of any series that has each
    for rows in by_series:
        visited = np.unique(ranks[rows])
        np.minimum.at(successors, visited[:-1], visited[1:])
    ends = np.empty(len(dates), int)  # the last date of each one's step
    end = len(dates) - 1
    for rank in reversed(range(len(dates))):
        if successors[rank] <= end or dates[end] - dates[rank] >= step_days:
            end = rank
        ends[rank] = end
    return np.unique(ends, return_inverse=True)[1][ranks]


def _series_names(table: pa.Table, keys: list[Column]) -> NDArray[np.str_]:
    """Returns each row's labels as one text."""
    if not keys:
        return np.full(len(table), "")
    columns = [table[key.name].to_pylist() for key in keys]
    return np.array([", ".join(map(str, labels)) for labels in zip(*columns, strict=True)])
