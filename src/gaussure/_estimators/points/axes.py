"""The coordinates of a pattern, and the way from a user's points to numbers."""

from collections.abc import Sequence
from datetime import date
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gaussure._core.data import Array, ColumnMetadata
from gaussure._core.errors import GaussureError, brief, counted
from gaussure._core.values import Value
from gaussure._tables.encode.arrays import UserData, read_inputs, to_arrow
from gaussure._tables.encode.columns import Column, Number
from gaussure._tables.encode.dates import Date
from gaussure._tables.encode.globe import TURN, Longitude, are_degrees, shortest_arc
from gaussure._tables.encode.roles import find_degrees
from gaussure._tables.read import calendar
from gaussure._tables.read.kinds import parse_columns, type_columns
from gaussure._tables.read.origin import Notation, Origin
from gaussure._tables.read.text import check_spellable

_USUAL_NAMES = {1: ("t",), 2: ("x", "y"), 3: ("x", "y", "t")}


class Coordinates(Value):
    """The one to three columns that place a point. A date counts days since 1970."""

    columns: tuple[Column, ...]
    named: bool  # whether their names are the user's
    notations: tuple[Notation, ...] = ()  # of the dates

    def __post_init__(self) -> None:
        "".join(self.names).encode()  # JSON can spell a lone surrogate, and Arrow cannot.

    @classmethod
    def of(cls, points: UserData) -> Self:
        """Returns the coordinates of a fit's points."""
        if _is_empty(points):
            raise GaussureError("The pattern is empty; a fit needs at least one point.")
        table, named = as_table(points)
        if table.num_columns > max(_USUAL_NAMES):
            raise GaussureError(
                f"A point has one to three coordinates, and these have {table.num_columns}; pass "
                "only the columns of place and time, with a row for each point."
            )
        if not named:
            table = table.rename_columns(_USUAL_NAMES[table.num_columns])
        table, notations = parse_columns(table, dict.fromkeys(table.column_names))
        columns = tuple(_column_for(field) for field in table.schema)
        dates = {column.name for column in columns if isinstance(column, Date)}
        return cls(columns, named, tuple(n for n in notations if n.name in dates))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def dates(self) -> tuple[int, ...]:
        """The axes that are dates."""
        return tuple(j for j, column in enumerate(self.columns) if isinstance(column, Date))

    @property
    def degrees(self) -> tuple[int, int] | None:
        """The axes of the longitude and the latitude, if the points lie on the Earth."""
        is_on_earth = any(isinstance(column, Longitude) for column in self.columns)
        return find_degrees(self.columns)[0] if is_on_earth else None

    def find_earth(self, points: Array) -> Self:
        """Returns the coordinates with a `Longitude`, if their names and these values show one.

        Points within half a turn stay together, even across the date line.
        """
        for east, north in find_degrees(self.columns):
            longitudes = points[:, east]
            if are_degrees(longitudes, np.abs(points[:, north]).max()):
                start, span = shortest_arc(longitudes)
                highest = longitudes.max()
                middle = highest - np.ptp(longitudes) / 2
                if span < TURN / 2:
                    middle = start + span / 2 + TURN * round((highest - start - span / 2) / TURN)
                return self.with_middle(east, middle)
        return self

    def with_middle(self, axis: int, middle: float) -> Self:
        """Returns the coordinates that count that axis' longitudes within half a turn of this."""
        columns = list(self.columns)
        columns[axis] = Longitude(self.names[axis], middle=float(middle))
        return self._with(columns=tuple(columns))

    @property
    def as_written(self) -> Self:
        """The same coordinates, in which a longitude keeps its number."""
        columns = (Number(c.name) if isinstance(c, Longitude) else c for c in self.columns)
        return self._with(columns=tuple(columns))

    @property
    def metadata(self) -> ColumnMetadata:
        return ColumnMetadata(self.names, dates=self.dates)

    def notations_for(self, names: Sequence[str]) -> dict[str, Notation]:
        """Returns the notation of each date, under these names for the coordinates."""
        by_name = {name: Notation(name) for name in self.names}
        by_name |= {notation.name: notation for notation in self.notations}
        return {names[axis]: by_name[self.names[axis]] for axis in self.dates}

    # From a user's values to numbers.

    def read(self, points: UserData) -> Array:
        """Returns (n, d). Columns match by name if both sides have names, and else by position."""
        if _is_empty(points):
            return np.empty((0, len(self.columns)))
        table, _ = as_table(points, self.names if self.named else None)
        if table.num_columns != len(self.columns):
            raise GaussureError(
                f"The model's points have {counted(len(self.columns), 'coordinate')} and these "
                f"have {table.num_columns}; give a row for each point."
            )
        return np.column_stack([self.along(j, cells) for j, cells in enumerate(table.columns)])

    def along(self, axis: int, cells: pa.Array | pa.ChunkedArray) -> Array:
        """Returns an Arrow column as numbers along this axis."""
        column = self.columns[axis]
        origin = Origin(notations=self.notations_for(self.names))
        try:
            table = type_columns(pa.table({column.name: cells}), {column.name: column.kind}, origin)
        except GaussureError as error:
            if axis in self.dates:
                raise
            # The usual cure, to give the column another type, does not apply.
            cause = str(error).rpartition(";")[0] or str(error).rstrip(".")
            raise GaussureError(f"{cause}; this coordinate must be a number.") from None
        values = column.encode(table[column.name])[:, 0]
        is_missing = ~np.isfinite(values)
        if is_missing.any():
            raise GaussureError(
                f"Coordinate {brief(column.name)} is missing (NaN) at row index "
                f"{is_missing.argmax()}; fix or drop that row."
            )
        return values

    # From numbers to a user's values.

    def cells(self, axis: int, values: Array) -> pa.Array:
        """Returns the Arrow column that `along` would turn into these numbers."""
        column = self.columns[axis]
        if not isinstance(column, Date):
            return pa.array(values)
        microseconds = (values * calendar.DAY).round().astype(np.int64)
        return pa.array(microseconds, pa.timestamp("us", column.zone))

    def for_display(self, axis: int, values: Array) -> Array | NDArray[np.datetime64]:
        """Returns the numbers, or for a date the times on the clock."""
        cells = self.cells(axis, values)
        return (calendar.wall_clock(cells) if axis in self.dates else cells).to_numpy()

    def spell(self, axis: int, value: float) -> str:
        """Returns one coordinate as text."""
        if axis not in self.dates:
            return f"{value:.10g}"
        second = self.for_display(axis, np.array([value]))[0].astype("datetime64[s]")
        return str(second).removesuffix("T00:00:00")

    def describe(self, point: Array) -> str:
        """Returns a point as text, such as "x = 1, y = 2"."""
        return ", ".join(f"{name} = {self.spell(j, point[j])}" for j, name in enumerate(self.names))


