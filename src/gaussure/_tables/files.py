"""Reads CSV and Parquet files, and writes them."""

import csv
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import pyarrow as pa
import pyarrow.parquet

from gaussure._atomic import replacing
from gaussure._cells import find_columns
from gaussure._distributions.base import Array
from gaussure._errors import GaussureError, brief
from gaussure._tables import numbers
from gaussure._tables.delimited import read_delimited

_PARQUET_SUFFIXES = (".parquet", ".pq")
_INDEX = re.compile(r"|__index_level_\d+__|Unnamed: \d+")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_SIGNED_NUMBER = re.compile(r"[-+][\d.,]+([eE][-+]?\d+)?")


class Sheet(NamedTuple):
    """A file's table, with its cells as they were saved."""

    path: Path
    table: pa.Table
    separator: str
    decimal: str | None

    @property
    def names(self) -> list[str]:
        """The columns, less those with no name of their own, such as a saved row index."""
        return [name for name in self.table.column_names if not _INDEX.fullmatch(name)]

    def find(self, name: str) -> str:
        return self._find_all([name])[0]

    def _find_all(self, names: Sequence[str]) -> list[str]:
        try:
            return find_columns(names, self.table.column_names)
        except GaussureError as error:
            raise GaussureError(f"{self.path}: {error}") from None

    def column(self, name: str) -> pa.ChunkedArray:
        places = self.table.schema.get_all_field_indices(name)
        places = places or self.table.schema.get_all_field_indices(self.find(name))
        if len(places) > 1:
            raise GaussureError(
                f"{self.path} has {len(places)} columns named {brief(name)}; rename them."
            )
        return self.table.column(places[0])

    def numbers(self, names: Sequence[str]) -> pa.Table:
        columns, where = list(map(self.column, self._find_all(names))), str(self.path)
        mark = self.decimal or numbers.decimal_mark(columns, self.separator, where)
        pairs = zip(columns, names, strict=True)
        values = [numbers.as_numbers(column, mark, name, where) for column, name in pairs]
        if self._ends_in_totals(values):
            raise GaussureError(f"The last row of {where} is a total, not data; remove it.")
        return pa.table(values, list(names))

    def _ends_in_totals(self, values: list[Array]) -> bool:
        last = self.table.slice(self.table.num_rows - 1).columns
        labelled = any(_TOTAL.fullmatch(str(column[0].as_py()).strip()) for column in last)
        return labelled and any(
            len(v) > 2 and v[-1] != 0 and math.isclose(v[-1], v[:-1].sum(), rel_tol=1e-3)
            for v in values
        )


def read(
    path: Path, encoding: str = "utf-8", decimal: str | None = None, known: Sequence[str] = ()
) -> Sheet:
    if decimal not in (None, ".", ","):
        raise GaussureError(f"--decimal must be . or , and not {brief(decimal)}.")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise GaussureError(f"Cannot read {path}: {error.strerror}.") from None
    if not content:
        raise GaussureError(f"{path} is empty.")
    if content.startswith(b"PAR1") or path.suffix.lower() in _PARQUET_SUFFIXES:
        table, separator = _parquet(content, path), ""
    else:
        table, separator = read_delimited(_text(content, encoding, path), path, known)
    if not table.num_rows:
        raise GaussureError(f"{path} has a header and no rows.")
    return Sheet(path, table, separator, decimal)


def _parquet(content: bytes, path: Path) -> pa.Table:
    try:
        return pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read()
    except (pa.ArrowException, OSError):
        raise GaussureError(f"{path} is cut off, or is not a Parquet file.") from None


def _text(content: bytes, encoding: str, path: Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding).read().removeprefix("\ufeff")
    except LookupError:
        raise GaussureError(f"{brief(encoding)} is not a text encoding.") from None
    except UnicodeError:
        raise GaussureError(
            f"{path} is neither Parquet nor {encoding} text; save it as UTF-8 CSV, or name "
            "its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None


def write(table: pa.Table, path: Path) -> None:
    """Parquet or CSV, by the file's suffix."""
    with replacing(path) as file:
        if path.suffix.lower() in _PARQUET_SUFFIXES:
            pyarrow.parquet.write_table(table, file)
        else:
            text = io.TextIOWrapper(file, "utf-8", newline="")
            write_csv(table, text)
            text.detach()


def write_csv(table: pa.Table, stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_inert, table.column_names))
    for batch in table.to_batches(max_chunksize=10_000):
        columns = (
            c.to_pylist() if pa.types.is_floating(c.type) else map(_inert, c.to_pylist())
            for c in batch.columns
        )
        writer.writerows(zip(*columns, strict=True))
    stream.flush()


def _inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    risky = isinstance(cell, str) and cell.lstrip()[:1] in ("=", "+", "-", "@")
    return f"'{cell}" if risky and not _SIGNED_NUMBER.fullmatch(str(cell).strip()) else cell
