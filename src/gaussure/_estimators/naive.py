"""The seasonal naive forecast, by the calendar."""

from typing import NamedTuple

import numpy as np

from gaussure._core.data import Array, Positions
from gaussure._core.duration import YEAR
from gaussure._tables.read.pace import Pace
from gaussure.kernels._season import local_days

_WEEK = 7
_SHORTEST_DAY, _LONGEST_DAY = 0.9, 2  # the steps of daily rows lie between these, in days


class Beat(NamedTuple):
    """How the rows of a table follow each other. Its times are in days."""

    pace: Pace
    step: float  # the usual time between two rows of a series
    zone: str | None

    @property
    def season(self) -> int:
        """The number of steps in a day, a week or a year, with any that have no row."""
        if self.pace.unit == "workday":
            return self.pace.weekdays.count("1")
        if self.step < _SHORTEST_DAY:
            return round(1 / self.step)
        return _WEEK if self.step < _LONGEST_DAY else max(round(YEAR / self.step), 1)

    def count_steps(self, times: Array, end: float) -> Positions:
        """Returns how many steps each time lies after the end, by the clock on the wall."""
        days = local_days(np.r_[times, end], self.zone)
        if self.pace.unit == "workday":
            dates = np.floor(days).astype("datetime64[D]")
            return np.busday_count(dates[-1], dates[:-1], weekmask=self.pace.weekdays)
        step = self.pace.days if self.pace.is_monthly else self.step
        return np.round((days[:-1] - days[-1]) / step).astype(int)

    def find_sources(self, past: Array, times: Array) -> Positions:
        """Returns the latest of the ordered `past` times at each time's point of the season.

        Failing that it is the place of the latest earlier one, and failing that −1.
        """
        past_steps = self.count_steps(past, past[-1])
        steps = self.count_steps(times, past[-1])
        latest = _find_latest(past_steps, steps, 1)
        if -past_steps[0] < self.season - 1:
            return latest
        seasonal = _find_latest(past_steps, steps, self.season)
        return np.where(seasonal >= 0, seasonal, latest)


def _find_latest(past: Positions, steps: Positions, period: int) -> Positions:
    """Returns the place of the latest past step that is whole periods before each step, or −1."""
    span = 2 * max(np.abs(past).max(), np.abs(steps).max()) + 1
    keys = past % period * span + past  # They sort by phase, and then by time.
    order = keys.argsort(kind="stable")
    ranks = keys[order].searchsorted(steps % period * span + steps) - 1
    places = order[ranks]
    return np.where((ranks >= 0) & (past[places] % period == steps % period), places, -1)
