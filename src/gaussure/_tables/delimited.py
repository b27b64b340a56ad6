"""Reads a text table as people save it, into columns of text."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gaussure._errors import GaussureError, brief

_SEPARATORS = "\t;|,"  # In order of preference: a comma also appears inside numbers.
_SAMPLE = 200
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")

Record = tuple[list[str], int]  # the cells, and the offset at which they end


def read_delimited(text: str, path: Path, known: Collection[str]) -> tuple[pa.Table, str]:
    """The rows below the header that are not blank, and the separator.

    A header is not all numbers, unless they are `known` to be names.
    """

    def may_be_header(cells: list[str]) -> bool:
        cells = [cell.strip() for cell in re.split(f"[{_SEPARATORS}]", ",".join(cells))]
        named = bool(known) and set(known) <= set(cells)
        return named or not all(_NUMBER.fullmatch(cell) for cell in cells if cell)

    def evenness(separator: str) -> float:
        """The share of rows that split alike, if a header is among them."""
        rows = [cells for cells, _ in samples[separator]]
        for width, count in Counter(map(len, rows)).most_common(1):
            if width > 1 and any(len(cells) == width and may_be_header(cells) for cells in rows):
                return count / len(rows)
        return 0.0

    samples = {separator: _sample(text, separator) for separator in _SEPARATORS}
    separator = max(_SEPARATORS, key=evenness)
    if not (records := samples[separator]):
        raise GaussureError(f"{path} is empty, or is not a table.")

    # A title stops short of the table's last column; the header is the first row to reach it.
    width = Counter(_extent(cells) for cells, _ in records).most_common(1)[0][0]
    header, end = next(record for record in records if _extent(record[0]) >= width)
    if not may_be_header(header):
        raise GaussureError(
            f"{path} has no header that names its columns; add one as its first row."
        )
    if not text[end:].strip():
        raise GaussureError(f"{path} has a header and no rows.")

    uneven: list[str] = []

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.replace(separator, "").strip():
            uneven.append(f"{row.actual_columns} cells in the row {brief(row.text)}")
            return "error"
        return "skip"

    slots = [str(i) for i in range(len(header))]
    try:
        table = pyarrow.csv.read_csv(
            io.BytesIO(text[end:].encode()),
            pyarrow.csv.ReadOptions(column_names=slots, block_size=2**24, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(slots, pa.string())),
        )
    except pa.ArrowInvalid as error:
        cause = f"{len(header)} names in its header but {uneven[0]}" if uneven else brief(error)
        raise GaussureError(f"{path} has {cause}; fix or remove that row.") from None
    if len(header) > 1:  # In a single column, an empty cell is a missing value.
        joined = pc.binary_join_element_wise(*table.columns, "")
        table = table.filter(pc.not_equal(pc.utf8_trim_whitespace(joined), ""))
    return table.rename_columns([name.strip() for name in header]), separator


def _sample(text: str, separator: str) -> list[Record]:
    """The first rows that are not blank."""
    stream = io.StringIO(text[: 2**23])
    reader = csv.reader(iter(stream.readline, ""), delimiter=separator, skipinitialspace=True)
    rows = ((cells, stream.tell()) for cells in reader if _extent(cells))
    try:
        return list(itertools.islice(rows, _SAMPLE))
    except csv.Error:  # A cell of over 131,072 characters: this is not the separator.
        return []


def _extent(cells: list[str]) -> int:
    """How many cells there are, up to the last that is not blank."""
    return next((i + 1 for i in reversed(range(len(cells))) if cells[i].strip()), 0)
