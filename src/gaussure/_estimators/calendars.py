"""Series whose dates are a column of years, with any quarter, month and day beside it."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gaussure._core.errors import GaussureError, brief
from gaussure._tables.encode import useless
from gaussure._tables.encode.arrays import Inputs, UserData
from gaussure._tables.encode.columns import Column
from gaussure._tables.encode.schema import Schema
from gaussure._tables.encode.series import SeriesColumns, find_series
from gaussure._tables.encode.typed import TypedTable, read_column_types
from gaussure._tables.read.date_parts import find_parts
from gaussure._tables.read.kinds import type_columns
from gaussure._tables.read.origin import DateParts, Notation, Origin


class Dated(NamedTuple):
    """A fit's inputs, with whole dates in the column of years."""

    inputs: Inputs
    column_types: dict[str, str]
    parts: DateParts

    def record_in(self, schema: Schema) -> Schema:
        """Returns the schema of these rows, which joins the parts of later rows too."""
        year, *others = (name for _, name in self.parts)
        named = " and ".join(map(brief, (year, *others)))

        def describe(column: Column) -> Column:
            if column.name == year:
                return column._with(parts=self.parts, note=f"Read {named} as the date.")
            return column._with(note="") if column.name in others else column

        return schema.with_columns(tuple(map(describe, schema.columns)))


def join_dates(inputs: Inputs, column_types: UserData) -> Dated | None:
    """Returns the inputs with their dates joined, if that makes series of them.

    Several series with drivers stay a table unless the user asks. Its units and its drift allow for
    later years, and it learns more from columns that act together.
    """
    parts = find_parts(inputs.metadata.names or ())
    kinds = read_column_types(column_types, inputs.names)
    if not parts or any(kinds[name] for _, name in parts):
        return None
    year, *others = (name for _, name in parts)
    cells = inputs.table()
    try:
        origin = Origin(notations={year: Notation(year, parts=parts)})
        dates = type_columns(cells, {year: "date"}, origin)[year]
    except GaussureError:  # The names were misleading, as that of a year of study is.
        return None
    inputs = inputs._replace(cells=cells.set_column(inputs.names.index(year), year, dates))
    kinds |= dict.fromkeys(others, "ignore")
    table = TypedTable.of(inputs, kinds)
    found = find_series(table)
    if found is None or not _begin_days(dates):
        return None
    if found.units and not found.is_asked and _has_drivers(table.cells, found, year):
        return None
    return Dated(inputs, {name: kind for name, kind in kinds.items() if kind}, parts)


def _begin_days(dates: pa.ChunkedArray) -> bool:
    """Whether all are midnights, as they are unless some years have fractions."""
    return bool(pc.all(pc.equal(pc.floor_temporal(dates, unit="day"), dates)).as_py())


def _has_drivers(cells: pa.Table, found: SeriesColumns, date: str) -> bool:
    others = {*cells.column_names} - {date, *found.units, *found.descriptors, *found.aliases}
    reasons = (useless.reason_to_leave_out(name, cells[name], is_optional=True) for name in others)
    return not all(reasons)
