"""One or several files as a single table, with columns matched by name."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussure._core.data import Mask
from gaussure._core.errors import GaussureError, brief, counted, one_of
from gaussure._core.names import find_columns, fold
from gaussure._tables.read import dates, layout, storage, totals
from gaussure._tables.read.date_parts import find_other_parts
from gaussure._tables.read.formats import name_of_path, read_pieces
from gaussure._tables.read.kinds import Kinds, parse_columns
from gaussure._tables.read.origin import Notation, Origin, Piece, Reading
from gaussure._tables.read.text import as_text, check_spellable

_UNNAMED = re.compile(r"|__index_level_\d+__|Unnamed: \d+")
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}
_SEPARATOR = re.compile(r"[\x01-\t -!#-~]")  # ASCII, and neither a line end nor a quote
_DEFAULTS = Reading()


class NoRowsError(GaussureError):
    """The files have a header and nothing below it."""


class Sheet(NamedTuple):
    """Pieces of files as one table, with their cells as they were saved."""

    pieces: Sequence[Piece]
    reading: Reading
    hints: Sequence[Piece] = ()  # other rows of the same files, which show how to read these

    @property
    def origin(self) -> Origin:
        return Origin(tuple(piece.part for piece in self.pieces), self.reading)

    @property
    def names(self) -> list[str]:
        """The first file's columns, less those with no name, such as a saved row index."""
        return _names_of(self.pieces[0].table)

    @property
    def rows(self) -> int:
        return sum(piece.part.rows for piece in self.pieces)

    @property
    def where(self) -> str:
        """The files, in words."""
        first, *others = dict.fromkeys(piece.part.name for piece in self.pieces)
        return f"{first} (with {len(others):,} more)" if others else first

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what the files hold that is not in the table."""
        notes = []
        unnamed = self.pieces[0].table.num_columns - len(self.names)
        if unnamed:
            notes.append(f"Left out {counted(unnamed, 'unnamed column')} of {self.where}.")
        seen = set(map(fold, self.names))
        for table, part in self.pieces:
            extra = [name for name in _names_of(table) if fold(name) not in seen]
            if extra:
                notes.append(f"Left out {brief(extra)} of {part.name}, which the first file lacks.")
                seen.update(map(fold, extra))
        return (*notes, *self.origin.notes)

    @property
    def blank_rows(self) -> Mask:
        """Whether each row has no cell at all."""
        return np.concatenate([layout.blank_rows(piece.table) for piece in self.pieces])

    def find(self, name: str) -> str:
        """Returns the first file's spelling of a name in any letter case."""
        return _find_names([name], self.pieces[0])[0]

    def column(self, name: str) -> pa.ChunkedArray:
        """Returns one column's cells as they were saved."""
        return self._columns([name])[0]

    def erase_cells(self, name: str, rows: Mask) -> "Sheet":
        """Returns the sheet with no cell in these rows of one column."""
        pieces = []
        start = 0
        for piece in self.pieces:
            table = piece.table
            (spelling,) = _find_names([name], piece)
            cells = pc.if_else(pa.array(rows[start : start + len(table)]), None, table[spelling])
            table = table.set_column(table.column_names.index(spelling), spelling, cells)
            pieces.append(piece._replace(table=table))
            start += len(table)
        return self._replace(pieces=pieces)

    def type_columns(self, kinds: Kinds) -> pa.Table:
        """Returns these columns of all the files, each as its kind. Names match in any case."""
        table, _ = self.parse_columns(kinds, {})
        return table

    def parse_columns(
        self, kinds: Kinds, fitted: Mapping[str, Notation]
    ) -> tuple[pa.Table, tuple[Notation, ...]]:
        """Returns the typed table and its notations, given those that a model was `fitted` with."""
        names = [name for name, kind in kinds.items() if kind != "ignore"]
        for name in fitted.keys() & names:
            names += find_other_parts(fitted[name].parts, self.names)
        with_hints = Sheet([*self.pieces, *self.hints], self.reading)
        saved = pa.table(with_hints._columns(names), names)
        table, notations = parse_columns(saved, kinds, with_hints.origin._replace(notations=fitted))
        return table[: self.rows], notations

    def _columns(self, names: Sequence[str]) -> list[pa.ChunkedArray]:
        selections = [_select(names, piece) for piece in self.pieces]
        mark = self.reading.decimal or "."
        return [
            _join_pieces(name, [columns[j] for columns in selections], mark)
            for j, name in enumerate(names)
        ]


