"""Files of any size, as a random sample that every process shares and pieces that they divide.

Each row draws a number from its place in the files, and the sample is the rows whose number is low.
So it is the same however many processes read, and does not care how the files are sorted.
"""

import contextlib
import itertools
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussure._core.data import Array
from gaussure._core.errors import GaussureError
from gaussure._core.processes import ProcessGroup
from gaussure._tables.read import files, totals
from gaussure._tables.read.files import Sheet
from gaussure._tables.read.formats import read_pieces
from gaussure._tables.read.origin import Origin, Part, Reading
from gaussure._tables.read.text import by_count, is_text

WHOLE_ROWS, WHOLE_CELLS = 500_000, 2**26  # Up to these a table is read into memory.
SAMPLE_ROWS, SAMPLE_CELLS, LEAST_SAMPLE = 100_000, 2**23, 16_384
WIDEST_ROWS, WIDEST_CELLS = 2_000_000, 2**24
_HINTS = 24  # pieces, and rows of each
_LEVEL_ROWS = 10  # The sample has this many rows of each level, if the files do.

Piece = tuple[Array, pa.Table, Part]  # with each row's number


class Source:
    """`sheet` is the whole table, or if that `streams` the sample, which is a `share` of it."""

    def __init__(
        self,
        paths: Sequence[Path],
        reading: Reading,
        known: Sequence[str],
        processes: ProcessGroup = ProcessGroup(),
    ) -> None:
        self._paths, self._reading, self._known = paths, files.checked(reading), known
        self.processes = processes
        self._columns = self._wanted = 0
        self._versions = [*map(_version, paths)]
        self._chosen = np.zeros(0, int)  # rows that must be drawn, as file << 40 | place
        # A pipe can be read only once, and only a whole file shows all of its totals.
        drops = self._reading.totals == "drop"
        self.streams = not drops and all(map(os.path.isfile, paths)) and self._is_large()
        if self.streams:
            self._draw_sample(self._reading.totals is None)
        else:
            self.sheet = files.load(paths, reading, known)
            self.rows, self.share = self.sheet.rows, 1.0

    def whole(self) -> Sheet:
        if not self.streams:
            return self.sheet
        with self._unchanged(*range(len(self._paths))):
            return files.load(self._paths, self._reading, self._known)

    def draw_levels(self, names: Sequence[str]) -> None:
        """Adds to the sample some rows of each level that is rare in these columns."""

        def levels(sheet: Sheet) -> pa.ChunkedArray:
            table = sheet.typed(dict.fromkeys(names, "category"))
            columns = (pc.binary_join_element_wise(name, table[name], "\0") for name in names)
            return pa.chunked_array([chunk for cells in columns for chunk in cells.chunks])

        counts = by_count(levels(self.sheet))
        most = min(_LEVEL_ROWS, self._wanted // (4 * len(counts) + 1) + 1)
        common = counts["values"].filter(pc.greater_equal(counts["counts"], most))
        rare: list[pa.Table] = []
        for numbers, table, part in self._own():
            cells = levels(Sheet((table,), Origin((part,), self._reading)))
            each = (np.tile(a, len(names)) for a in (numbers, part.file << 40 | part.places))
            rows = pa.table([cells, *each], ["level", "number", "row"])
            rare.append(rows.filter(pc.and_not(cells.is_valid(), pc.is_in(cells, common))))
            if sum(map(len, rare[1:])) > len(rare[0]) + self._wanted:
                rare = [_lowest(rare, most)]
        chosen = _lowest([*itertools.chain(*self.processes.gathered(rare))], most)
        if (chosen["number"].to_numpy() >= self.share).any():
            self._chosen = chosen["row"].to_numpy()
            self._draw_sample()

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
        for i in range(self.processes.rank, len(self._paths), self.processes.size):
            with self._unchanged(i), open(self._paths[i], "rb") as file:
                sums += map(zlib.crc32, iter(lambda: file.read(2**22), b""))
        return zlib.crc32(repr(self.processes.gathered(sums)).encode())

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

    @contextlib.contextmanager
    def _unchanged(self, *indices: int) -> Iterator[None]:
        """A change is the true cause of whatever else went wrong meanwhile."""
        try:
            yield
        finally:
            for i in indices:
                if _version(self._paths[i]) != self._versions[i]:
                    raise GaussureError(
                        f"{self._paths[i]} changed while it was being read; run again on a copy "
                        "that nothing writes to."
                    ) from None

    def _pieces(self, index: int) -> Iterator[tuple[pa.Table, Part]]:
        pieces = read_pieces(self._paths[index], self._reading, self._known)
        while True:
            with self._unchanged(index):
                piece = next(pieces, None)
            if piece is None:
                return
            yield piece

    def _own(self, screens: bool = False) -> Iterator[Piece]:
        """Whole files if they share out evenly; otherwise every process takes turns in each."""
        sizes, processes = np.array([version[0] for version in self._versions]), self.processes
        owners, loads = np.zeros(len(sizes), int), np.zeros(processes.size)
        for i in np.argsort(-sizes, kind="stable"):
            owners[i] = loads.argmin()
            loads[owners[i]] += sizes[i]
        by_file, turns = loads.max() <= 1.25 * loads.mean(), itertools.count()
        for i in range(len(sizes)):
            if by_file and owners[i] != processes.rank:
                continue
            pieces = totals.watched(self._pieces(i), self._reading) if screens else self._pieces(i)
            for j, (table, part) in enumerate(pieces):
                if by_file or next(turns) % processes.size == processes.rank:
                    numbers = np.random.default_rng([0x6A55, i, j]).random(table.num_rows)
                    numbers[np.isin(i << 40 | part.places, self._chosen)] = 0
                    numbers[0] *= j > 0 and not part.notes  # The sample shows every file and note.
                    yield numbers, table, part._replace(file=i)

    def _draw_sample(self, screens: bool = False) -> None:
        kept: list[Piece] = []
        rows = self.pieces = 0
        for piece in self._own(screens):
            rows, self.pieces = rows + len(piece[0]), self.pieces + 1
            kept.append(_within(piece, 0, self._wanted / rows))
            if sum(len(own[0]) for own in kept) > 2 * self._wanted:
                kept = [_within(own, 0, self._wanted / rows) for own in kept]
        counts: Any = np.array(self.processes.gathered((rows, self.pieces)))
        self.rows, self.pieces = int(counts[:, 0].sum()), int(counts[:, 1].max())
        self.share = self._wanted / self.rows
        kept = [own for piece in kept if len((own := _within(piece, 0, self.share))[0])]
        everyone = sorted(
            itertools.chain(*self.processes.gathered(kept)),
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


def _version(path: Path) -> tuple[int, ...]:
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()


def _lowest(tables: list[pa.Table], count: int) -> pa.Table:
    """Of each level, the rows with the lowest numbers."""
    rows = pa.concat_tables(tables).sort_by([("level", "ascending"), ("number", "ascending")])
    repeats = pc.equal(rows["level"][count:], rows["level"][: max(len(rows) - count, 0)])
    return pa.concat_tables([rows[:count], rows[count:].filter(pc.invert(repeats))])


def _within(piece: Piece, low: float, high: float) -> Piece:
    numbers, table, part = piece
    rows = np.flatnonzero((low <= numbers) & (numbers < high))
    return numbers[rows], table.take(rows), part._replace(rows=len(rows), places=part.places[rows])
