"""Turns a column into numbers, or says which cell is not one."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussure._core.errors import GaussureError, brief
from gaussure._core.names import LARGEST, unusable
from gaussure._tables.read import units
from gaussure._tables.read.dates import MONTH
from gaussure._tables.read.origin import Origin, Part, RawColumn
from gaussure._tables.read.text import by_count, is_text, present

_PLAIN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # A thousand and more, or a little over one?
_CLOCK = (
    r"(?i)^(?:(?P<d>-?\d+) days?,? \+?)?(?P<h>\d{1,2}):(?P<m>[0-5]\d)"
    r"(?::(?P<s>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?$"
)
_DOTTED_CLOCK = r"^([01]?\d|2[0-4])\.([0-5]\d)\.([0-5]\d)$"
_DAY, _MONTH = r"(0[1-9]|[12]\d|3[01])", "(0[1-9]|1[0-2])"
_DOTTED_DATE = rf"^({_DAY}\.{_MONTH}\.\d\d|{_MONTH}\.{_DAY}\.(0[1-9]|[1-9]\d))$"
_SPACE = "[ \u00a0\u202f\u2009'’]"
_DECORATED = r"[^-+\d.,eE]|-$"
_FEW = 24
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
    clocks = _count(text.filter(_match(text, r"^\d\d|00$")), _DOTTED_CLOCK)  # not version 1.10.11
    if clocks > _count(text, _DOTTED_DATE) and 2 * clocks > len(text):  # A tie means dates.
        return clocks
    shapes = "|".join(f"(?:{shape})" for shape in (_written("."), _written(","), _CLOCK))
    fits = _match(_bare(text), shapes)
    measured = pc.and_not(_match(text, units.MEASURE), _match(text, _CLOCK))
    if not pc.any(measured).as_py():
        return _sum(fits)
    fits = pc.and_not(fits, _match(text, rf"(?i)\d {MONTH}$"))
    # A few labels in unlike units, such as 16 GB and 1 TB, are categories.
    counts = by_count(units.of(text.filter(fits)).fill_null(""))["counts"][:1].to_pylist()
    few = pc.count_distinct(text).as_py() <= min(_FEW, len(text) / 2)
    bare = _sum(pc.and_not(fits, measured))
    symbols = _count(text.filter(fits), rf"\d ?(?:{units.SYMBOL})$")
    return bare if few and counts != [len(text)] else max([bare, symbols, *counts])


def decimal_marks(columns: Sequence[RawColumn], origin: Origin) -> dict[str, str]:
    """For each separator, the decimal mark of the files that use it, or "" if nothing shows it."""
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
    # The fit's mark says nothing of a file that has another separator.
    alike = (
        n for n in origin.notations.values() if not separator or n.separator in ("", separator)
    )
    fitted = next((notation.mark for notation in alike if notation.mark and notation.limits), "")
    # Outside a semicolon file a point is taken at its word, unless commas say otherwise.
    if separator != ";" and fitted != "," and not pc.any(pc.match_substring(cells, ",")).as_py():
        return "." if _count(cells[:10_000], r"\d\.\d") or _count(cells, r"\d\.\d") else fitted
    doubtful = None
    for start in range(0, len(cells), 2**18):  # A block that shows the mark spares the rest.
        block = _bare(present(cells.slice(start, 2**18)))
        if mark := _shown_mark(block):
            return mark
        if doubtful is None and len(found := block.filter(_match(block, _EITHER))):
            doubtful = found[0].as_py()
    if doubtful is None or fitted:
        return fitted
    files = ", ".join({p.name: 0 for p in origin.parts if p.separator == separator})
    cure = "say which with --decimal . or --decimal ," if files else "convert it to a number."
    raise GaussureError(
        f"In {files or 'the table'}, {brief(doubtful)} may have a decimal mark or a thousands "
        f"separator; {cure}"
    )


def _shown_mark(bare: pa.ChunkedArray) -> str:
    points, commas = (_count(bare, _written(mark)) for mark in ".,")
    return "" if points == commas else "." if points > commas else ","


def parse(column: RawColumn, marks: Callable[[], dict[str, str]]) -> tuple[pa.ChunkedArray, str]:
    """Finite float64 values, with null for the missing; and their unit."""
    cells, unit, signs = column.cells, "", np.zeros(1, bool)
    if is_text(cells.type):
        values, written = _from_text(column, marks())
        if isinstance(written, str):
            unit = written
        else:
            unit = units.shared(column, written, values.to_numpy())
            signs = written.is_valid().to_numpy()
    elif pa.types.is_duration(cells.type):
        values, unit = (
            pc.divide(_floats(cells.cast(pa.int64())), float(_PER_DAY[cells.type.unit])),
            "day",
        )
    elif pa.types.is_time(cells.type):
        nanoseconds = _floats(cells.cast(pa.time64("ns")).cast(pa.int64()))
        values, unit = pc.divide(nanoseconds, 3600e9), "hour"
    else:
        values = _floats(cells)
    array = original = values.to_numpy()
    if (large := abs(array) > LARGEST).any():
        row = int(large.argmax())
        raise column.error(row, f"is {unusable(array[row])}", "fix or empty that cell")
    if unit or column.origin.parts or is_text(cells.type):  # A frame's numbers are as they seem.
        array = units.converted(column, array, unit, signs)
    if array is not original or np.isnan(array).sum() != values.null_count:
        values = pa.chunked_array([pa.array(array, from_pandas=True)])
    return values, unit


def among(cells: pa.ChunkedArray, separator: str, mark: str | None) -> pa.ChunkedArray | None:
    """The numbers of a column that may hold words too, as written; None if it starts with few."""
    if not is_text(cells.type):
        numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        return _floats(cells) if any(test(cells.type) for test in numeric) else None
    usual = mark or ("," if separator == ";" else ".")
    if usual == "." and (values := _plain(cells)) is not None:
        return values
    top = present(cells[:1000]).drop_null()
    if len(top) > 2 * _count(top := _bare(top), f"{_written('.')}|{_written(',')}"):
        return None
    plain = _with_point(_bare(present(cells)), mark or _shown_mark(top) or usual)
    return _floats(pc.if_else(_match(plain, _PLAIN), plain, None))


def _from_text(
    column: RawColumn, marks: dict[str, str]
) -> tuple[pa.ChunkedArray, pa.ChunkedArray | str]:
    """The values, and the unit of all or of each."""
    pointed = "," not in marks.values()
    if pointed and (values := _plain(column.cells)) is not None:
        return values, ""
    text = present(column.cells)
    if pointed and (values := _plain(text)) is not None:
        return values, ""
    top = text.drop_null()[:1000]
    if _count(top, f"{_CLOCK}|{_DOTTED_CLOCK}") * 2 > len(top):
        return _times(column, pc.replace_substring_regex(text, _DOTTED_CLOCK, r"\1:\2:\3"))
    pieces = (
        _with_point(piece, marks[part.separator] or ".")
        for part, piece in _pieces(_bare(text), column.origin)
    )
    plain = pa.chunked_array(itertools.chain(*(piece.chunks for piece in pieces)), pa.string())
    if (values := _plain(plain)) is None:
        column.require(_match(plain, _PLAIN), "is not a number")
        values = _floats(plain)
    return values, units.of(text) if _count(text, _DECORATED) else ""


def _plain(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The values, if all are in the notation that Arrow reads."""
    with contextlib.suppress(pa.ArrowInvalid):
        _floats(text[:100])  # A cast that fails is slow, so let it fail early.
        return _floats(text)
    return None


