"""Gives each column of a table its kind, and the Arrow type that goes with it."""

import functools
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussure._core.errors import GaussureError, brief, one_of
from gaussure._tables.read import booleans, codes, date_parts, dates, numbers, spelling, storage
from gaussure._tables.read.headings import names_a_key
from gaussure._tables.read.marks import Marks, find_marks
from gaussure._tables.read.origin import Notation, Origin, RawColumn
from gaussure._tables.read.text import count_matches, is_text, plain_numbers, value_text

KINDS = ("number", "category", "boolean", "date", "text", "series", "ignore")
Kinds = Mapping[str, str | None]  # by column; with None, the cells decide

_FRAME = Origin()
_SAMPLE = 1000  # cells that a kind is inferred from
_LABELS = {b"kind": b"category"}  # on a field of labels, lest they be taken for numbers later


def type_columns(table: pa.Table, kinds: Kinds, origin: Origin = _FRAME) -> pa.Table:
    """Returns the columns named in `kinds`, in that order, less those to ignore.

    A number is float64, a category or a text string, a boolean bool and a date timestamp[us].
    Whatever is missing is null.
    """
    typed, _ = parse_columns(table, kinds, origin)
    return typed


def parse_columns(
    table: pa.Table, kinds: Kinds, origin: Origin = _FRAME
) -> tuple[pa.Table, tuple[Notation, ...]]:
    """Returns the typed table, and a notation for each column of dates, of text, or from a file."""
    columns = _decide_kinds(table, kinds, origin)
    if not columns:
        return table.select([]), ()
    # The columns of numbers settle the decimal mark together, once one of them needs it.
    numeric = [column for column, kind in columns if kind == "number"]
    marks = functools.cache(lambda: find_marks(numeric, origin))

    fields = []
    arrays = []
    notations = []
    for column, kind in columns:
        values, notation = _parse(column, kind, marks)
        if column.may_hold_codes or notation.unit or kind == "date":
            missing = codes.codes_of(column)
            values = codes.erase(values, missing)
            if kind == "number" and origin.parts and not names_a_key(column.name):
                codes.refuse_undeclared(column, values)
            notations.append(notation._with(limits=_limits(values), missing=missing))
        metadata = _LABELS if is_text(values.type) else None
        fields.append(pa.field(column.name, values.type, metadata=metadata))
        arrays.append(values)
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields)), tuple(notations)


def date_columns(table: pa.Table) -> list[str]:
    """Returns the names of a typed table's columns of dates."""
    return [field.name for field in table.schema if pa.types.is_timestamp(field.type)]


def _decide_kinds(table: pa.Table, kinds: Kinds, origin: Origin) -> list[tuple[RawColumn, str]]:
    """Returns each column that is not ignored, with the kind as which it is to be read."""
    columns = []
    schema = table.schema
    for name, asked in kinds.items():
        kind = asked and one_of(f"The kind of column {brief(name)}", asked, KINDS)
        if kind == "ignore":
            continue
        field = schema.field(name)
        column = _raw_column(field, table.column(name), origin)
        if column.notation.parts and _infer_kind(column) == "number":
            column = column._replace(cells=_join_date(table, column))
        if kind == "text" or (not kind and _holds_labels(field)):
            kind = "category"  # Free text is read as labels are.
        columns.append((column, kind or _infer_kind(column)))
    return columns


def _join_date(table: pa.Table, years: RawColumn) -> pa.ChunkedArray:
    """Returns the times of rows whose other parts, such as the month, are in their own columns."""
    parts = {}
    for unit, name in years.notation.parts:
        if name not in table.column_names:
            raise GaussureError(
                f"The dates need the column {brief(name)} beside {brief(years.name)}; add it, or "
                f"give whole dates in {brief(years.name)}."
            )
        parts[unit] = _raw_column(table.schema.field(name), table.column(name), years.origin)
    return date_parts.join_parts(parts)


