"""Gives each column of a table its kind, and the Arrow type that goes with it."""

import functools
import re
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussure._core.errors import GaussureError, brief, one_of
from gaussure._tables.read import calendar, codes, dates, numbers
from gaussure._tables.read.origin import Notation, Origin, RawColumn
from gaussure._tables.read.text import FALSE, TRUE, computable, count, is_text, labels, present

KINDS = ("number", "category", "boolean", "date", "text", "series", "ignore")

_FRAME = Origin()
_SAMPLE = 1000
_KEY = re.compile(r"(?i:(.*[\W_])?(id|uuid)|index|row|key)|.*[a-z]I[dD]")
_INDEX = re.compile(
    r"unnamed \d+( \d+)?|(index )?level \d+|column 1|idx|ix|(s|sl|sr) no|sno|"
    r"(row|record|obs|observation|serial|line) ?(names?|no|nr|num|number|idx|index)?|"
)
_COUNTER = re.compile(r"(.* )?(no|nr|num|number|idx|index|seq|#)|case|sample|entry")
_STEPS = re.compile(  # Numbers that have a meaning, though they count up.
    r"\b(time|t|date|year|quarter|month|week|day|hour|minute|second|period|season|step|timestep|"
    r"cycle|epoch|iteration|frame|generation|round|lap|wave|floor|layer|atomic|mass|carbon)s?\b"
)
_LABELLED = {b"kind": b"category"}  # On a field whose labels are tidy, and need no second look.
_WORDS = (*TRUE[:2], *FALSE[:2])  # The rest are booleans only if the user says so.


def typed(table: pa.Table, kinds: Mapping[str, str | None], origin: Origin = _FRAME) -> pa.Table:
    """The columns named in `kinds`, in that order, less those to ignore. None infers a kind.

    A number is float64, a category or a text string, a boolean bool and a date timestamp[us].
    Whatever is missing is null.
    """
    return parsed(table, kinds, origin)[0]


def parsed(
    table: pa.Table, kinds: Mapping[str, str | None], origin: Origin = _FRAME
) -> tuple[pa.Table, tuple[Notation, ...]]:
    """The typed table, and a notation for each column that came from a file or from text."""
    columns: list[tuple[RawColumn, str | None]] = []
    schema = table.schema
    for name, kind in kinds.items():
        kind = kind and one_of(f"The kind of column {brief(name)}", kind, KINDS)
        if kind == "ignore":
            continue
        kind = "category" if kind in ("text", "series") else kind  # They are read alike.
        column, field = RawColumn(name, table.column(name), origin), schema.field(name)
        if kind in (None, "category") and field.type == pa.string() and field.metadata == _LABELLED:
            columns.append((column, None))
            continue
        if pa.types.is_dictionary(column.cells.type):
            kind = kind or "category"
        column = column._replace(cells=decoded(calendar.without_periods(field, column.cells)))
        if origin.parts or is_text(column.cells.type):
            column = column._replace(cells=codes.blanked(column.cells, codes.of(column)))
        columns.append((column, kind or _infer(column)))

    numeric = [column for column, kind in columns if kind == "number"]
    marks = functools.cache(lambda: numbers.decimal_marks(numeric, origin))
    arrays, notations = [], []
    for column, kind in columns:
        array, notation = _convert(column, kind, marks) if kind else (column.cells, None)
        if notation and (origin.parts or is_text(column.cells.type) or notation.unit):
            array = codes.blanked(array, missing := codes.of(column))
            if kind == "number" and origin.parts and not names_a_key(column.name):
                codes.refuse(column, array)
            ranged = kind == "number" and array.null_count < len(array)
            limits = tuple(pc.min_max(array).as_py().values()) if ranged else None
            notations.append(notation._with(limits=limits, missing=missing))
        arrays.append(array)
    fields = [
        pa.field(column.name, array.type, metadata=_LABELLED if is_text(array.type) else None)
        for (column, _), array in zip(columns, arrays, strict=True)
    ]
    table = pa.Table.from_arrays(arrays, schema=pa.schema(fields)) if arrays else table.select([])
    return table, tuple(notations)


def date_columns(table: pa.Table, kinds: Mapping[str, str | None]) -> list[str]:
    """Those that `typed` would read as dates, found without reading them."""

    def inferred(name: str) -> str:
        if pa.types.is_dictionary((field := table.schema.field(name)).type):
            return "category"
        cells = decoded(calendar.without_periods(field, table.column(name)))
        return _infer(RawColumn(name, cells, _FRAME))

    return [name for name, kind in kinds.items() if (kind or inferred(name)) == "date"]


