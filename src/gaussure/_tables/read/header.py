"""Finds the header among the first rows of a table, and tidies the rows below it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gaussure._core.errors import GaussureError
from gaussure._core.names import fold
from gaussure._tables.read import annotations, limits
from gaussure._tables.read.text import blank, is_text, tidy_words

SAMPLE = 200  # The header is among this many rows that are not blank.

_NUMBERS = re.compile(r"[-+\d.,;|\s]*(?:(?<=[\d.])[eE][-+]?\d[-+\d.,;|\s]*+)*+")


def extent(cells: Sequence[str]) -> int:
    """How many cells there are, up to the last that is not blank."""
    return next((i + 1 for i in reversed(range(len(cells))) if cells[i].strip()), 0)


def may_be_header(cells: Sequence[str], known: Collection[str]) -> bool:
    """A header is not all numbers, unless they are `known` to be names."""
    return has_all(cells, known) or not all(map(_NUMBERS.fullmatch, cells))


def find(rows: Sequence[Sequence[str]], known: Collection[str], where: str) -> int:
    """Which of these rows, none of them blank, is the header."""
    if not rows:
        raise GaussureError(f"{where} is empty, or is not a table.")
    # A title stops short of the table's last column; the header is the first row to reach it.
    extents = [*map(extent, rows)]
    counts = Counter(extents)
    width = max(counts, key=lambda extent: (counts[extent], extent))
    wide = [i for i, extent in enumerate(extents) if extent >= width]
    while wide[1:] and rows[wide[0]][0].startswith("# ") and not _numbers_in(rows[wide[1]]):
        del wide[0]  # A comment, since names follow it. Above numbers it is NumPy's header.
    matching = [i for i, e in enumerate(extents) if e >= width - 1 and has_all(rows[i], known)]
    place, *later = matching or wide
    # A title may be as wide, and even hold a known name; but the header holds more names.
    values = annotations.value_columns(rows[place + 1 :])
    for i in later[:10]:
        gain = annotations.count_names(rows[i]) - annotations.count_names(rows[place])
        words = values and all(rows[i][j:] and annotations.is_word(rows[i][j]) for j in values)
        tied = gain == 0 and i == place + 1 and (words or extents[i] > extents[place])
        if (gain > 0 and (matching or words)) or (tied and matching):
            place = i
    # Where the last column has no name, the first row to reach it is already data.
    short = place and extents[place - 1] == width - 1 > 1 and not _numbers_in(rows[place - 1])
    if short and 2 * _numbers_in(rows[place]) >= width and not matching:
        place -= 1
    limits.check_columns(len(rows[place]), where)
    if not may_be_header(rows[place], known):
        raise GaussureError(
            f"{where} has no header that names its columns; add one as its first row."
        )
    return place


def units_below(rows: Sequence[Sequence[str]]) -> int:
    """How many of the first rows below the header hold units."""
    return next(
        i
        for i in range(4)
        if i == 3 or not (rows[i:] and annotations.is_units(rows[i], rows[i + 1 :]))
    )


def named(columns: Sequence[pa.ChunkedArray], header: Sequence[str], last: bool = True) -> pa.Table:
    """The table without the blank rows at its end, or the blank columns that have no name.

    A blank row above the last is how programs write one whose values are all missing. So is one
    at the end of a piece that is not the `last`.
    """
    pairs = [(tidy_words(name), cells) for name, cells in zip(header, columns, strict=True)]
    pairs = [(name, cells) for name, cells in pairs if name or not pc.all(blank(cells)).as_py()]
    table = pa.table([cells for _, cells in pairs], [name for name, _ in pairs])
    if len(header) == 1 and pairs and is_text(pairs[0][1].type):
        # In a single column, "" is how programs write a missing value.
        return table.filter(pc.invert(pc.utf8_is_space(table.column(0))))
    if not last:
        return table
    if not pairs or not len(table) or not blank_rows(table[-1:])[0]:
        return table
    filled = np.flatnonzero(~blank_rows(table))
    return table[: filled[-1] + 1 if len(filled) else 0]


def blank_rows(table: pa.Table) -> NDArray[np.bool_]:
    rows = np.ones(len(table), bool)
    for cells in table.columns:
        if rows.any():
            rows &= blank(cells).to_numpy()
    return rows


def _numbers_in(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip() and _NUMBERS.fullmatch(cell)) for cell in cells)


def has_all(cells: Sequence[str], known: Collection[str]) -> bool:
    """Whether some names are known, and this row holds them all."""
    return 0 < len(known) <= len(cells) and {*map(fold, cells)}.issuperset(map(fold, known))