def _raw_column(field: pa.Field, cells: pa.ChunkedArray, origin: Origin) -> RawColumn:
    """Returns the cells in a plain type, with null for the user's codes for missing."""
    column = RawColumn(field.name, storage.decode(storage.without_periods(field, cells)), origin)
    if is_text(column.cells.type) and not origin.is_untyped:
        _check_utf8(column)
    if column.may_hold_codes:
        return column._replace(cells=codes.erase(column.cells, codes.codes_of(column)))
    return column


def _check_utf8(column: RawColumn) -> None:
    """Refuses broken text. Arrow and Parquet take a writer's word that its bytes are UTF-8."""
    try:
        column.cells.validate(full=True)
    except pa.ArrowInvalid:
        raise GaussureError(
            f"Column {brief(column.name)} holds text that is not UTF-8, such as a lone surrogate; "
            f"mend it, or leave it out with {column.origin.retype(column.name, 'ignore')}."
        ) from None


def _holds_labels(field: pa.Field) -> bool:
    return pa.types.is_dictionary(field.type) or field.metadata == _LABELS


def _infer_kind(column: RawColumn) -> str:
    cells = column.cells
    if names_a_key(column.name) and _would_merge_as_floats(cells):
        return "category"
    if pa.types.is_boolean(cells.type):
        return "boolean"
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return "date"
    return _infer_from_text(value_text(cells).drop_null()) if is_text(cells.type) else "number"


def _infer_from_text(text: pa.ChunkedArray) -> str:
    """Returns the kind of half of the cells, so a stray word is refused and makes no category."""
    if not len(text):
        return "number"
    sample = text
    if len(text) > _SAMPLE:  # Random rows, since evenly spaced ones can fall in step with the data.
        sample = text.take(np.sort(np.random.default_rng(0).integers(len(text), size=_SAMPLE)))
    if 2 * numbers.count_numbers(sample) >= len(sample):
        return "number"
    if booleans.are_words(sample) and booleans.are_words(text):
        return "boolean"
    return "date" if 2 * dates.count_dates(sample) >= len(sample) else "category"


def _would_merge_as_floats(cells: pa.ChunkedArray) -> bool:
    """Returns whether some identifiers are too long for a float, or differ as 1.1 and 1.10 do."""
    if not (is_text(cells.type) or pa.types.is_integer(cells.type)):
        return False
    text = pc.unique(value_text(cells)).drop_null()
    if count_matches(text, r"^-?\d{16,}$"):
        return True
    spellings = pc.unique(pc.replace_substring_regex(text, r"\.0+$", ""))
    return len(pc.unique(plain_numbers(spellings))) < len(spellings)


def _parse(
    column: RawColumn, kind: str, marks: Callable[[], Marks]
) -> tuple[pa.ChunkedArray, Notation]:
    """Returns the cells as this kind, and how they were written."""
    try:
        if kind in ("category", "series"):
            return spelling.parse(column, of_series=kind == "series")
        if kind == "date":
            return dates.parse(column)
        if kind == "boolean":
            return booleans.parse(column)
        # A column of yes and no may be a target, or an input that was fitted as 1 and 0.
        if booleans.starts_with_words(column.cells):
            truth, notation = booleans.parse(column)
            return truth.cast(pa.float64()), notation
        return numbers.parse(column, marks)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid, pa.ArrowTypeError):
        raise GaussureError(
            f"Column {brief(column.name)} holds {brief(str(column.cells.type))} values, which "
            f"cannot be read as a {kind}; convert it, or leave it out with "
            f"{column.origin.retype(column.name, 'ignore')}."
        ) from None


def _limits(values: pa.ChunkedArray) -> tuple[float, float] | None:
    """Returns the least and the greatest of the values, if they are numbers."""
    if not pa.types.is_floating(values.type) or values.null_count == len(values):
        return None
    ends = pc.min_max(values).as_py()
    return ends["min"], ends["max"]