def _bare(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cells with no unit, no spaces between their thousands, and a plain minus sign in front."""
    if not _count(text, _DECORATED):
        return text
    for pattern, replacement in (
        ("[−–]", "-"),
        (r"^\((.*)\)$", r"-\1"),
        (rf"^(?:{units.CURRENCY}){_SPACE}*-$|^-{_SPACE}*(?:{units.CURRENCY})$", "0"),  # accounting
        (units.MEASURE, r"\1"),
        (rf"^([-+]?)(?:{units.SIGN}){_SPACE}*(.)|(.){_SPACE}*(?:{units.SIGN})$", r"\1\2\3"),
        (rf"(\d)(?:[.,]-)?{_SPACE}*$", r"\1"),  # A price of 12,- has no cents.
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


def _times(column: RawColumn, text: pa.ChunkedArray) -> tuple[pa.ChunkedArray, str]:
    """Times of day as hours, or durations as days if some cell counts days."""
    column.require(_match(text, _CLOCK), "is not a time of day")
    *fields, half = pc.extract_regex(text, _CLOCK).flatten()
    d, h, m, s = (_floats(pc.utf8_lpad(field, 1, "0")).to_numpy() for field in fields)
    half = pc.ascii_lower(half).fill_null("").to_numpy()
    h = h - 12 * ((half != "") & (h == 12)) + 12 * ((half == "pm") & (h <= 12)) + m / 60 + s / 3600
    if _count(fields[0], "."):
        return pa.chunked_array([d + h / 24]), "day"
    return pa.chunked_array([h]), "hour"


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
    return _sum(_match(text, pattern))


def _sum(marked: pa.ChunkedArray) -> int:
    return pc.sum(marked, min_count=0).as_py()
