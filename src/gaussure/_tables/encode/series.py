"""The columns that label the series of a long table, and transactions summed into series."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussure._core.errors import GaussureError, brief, one_of
from gaussure._tables.read import calendar
from gaussure._tables.read.calendar import Pace

_DATES = 12  # that a typical series has at least
_MOST_KEYS = 6  # columns that are tried in pairs
PERIODS = {
    "hour": Pace("us", calendar.DAY // 24),
    "day": Pace("day", 1),
    "week": Pace("day", 7),
    "month": Pace("month", 1),
    "quarter": Pace("month", 3),
    "year": Pace("month", 12),
}


def _codes(cells: Any) -> Any:
    return pc.index_in(cells, pc.unique(cells)).to_numpy(False).astype(np.int64)


def _joined(table: pa.Table, keys: Sequence[str]) -> Any:
    codes = np.zeros(len(table), np.int64)
    for key in keys:
        codes = _codes(pa.array(codes * len(table) + _codes(table[key])))
    return codes


def dates_of(table: pa.Table) -> list[str]:
    return [field.name for field in table.schema if pa.types.is_timestamp(field.type)]


def is_regular(gaps: Any, step: float) -> bool:
    """Whether most gaps between dates are the usual step, give or take a month's varying length."""
    return bool(np.mean(np.abs(gaps / step - 1) < 0.12) > 0.6)


def inferred_keys(table: pa.Table, free: Sequence[str]) -> list[str]:
    """One or two of the `free` columns, each of whose values has many regular dates of its own."""
    if len(dates := dates_of(table)) != 1 or table[dates[0]].null_count:
        return []
    times = calendar.days(table[dates[0]])
    if len(np.unique(times)) > 0.9 * len(times):
        return []
    counts = {name: pc.count_distinct(table[name]).as_py() for name in free if name not in dates}
    few = [n for n in counts if 1 < counts[n] <= len(times) / _DATES and not table[n].null_count]
    few.sort(key=lambda name: (-counts[name], not pa.types.is_string(table[name].type)))
    for keys in (*([name] for name in few), *itertools.combinations(few[:_MOST_KEYS], 2)):
        codes = _joined(table, keys)
        order = np.lexsort([times, codes])
        gaps = np.diff(times[order])[np.diff(codes[order]) == 0]
        many = np.median(np.bincount(codes)) >= _DATES
        if many and gaps.all() and is_regular(gaps, np.median(gaps)):
            return [name for name in table.column_names if name in keys]
    return []


def static(table: pa.Table, keys: Sequence[str], free: Sequence[str]) -> list[str]:
    """The `free` columns that never change within a series."""
    count = _joined(table, keys).max()
    others = (name for name in free if name not in (*keys, *dates_of(table)))
    return [name for name in others if _joined(table, [*keys, name]).max() == count]


def summed(X: pa.Table, y: pa.Table, keys: Sequence[str], period: str) -> tuple[pa.Table, pa.Table]:
    """Each series' total for each period, with zero where it has no row.

    A first or last period is left out if the rows begin or end well inside it.
    """
    pace = PERIODS[period := one_of("--sum-by", period, tuple(PERIODS))]
    if len(dates := dates_of(X)) != 1:
        raise GaussureError(f"--sum-by needs one column of dates, and there are {len(dates)}.")
    if (times := X[dates[0]]).null_count:
        raise GaussureError(
            f"Column {brief(dates[0])} has an empty cell, so its row has no {period}."
        )
    clock = calendar.wall_clock(times)
    days, first = calendar.days(clock), pc.floor_temporal(pa.array([pc.min(clock)]), unit=period)
    step = calendar.days(pace.after(first, 1))[0] - calendar.days(first)[0]
    if (count := int(1.1 * np.ptp(days) / step) + 2) * (_joined(X, keys).max() + 1) > 5e7:
        raise GaussureError(
            f"Summing by {period} would make over 50 million rows; use a longer period."
        )
    starts = pa.concat_arrays([first, pace.after(first, count)])
    cells = np.searchsorted(edges := calendar.days(starts), days, "right") - 1
    gaps = np.diff(np.unique(days))
    slack = 1.01 * gaps.max(initial=0) if len(gaps) else np.inf
    low = int(days.min() - edges[0] > slack)
    high = cells.max() + 1 - int(edges[cells.max() + 1] - days.max() > slack)
    if high <= low:
        raise GaussureError(f"The rows cover no whole {period}; sum by a shorter period.")
    codes, width = _joined(X, keys), len(edges)
    firsts = np.unique(codes, return_index=True)[1]
    begins = np.full(len(firsts), width)
    np.minimum.at(begins, codes, cells)
    slots = np.arange(width)
    series, slot = ((slots >= begins.clip(low)[:, None]) & (slots < high)).nonzero()
    inputs = {key: X[key].take(firsts[series]) for key in keys}
    inputs[dates[0]] = calendar.in_zone(starts.take(slot), times.type.tz)
    totals = (
        np.bincount(codes * width + cells, c.fill_null(0).to_numpy(), len(firsts) * width)
        for c in y.columns
    )
    return pa.table(inputs), pa.table([t[series * width + slot] for t in totals], y.column_names)
