"""Turns a column into numbers, or says which cell is not one."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gaussure._cells import LARGEST, unusable
from gaussure._errors import GaussureError, brief
from gaussure._tables.origin import Origin, Part, RawColumn
from gaussure._tables.text import is_text, present

_PLAIN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # A thousand and more, or a little over one?
_CLOCK = r"(?i)^(?P<h>\d{1,2}):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?$"
_SPACE = "[ \u00a0\u202f\u2009'’]"
_UNIT = r"(?:US|R|[AC])?\p{Sc}|USD|EUR|GBP|CHF|%"
_OTHER = {".": ",", ",": "."}
_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


def _written(mark: str) -> str:
    """The pattern of a number with this decimal mark, and perhaps thousands separators."""
    whole = rf"\d+|[1-9]\d{{0,2}}([{_OTHER[mark]}]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}"
    return rf"(?i)^[-+]?((({whole})([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)$"


def look_like(text: pa.ChunkedArray) -> int:
    """How many of these cells are numbers in some notation."""
    if _plain(text) is not None:
        return len(text)
    shapes = "|".join(f"(?:{shape})" for shape in (_written("."), _written(","), _CLOCK))
    return _count(_bare(text), shapes)


def decimal_marks(columns: Sequence[RawColumn], origin: Origin) -> dict[str, str]:
    """For each separator, the decimal mark that these columns show in the files that use it."""
    cells: dict[str, list[pa.Array]] = defaultdict(list)
    for column in columns:
        if is_text(column.cells.type):
            for part, piece in _pieces(column.cells.cast(pa.string()), origin):
                cells[part.separator] += piece.chunks
    return {
        separator: origin.reading.decimal
        or _vote(pa.chunked_array(chunks, pa.string()), separator, origin)
        for separator, chunks in cells.items()
    }


def _vote(cells: pa.ChunkedArray, separator: str, origin: Origin) -> str:
    # Outside a semicolon file a point is taken at its word, unless commas say otherwise.
    if separator != ";" and not pc.any(pc.match_substring(cells, ",")).as_py():
        return "."
    doubtful = None
    for start in range(0, len(cells), 2**18):  # A block that shows the mark spares the rest.
        block = _bare(present(cells.slice(start, 2**18)))
        votes = {mark: _count(block, _written(mark)) for mark in _OTHER}
        if votes["."] != votes[","]:
            return max(votes, key=votes.__getitem__)
        if doubtful is None and len(found := block.filter(_match(block, _EITHER))):
            doubtful = found[0].as_py()
    if doubtful is None:
        return "."
    files = ", ".join(part.name for part in origin.parts if part.separator == separator)
    cure = "say which with --decimal . or --decimal ," if files else "convert it to a number."
    raise GaussureError(
        f"In {files or 'the table'}, {brief(doubtful)} may have a decimal mark or a thousands "
        f"separator; {cure}"
    )


def parse(column: RawColumn, marks: Callable[[], dict[str, str]]) -> pa.ChunkedArray:
    """Finite float64 values, with null for the missing."""
    cells = column.cells
    if is_text(cells.type):
        values = _from_text(column, marks())
    elif pa.types.is_duration(cells.type):
        values = pc.divide(_floats(cells.cast(pa.int64())), float(_PER_DAY[cells.type.unit]))
    elif pa.types.is_time(cells.type):
        values = pc.divide(_floats(cells.cast(pa.time64("ns")).cast(pa.int64())), 3600e9)
    else:
        values = _floats(cells)
    array = values.to_numpy()
    if len(array) - (usable := abs(array) <= LARGEST).sum() == values.null_count:
        return values
    if (large := abs(array) > LARGEST).any():
        row = int(large.argmax())
        raise column.error(row, f"is {unusable(array[row])}", "fix or empty that cell")
    return pa.chunked_array([pa.array(array, mask=~usable)])


def _from_text(column: RawColumn, marks: dict[str, str]) -> pa.ChunkedArray:
    pointed = set(marks.values()) == {"."}
    if pointed and (values := _plain(column.cells)) is not None:
        return values
    text = present(column.cells)
    if pointed and (values := _plain(text)) is not None:
        return values
    if _count(text[:1000], _CLOCK) * 2 > len(text[:1000].drop_null()):
        return _hours(column, text)
    pieces = (
        _with_point(piece, marks[part.separator])
        for part, piece in _pieces(_bare(text), column.origin)
    )
    plain = pa.chunked_array(itertools.chain(*(piece.chunks for piece in pieces)), pa.string())
    if (values := _plain(plain)) is None:
        column.require(_match(plain, _PLAIN), "is not a number")
        values = _floats(plain)
    return _in_one_unit(column, text, values)


def _plain(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The values, if all are in the notation that Arrow reads."""
    with contextlib.suppress(pa.ArrowInvalid):
        _floats(text[:100])  # A cast that fails is slow, so let it fail early.
        return _floats(text)
    return None


