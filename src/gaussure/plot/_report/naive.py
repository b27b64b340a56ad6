"""The seasonal naive forecast of any rows of dated series, by the calendar."""

from typing import NamedTuple

import numpy as np

from gaussure._core.data import Array, Positions
from gaussure._estimators.naive import Beat
from gaussure._models.series.layout import History, group_rows
from gaussure._tables.read.pace import Pace


class Naive(NamedTuple):
    """Each part has an entry for each row."""

    rate: Array  # the value for an exposure of 1
    steps: Positions  # after the last row of its series' history; at most 0 for any other row


def forecast_naively(history: History, pace: Pace, X: Array) -> Naive:
    """Returns the latest earlier value of each row's series at the same point of the season.

    Failing that it is the latest earlier value, and failing that the mean of the whole history.
    """
    layout = history.layout
    rates = np.full(len(X), history.rows.y.sum() / history.rows.exposure.sum())
    ahead = np.zeros(len(X), int)
    beat = Beat(pace, layout.step, layout.zone)
    for place, rows in group_rows(history.locate(X)):
        if place < 0:
            continue
        past = history.rows_of(place)
        past_times = past.X[:, layout.time]
        ahead[rows] = beat.count_steps(X[rows, layout.time], past_times[-1])
        sources = beat.find_sources(past_times, X[rows, layout.time])
        is_found = sources >= 0
        rates[rows[is_found]] = (past.y / past.exposure)[sources[is_found]]
    return Naive(rates, ahead)
