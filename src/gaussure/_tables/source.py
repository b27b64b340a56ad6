"""Files of any size, as a random sample that every process shares and pieces that they divide.

Each row draws a number from its place in the files, and the sample is the rows whose number is low.
So it is the same however many processes read, and does not care how the files are sorted.
"""

import itertools
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gaussure._distributions.base import Array
from gaussure._tables import files
from gaussure._tables.files import Sheet
from gaussure._tables.formats import read_pieces
from gaussure._tables.origin import Origin, Part, Reading
from gaussure._tables.text import is_text
from gaussure._team import Team

WHOLE_ROWS, WHOLE_CELLS = 500_000, 2**26  # Up to these a table is read into memory.
SAMPLE_ROWS, SAMPLE_CELLS, LEAST_SAMPLE = 100_000, 2**23, 16_384
WIDEST_ROWS, WIDEST_CELLS = 2_000_000, 2**24
_HINTS = 24  # pieces, and rows of each

Piece = tuple[Array, pa.Table, Part]  # with each row's number


class Source:
    """`sheet` is the whole table, or if that `streams` the sample, which is a `share` of it."""

    def __init__(
        self, paths: Sequence[Path], reading: Reading, known: Sequence[str], team: Team = Team()
    ) -> None:
        self._paths, self._reading, self._known = paths, files.checked(reading), known
        self.team = team
        self._columns = self._wanted = 0
        # A pipe can be read only once.
        self.streams = all(map(os.path.isfile, paths)) and self._is_large()
        if self.streams:
            self._draw_sample()
        else:
            self.sheet = files.load(paths, reading, known)
            self.rows, self.share = self.sheet.rows, 1.0

    def whole(self) -> Sheet:
        return files.load(self._paths, self._reading, self._known) if self.streams else self.sheet

    def widen(self) -> None:
        """Draws the largest sample that the memory allows, for a model that needs close rows."""
        most = min(WIDEST_ROWS, WIDEST_CELLS // self._columns)
        if most > self._wanted:
            self._wanted = most
            self._draw_sample()

    def sheets(self) -> Iterator[Sheet]:
        """This process's rows in order, in parts that fit in memory."""
        return (
            (self._sheet(*piece[1:]) for piece in self._own())
            if self.streams
            else iter([self.sheet])
        )

    def between(self, low: float, high: float, skip: int = 0) -> Iterator[Sheet]:
        """From each of this process's pieces, the rows whose number is in this range."""
        for piece in itertools.islice(self._own(), skip, None):
            yield self._sheet(*_within(piece, low, high)[1:])

    def checksum(self) -> int:
        sums: list[int] = []
        for path in self._paths[self.team.rank :: self.team.size]:
            with open(path, "rb") as file:
                sums += map(zlib.crc32, iter(lambda: file.read(2**22), b""))
        return zlib.crc32(repr(self.team.gathered(sums)).encode())

    def _is_large(self) -> bool:
        workbooks = all(path.suffix.lower() == ".xlsx" for path in self._paths)
        if workbooks or sum(map(os.path.getsize, self._paths)) < WHOLE_ROWS:
            return False
        rows = 0
        for path in self._paths:
            for table, _ in read_pieces(path, self._reading, self._known):
                rows += table.num_rows
                wide = rows > 4 * LEAST_SAMPLE and rows * table.num_columns > WHOLE_CELLS
                if rows > WHOLE_ROWS or wide:
                    self._columns = width = table.num_columns
                    self._wanted = max(min(SAMPLE_ROWS, SAMPLE_CELLS // width), LEAST_SAMPLE)
                    return True
        return False

    def _own(self) -> Iterator[Piece]:
        """Whole files if they share out evenly; otherwise every process takes turns in each."""
        sizes, team = np.array([os.path.getsize(path) for path in self._paths]), self.team
        owners, loads = np.zeros(len(sizes), int), np.zeros(team.size)
        for i in np.argsort(-sizes, kind="stable"):
            owners[i] = loads.argmin()
            loads[owners[i]] += sizes[i]
        by_file, turns = loads.max() <= 1.25 * loads.mean(), itertools.count()
        for i, path in enumerate(self._paths):
            if by_file and owners[i] != team.rank:
                continue
            for j, (table, part) in enumerate(read_pieces(path, self._reading, self._known)):
                if by_file or next(turns) % team.size == team.rank:
                    numbers = np.random.default_rng([0x6A55, i, j]).random(table.num_rows)
                    yield numbers, table, part._replace(file=i)

    def _draw_sample(self) -> None:
        kept: list[Piece] = []
        rows = self.pieces = 0
        for piece in self._own():
            rows, self.pieces = rows + len(piece[0]), self.pieces + 1
            kept.append(_within(piece, 0, self._wanted / rows))
            if sum(len(own[0]) for own in kept) > 2 * self._wanted:
                kept = [_within(own, 0, self._wanted / rows) for own in kept]
        counts: Any = np.array(self.team.gathered((rows, self.pieces)))
        self.rows, self.pieces = int(counts[:, 0].sum()), int(counts[:, 1].max())
        self.share = self._wanted / self.rows
        kept = [own for piece in kept if len((own := _within(piece, 0, self.share))[0])]
        everyone = sorted(
            itertools.chain(*self.team.gathered(kept)),
            key=lambda own: (own[2].file, own[2].places[0]),
        )
        _, tables, parts = zip(*everyone, strict=True)
        self.sheet = Sheet(tables, Origin(parts, self._reading))
        # A piece of a sorted file may not show its own date order or decimal mark.
        spread = everyone[:: len(everyone) // _HINTS + 1]
        hints = [_within(own, 0, np.sort(own[0])[:_HINTS][-1] + 1e-15) for own in spread]
        _, tables, parts = zip(*hints, strict=True)
        self._hints = Sheet(tables, Origin(parts, self._reading))

    def _sheet(self, table: pa.Table, part: Part) -> Sheet:
        texts = any(map(is_text, table.schema.types))
        return Sheet((table,), Origin((part,), self._reading), self._hints if texts else None)


def _within(piece: Piece, low: float, high: float) -> Piece:
    numbers, table, part = piece
    rows = np.flatnonzero((low <= numbers) & (numbers < high))
    return numbers[rows], table.take(rows), part._replace(rows=len(rows), places=part.places[rows])
