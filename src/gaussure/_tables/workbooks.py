"""Reads one sheet of an Excel workbook."""

import datetime as dt
import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa

from gaussure._cells import fold
from gaussure._errors import GaussureError, brief
from gaussure._tables import header, limits
from gaussure._tables.origin import Reading

_TYPES = {
    bool: pa.bool_(),
    dt.datetime: pa.timestamp("us"),
    dt.time: pa.time64("us"),
    dt.timedelta: pa.duration("us"),
}
_LAST_ROW = 2**20
_FORMULA = re.compile(rb"<(\w+:)?f[\s/>]")

Row = tuple[Any, ...]


def read_workbook(
    stream: BinaryIO, where: str, reading: Reading, known: Collection[str]
) -> pa.Table:
    """The rows below the header. A formula gives its saved value."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles and macros.
            sheet = _choose(_open(stream, values=True), reading.sheet, known, where)
            rows = _values(sheet, where)
            _refuse_uncomputed(stream, sheet, where)
    except (GaussureError, MemoryError):
        raise
    except Exception:  # openpyxl has no error of its own for damage, and lets any kind through.
        raise GaussureError(f"{where} is a damaged workbook; open it and save it again.") from None
    filled = [i for i, row in enumerate(rows) if row]
    place = header.find(_top(rows[i] for i in filled), known, where)
    columns = list(itertools.zip_longest(*rows[filled[place] :]))
    names = [_text(cells[0], ".") for cells in columns]
    mark = reading.decimal or "."
    return header.named([_column(cells[1:], mark) for cells in columns], names)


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
    """Ranks a sheet as the one that is meant, above an empty one or a column of notes."""
    rows = _top(filter(_is_filled, _rows(sheet)))
    return (
        bool(rows),
        sheet.sheet_state == "visible",
        any(header.has_all(row, known) for row in rows),
        any(header.extent(row) > 1 for row in rows),
    )


def _top(rows: Iterable[Row]) -> list[list[str]]:
    return [[_text(cell, ".") for cell in row] for row in itertools.islice(rows, header.SAMPLE)]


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
        if len(rows) * width > limits.SHEET_CELLS:
            raise GaussureError(
                f"{where} has over {limits.SHEET_CELLS:,} cells in a sheet; save it as CSV."
            )
    return rows


def _refuse_uncomputed(stream: BinaryIO, sheet: Any, where: str) -> None:
    """A formula that a script wrote has no value until a spreadsheet saves it."""
    archive = zipfile.ZipFile(stream)
    parts = (archive.read(name) for name in archive.namelist() if "worksheets/" in name)
    if not any(map(_FORMULA.search, parts)):  # Spares two slow passes over most workbooks.
        return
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


def _column(cells: Sequence[Any], mark: str) -> pa.ChunkedArray:
    """Cells of one type keep it. A mixture becomes text, to be read as a CSV file's would be."""
    types = {*map(type, cells)} - {type(None)}
    if types <= {int, float} and all(abs(cell) <= 2**53 for cell in cells if type(cell) is int):
        return pa.chunked_array([cells], pa.int64() if types == {int} else pa.float64())
    if len(types) == 1 and (kind := _TYPES.get(types.pop())):
        return pa.chunked_array([cells], kind)
    return pa.chunked_array([[_text(cell, mark) for cell in cells]], pa.string())


def _text(cell: Any, mark: str) -> str:
    if isinstance(cell, float):  # A fourth decimal shows that the mark is not for thousands.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(cell)).replace(".", mark)
    return "" if cell is None else str(cell).removesuffix(" 00:00:00")