def as_table(given: UserData, wanted: Sequence[str] | None = None) -> tuple[pa.Table, bool]:
    """Returns any table or single column as a table, and whether its names are the user's."""
    series = nw.from_native(given, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        name = series.name if isinstance(series.name, str) else ""
        check_spellable("The column name", name)
        return pa.table({name or "0": to_arrow(series)}), bool(name)
    if isinstance(given, dict):
        return as_table(_table_of_dict(given), wanted)
    if isinstance(given, pa.Array):
        return pa.table({"0": given}), False
    inputs = read_inputs(_as_rows(given), wanted)
    return inputs.table(), inputs.metadata.names is not None


def _as_rows(given: UserData) -> UserData:
    """Returns one value, or a flat sequence, as rows of one cell. A table stays as it is."""
    if np.isscalar(given) or isinstance(given, date):
        given = [given]
    if isinstance(given, list | tuple):
        rows = [row if np.ndim(row) else [row] for row in given]
        are_times = len(rows) > 0 and all(isinstance(cell, np.datetime64) for cell in rows[0])
        return np.array(rows) if are_times else rows
    if getattr(given, "ndim", 2) == 1:
        column = given.to_numpy() if hasattr(given, "to_numpy") else given
        return column[:, None]
    return given


def _table_of_dict(columns: dict[str, UserData]) -> pa.Table:
    try:
        return pa.table(columns)
    except UnicodeError:
        raise GaussureError("A dict of points holds a lone surrogate; remove it.") from None
    except (pa.ArrowException, TypeError):
        raise GaussureError("A dict of points must map names to columns of one length.") from None


def _column_for(field: pa.Field) -> Column:
    if pa.types.is_timestamp(field.type):
        return Date(field.name, zone=field.type.tz)
    return Number(field.name)


def _is_empty(points: UserData) -> bool:
    try:
        return len(points) == 0
    except TypeError:  # It is a single value.
        return False