def names_a_key(name: str) -> bool:
    return bool(_KEY.fullmatch(name.strip()[-100:]))


def names_an_index(name: str) -> bool | None:
    """True if it is the name of a row number, False if it may be, and otherwise None."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^\w#]+|_+", " ", name[-100:].replace("#", " #"))
    words = " ".join(words.lower().split())
    if _INDEX.fullmatch(words):
        return True
    return False if _COUNTER.fullmatch(words) and not _STEPS.search(words) else None


def decoded(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells without the storage types that few compute functions take."""
    if pa.types.is_dictionary(cells.type):
        chunks = [computable(chunk.dictionary).take(chunk.indices) for chunk in cells.chunks]
        cells = pa.chunked_array(chunks) if chunks else pa.chunked_array([], pa.string())
    if cells.null_count == len(cells):  # The type of a column with no value means nothing.
        return pa.chunked_array([pa.nulls(len(cells), pa.string())])
    extension = getattr(cells.type, "extension_name", None)
    if extension in ("pandas.interval", "arrow.uuid"):
        values = cells.to_pandas().array if extension == "pandas.interval" else cells.to_pylist()
        text = pa.array(map(str, values), pa.string())
        cells = pc.if_else(cells.is_valid(), text, None)
    return computable(cells)


def _infer(column: RawColumn) -> str:
    cells = column.cells
    keys = names_a_key(column.name) and (is_text(cells.type) or pa.types.is_integer(cells.type))
    if keys and count(present(cells), r"^-?\d{16,}$"):  # Floats would merge such identifiers.
        return "category"
    if pa.types.is_boolean(cells.type):
        return "boolean"
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return "date"
    if not is_text(cells.type):
        return "number"
    text = present(cells).drop_null()
    if not len(text):
        return "number"
    sample = text
    if len(text) > _SAMPLE:  # Random rows, since evenly spaced ones can fall in step with the data.
        sample = text.take(np.sort(np.random.default_rng(0).integers(len(text), size=_SAMPLE)))
    # Half is enough, so that a stray word is refused later and never makes a column categorical.
    if 2 * numbers.look_like(sample) >= len(sample):
        return "number"
    if _are_words(sample) and _are_words(text):
        return "boolean"
    return "date" if 2 * dates.look_like(sample) >= len(sample) else "category"


def _are_words(text: pa.ChunkedArray) -> bool:
    return bool(pc.all(pc.is_in(pc.ascii_lower(text), pa.array(_WORDS))).as_py())


def _convert(
    column: RawColumn, kind: str, marks: Callable[[], dict[str, str]]
) -> tuple[pa.ChunkedArray, Notation]:
    cells, notation = column.cells, Notation(column.name)
    try:
        if kind == "category":
            return labels(cells), notation
        if kind == "date":
            return dates.parse(column)
        # A column of yes and no may be a target, or an input that was fitted as 1 and 0.
        if kind == "boolean" or (is_text(cells.type) and _starts_with_words(cells)):
            truth = _booleans(column)
            rows = [pc.index(truth, value).as_py() for value in (False, True)]
            if is_text(cells.type) and min(rows) >= 0:
                notation = notation._with(words=tuple(cells[row].as_py().strip() for row in rows))
            return truth.cast(pa.bool_() if kind == "boolean" else pa.float64()), notation
        values, unit = numbers.parse(column, marks)
        shown = [pair for pair in marks().items() if pair[1] and is_text(cells.type)]
        return values, Notation(column.name, *(shown or [("", "")])[0], unit=unit)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid, pa.ArrowTypeError):
        raise GaussureError(
            f"Column {brief(column.name)} holds {brief(str(cells.type))} values, which cannot be "
            f"read as a {kind}; convert it, or leave it out with "
            f"{column.origin.retype(column.name, 'ignore')}."
        ) from None


def _starts_with_words(cells: pa.ChunkedArray) -> bool:
    first = [cell.strip().lower() for cell in cells[:20].to_pylist() if cell]
    return 2 * sum(cell in _WORDS for cell in first) > len(first)


def _booleans(column: RawColumn) -> pa.ChunkedArray:
    if pa.types.is_boolean(column.cells.type):
        return column.cells
    text = pc.ascii_lower(present(labels(column.cells)))
    place = pc.index_in(text, pa.array(TRUE + FALSE))
    column.require(pc.or_(place.is_valid(), text.is_null()), "is neither true nor false")
    return pc.less(place, len(TRUE))
