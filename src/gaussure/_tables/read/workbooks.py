"""Reads one sheet of an Excel workbook."""

import datetime as dt
import itertools
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, BinaryIO

import pyarrow as pa

from gaussure._core.errors import GaussureError, brief
from gaussure._core.names import fold
from gaussure._tables.read import layout
from gaussure._tables.read.origin import Part, Reading
from gaussure._tables.read.text import cell_text

_TYPES = {
    bool: pa.bool_(),
    dt.datetime: pa.timestamp("us"),
    dt.time: pa.time64("us"),
    dt.timedelta: pa.duration("us"),
}
_LAST_ROW = 2**20
_MOST_CELLS = 50_000_000
_FORMULA = re.compile(rb"<(\w+:)?f[\s/>]")
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")

Row = tuple[Any, ...]


def read_workbook(
    stream: BinaryIO, where: str, reading: Reading, known: Collection[str]
) -> tuple[pa.Table, Part]:
    """The rows below the header. A formula gives its saved value."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles and macros.
            sheet = _choose(_open(stream, values=True), reading.sheet, known, where)
            rows = _values(sheet, where)
            with sheet._get_source() as source:  # The only way to a sheet's merged cells.
                markup = source.read()
            _fill_merged(rows, markup)
            if _FORMULA.search(markup):  # Spares two slow passes over most workbooks.
                _refuse_uncomputed(stream, sheet, where)
            percents = _percent_columns(sheet)
    except (GaussureError, MemoryError):
        raise
    except Exception:  # openpyxl has no error of its own for damage, and lets any kind through.
        raise GaussureError(f"{where} is a damaged workbook; open it and save it again.") from None
    filled = [i for i, row in enumerate(rows) if row]
    sample = _top(rows[i] for i in filled)
    header, first, notes = layout.top(sample, known, reading.missing, where)
    body, width = rows[filled[first - 1] + 1 :], max(map(len, rows))
    texts = _top([rows[filled[header]], *body[-layout.TAIL :]])
    names, *tail = (row + [""] * (width - len(row)) for row in texts)
    count, note = layout.footnotes(tail, names, sample[first:], where)
    columns = itertools.zip_longest(names, *body[: len(body) - count])
    mark = reading.decimal or "."
    arrays = [_column(cells[1:], mark, j in percents) for j, cells in enumerate(columns)]
    table = layout.named(arrays, names)
    return table, Part(where, len(table), notes=notes + note)


def _open(stream: BinaryIO, values: bool) -> Any:
    import openpyxl  # It is slow to import, and most files are not workbooks.

    return openpyxl.load_workbook(stream, read_only=True, data_only=values, keep_links=False)


def _choose(book: Any, name: str | None, known: Collection[str], where: str) -> Any:
    titles = [sheet.title for sheet in book.worksheets]
    if name is not None:
        if chosen := [title for title in titles if fold(title) == fold(name)]:
            return book[chosen[0]]
        raise GaussureError(f"{where} has no sheet {brief(name)}; its sheets are {brief(titles)}.")
    claims = {sheet.title: _claim(sheet, known) for sheet in book.worksheets}
    best = max(claims.values())
    titles = [title for title in titles if claims[title] == best]
    if len(titles) > 1 and best[0]:
        raise GaussureError(f"{where} has the sheets {brief(titles)}; choose one with --sheet.")
    return book[titles[0]]


def _claim(sheet: Any, known: Collection[str]) -> tuple[bool, ...]:
    """A key that ranks a sheet with a table above a hidden one, or one with only notes."""
    rows = _top(filter(_is_filled, _rows(sheet)))
    return (
        bool(rows),
        sheet.sheet_state == "visible",
        any(layout.has_all(row, known) for row in rows),
        any(layout.extent(row) > 1 for row in rows),
    )


def _top(rows: Iterable[Row]) -> list[list[str]]:
    return [[_text(cell, ".") for cell in row] for row in itertools.islice(rows, layout.SAMPLE)]


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs save a wrong size, which would cut the table short.
    return itertools.islice(sheet.iter_rows(values_only=True), _LAST_ROW)


def _is_filled(row: Row) -> bool:
    return row.count(None) < len(row) and any(
        cell is not None and str(cell).strip() for cell in row
    )


def _values(sheet: Any, where: str) -> list[Row]:
    """The rows down to the last that is filled. A blank one has no cells."""
    rows: list[Row] = []
    width = 0
    for place, row in enumerate(_rows(sheet)):
        if not _is_filled(row):
            continue
        rows += [*[()] * (place - len(rows)), row]
        width = max(width, len(row))
        if len(rows) * width > _MOST_CELLS:
            raise GaussureError(
                f"{where} has over {_MOST_CELLS:,} cells in a sheet; save it as CSV."
            )
    return rows


def _fill_merged(rows: list[Row], markup: bytes) -> None:
    """Gives each cell of a merged range its value, except in a title, a blank row or column."""
    from openpyxl.utils import range_boundaries

    ranges = [range_boundaries(name.decode()) for name in _MERGED.findall(markup)]
    used = {j for row in rows if ranges for j, cell in enumerate(row) if cell is not None}
    for left, top, right, bottom in ranges:
        value = rows[top - 1][left - 1 : left] if top <= len(rows) else ()
        for i, row in enumerate(rows[top - 1 : bottom] if value else (), top - 1):
            if len(row) - row.count(None) > (i == top - 1):
                cells = dict(enumerate(row)) | dict.fromkeys(
                    used & {*range(left - 1, right)}, *value
                )
                rows[i] = tuple(map(cells.get, range(max(cells) + 1)))


def _percent_columns(sheet: Any) -> set[int]:
    """The places of the columns whose first numbers are all shown as percentages."""
    rows = itertools.islice(sheet.iter_rows(), layout.SAMPLE)
    numbers = [cell for row in rows for cell in row if type(cell.value) in (int, float)]
    signed = {(c.column - 1, bool(re.search(r"[0#?]\s?%", c.number_format))) for c in numbers}
    return {j for j, sign in signed if sign and (j, False) not in signed}


def _refuse_uncomputed(stream: BinaryIO, sheet: Any, where: str) -> None:
    """A formula that a script wrote has no value until a spreadsheet saves it."""
    formulas = _open(stream, values=False)[sheet.title]
    formulas.reset_dimensions()
    pairs = zip(formulas.iter_rows(), sheet.iter_rows(), strict=True)
    for written, saved in itertools.islice(pairs, _LAST_ROW):
        for formula, cell in zip(written, saved, strict=True):
            # A formula whose result is empty text has no value either, but has a type.
            if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise GaussureError(
                    f"Cell {formula.coordinate} of {where} has a formula with no saved value; "
                    "open the workbook in a spreadsheet and save it again."
                )


def _column(cells: Sequence[Any], mark: str, percent: bool) -> pa.ChunkedArray:
    """Cells of one type keep it. A mixture becomes text, to be read as a CSV file's would be."""
    if percent:
        cells = [
            _text(float(Decimal(repr(cell)).scaleb(2)), mark).removesuffix(f"{mark}0") + "%"
            if type(cell) in (int, float)
            else cell
            for cell in cells
        ]
    types = {*map(type, cells)} - {type(None)}
    if types <= {int, float} and all(abs(cell) <= 2**53 for cell in cells if type(cell) is int):
        return pa.chunked_array([cells], pa.int64() if types == {int} else pa.float64())
    if len(types) == 1 and (kind := _TYPES.get(types.pop())):
        return pa.chunked_array([cells], kind)
    return pa.chunked_array([[_text(cell, mark) for cell in cells]], pa.string())


def _text(cell: Any, mark: str) -> str:
    if isinstance(cell, float):  # A fourth decimal shows that the mark is not for thousands.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(cell)).replace(".", mark)
    text = "" if cell is None else cell_text(cell)
    return text.removesuffix(" 00:00:00") if isinstance(cell, dt.datetime) else text
