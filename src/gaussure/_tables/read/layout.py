"""Finds a table among the lines that people add to it: titles, a row of units, and footnotes."""

import itertools
import re
import statistics
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gaussure._core.errors import GaussureError, brief
from gaussure._core.names import fold
from gaussure._tables.read.dates import MONTH
from gaussure._tables.read.text import NO_VALUE, blank, is_text, tidy_words
from gaussure._tables.read.units import SYMBOL

SAMPLE = 200  # The header is among this many rows that are not blank.
TAIL = 40  # Footnotes are among this many last lines.
_UNIT_ROWS = 3
_MOST_COLUMNS = 100_000

_NUMBERS = re.compile(r"[-+\d.,;|\s]*(?:(?<=[\d.])[eE][-+]?\d[-+\d.,;|\s]*+)*+")
_VALUE = re.compile(
    rf"[-+−(<>\s$€£¥]*([A-Z]{{3}} ?)?[.,]?\d|(?i:{MONTH}\W+\d|-?inf(inity)?$)"
    r"|[$€£¥]\s*-$|-\s*[$€£¥]$"
)
_UNIT = re.compile(
    rf"(in )?{SYMBOL}|[\[(]\D.*[\])]|\D*[$€£¥%°/²³]\D*|USD|EUR|GBP|CHF"
    r"|(?i:(year|day|hour|minute|second|unit|piece|tonne|met(re|er)|degree)s?|pcs|deg ?c|.*yy.*)"
)
_SCALED = re.compile(r"\(?1(/|[ ,.]?000 )[^\d\s]")  # as in 1/s and 1000 EUR
_DATED = re.compile(r"\s*\d+[-/. ]\w+[-/. ]\d")
_NOTE = re.compile(
    r"```|([*†‡©¹²³]+|# |\(?\d\) |\[\d\])\s*[^\W\d]{2}|\(\d+ rows?"
    r"|(?i:sources?|notes?|quelle|fuente|fonte|bron|notas?|hinweis)\s?:"
)

Rows = Sequence[Sequence[str]]


def top(
    rows: Rows, known: Collection[str], missing: Sequence[str], where: str
) -> tuple[int, int, tuple[str, ...]]:
    """The index of the header and of the first data row, and a note on any units between them.

    `rows` are the first that are not blank. `known` are names that the header should hold, and
    `missing` are the flags that give codes for a missing value.
    """
    header = _header(rows, known, where)
    start, codes = header + 1, {flag.rpartition("=")[2].strip() for flag in missing}
    rows = [["" if cell.strip() in codes else cell for cell in row] for row in rows]
    while start <= min(header + _UNIT_ROWS, len(rows) - 1) and _is_units(rows[start:]):
        start += 1
    return header, start, _skipped(rows[header + 1 : start], "the units", where)


def _header(rows: Rows, known: Collection[str], where: str) -> int:
    if not rows:
        raise GaussureError(f"{where} is empty, or is not a table.")
    # A title stops short of the table's last column; the header is the first row to reach it.
    extents = [*map(extent, rows)]
    width = usual(extents)
    wide = [i for i, extent in enumerate(extents) if extent >= width]
    while wide[1:] and rows[wide[0]][0].startswith("# ") and not _numbers_in(rows[wide[1]]):
        del wide[0]  # A comment, since names follow it. Above numbers it is NumPy's header.
    matching = [i for i, e in enumerate(extents) if e >= width - 1 and has_all(rows[i], known)]
    place, *later = matching or wide
    # A title may be as wide, and even hold a known name; but the header holds more names.
    values = _value_columns(rows[place + 1 :])
    for i in later[:10]:
        gain = _names_in(rows[i]) - _names_in(rows[place])
        words = values and all(rows[i][j:] and _is_word(rows[i][j]) for j in values)
        tied = gain == 0 and i == place + 1 and (words or extents[i] > extents[place])
        if (gain > 0 and (matching or words)) or (tied and matching):
            place = i
    # Where the last column has no name, the first row to reach it is already data.
    short = place and extents[place - 1] == width - 1 > 1 and not _numbers_in(rows[place - 1])
    if short and 2 * _numbers_in(rows[place]) >= width and not matching:
        place -= 1
    check_width(len(rows[place]), where)
    if not may_be_header(rows[place], known):
        raise GaussureError(
            f"{where} has no header that names its columns; add one as its first row."
        )
    return place


def _is_units(rows: Rows) -> bool:
    """Whether the first row has words in place of all its values, and none that the others have."""
    row, *below = rows
    words = {j: cell.strip() for j, cell in enumerate(row) if _is_word(cell)}
    if any(is_value(cell) and not _SCALED.match(cell) for cell in row):
        return False
    if any(word == other[j].strip() for other in below for j, word in words.items() if other[j:]):
        return False
    places = _value_columns(below)
    units = {word for j, word in words.items() if j in places}
    known = any(_UNIT.fullmatch(word[:200]) for word in units)
    return known or (len(units) > 1 and words.keys() <= places)


