"""Which columns say when a row was recorded: a date, or a year with any month and day."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussure._core.data import Array
from gaussure._core.duration import YEAR
from gaussure._core.names import fold_words
from gaussure._tables.encode.columns import Category, Column, Number, encode_columns
from gaussure._tables.encode.dates import Date
from gaussure._tables.read.date_cells import find_month_name
from gaussure._tables.read.date_parts import NAMES

_FEWEST_TIMES = 5
_MONTH = YEAR / 12
_LAST_ROWS = 0.1  # the share of the rows that shows how abruptly a column of dates ends
_YEARS, _MONTHS, _DAYS = ("|".join(NAMES[unit]) for unit in ("year", "month", "day"))
_UNIT_NAME = re.compile(
    r"(?P<prefix>.*?)(?<![a-z])"
    rf"(?:(?P<year>{_YEARS})|(?P<month>{_MONTHS})|{_DAYS})"
    r"(?![a-z])(?P<suffix>.*)"
)


class Clock(NamedTuple):
    """A row's time, in days from some origin, is a weighted sum of its encoded columns."""

    positions: tuple[int, ...]  # The first is the one that rises with no end.
    days: tuple[float, ...]  # for one unit of each

    def read(self, X: Array) -> Array:
        """Returns the time of each encoded row."""
        return X[:, list(self.positions)] @ np.array(self.days)


def find_clock(columns: Sequence[Column], X: Array) -> Clock | None:
    """Returns the clock of these encoded rows, or None if they have too few times or none.

    Of several, it is the one by which the table was cut off, and so whose rows end most abruptly.
    Dates of birth or of delivery thin out towards their end.
    """
    starts = [0, *itertools.accumulate(column.width for column in columns)]
    dates = [Clock((starts[j],), (1.0,)) for j, c in enumerate(columns) if isinstance(c, Date)]
    tails = {}
    for clock in (*dates, *_find_calendars(columns, starts, X)):
        times = clock.read(X)
        times = times[~np.isnan(times)]
        if len(np.unique(times)) >= _FEWEST_TIMES:
            # The resolution counts too, since a year ends no sooner than its last date.
            step = np.diff(np.unique(times)).min()
            tails[clock] = times.max() - np.quantile(times, 1 - _LAST_ROWS) + step
    return min(tails, key=tails.__getitem__, default=None)


def read_times(table: pa.Table) -> Array | None:
    """Returns the time of each row of a typed table, with NaN for gaps, if it has a clock."""
    columns: list[Column] = []
    for name, cells in zip(table.column_names, table.columns, strict=True):
        unit = _name_unit(name)
        if pa.types.is_timestamp(cells.type) and cells.null_count < len(cells):
            columns.append(Date.of(name, cells, with_cycles=False))
        elif unit and pa.types.is_floating(cells.type):
            columns.append(Number(name))
        elif unit and unit.unit == "month" and pa.types.is_string(cells.type):
            levels = tuple(pc.unique(cells).drop_null()[:24].to_pylist())
            columns.append(Category(name, levels=levels, flags=len(levels)))
    if not any(column.width for column in columns):
        return None
    X = encode_columns(columns, table)
    clock = find_clock(columns, X)
    return None if clock is None else clock.read(X)


class _UnitName(NamedTuple):
    unit: str  # "year", "month" or "day"
    event: tuple[str, str]  # the words before it and after it, as "sold" in year_sold


def _name_unit(name: str) -> _UnitName | None:
    match = _UNIT_NAME.fullmatch(fold_words(name))
    if not match:
        return None
    unit = "year" if match["year"] else "month" if match["month"] else "day"
    return _UnitName(unit, (match["prefix"], match["suffix"]))


def _find_calendars(columns: Sequence[Column], starts: Sequence[int], X: Array) -> Iterator[Clock]:
    """Yields each year with the month and the day that are named alike.

    A year with no month counts only under that bare name, since most others, such as the year in
    which a house was built, describe the row and do not date it.
    """
    by_event: dict[tuple[str, str], dict[str, int]] = {}
    for j, column in enumerate(columns):
        if named := _name_unit(column.name):
            by_event.setdefault(named.event, {}).setdefault(named.unit, j)

    def weigh(j: int | None, days: float, most: float) -> dict[int, float]:
        """Returns the days for each encoded column of a unit, or none unless it can be one."""
        if j is None:
            return {}
        if type(columns[j]) is Number:
            values = X[:, starts[j]]
            return {} if ((values < 0) | (values > most)).any() else {starts[j]: days}
        months = _number_flags(columns[j]) if days == _MONTH else []
        return {starts[j] + flag: days * month for flag, month in enumerate(months)}

    for event, units in by_event.items():
        year = weigh(units.get("year"), YEAR, most=9999)
        month = weigh(units.get("month"), _MONTH, most=12)
        day = weigh(units.get("day"), 1.0, most=31) if month else {}
        # A year that never changes is left out of the encoding, and its months remain.
        has_months = bool(month) and "year" in units
        if has_months or (year and not any(event)):
            days = year | month | day
            yield Clock(tuple(days), tuple(days.values()))


def _number_flags(column: Column) -> list[int]:
    """Returns the month of each flag, from that of the last level, if all levels name months."""
    if type(column) is not Category or column.flags < len(column.levels) - 1:
        return []
    named = [find_month_name(level.lower()) for level in column.levels]
    months = [month for month in named if month]
    if len(months) < len(named):
        return []
    return [month - months[-1] for month in months[: column.flags]]
