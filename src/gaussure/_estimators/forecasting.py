"""The rows that carry a series on, and their forecasts."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gaussure._core.data import Array, Positions
from gaussure._core.errors import GaussureError, brief, whole_number
from gaussure._estimators import answers
from gaussure._estimators.measures import Measured
from gaussure._estimators.schedule import schedule_of
from gaussure._estimators.state import State
from gaussure._tables.encode.arrays import UserData, column_names, read_inputs
from gaussure._tables.encode.columns import Column
from gaussure._tables.encode.dates import Date
from gaussure._tables.encode.descriptions import find_keys
from gaussure._tables.encode.groups import row_codes
from gaussure._tables.encode.schema import Schema
from gaussure._tables.read import calendar
from gaussure._tables.read.kinds import type_columns
from gaussure._tables.read.origin import Origin

MAX_HORIZON = 1_000_000
_PIECE = 2**14  # rows that are predicted at once; each takes some kilobytes while it is


def axes(state: State) -> tuple[Date, list[Column]]:
    """Returns the one column of dates, and those that say which series a row is of."""
    used = state.schema.used_columns
    dates = [column for column in used if isinstance(column, Date)]
    if len(dates) != 1:
        raise GaussureError(
            f"A forecast needs a model with one column of dates, and this one reads "
            f"{brief([column.name for column in used])}; give future rows to predict, or fit with "
            "the type date for one column, or the type series for the labels of several series."
        )
    return dates[0], find_keys(used, state.schema.descriptions)


class FutureRows:
    """The next `horizon` rows of each series, with any other columns taken from `future`.

    They are numbered series by series, and made only a piece at a time.
    """

    def __init__(self, state: State, horizon: int, future: UserData) -> None:
        self._date, _ = axes(state)
        self.horizon = whole_number("horizon", horizon, high=MAX_HORIZON)
        self.labels, self._times = schedule_of(state, self._date, self.horizon)
        self.names = [*self.labels, self._date.name]  # of the columns that say which row is which
        needed = state.schema.needed_columns(column_names(future))
        others = [column.name for column in needed if column.name not in self.names]
        if future is not None:
            others += state.measures.among(read_inputs(future).names).values()
        self._given = _GivenValues(state, future, others, self._times.shape) if others else None

    def pieces(self) -> Iterator[pa.Table]:
        """Yields all the rows in order, in pieces of about the same size."""
        count = self._times.size
        ends = np.linspace(0, count, math.ceil(count / _PIECE) + 1).round().astype(int)
        for start, stop in itertools.pairwise(ends):
            yield self._rows(np.arange(start, stop), self._times.ravel()[start:stop])

    def first_steps(self) -> pa.Table:
        """Returns the first row of each series."""
        return self._rows(np.arange(len(self._times)) * self.horizon, self._times[:, 0])

    def _rows(self, numbers: Positions, times: NDArray[np.int64]) -> pa.Table:
        series = numbers // self.horizon
        columns = {name: labels.take(series) for name, labels in self.labels.items()}
        columns[self._date.name] = pa.array(times, pa.timestamp("us", self._date.zone))
        if self._given is not None:
            columns |= self._given.values_at(pa.table(columns), numbers)
        return pa.table(columns)


class _GivenValues:
    """The user's table of the other columns, whose rows are found by date or else by position."""

    def __init__(
        self, state: State, future: UserData, names: Sequence[str], shape: tuple[int, ...]
    ) -> None:
        """`shape` has the numbers of series and of steps."""
        if future is None:
            raise GaussureError(
                f"The model also reads {brief(names)}; give their future values as a table "
                "(future=, or --future), or fit without them."
            )
        series, steps = shape
        self._date, keys = axes(state)
        given = {name.lower() for name in read_inputs(future).names}
        self._keys = [key for key in keys if key.name.lower() in given]
        self._is_dated = self._date.name.lower() in given
        wanted = [key.name for key in self._keys] + list(names)
        if self._is_dated:
            wanted.append(self._date.name)
        table = _read_columns(state.schema, future, wanted)
        self._values = table.select(names).combine_chunks()
        if self._is_dated:
            self._index(table)
        elif self._keys or len(table) not in (steps, series * steps):
            raise GaussureError(
                f"The future table needs the column {brief(self._date.name)}, or else one row for "
                f"each of the {steps:,} steps."
            )

    def values_at(self, rows: pa.Table, numbers: Positions) -> dict[str, pa.ChunkedArray]:
        """Returns the other columns of these rows, which have these numbers in the forecast."""
        places = self._find(rows) if self._is_dated else numbers % len(self._values)
        return {name: self._values[name].take(places) for name in self._values.column_names}

    def _index(self, table: pa.Table) -> None:
        self._addresses = np.empty(len(table), complex)
        for start in range(0, len(table), _PIECE):
            self._addresses[start : start + _PIECE] = self._address(table.slice(start, _PIECE))
        self._order = self._addresses.argsort(kind="stable")
        self._addresses.sort(kind="stable")
        if (self._addresses[1:] == self._addresses[:-1]).any():
            raise GaussureError("The future table has a date twice in one series; give each once.")

    def _address(self, rows: pa.Table) -> NDArray[np.complex128]:
        """Returns each row's series and date as one complex number, which NumPy can search for."""
        days = calendar.days(self._date.in_own_zone(rows[self._date.name]))
        series = row_codes(np.zeros(len(rows)), *(key.of_table(rows) for key in self._keys))
        return series + 1j * days

    def _find(self, rows: pa.Table) -> Positions:
        wanted = self._address(rows)
        places = np.searchsorted(self._addresses, wanted).clip(max=len(self._addresses) - 1)
        lacking = self._addresses[places] != wanted
        if lacking.any():
            row = rows.slice(lacking.argmax(), 1).to_pylist()[0]
            raise GaussureError(
                f"The future table has no row for {brief(', '.join(map(str, row.values())))}; "
                "add it, or shorten the horizon."
            )
        return self._order[places]


