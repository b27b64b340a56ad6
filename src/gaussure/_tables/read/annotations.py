"""The lines that people add to a table: titles, a row of units, and footnotes."""

import itertools
import re
from collections.abc import Sequence

from gaussure._core.errors import brief
from gaussure._tables.read.dates import MONTH
from gaussure._tables.read.text import NO_VALUE
from gaussure._tables.read.units import SYMBOL

TAIL = 40  # Footnotes are among this many last lines.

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


def is_value(cell: str) -> bool:
    """Whether it starts as a number or a date does, and is no sentence."""
    return bool(_VALUE.match(cell.strip())) and len(re.findall(r"[^\W\d]{3,}", cell[:200])) < 3


def is_word(cell: str) -> bool:
    return cell.strip().lower() not in NO_VALUE and not is_value(cell)


def value_columns(rows: Rows) -> set[int]:
    """The places of the columns of numbers or dates, among the first thousand."""
    columns = itertools.zip_longest(*(row[:1000] for row in rows[-TAIL:]), fillvalue="")
    counts = ((sum(map(is_value, cells)), sum(map(is_word, cells))) for cells in columns)
    return {j for j, (values, words) in enumerate(counts) if values >= max(words, 1)}


def count_names(row: Sequence[str]) -> int:
    """How many different cells could be names, and are not a title's keys or units."""
    words = {cell.strip() for cell in row if is_word(cell)}
    return sum(not (word.endswith(":") or _UNIT.fullmatch(word[:200])) for word in words)


def is_units(row: Sequence[str], below: Rows) -> bool:
    """Whether a row has words in place of all its values, and nothing that the rows below have."""
    words = {j: cell.strip() for j, cell in enumerate(row) if is_word(cell)}
    if not (words and below) or any(is_value(cell) and not _SCALED.match(cell) for cell in row):
        return False
    if any(word == other[j].strip() for other in below for j, word in words.items() if other[j:]):
        return False
    places = value_columns(below)
    units = {word for j, word in words.items() if j in places}
    known = any(_UNIT.fullmatch(word[:200]) for word in units)
    return known or (len(units) > 1 and words.keys() <= places)


def first_footnote(rows: Rows, header: Sequence[str], sample: Rows) -> int:
    """Where the notes begin among a table's last rows, blank ones included; else their number."""
    start, places = len(rows), value_columns(sample)
    margin = next((j for j, name in enumerate(header) if name.strip()), 0)
    for i, row in reversed([*enumerate(rows)]):
        if not (filled := [j for j, cell in enumerate(row) if cell.strip()]):
            continue
        first = row[filled[0]].strip()
        alone = len(filled) == 1 < len(header) and filled[0] <= margin
        ragged = len(row) != len(header)
        misplaced = ragged or (filled[0] in places and is_word(first))
        values = [row[j] for j in places.intersection(filled) if is_value(row[j])]
        dated = first.endswith(":") and all(map(_DATED.match, values))  # as in Saved:,2024-01-05
        if _NOTE.match(first) and (alone or misplaced):
            start = i
        elif not is_word(first) or not (dated or ((alone or ragged) and not values)):
            break
        else:
            apart = i > 0 and not "".join(rows[i - 1]).strip()
            prose = len(first.split()) > 2 or ":" in first
            start = i if apart + misplaced + prose > 1 else start
    return start


def skipped(rows: Rows, what: str, where: str) -> tuple[str, ...]:
    """A note on these rows, if there are any."""
    text = " ".join(cell.strip() for row in rows for cell in row if cell.strip())
    return (f"Skipped {what} {brief(text)} in {where}.",) if text else ()
