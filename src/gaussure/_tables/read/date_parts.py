"""Dates that are written as a year, with any quarter, month and day in columns of their own."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from gaussure._core.data import Array
from gaussure._core.names import fold
from gaussure._tables.read.date_cells import find_month_name
from gaussure._tables.read.origin import DateParts, RawColumn
from gaussure._tables.read.text import map_cells, plain_labels, value_text

NAMES = {
    "year": ("year", "yr", "yyyy"),
    "quarter": ("quarter", "qtr"),
    "month": ("month", "mon", "mo", "mnth", "mm"),
    "day": ("day", "dd"),
}
_RANGES = {"year": (1000, 2999), "quarter": (1, 4), "month": (1, 12), "day": (1, 31)}


def find_parts(names: Iterable[str]) -> DateParts:
    """Returns the columns whose names make a date, if any do. The year is the first."""
    name_of = {unit: name for name in names for unit in NAMES if fold(name) in NAMES[unit]}
    units = ("year", "month", "day") if "month" in name_of else ("year", "quarter")
    parts = tuple((unit, name_of[unit]) for unit in units if unit in name_of)
    return parts if "year" in name_of else ()


def find_other_parts(parts: DateParts, given: Iterable[str]) -> list[str]:
    """Returns the columns of the parts after the year that a table with these names has."""
    folded = {*map(fold, given)}
    return [name for _, name in parts[1:] if fold(name) in folded]


def join_parts(parts: Mapping[str, RawColumn]) -> pa.ChunkedArray:
    """Returns the time at which each row's period begins, or null if it lacks a part.

    A year with a fraction is that far into the year.
    """
    numbers = {unit: _read_numbers(column, unit) for unit, column in parts.items()}
    is_missing = np.isnan([*numbers.values()]).any(0)
    whole = {unit: np.nan_to_num(values, nan=1).astype(int) for unit, values in numbers.items()}
    years = (whole["year"] - 1970).astype("datetime64[Y]")
    first_of_quarter = 3 * whole.get("quarter", 1) - 2
    months = years.astype("datetime64[M]") + whole.get("month", first_of_quarter) - 1
    days = months.astype("datetime64[D]") + whole.get("day", 1) - 1
    if "day" in parts:
        parts["day"].require(pa.array(days < months + 1), "is past the end of its month")
    year_lengths = (years + 1).astype("datetime64[s]") - years
    times = days + np.nan_to_num(numbers["year"] % 1) * year_lengths
    return pa.chunked_array([pa.array(times.astype("datetime64[us]"), mask=is_missing)])


def _read_numbers(column: RawColumn, unit: str) -> Array:
    """Returns the cells as numbers, with NaN for gaps. Months may have names, and quarters a Q."""
    low, high = _RANGES[unit]

    def read(cell: str) -> float | None:
        cell = cell.lower()
        try:
            number = float(find_month_name(cell) or cell.removeprefix("q").replace(",", "."))
        except ValueError:
            return None
        is_exact = unit == "year" or number.is_integer()
        return number if is_exact and low <= number < high + 1 else None

    cells = column.cells
    text = value_text(plain_labels(cells) if pa.types.is_floating(cells.type) else cells)
    numbers = map_cells(text, read, pa.float64())
    column.require_read(text, numbers, f"is not a {unit}")
    return numbers.to_numpy()
