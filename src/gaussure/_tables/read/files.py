"""One or several files as a single table, with columns matched by name."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gaussure._core.errors import GaussureError, brief, counted, one_of
from gaussure._core.names import find_columns, fold
from gaussure._tables.read import dates, header, totals
from gaussure._tables.read.formats import read_pieces
from gaussure._tables.read.kinds import decoded, parsed
from gaussure._tables.read.origin import Notation, Origin, Reading
from gaussure._tables.read.text import as_text

_INDEX = re.compile(r"|__index_level_\d+__|Unnamed: \d+")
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
    def notes(self) -> tuple[str, ...]:
        """On what the files hold that is not in the table."""
        notes, names = [], {*map(fold, self.names)}
        if unnamed := self.tables[0].num_columns - len(self.names):
            notes.append(f"Left out {counted(unnamed, 'unnamed column')} of {self.where}.")
        for table, part in zip(self.tables, self.origin.parts, strict=True):
            named = itertools.filterfalse(_INDEX.fullmatch, table.column_names)
            if more := [name for name in named if fold(name) not in names]:
                notes.append(f"Left out {brief(more)} of {part.name}, which the first file lacks.")
                names.update(map(fold, more))
        return (*notes, *self.origin.notes)

    @property
    def blank(self) -> NDArray[np.bool_]:
        """Whether each row has no cell at all."""
        return np.concatenate([header.blank_rows(table) for table in self.tables])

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
        return self.parsed(kinds)[0]

    def parsed(self, kinds: Mapping[str, str | None]) -> tuple[pa.Table, tuple[Notation, ...]]:
        names = [name for name, kind in kinds.items() if kind != "ignore"]
        if not names:
            return self.tables[0].select([]), ()
        if self.hints is None:
            saved = pa.table(self._columns(names), names)
            return parsed(saved, {name: kinds[name] for name in names}, self.origin)
        parts = self.origin.parts + self.hints.origin.parts
        both = Sheet(self.tables + self.hints.tables, self.origin._replace(parts=parts))
        table, notations = both.parsed(kinds)
        return table.slice(0, self.rows), notations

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
    pieces = [piece for path in paths for piece in read_pieces(path, reading, known, whole=True)]
    if not pieces:
        where = "standard input" if str(paths[0]) == "-" else paths[0]
        raise GaussureError(f"{where} has a header and no rows.")
    tables, parts = zip(*(totals.screened(piece, reading) for piece in pieces), strict=True)
    return Sheet(tables, Origin(parts, reading))


def checked(reading: Reading) -> Reading:
    if reading.decimal not in (None, ".", ","):
        raise GaussureError(f"--decimal must be . or , and not {brief(reading.decimal)}.")
    separator = reading.separator and _SEPARATOR_NAMES.get(reading.separator, reading.separator)
    if separator is not None and not re.fullmatch(r"[\x01-\t -!#-~]", separator):
        raise GaussureError(
            f"--separator must be one ASCII character, tab or space, not {brief(separator)}."
        )
    order = reading.date_order and one_of("--date-order", reading.date_order, dates.ORDERS)
    missing, not_missing = (
        tuple(map(str, [given] if np.isscalar(given) else () if given is None else given))
        for given in (reading.missing, reading.not_missing)
    )
    return reading._replace(
        separator=separator,
        date_order=order,
        missing=missing,
        not_missing=not_missing,
        totals=reading.totals and one_of("--totals", reading.totals, ("drop", "keep")),
        percent=reading.percent and one_of("--percent", reading.percent, ("points", "fraction")),
    )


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
    kinds = {piece.type for piece in pieces if piece.null_count < len(piece)} or {pieces[0].type}
    if len(kinds) == 1:  # A part with no value has any type by chance.
        (kind,) = kinds
        chunks = (p.chunks if p.type == kind else [pa.nulls(len(p), kind)] for p in pieces)
        return pa.chunked_array(itertools.chain(*chunks), kind)
    texts = []
    for piece in pieces:
        piece = decoded(piece)
        if pa.types.is_boolean(piece.type) and all(map(pa.types.is_primitive, kinds)):
            piece = piece.cast(pa.int8())
        try:
            text = as_text(piece)
        except pa.ArrowException:
            raise GaussureError(
                f"Column {brief(name)} has another type in each file; leave it out."
            ) from None
        if pa.types.is_floating(piece.type) or pa.types.is_decimal(piece.type):
            text = pc.replace_substring_regex(text, r"(\.\d{3})$", r"\10")  # not thousands
            text = pc.replace_substring(text, ".", mark)
        texts += text.chunks
    joined = pa.chunked_array(texts, pa.string())
    return joined.dictionary_encode() if any(map(pa.types.is_dictionary, kinds)) else joined
