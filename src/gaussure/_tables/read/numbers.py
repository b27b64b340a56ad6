"""Turns a column into numbers, or says which cell is not one."""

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
from gaussure._tables.read.text import by_count, cast_or_none, count, is_text, matches, present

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
_FEW = 24  # The most labels in mixed units that are taken for a category.
_OTHER = {".": ",", ",": "."}


def _written(mark: str) -> str:
    """The pattern of a number with this decimal mark, and perhaps thousands separators."""
    whole = rf"\d+|[1-9]\d{{0,2}}([{_OTHER[mark]}]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}"
    return rf"(?i)^[-+]?((({whole})([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)$"


def look_like(text: pa.ChunkedArray) -> int:
    """How many of these cells are numbers in some notation."""
    if cast_or_none(text, pa.float64()) is not None:
        return len(text)
    clocks = count(text.filter(matches(text, r"^\d\d|00$")), _DOTTED_CLOCK)  # not version 1.10.11
    if clocks > count(text, _DOTTED_DATE) and 2 * clocks > len(text):  # A tie means dates.
        return clocks
    shapes = "|".join(f"(?:{shape})" for shape in (_written("."), _written(","), _CLOCK))
    fitting = text.filter(matches(_bare(text), shapes))
    fitting = fitting.filter(pc.invert(matches(fitting, rf"(?i)\d {MONTH}$")))
    measured = fitting.filter(matches(fitting, units.MEASURE))
    if (bare := len(fitting) - len(measured) + count(measured, _CLOCK)) == len(fitting):
        return bare
    # A few labels in unlike units, such as 16 GB and 1 TB, are categories.
    alike = by_count(units.of(fitting).fill_null(""))["counts"][0].as_py()
    few = pc.count_distinct(text).as_py() <= min(_FEW, len(text) / 2)
    symbols = count(fitting, rf"\d ?(?:{units.SYMBOL})$")
    return bare if few and alike < len(text) else max(bare, symbols, alike)


def decimal_marks(columns: Sequence[RawColumn], origin: Origin) -> dict[str, str]:
    """For each separator, the decimal mark of the files that use it, or "" if nothing shows it."""
    cells: dict[str, list[pa.Array]] = defaultdict(list)
    for column in columns:
        if is_text(column.cells.type):
            for separator, piece in _pieces(column.cells.cast(pa.string()), origin):
                cells[separator] += piece.chunks
    return {
        separator: origin.reading.decimal
        or _vote(pa.chunked_array(chunks, pa.string()), separator, origin)
        for separator, chunks in cells.items()
    }


def _vote(cells: pa.ChunkedArray, separator: str, origin: Origin) -> str:
    """The mark that the cells show, or else the fit's. Refuses a cell that neither settles."""
    notations = (n for n in origin.notations.values() if n.mark and n.limits)
    # The fit's mark says nothing of a file that has another separator.
    fitted = next(
        (n.mark for n in notations if not separator or n.separator in ("", separator)), ""
    )
    # Outside a semicolon file a point is a decimal mark, unless commas say otherwise.
    if separator != ";" and fitted != "," and not pc.any(pc.match_substring(cells, ",")).as_py():
        return "." if count(cells[:10_000], r"\d\.\d") or count(cells, r"\d\.\d") else fitted
    ambiguous: list[str] = []
    for start in range(0, len(cells), 2**18):  # A block that shows the mark spares the rest.
        block = _bare(present(cells.slice(start, 2**18)))
        if mark := _shown_mark(block):
            return mark
        ambiguous = ambiguous or block.filter(matches(block, _EITHER))[:1].to_pylist()
    if fitted or not ambiguous:
        return fitted
    files = ", ".join({p.name: 0 for p in origin.parts if p.separator == separator})
    cure = "say which with --decimal . or --decimal ," if files else "convert it to a number."
    raise GaussureError(
        f"In {files or 'the table'}, {brief(ambiguous[0])} may have a decimal mark or a thousands "
        f"separator; {cure}"
    )


