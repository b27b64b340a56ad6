"""Where a table came from: how its text is to be read, and how a message points into it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussure._core.data import Array, Positions
from gaussure._core.errors import GaussureError, brief
from gaussure._core.values import Value
from gaussure._tables.read.text import find_first, is_text

_MOST_NOTES = 10

DateParts = tuple[tuple[str, str], ...]  # each unit of a date, such as "month", and its column


class Reading(NamedTuple):
    """The flags that settle what a file leaves open."""

    encoding: str = "utf-8"
    decimal: str | None = None
    separator: str | None = None
    date_order: str | None = None
    sheet: str | None = None
    missing: Sequence[str] = ()  # Each is CODE, or COL=CODE.
    not_missing: Sequence[str] = ()
    totals: str | None = None
    percent: str | None = None


class Notation(Value, tag="Notation"):
    """How a column was written for a fit, which settles what a later file leaves open."""

    name: str
    separator: str = ""  # of the file that showed the mark
    mark: str = ""  # the decimal mark, or "." for dates with points
    order: str = ""  # of a date's parts, or "serial"
    unit: str = ""
    limits: tuple[float, float] | None = None  # the least and the greatest number
    missing: tuple[str, ...] = ()
    words: tuple[str, str] | None = None  # for false and true
    first_year: int = 1969  # of the hundred in which a two-digit year lies
    verbatim: bool = False  # whether labels keep their spelling, so that 007 is not 7
    labels: tuple[str, ...] = ()  # A fit lists only those that look missing, such as NA.
    parts: DateParts = ()  # if it holds only the years of its dates

    def with_labels(self, labels: Iterable[str]) -> Self:
        """Returns a notation that also knows these labels, such as a model's levels."""
        return self._with(labels=(*self.labels, *labels))


class Part(NamedTuple):
    """Where some rows of one file came from."""

    name: str  # of the file
    positions: Positions  # of each row, among the file's data rows
    separator: str = ""  # Only delimited text has one.
    notes: tuple[str, ...] = ()  # on the lines that were skipped
    file: int = 0  # the file's position among the files
    draws: Array | None = None  # each row's random number, if the files are sampled
    untyped: bool = False  # whether every cell is text, as in CSV, whatever it stands for

    @property
    def rows(self) -> int:
        return len(self.positions)


class Piece(NamedTuple):
    """Some rows of one file, with their cells as they were saved."""

    table: pa.Table
    part: Part

    @classmethod
    def of(
        cls,
        table: pa.Table,
        name: str,
        notes: tuple[str, ...] = (),
        separator: str = "",
        untyped: bool = False,
    ) -> "Piece":
        """Returns a table as the first rows of the file of this name."""
        return cls(table, Part(name, np.arange(len(table)), separator, notes, untyped=untyped))

    def take(self, rows: Positions) -> "Piece":
        """Returns some of its rows."""
        draws = None if self.part.draws is None else self.part.draws[rows]
        part = self.part._replace(positions=self.part.positions[rows], draws=draws)
        return Piece(self.table.take(rows), part)


class Origin(NamedTuple):
    """The files whose rows make up a table, in order. A data frame has none."""

    parts: tuple[Part, ...] = ()
    reading: Reading = Reading()
    notations: Mapping[str, Notation] = {}  # by column, once there is a model

    @property
    def notes(self) -> list[str]:
        """The first few notes on lines that were skipped."""
        return [note for part in self.parts for note in part.notes][:_MOST_NOTES]

    @property
    def is_untyped(self) -> bool:
        """Whether some rows are from a text file, where 7 may be a number and NA a gap."""
        return any(part.untyped for part in self.parts)

    def place(self, row: int) -> str:
        """Returns in words where a user finds this row of the table."""
        for part in self.parts:
            if row < part.rows:
                return f"data row {int(part.positions[row]) + 1:,} of {part.name}"
            row -= part.rows
        return f"row {row} (counting from 0)"

    def retype(self, name: str, kind: str) -> str:
        """Returns the flag, or for a data frame the argument, that gives a column this kind."""
        if self.parts:
            return f"--type {brief(f'{name}={kind}')}"
        return f"column_types={{{brief(name)}: {kind!r}}}"


class RawColumn(NamedTuple):
    """Cells as they were saved, with what a message needs to point at one."""

    name: str
    cells: pa.ChunkedArray
    origin: Origin

    @property
    def is_fitted(self) -> bool:
        """Whether a fit has settled how the column is read."""
        return self.name in self.origin.notations

    @property
    def notation(self) -> Notation:
        """That of the fit, or else one that settles nothing."""
        return self.origin.notations.get(self.name) or Notation(self.name)

    @property
    def may_hold_codes(self) -> bool:
        """Whether it is text or from a file. A frame's own values are taken as they are."""
        return bool(self.origin.parts) or is_text(self.cells.type)

    def error(self, row: int, fault: str, cure: str) -> GaussureError:
        """Returns the error that quotes one cell, and says what is wrong and what to do."""
        cell = self.cells.slice(row, 1).cast(pa.large_string())[0].as_py()
        return GaussureError(
            f"Column {brief(self.name)} has {brief(cell)} in {self.origin.place(row)}, "
            f"which {fault}; {cure}."
        )

    def require(self, is_fine: pa.ChunkedArray, fault: str) -> None:
        """Refuses the first cell that is not fine. A null passes."""
        row = find_first(pc.invert(is_fine))
        if row is None:
            return
        cure = "fix or empty that cell"
        is_word = not any(map(str.isdigit, str(self.cells[row])))
        if is_word and self.origin.place(row).startswith("data row 1 "):
            cure = f"remove that row if it holds units, {cure}"
        as_labels = self.origin.retype(self.name, "category")
        raise self.error(row, fault, f"{cure}, or fit the column as labels with {as_labels}")

    def require_read(self, text: pa.ChunkedArray, values: pa.ChunkedArray, fault: str) -> None:
        """Refuses the first cell that has some text, from which no value was read."""
        self.require(pc.or_(values.is_valid(), text.is_null()), fault)
