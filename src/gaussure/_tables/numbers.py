"""Turns a file's columns into numbers, or says which cell is not one."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussure._cells import LARGEST, unusable
from gaussure._distributions.base import Array
from gaussure._errors import GaussureError, brief

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"]
_PLAIN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # A thousand and more, or a little over one?
_SPACE = "[ \u00a0\u202f']"
_OTHER = {".": ",", ",": "."}


def is_text(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def decimal_mark(columns: Iterable[pa.ChunkedArray], separator: str, where: str) -> str:
    """The mark that these columns show to be the decimal one."""
    cells = pa.chunked_array(
        [part for c in columns if is_text(c) for part in _trimmed(c).chunks],
        pa.string(),
    )
    # Outside a semicolon file a point is taken at its word, unless commas say otherwise.
    if separator != ";" and not pc.any(pc.match_substring(cells, ",")).as_py():
        return "."
    either = pc.match_substring_regex(cells, _EITHER)
    certain = cells.filter(pc.invert(either))
    votes = {
        # A mark is the decimal one if it ends a number once, or if the other one repeats.
        mark: pc.sum(pc.match_substring_regex(certain, pattern)).as_py() or 0
        for mark, other in _OTHER.items()
        for pattern in [rf"^[^{mark}]*[{mark}]\d+([eE][-+]?\d+)?$|\d([{other}]\d{{3}}){{2}}$"]
    }
    if not any(votes.values()) and len(doubtful := cells.filter(either)):
        raise GaussureError(
            f"In {where}, {brief(doubtful[0].as_py())} may have a decimal mark or a "
            "thousands separator; say which with --decimal . or --decimal ,"
        )
    return max(votes, key=votes.__getitem__)


def as_numbers(column: pa.ChunkedArray, mark: str, name: str, where: str) -> Array:
    def refuse(row: int, what: str) -> GaussureError:
        return GaussureError(
            f"Column {brief(name)} of {where} has {what} in data row {row + 1:,}; "
            "fix that cell, or leave out its row or column."
        )

    kinds = pa.types
    if is_text(column):
        cells = _trimmed(column)
        if mark == "," or pc.any(pc.match_substring(cells, ",")).as_py():
            cells = _with_point(cells, mark)
        row = pc.index(pc.match_substring_regex(cells, _PLAIN).fill_null(False), False).as_py()
        if row >= 0:
            cell = (column[row].as_py() or "").strip()
            missing = cell.lower() in _MISSING
            raise refuse(row, unusable(np.nan) if missing else f"{brief(cell)}, not a number,")
        column = cells
    elif not any(
        test(column.type)
        for test in (
            kinds.is_integer,
            kinds.is_floating,
            kinds.is_boolean,
            kinds.is_decimal,
            kinds.is_null,
        )
    ):
        raise GaussureError(
            f"Column {brief(name)} of {where} holds {column.type} values, not numbers; "
            "leave it out."
        )
    values: Array = column.cast(pa.float64(), safe=False).to_numpy()
    if (bad := ~(np.abs(values) <= LARGEST)).any():
        raise refuse(int(bad.argmax()), unusable(values[bad.argmax()]))
    return values


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cells with no spaces around them or between their thousands, and a plain minus sign."""
    cells = pc.replace_substring(pc.utf8_trim_whitespace(column.cast(pa.string())), "−", "-")
    spaced = pc.match_substring_regex(cells, rf"^[-+]?\d{{1,3}}({_SPACE}\d{{3}})+([.,]\d*)?$")
    if not pc.any(spaced).as_py():
        return cells
    return pc.if_else(spaced, pc.replace_substring_regex(cells, _SPACE, ""), cells)


def _with_point(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Cells in plain notation. One with a misplaced separator is spoilt, to be refused."""
    other = _OTHER[mark]
    grouped = rf"^[-+]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?$"
    cells = pc.if_else(
        pc.match_substring_regex(cells, grouped),
        pc.replace_substring(cells, other, ""),
        pc.replace_substring(cells, other, "?"),
    )
    return pc.replace_substring(cells, mark, ".")