def _shown_mark(bare: pa.ChunkedArray) -> str:
    points, commas = (count(bare, _written(mark)) for mark in ".,")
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
        per_day = np.timedelta64(1, "D") / np.timedelta64(1, cells.type.unit)
        values, unit = pc.divide(_floats(cells.cast(pa.int64())), per_day), "day"
    elif pa.types.is_time(cells.type):
        nanoseconds = _floats(cells.cast(pa.time64("ns")).cast(pa.int64()))
        values, unit = pc.divide(nanoseconds, 3600e9), "hour"
    else:
        values = _floats(cells)
    array = original = values.to_numpy()
    if (large := abs(array) > LARGEST).any():
        row = int(large.argmax())
        raise column.error(row, f"is {unusable(array[row])}", "fix or empty that cell")
    if unit or column.origin.parts or is_text(cells.type):  # A frame's numbers are never converted.
        array = units.converted(column, array, unit, signs)
    if array is not original or np.isnan(array).sum() != values.null_count:
        values = pa.chunked_array([pa.array(array, from_pandas=True)])
    return values, unit


def among(cells: pa.ChunkedArray, separator: str, mark: str | None) -> pa.ChunkedArray | None:
    """The numbers of a column that may hold words too, or None if its first cells hold few."""
    if not is_text(cells.type):
        numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        return _floats(cells) if any(test(cells.type) for test in numeric) else None
    usual = mark or ("," if separator == ";" else ".")
    if usual == "." and (values := cast_or_none(cells, pa.float64())) is not None:
        return values
    top = _bare(present(cells[:1000]).drop_null())
    if len(top) > 2 * count(top, f"{_written('.')}|{_written(',')}"):
        return None
    plain = _with_point(_bare(present(cells)), mark or _shown_mark(top) or usual)
    return _floats(pc.if_else(matches(plain, _PLAIN), plain, None))


def _from_text(
    column: RawColumn, marks: dict[str, str]
) -> tuple[pa.ChunkedArray, pa.ChunkedArray | str]:
    """The values, and either the unit that they all have or a column with each cell's unit."""
    pointed = "," not in marks.values()
    if pointed and (values := cast_or_none(column.cells, pa.float64())) is not None:
        return values, ""
    text = present(column.cells)
    if pointed and (values := cast_or_none(text, pa.float64())) is not None:
        return values, ""
    top = text.drop_null()[:1000]
    if count(top, f"{_CLOCK}|{_DOTTED_CLOCK}") * 2 > len(top):
        return _times(column, pc.replace_substring_regex(text, _DOTTED_CLOCK, r"\1:\2:\3"))
    pieces = (
        _with_point(piece, marks[separator] or ".")
        for separator, piece in _pieces(_bare(text), column.origin)
    )
    plain = pa.chunked_array(itertools.chain(*(piece.chunks for piece in pieces)), pa.string())
    if (values := cast_or_none(plain, pa.float64())) is None:
        column.require(matches(plain, _PLAIN), "is not a number")
        values = _floats(plain)
    return values, units.of(text) if count(text, _DECORATED) else ""


def _bare(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cells with no unit, no spaces between their thousands, and a plain minus sign in front."""
    if not count(text, _DECORATED):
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
    spaced = matches(text, rf"^[-+]?\d{{1,3}}({_SPACE}\d{{3}})+([.,]\d*)?$")
    return pc.if_else(spaced, pc.replace_substring_regex(text, _SPACE, ""), text)


def _with_point(text: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Cells in plain notation. One with a misplaced separator becomes ?, and is refused later."""
    if pc.any(pc.match_substring(text, _OTHER[mark])).as_py():
        ungrouped = pc.replace_substring(text, _OTHER[mark], "")
        text = pc.if_else(matches(text, _written(mark)), ungrouped, "?")
    return pc.replace_substring(text, mark, ".")


def _times(column: RawColumn, text: pa.ChunkedArray) -> tuple[pa.ChunkedArray, str]:
    """Times of day as hours, or durations as days if some cell counts days."""
    column.require(matches(text, _CLOCK), "is not a time of day")
    *fields, half = pc.extract_regex(text, _CLOCK).flatten()
    d, h, m, s = (_floats(pc.utf8_lpad(field, 1, "0")).to_numpy() for field in fields)
    half = pc.ascii_lower(half).fill_null("").to_numpy()
    h = h - 12 * ((half != "") & (h == 12)) + 12 * ((half == "pm") & (h <= 12)) + m / 60 + s / 3600
    if count(fields[0], "."):
        return pa.chunked_array([d + h / 24]), "day"
    return pa.chunked_array([h]), "hour"


def _pieces(cells: pa.ChunkedArray, origin: Origin) -> Iterator[tuple[str, pa.ChunkedArray]]:
    start = 0
    for part in origin.parts or [Part("", len(cells))]:
        yield part.separator, cells.slice(start, part.rows)
        start += part.rows


def _floats(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells if cells.type == pa.float64() else cells.cast(pa.float64(), safe=False)