def load(paths: Sequence[Path], reading: Reading = _DEFAULTS, known: Sequence[str] = ()) -> Sheet:
    """Returns the whole files; - is standard input. `known` names help to find the header."""
    reading = check_reading(reading)
    pieces = [piece for path in paths for piece in read_pieces(path, reading, known, whole=True)]
    if not pieces:
        raise NoRowsError(f"{name_of_path(paths[0])} has a header and no rows.")
    return Sheet([totals.screen_file(piece, reading) for piece in pieces], reading)


def check_reading(reading: Reading) -> Reading:
    """Returns the flags in their normal form, and refuses any that means nothing."""
    if reading.decimal not in (None, ".", ","):
        raise GaussureError(f"--decimal must be . or , and not {brief(reading.decimal)}.")
    separator = reading.separator and _SEPARATOR_NAMES.get(reading.separator, reading.separator)
    if separator is not None and not _SEPARATOR.fullmatch(separator):
        raise GaussureError(
            f"--separator must be one ASCII character, tab or space, not {brief(separator)}."
        )
    return reading._replace(
        separator=separator,
        date_order=reading.date_order and one_of("--date-order", reading.date_order, dates.ORDERS),
        missing=_read_codes(reading.missing),
        not_missing=_read_codes(reading.not_missing),
        totals=reading.totals and one_of("--totals", reading.totals, ("drop", "keep")),
        percent=reading.percent and one_of("--percent", reading.percent, ("points", "fraction")),
    )


def _read_codes(given: Iterable[object] | None) -> tuple[str, ...]:
    """Returns codes as text. In Python they may be numbers, and a single one needs no list."""
    if given is None:
        return ()
    codes = (str(given),) if np.isscalar(given) else tuple(map(str, given))
    for code in codes:
        check_spellable("The code", code)
    return codes


def _names_of(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if not _UNNAMED.fullmatch(name)]


def _find_names(names: Sequence[str], piece: Piece) -> list[str]:
    try:
        return find_columns(names, piece.table.column_names)
    except GaussureError as error:
        raise GaussureError(f"{piece.part.name}: {error}") from None


def _select(names: Sequence[str], piece: Piece) -> list[pa.ChunkedArray]:
    """Returns the piece's column of each name, of which it must have exactly one."""
    spellings = _find_names(names, piece)
    schema = piece.table.schema
    for name in spellings:
        count = len(schema.get_all_field_indices(name))
        if count > 1:
            raise GaussureError(
                f"{piece.part.name} has {count} columns named {brief(name)}; rename them."
            )
    return piece.table.select(spellings).columns


def _join_pieces(name: str, pieces: Sequence[pa.ChunkedArray], mark: str) -> pa.ChunkedArray:
    """Returns one column from its pieces. If their types differ, they all become text."""
    # The type of a piece with no value means nothing.
    types = {piece.type for piece in pieces if piece.null_count < len(piece)} or {pieces[0].type}
    chunks: list[pa.Array] = []
    if len(types) == 1:
        (shared_type,) = types
        for piece in pieces:
            is_same = piece.type == shared_type
            chunks += piece.chunks if is_same else [pa.nulls(len(piece), shared_type)]
        return pa.chunked_array(chunks, shared_type)

    has_only_values = all(map(pa.types.is_primitive, types))
    for piece in map(storage.decode, pieces):
        is_zero_or_one = pa.types.is_boolean(piece.type) and has_only_values
        chunks += _spell(name, piece.cast(pa.int8()) if is_zero_or_one else piece, mark).chunks
    text = pa.chunked_array(chunks, pa.string())
    return text.dictionary_encode() if any(map(pa.types.is_dictionary, types)) else text


def _spell(name: str, cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Returns typed cells as a text file with this decimal mark would hold them."""
    try:
        text = as_text(cells)
    except pa.ArrowException:
        raise GaussureError(
            f"Column {brief(name)} has another type in each file; leave it out."
        ) from None
    if not (pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type)):
        return text
    # A fourth decimal shows that the mark is not for thousands.
    text = pc.replace_substring_regex(text, r"(\.\d{3})$", r"\10")
    return pc.replace_substring(text, ".", mark)
