"""Codes, such as -999, that stand for a missing value."""

import contextlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussure._core.names import fold
from gaussure._tables.read.origin import RawColumn
from gaussure._tables.read.text import is_text

_NINES = 10.0 ** np.arange(3, 11) - 1
_FAMILY = [*(_NINES + step for step in (0, -1, -2, 0.9, 0.99)), _NINES // 9 * 8, _NINES // 9 * 7]
_SIZES = np.r_[*_FAMILY, 99, 32_767, 32_768, 65_535, 2**31 - 1, 2**31, 1e20, 1e30]
_USUAL = np.r_[_SIZES, -_SIZES, -9, -88, -98, -99.9, -99.99].astype(np.float32)


def listed(flags: Sequence[str], name: str) -> tuple[str, ...]:
    """The codes that these flags give for this column."""
    parts = (flag.rpartition("=") for flag in flags)
    return tuple(code.strip() for column, _, code in parts if fold(column) in ("", fold(name)))


def of(column: RawColumn) -> tuple[str, ...]:
    """The codes for this column, from the flags and from the model's fit."""
    reading = column.origin.reading
    codes = dict.fromkeys([*column.notation.missing, *listed(reading.missing, column.name)])
    return tuple(code for code in codes if code not in listed(reading.not_missing, column.name))


def blanked(cells: pa.ChunkedArray, codes: Sequence[str]) -> pa.ChunkedArray:
    if codes and is_text(cells.type):
        coded = pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(codes))
    elif codes and (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)):
        coded = _equal(cells.to_numpy(), codes)
    else:
        return cells
    return pc.if_else(coded, None, cells)


def refuse(column: RawColumn, numbers: pa.ChunkedArray) -> None:
    """Refuses a repeated value that looks like a code and lies far from all the others."""
    low, high = pc.min_max(numbers).as_py().values()
    if low is None or not (_is_usual(np.array([low, high])).any() or 0 > low == round(low)):
        return
    values, counts = np.unique(numbers.drop_null().to_numpy(), return_counts=True)
    usual, limits = _is_usual(values), column.notation.limits or ()
    # Any negative whole number may be a code too, if there are enough others to show it.
    suspect = usual | ((values == low) & (0 > low == round(low)) & (len(values) > 5))
    rest = np.r_[values[~suspect], limits]
    if len(rest) < 2 or (counts[~suspect].sum() < 5 and not limits):
        return
    far = np.abs(values) > np.where(usual & (values < 0), 2, 3) * np.abs(rest).max()
    if rest.min() >= 0:  # The sign sets a negative one apart.
        far |= (values < 0) & ((usual & (values <= -99)) | (rest.min() - values > 3 * np.ptp(rest)))
    # One sighting is enough where other rows, of the fit or outside a sample, may repeat it.
    partial = bool(limits) or column.origin.parts[0].draws is not None
    repeated = (counts > 1) | (usual & (values <= -999) & partial)
    real = _equal(values, listed(column.origin.reading.not_missing, column.name))
    for code in values[suspect & far & repeated & ~real][:1]:
        spelt = str(np.float32(code)) if code % 1 and np.float32(code) == code else f"{code:.15g}"
        raise column.error(
            pc.index(numbers, code).as_py(),
            f"may be a code for missing, as its other values lie from {rest.min():g} to "
            f"{rest.max():g}",
            f"give --missing {spelt}, or --not-missing {spelt} if it is a real value",
        )


def _is_usual(values: np.ndarray) -> np.ndarray:
    return np.isin(values.clip(-1e38, 1e38).astype(np.float32), _USUAL)


def _equal(values: np.ndarray, codes: Sequence[str]) -> np.ndarray:
    """Which values are one of the codes. In single precision, -999.9 is only nearly so."""
    equal = np.zeros(len(values), bool)
    for code in codes:
        with contextlib.suppress(ValueError):
            number = float(code)
            nearly = not number.is_integer() or abs(number) > 2**53
            equal |= np.isclose(values, number, 1e-7 * nearly, 0)
    return equal
