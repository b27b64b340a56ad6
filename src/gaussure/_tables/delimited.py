"""Reads a text table as people save it, into columns of text."""

import csv
import io
import itertools
import re
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gaussure._errors import GaussureError, brief

_SEPARATORS = "\t;|,"  # In order of preference: a comma also appears inside numbers.
_SAMPLE = 200
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")

Record = tuple[list[str], int]  # the cells, and the offset at which they end


def read_delimited(text: str, path: Path) -> tuple[pa.Table, str]:
    """The rows below the header that are not blank, and the separator."""
    samples = {separator: _sample(text, separator) for separator in _SEPARATORS}
    separator = max(_SEPARATORS, key=lambda s: _evenness(samples[s]))
    if not (records := samples[separator]):
        raise GaussureError(f"{path} is empty, or is not a table.")

    # A title stops short of the table's last column; the header is the first row to reach it.
    width = Counter(_extent(cells) for cells, _ in records).most_common(1)[0][0]
    header, end = next(record for record in records if _extent(record[0]) >= width)
    if all(
        _NUMBER.fullmatch(cell) for cell in re.split("[\t;|,]", ",".join(header)) if cell.strip()
    ):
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


def _evenness(records: list[Record]) -> tuple[bool, bool]:
    """Whether a header, and then nearly every row below it, splits into several cells."""
    for i, (cells, _) in enumerate(records):
        if len(cells) > 1 and not all(map(_NUMBER.fullmatch, cells)):
            below = [len(cells) > 1 for cells, _ in records[i + 1 :]]
            return sum(below) >= 0.8 * len(below) > 0 or len(records) == 1, True
    return False, bool(records)


def _extent(cells: list[str]) -> int:
    """How many cells there are, up to the last that is not blank."""
    return next((i + 1 for i in reversed(range(len(cells))) if cells[i].strip()), 0)