def _bare(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cells with no unit, no spaces between their thousands, and a plain minus sign in front."""
    if not _count(text, r"[^-+\d.,eE]|-$"):
        return text
    for pattern, replacement in (
        ("[−–]", "-"),
        (r"^\((.*)\)$", r"-\1"),
        (rf"^([-+]?)(?:{_UNIT}){_SPACE}*(.)|(.){_SPACE}*(?:{_UNIT})$", r"\1\2\3"),
        (rf"(\d){_SPACE}*$", r"\1"),
        (r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    spaced = _match(text, rf"^[-+]?\d{{1,3}}({_SPACE}\d{{3}})+([.,]\d*)?$")
    return pc.if_else(spaced, pc.replace_substring_regex(text, _SPACE, ""), text)


def _with_point(text: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Cells in plain notation. One with a misplaced separator is spoilt, to be refused."""
    if pc.any(pc.match_substring(text, _OTHER[mark])).as_py():
        ungrouped = pc.replace_substring(text, _OTHER[mark], "")
        text = pc.if_else(_match(text, _written(mark)), ungrouped, "?")
    return pc.replace_substring(text, mark, ".")


def _in_one_unit(
    column: RawColumn, text: pa.ChunkedArray, values: pa.ChunkedArray
) -> pa.ChunkedArray:
    """Refuses a mix of currencies. A percentage is a fraction, as it is in a spreadsheet."""
    if not _count(text, _UNIT):
        return values
    units = pc.struct_field(pc.extract_regex(text, f"(?P<unit>{_UNIT})"), "unit")
    unit = units.drop_null()[0].as_py()
    # Beside 12%, a bare 13 could be either 13% or 1300%.
    same = pc.equal(units.fill_null("" if unit == "%" else unit), unit)
    column.require(pc.or_(same, pc.equal(values, 0)), f"is not in {unit} as other cells are")
    return pc.divide(values, 100.0) if unit == "%" else values


def _hours(column: RawColumn, text: pa.ChunkedArray) -> pa.ChunkedArray:
    column.require(_match(text, _CLOCK), "is not a time of day")
    found = pc.extract_regex(text, _CLOCK)
    h, m, s = (_floats(pc.utf8_lpad(pc.struct_field(found, f), 1, "0")).to_numpy() for f in "hms")
    half = pc.ascii_lower(pc.struct_field(found, "half")).fill_null("").to_numpy()
    h = h - 12 * ((half != "") & (h == 12)) + 12 * ((half == "pm") & (h <= 12))
    return pa.chunked_array([h + m / 60 + s / 3600])


def _pieces(cells: pa.ChunkedArray, origin: Origin) -> Iterator[tuple[Part, pa.ChunkedArray]]:
    start = 0
    for part in origin.parts or [Part("", len(cells))]:
        yield part, cells.slice(start, part.rows)
        start += part.rows


def _floats(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells if cells.type == pa.float64() else cells.cast(pa.float64(), safe=False)


def _match(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(text, pattern)


def _count(text: pa.ChunkedArray, pattern: str) -> int:
    return pc.sum(_match(text, pattern), min_count=0).as_py()