def footnotes(
    tail: Rows, header: Sequence[str], sample: Rows, where: str
) -> tuple[int, tuple[str, ...]]:
    """How many of the last rows, blank ones included, are footnotes; and a note on them."""
    start, places = len(tail), _value_columns(sample)
    margin = next((j for j, name in enumerate(header) if name.strip()), 0)
    for i, row in reversed([*enumerate(tail)]):
        if not (filled := [j for j, cell in enumerate(row) if cell.strip()]):
            continue
        first = row[filled[0]].strip()
        alone = len(filled) == 1 < len(header) and filled[0] <= margin
        ragged = len(row) != len(header)
        misplaced = ragged or (filled[0] in places and _is_word(first))
        values = [row[j] for j in places.intersection(filled) if is_value(row[j])]
        dated = first.endswith(":") and all(map(_DATED.match, values))  # as in Saved:,2024-01-05
        if _NOTE.match(first) and (alone or misplaced):
            start = i
        elif not _is_word(first) or not (dated or ((alone or ragged) and not values)):
            break
        else:  # It may be a row that lacks its values, so it must show two signs of a note.
            apart = i > 0 and not "".join(tail[i - 1]).strip()
            prose = len(first.split()) > 2 or ":" in first
            start = i if apart + misplaced + prose > 1 else start
    return len(tail) - start, _skipped(tail[start:], "the footnote", where)


def _skipped(rows: Rows, what: str, where: str) -> tuple[str, ...]:
    """A note on these rows, if there are any."""
    text = " ".join(cell.strip() for row in rows for cell in row if cell.strip())
    return (f"Skipped {what} {brief(text)} in {where}.",) if text else ()


def named(columns: Sequence[pa.ChunkedArray], header: Sequence[str], last: bool = True) -> pa.Table:
    """The table without the blank rows at its end, or the blank columns that have no name.

    A blank row above the last is how programs write one whose values are all missing. So is one
    at the end of a piece that is not the `last`.
    """
    names = [*map(tidy_words, header)]
    used = [j for j, name in enumerate(names) if name or not pc.all(blank(columns[j])).as_py()]
    table = pa.table(columns, names).select(used)
    if len(header) == table.num_columns == 1 and is_text(table[0].type):
        # In a single column, "" is how programs write a missing value.
        return table.filter(pc.invert(pc.utf8_is_space(table[0])))
    if last and blank_rows(table[-1:]).all():
        return table[: len(np.trim_zeros(~blank_rows(table), "b"))]
    return table


def blank_rows(table: pa.Table) -> NDArray[np.bool_]:
    rows = np.ones(len(table), bool)
    for cells in table.columns:
        if rows.any():
            rows &= blank(cells).to_numpy()
    return rows


def check_width(columns: int, where: str) -> None:
    if columns > _MOST_COLUMNS:
        raise GaussureError(
            f"{where} has over {_MOST_COLUMNS:,} columns; save each record as a row of its own."
        )


def usual(widths: Sequence[int]) -> int:
    """The commonest width, and the greater in a tie."""
    return max(statistics.multimode(widths), default=0)


def extent(cells: Sequence[str]) -> int:
    """How many cells there are, up to the last that is not blank."""
    return next((i + 1 for i in reversed(range(len(cells))) if cells[i].strip()), 0)


def may_be_header(cells: Sequence[str], known: Collection[str]) -> bool:
    """A header is not all numbers, unless they are `known` to be names."""
    return has_all(cells, known) or not all(map(_NUMBERS.fullmatch, cells))


def has_all(cells: Sequence[str], known: Collection[str]) -> bool:
    """Whether some names are known, and this row holds them all."""
    return 0 < len(known) <= len(cells) and {*map(fold, cells)}.issuperset(map(fold, known))


def is_value(cell: str) -> bool:
    """Whether a cell starts as a number or a date does, and is not a sentence."""
    return bool(_VALUE.match(cell.strip())) and len(re.findall(r"[^\W\d]{3,}", cell[:200])) < 3


def _is_word(cell: str) -> bool:
    return cell.strip().lower() not in NO_VALUE and not is_value(cell)


def _numbers_in(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip() and _NUMBERS.fullmatch(cell)) for cell in cells)


def _names_in(cells: Sequence[str]) -> int:
    """How many different cells could be names, and are not a title's keys or units."""
    words = {cell.strip() for cell in cells if _is_word(cell)}
    return sum(not (word.endswith(":") or _UNIT.fullmatch(word[:200])) for word in words)


def _value_columns(rows: Rows) -> set[int]:
    """The places of the columns of numbers or dates, among the first thousand."""
    columns = itertools.zip_longest(*(row[:1000] for row in rows[-TAIL:]), fillvalue="")
    counts = ((sum(map(is_value, cells)), sum(map(_is_word, cells))) for cells in columns)
    return {j for j, (values, words) in enumerate(counts) if values >= max(words, 1)}