def _read_columns(schema: Schema, future: UserData, names: list[str]) -> pa.Table:
    """Returns these columns of the user's table, each typed as it was for the fit."""
    kinds = {column.name: column.kind for column in schema.used_columns if column.name in names}
    kinds |= {name: "number" for name in names if name not in kinds}  # measures
    table = read_inputs(future, [*kinds, *schema.date_parts_among(column_names(future))]).table()
    return type_columns(table, kinds, Origin(notations=schema.notations_by_name))


def forecast(state: State, horizon: int, future: UserData, level: float) -> pa.Table:
    """Returns the table of `Predictor.forecast`."""
    date, keys = axes(state)
    future_rows = FutureRows(state, horizon, future)
    types = {name: _type_as_given(labels) for name, labels in future_rows.labels.items()}
    pieces = []
    for rows in future_rows.pieces():
        X = state_table(state, rows)
        measured = state.measures.for_prediction(rows, Measured())
        predicted, lower, upper = answers.intervals(state, X, level, measured=measured)
        labels = {
            name if len(keys) > 1 else "series": rows[name].cast(kind)
            for name, kind in types.items()
        }
        results = {
            "mean": predicted.mean,
            "median": predicted.quantile(0.5),
            "std": predicted.std,
            "lower": lower,
            "upper": upper,
        }
        pieces.append(pa.table(labels | {"date": rows[date.name]} | by_target(state, results)))
    return pa.concat_tables(pieces)


def state_table(state: State, rows: pa.Table) -> pa.Table:
    """Returns the columns in the model's order, which is all that one without names goes by."""
    columns = state.schema.used_columns if state.schema.names else state.schema.columns
    empty = pa.nulls(len(rows), pa.float64())
    given = rows.column_names
    return pa.table({c.name: rows[c.name] if c.name in given else empty for c in columns})


def by_target(state: State, results: dict[str, Array]) -> dict[str, Array]:
    """Returns the results as columns. With several targets, each name begins with the target's."""
    targets = state.schema.targets
    if len(targets) == 1:
        return results
    return {
        f"{target or j}_{name}": values[:, j]
        for j, target in enumerate(targets)
        for name, values in results.items()
    }


def as_given(labels: pa.ChunkedArray) -> pa.Array:
    """Returns labels that are text as whole numbers, if that is how they were written."""
    cells = labels.combine_chunks()
    return cells.cast(_type_as_given(cells)) if pa.types.is_string(cells.type) else cells


def _type_as_given(labels: pa.Array) -> pa.DataType:
    """Returns the type of whole numbers if that is how the labels were written, and else text."""
    if pa.types.is_floating(labels.type):  # They are coordinates.
        return labels.type
    with contextlib.suppress(pa.ArrowInvalid):
        if labels.cast(pa.int64()).cast(pa.string()).equals(labels):
            return pa.int64()
    return pa.string()
