"""Codes that say which rows belong together."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gaussure._core.data import Array, Mask, Positions
from gaussure._core.errors import GaussureError
from gaussure._tables.encode.arrays import UserData, detach, from_objects
from gaussure._tables.read.kinds import type_columns
from gaussure._tables.read.origin import Notation, Origin
from gaussure._tables.read.text import find_first, word_key

Hashes = NDArray[np.uint64]

CODE_BITS = 52  # of a hash, which a float holds exactly


def mix_bits(bits: Hashes) -> Hashes:
    """Returns a hash of each number, by the finaliser of SplitMix64."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def row_codes(*arrays: Array | None) -> Array:
    """Returns a number in (0, 1) for each row of these arrays, which only equal rows share."""
    tables = [array.reshape(len(array), -1) for array in arrays if array is not None]
    hashes = np.zeros(len(tables[0]), np.uint64)
    for table in tables:
        for column in table.T:
            # NaN has many patterns of bits, and adding zero turns −0.0 into 0.0.
            bits = np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)
            hashes = mix_bits(hashes + bits + 1)
    return _to_codes(hashes)


def label_codes(labels: pa.Array | pa.ChunkedArray) -> Array:
    """Returns a number in (0, 1) for each label, in any spelling. Missing labels share one."""
    distinct = pc.unique(labels)
    keys = [repr(label and word_key(label)).encode() for label in distinct.to_pylist()]
    digests = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
    codes = _to_codes(np.frombuffer(digests, "<u8"))
    return codes[pc.index_in(labels, distinct).to_numpy(False)]


def _to_codes(hashes: Hashes) -> Array:
    return ((hashes >> (64 - CODE_BITS)) + 0.5) / 2**CODE_BITS


def number_codes(codes: Array) -> Positions:
    """Returns a whole number for each code, counting from 0 in the order that they first appear."""
    _, first_rows, ranks = np.unique(codes, return_index=True, return_inverse=True)
    return first_rows.argsort().argsort()[ranks]


def break_up(groups: Positions, is_alone: Mask) -> Positions:
    """Returns the groups numbered anew, with each of these rows as a group of its own."""
    singles = -1.0 - np.arange(len(groups))
    return number_codes(np.where(is_alone, singles, groups))


def read_groups(groups: UserData, rows: int, verbatim: bool = True) -> Array:
    """Returns the code of each row's group. Unless `verbatim`, 007 and 7 are one group."""
    if not isinstance(groups, pa.Array | pa.ChunkedArray):
        cells = np.asarray(detach(groups), object)
        if cells.shape not in ((rows,), (rows, 1)):
            raise GaussureError(
                f"X has {rows:,} rows and groups has shape {cells.shape}; give one label a row."
            )
        groups = from_objects(cells.ravel())
    if len(groups) != rows:
        raise GaussureError(
            f"X has {rows:,} rows and groups {len(groups):,}; give one label a row."
        )
    origin = Origin(notations={"groups": Notation("groups", verbatim=verbatim)})
    labels = type_columns(pa.table({"groups": groups}), {"groups": "category"}, origin)["groups"]
    if labels.null_count:
        row = find_first(labels.is_null())
        raise GaussureError(f"groups is missing at row index {row}; give every row a label.")
    return label_codes(labels)


def number_combinations(cells: pa.Table, names: Sequence[str]) -> Positions:
    """Returns a number for each row, from 0, which it shares with those equal in these columns."""
    numbers = np.zeros(len(cells), np.int64)
    for name in names:
        numbers = number_values(pa.array(numbers * len(cells) + number_values(cells[name])))
    return numbers


def number_values(cells: pa.Array | pa.ChunkedArray) -> Positions:
    """Returns a number for each cell, from 0, which equal cells share."""
    return pc.index_in(cells, pc.unique(cells)).to_numpy(False).astype(np.int64)
