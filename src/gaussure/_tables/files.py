"""One or several files as a single table, with columns matched by name."""

import contextlib
import glob
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gaussure._cells import find_columns
from gaussure._errors import GaussureError, brief, one_of
from gaussure._tables import dates
from gaussure._tables.formats import read_file
from gaussure._tables.kinds import typed
from gaussure._tables.origin import Origin, Reading
from gaussure._tables.text import as_text, is_text

_INDEX = re.compile(r"|__index_level_\d+__|Unnamed: \d+")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}
_DEFAULTS = Reading()


class Sheet(NamedTuple):
    """The files' tables, with their cells as they were saved."""

    tables: tuple[pa.Table, ...]
    origin: Origin
    hints: "Sheet | None" = None  # other rows of the same files, which show how to read these

    @property
    def names(self) -> list[str]:
        """The first file's columns, less those with no name, such as a saved row index."""
        return [name for name in self.tables[0].column_names if not _INDEX.fullmatch(name)]

    @property
    def unnamed(self) -> int:
        return self.tables[0].num_columns - len(self.names)

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.origin.parts)

    @property
    def where(self) -> str:
        first, *others = dict.fromkeys(part.name for part in self.origin.parts)
        return f"{first} (with {len(others):,} more)" if others else first

    def find(self, name: str) -> str:
        """The first file's spelling of a name in any letter case."""
        return _find([name], self.tables[0], self.origin.parts[0].name)[0]

    def column(self, name: str) -> pa.ChunkedArray:
        return self._columns([name])[0]

    def typed(self, kinds: Mapping[str, str | None]) -> pa.Table:
        """What `kinds.typed` makes of the files together. Names match in any letter case."""
        names = [name for name, kind in kinds.items() if kind != "ignore"]
        if not names:
            return self.tables[0].select([])
        for table, part in zip(self.tables, self.origin.parts, strict=True):
            if _ends_in_totals(table, self.origin._replace(parts=(part,))):
                raise GaussureError(f"The last row of {part.name} is a total, not data; remove it.")
        if self.hints is None:
            saved = pa.table(self._columns(names), names)
            return typed(saved, {name: kinds[name] for name in names}, self.origin)
        parts = self.origin.parts + self.hints.origin.parts
        both = Sheet(self.tables + self.hints.tables, self.origin._replace(parts=parts))
        return both.typed(kinds).slice(0, self.rows)

    def _columns(self, names: Sequence[str]) -> list[pa.ChunkedArray]:
        pairs = zip(self.tables, self.origin.parts, strict=True)
        by_file = [_select(names, table, part.name) for table, part in pairs]
        return [
            _joined(name, pieces, self.origin.reading.decimal or ".")
            for name, *pieces in zip(names, *by_file, strict=True)
        ]


def load(paths: Sequence[Path], reading: Reading = _DEFAULTS, known: Sequence[str] = ()) -> Sheet:
    """Reads the files whole; - is standard input. `known` names help to find the header."""
    reading = checked(reading)
    tables, parts = zip(*(read_file(path, reading, known) for path in paths), strict=True)
    return Sheet(tables, Origin(parts, reading))


def expanded(given: Any) -> list[Path]:
    """Paths and patterns as paths, in an order that is the same on every machine."""
    paths: list[Path] = []
    for name in map(str, [given] if isinstance(given, str | os.PathLike) else given):
        patterned = not os.path.exists(name) and re.search(r"[*?[]", name)
        if not (found := sorted(glob.glob(name, recursive=True)) if patterned else [name]):
            raise GaussureError(f"No file matches {brief(name)}.")
        paths += map(Path, found)
    if not paths:
        raise GaussureError("There are no files to read; give a path or a pattern.")
    return paths


def checked(reading: Reading) -> Reading:
    if reading.decimal not in (None, ".", ","):
        raise GaussureError(f"--decimal must be . or , and not {brief(reading.decimal)}.")
    separator = reading.separator and _SEPARATOR_NAMES.get(reading.separator, reading.separator)
    if separator is not None and not re.fullmatch(r"[\x01-\t -!#-~]", separator):
        raise GaussureError(
            f"--separator must be one ASCII character, tab or space, not {brief(separator)}."
        )
    order = reading.date_order and one_of("--date-order", reading.date_order, dates.ORDERS)
    return reading._replace(separator=separator, date_order=order)


def _find(names: Sequence[str], table: pa.Table, where: str) -> list[str]:
    try:
        return find_columns(names, table.column_names)
    except GaussureError as error:
        raise GaussureError(f"{where}: {error}") from None


def _select(names: Sequence[str], table: pa.Table, where: str) -> list[pa.ChunkedArray]:
    columns, schema = [], table.schema
    for name in _find(names, table, where):
        place, *more = schema.get_all_field_indices(name)
        if more:
            raise GaussureError(
                f"{where} has {len(more) + 1} columns named {brief(name)}; rename them."
            )
        columns.append(table.column(place))
    return columns


def _joined(name: str, pieces: Sequence[pa.ChunkedArray], mark: str) -> pa.ChunkedArray:
    """The files' parts of one column. Types that differ meet as text."""
    if len({piece.type for piece in pieces}) > 1:
        try:
            pieces = [
                pc.replace_substring(as_text(piece), ".", mark)
                if pa.types.is_floating(piece.type) or pa.types.is_decimal(piece.type)
                else as_text(piece)
                for piece in pieces
            ]
        except pa.ArrowException:
            raise GaussureError(
                f"Column {brief(name)} has another type in each file; leave it out."
            ) from None
    return pa.chunked_array([chunk for piece in pieces for chunk in piece.chunks], pieces[0].type)


def _ends_in_totals(table: pa.Table, origin: Origin) -> bool:
    """Whether the last row says that it is a total, and some column adds up to it."""
    labels = (column[-1].as_py() for column in table.columns if is_text(column.type))
    if table.num_rows < 3 or not any(_TOTAL.fullmatch(str(cell).strip()) for cell in labels):
        return False
    for cells in table.columns:
        with contextlib.suppress(GaussureError):  # Not a column of numbers.
            values = typed(pa.table({"": cells}), {"": "number"}, origin).column(0)
            last, total = values[-1].as_py(), pc.sum(values[:-1], min_count=0).as_py()
            if last and math.isclose(last, total, rel_tol=1e-3):
                return True
    return False
