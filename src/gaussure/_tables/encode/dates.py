"""How a column of dates becomes numbers, and which dates come next."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from gaussure._core.data import Array
from gaussure._core.duration import YEAR
from gaussure._core.errors import GaussureError, brief
from gaussure._tables.encode.columns import Column
from gaussure._tables.encode.marks import Marks
from gaussure._tables.read import calendar
from gaussure._tables.read.calendar import Times
from gaussure._tables.read.origin import DateParts
from gaussure._tables.read.pace import Pace

_HORIZON = 7000 * YEAR  # in days since 1970; Python's dates end in the year 9999


class Date(Column, tag="Date"):
    """Days since 1970, a point on a circle for each cycle of the local calendar, and holidays."""

    zone: str | None = None
    cycles: tuple[float, ...] = ()  # in days
    last: int = 0  # the latest time, in microseconds
    pace: Pace = Pace("day", 1)
    holidays: tuple[tuple[int, ...], ...] = ()  # the days of any holiday, and then of each
    # `timeline` sets these three, on a table's only column of dates.
    first: float | None = None  # the earliest time, in days
    regular: bool = False  # whether the rows of a series come at its pace
    recent: Tensor | None = None  # the latest dates of each labelled series, after its codes
    marks: Marks | None = None  # which a dated series has in place of flags for `holidays`
    parts: DateParts = ()  # if the user's column holds only years
    kind = "date"

    @classmethod
    def of(cls, name: str, cells: Times, with_cycles: bool) -> "Date":
        """Returns the encoder of these training times."""
        cycles = _find_cycles(cells) if with_cycles else ()
        return cls(
            name, zone=cells.type.tz, cycles=cycles, last=_latest(cells), pace=Pace.of(cells)
        )

    @property
    def width(self) -> int:
        marked = self.holidays if self.marks is None else self.marks.days
        return 1 + 2 * len(self.cycles) + len(marked)

    def encode(self, cells: Times) -> Array:
        times = self.in_own_zone(cells)
        local = calendar.days(calendar.wall_clock(times))
        angles = 2 * np.pi * (local[:, None] / np.array(self.cycles) % 1)
        marks = self._mark(local)
        return np.column_stack([calendar.days(times), np.cos(angles), np.sin(angles), *marks])

    def _mark(self, local: Array) -> list[Array]:
        if self.marks is not None:
            return [*self.marks.encode(local).T]
        missing = np.isnan(local)
        return [np.where(missing, local, np.isin(np.floor(local), days)) for days in self.holidays]

    def example(self) -> pa.Array:
        return pa.array([self.last], pa.timestamp("us", self.zone))

    def typical(self, medians: Mapping[str, Array]) -> pa.Array:
        milliseconds = round(medians[self.name][0] * (calendar.DAY // 1000))
        return pa.array([1000 * milliseconds], pa.timestamp("us", self.zone))

    def extend(self, cells: Times) -> Self:
        if cells.null_count == len(cells):
            return self
        times = self.in_own_zone(cells)
        if _latest(times) <= self.last:
            return self
        return self._with(last=_latest(times), pace=self.pace.align(times))

    def future(self, count: int, skipped: int = 0) -> pa.Array:
        """Returns `count` of the times after its last, from after those skipped."""
        steps = skipped + count
        if self.last / calendar.DAY + steps * self.pace.days > _HORIZON:
            raise GaussureError(f"{steps:,} steps reach thousands of years ahead; ask for fewer.")
        return self.pace.after(self.example(), count, skipped)

    def in_own_zone(self, cells: Times) -> Times:
        """Returns the times in the zone of the training rows."""
        if cells.type.tz and not self.zone:
            raise GaussureError(
                f"Column {brief(self.name)} has a time zone, and had none in the training rows; "
                "give it as clock times with no zone, as they were."
            )
        return calendar.in_zone(cells, self.zone)


def _find_cycles(times: Times) -> tuple[float, ...]:
    """Returns the periods in days of those among the day, the week and the year that rows show.

    A cycle needs rows all round it, and enough turns to be told from the trend.
    """
    days = np.unique(calendar.days(calendar.wall_clock(times.drop_null())))
    span = np.ptp(days)
    step = np.median(np.diff(days)) if len(days) > 1 else 0.0
    hours_vary = np.ptp(days % 1) > 0.1
    is_shown = {
        1.0: span >= 2 and hours_vary,
        7.0: span >= 14 and step < 6,
        YEAR: span >= 330 and step < 300,
    }
    return tuple(period for period in is_shown if is_shown[period])


def _latest(times: Times) -> int:
    return pc.max(times.cast(pa.int64())).as_py()
