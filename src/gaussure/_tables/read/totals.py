"""Finds the rows that are sums of other rows, from the numbers alone.

Any column may add up by luck. So each match gets a rough chance of being luck: small if the
numbers have many digits, if the row towers over its terms, and if other matches follow it.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussure._core.data import Array
from gaussure._core.errors import GaussureError, brief
from gaussure._core.names import LARGEST
from gaussure._tables.read import codes, numbers
from gaussure._tables.read.origin import Origin, Part, Piece, Reading
from gaussure._tables.read.text import is_text

_ROUNDING = 5e-3  # the most by which a total may miss its sum, as a share of it
_PLAIN = 1e-3  # A match whose chance of being luck is below this is a total.
_MANY = 5  # the fewest terms in a total that has no label
_AT_AN_END, _LABELLED = 0.03, 1e-12  # factors on the chance of a first or last, or a labelled row
_LABEL = r"(?i)^(.* )?((sub|grand)?-?total[ei]?s?|sum|summe|somme|gesamt|totaal|итого|合计):?\s*$"

Match = tuple[list[int], float, int]  # rows, their chance, and the number of their terms


def screened(piece: Piece, reading: Reading) -> Piece:
    """A whole file, which is refused if it has totals, unless they are to be kept or dropped."""
    while reading.totals != "keep":  # Once subtotals are gone, totals of those may show.
        table, part = piece
        columns, prior = _numbers(table, part, reading), np.ones(len(table))
        for cells in table.columns:
            if is_text(cells.type):  # A label that repeats may be an ordinary category.
                rows = pc.indices_nonzero(pc.match_substring_regex(cells, _LABEL)).to_numpy()
                if len(pc.unique(cells.take(rows))) == len(rows):
                    prior[rows] = _LABELLED
        if not (sums := _find(columns, prior)):
            break
        if reading.totals is None:
            raise _refusal(sums, columns, table, part)
        dropped = brief((part.places[sorted(sums)] + 1).tolist())
        notes = *part.notes, f"Dropped the totals in the data rows {dropped} of {part.name}."
        kept = np.delete(np.arange(len(table)), [*sums])
        piece = Piece(table, part._replace(notes=notes)).take(kept)
    return piece


def watched(pieces: Iterable[Piece], reading: Reading) -> Iterator[Piece]:
    """A streamed file, refused at its end if it has totals.

    To bound the memory, each piece but the first and the last shrinks to three rows: its most
    prominent one, and the sums of those above and of those below it. A sum has the place −1.
    """
    blocks: list[Array] = []  # Each has a line for the places of its rows, and one for each column.
    for table, part in pieces:
        if len(blocks) > 1:
            places, cells = blocks[-1][0], blocks[-1][1:]
            row = (np.abs(cells) / np.abs(cells).sum(1, keepdims=True).clip(1e-300)).max(0).argmax()
            lines = np.c_[cells[:, :row].sum(1), cells[:, row], cells[:, row + 1 :].sum(1)]
            blocks[-1] = np.vstack([[-1, places[row], -1], lines])
        # A column with no name is only in the pieces where it is not blank.
        named = table.select([j for j, name in enumerate(table.column_names) if name])
        blocks.append(np.vstack([part.places, *_numbers(named, part, reading)]))
        yield Piece(table, part)
    if blocks:
        places, *columns = np.concatenate(blocks, 1)
        if sums := _find(columns, np.where(places < 0, np.inf, 1.0)):
            raise _refusal(sums, columns, named, part._replace(rows=len(places), places=places))


def _numbers(table: pa.Table, part: Part, reading: Reading) -> list[Array]:
    """Each column, with zero for whatever is not a number."""
    columns = []
    for name, cells in zip(table.column_names, table.columns, strict=True):
        values = numbers.among(cells, part.separator, reading.decimal)
        if values is None:
            columns.append(np.zeros(len(table)))
        else:
            values = codes.blanked(values, codes.listed(reading.missing, name)).to_numpy()
            columns.append(np.where(np.abs(values) <= LARGEST, values, 0))
    return columns


def _refusal(sums: dict[int, int], columns: list[Array], table: pa.Table, part: Part) -> Exception:
    (row, j), names = min(sums.items()), table.column_names
    return GaussureError(
        f"Column {brief(names[j])} has {columns[j][row]:.12g} in {Origin((part,)).place(row)}, "
        "which is a total of other rows; give --totals drop to leave out such rows, or --totals "
        "keep if they are data."
    )


def _find(columns: list[Array], prior: Array) -> dict[int, int]:
    """Each row that is a total, with a column that shows it. `prior` scales each row's chance."""
    prior[[0, -1]] *= _AT_AN_END
    numeric = {j: values for j, values in enumerate(columns) if values.any()}
    chances, shown = np.ones(len(prior)), dict[int, int]()
    for j, values in numeric.items():
        least: dict[int, float] = {}
        for rows, chance, terms in _matches(values, prior):
            if terms >= _MANY:
                least |= {row: min(chance * len(numeric), least.get(row, 1)) for row in rows}
        chances[[*least]] *= [*least.values()]
        shown |= {row: j for row, chance in least.items() if chance < 1}
    return {row: j for row, j in shown.items() if chances[row] < _PLAIN}


def _matches(values: Array, prior: Array) -> Iterator[Match]:
    """Candidates below their rows, above them, or anywhere. Each may skip a grand total."""
    step, last = functools.cache(lambda: _step(values)), len(values) - 1
    peak = int(np.abs(values).argmax())
    for start in range(1 + (peak == 0)):
        yield _chain(values, prior, start, step)
    for start in range(1 + (peak == last)):
        rows, chance, terms = _chain(values[::-1], prior[::-1], start, step)
        yield [last - row for row in rows], chance, terms
    signed = values * np.sign(values[peak])
    ordered = np.sort(signed)[::-1]
    for start in range(min(2, last)):  # The largest few may add up to all the rest.
        top, rest = ordered[start:-1], ordered[start + 1 :]
        error = np.abs(2 * top.cumsum() - ordered[start:].sum())
        apart = (top > 1.5 * rest) | (np.arange(len(top)) == 0)
        for i in np.flatnonzero(apart & (error < _ROUNDING * top))[:1]:
            rows = np.flatnonzero((top[i] <= signed) & (signed <= top[0])).tolist()
            terms, largest = int(np.count_nonzero(rest[i:])), np.abs(rest[i:]).max()
            chance = _chance(top[i], error[i], largest, terms, step()) * prior[rows].max()
            yield rows, float(chance), terms // len(rows)


def _chain(values: Array, prior: Array, start: int, step: Callable[[], float]) -> Match:
    """Subtotals from `start` on: rows that each sum all the rows since the previous one."""
    sizes = np.abs(values)
    rows, counts, chances, totals = [], [0], [1.0], set()
    window = len(values)
    while start < len(values) and chances[-1] < 1 / _PLAIN:
        span = slice(start, start + window)
        error = np.abs(values[span].cumsum() - 2 * values[span])
        hits = np.flatnonzero((error < _ROUNDING * sizes[span]) & (prior[span] < np.inf))
        if not len(hits) and span.stop >= len(values):
            break
        window *= 8
        if len(hits):
            terms = (sizes[span] > 0).cumsum()[hits - 1]
            largest = np.maximum.accumulate(sizes[span])[hits - 1]
            each = _chance(sizes[span][hits], error[hits], largest, terms, step())
            best = (each := each * np.where(terms > 1, prior[span][hits], 1)).argmin()
            rows.append(row := start + int(hits[best]))
            # A total that recurs, as a level of an experiment does, is no new evidence.
            chances.append(max(chances[-1] * (1.1 if values[row] in totals else each[best]), 1e-99))
            labelled = terms[best] > 1 and prior[row] <= _LABELLED
            counts.append(counts[-1] + (_MANY if labelled else terms[best] * (terms[best] > 2)))
            totals.add(values[row])
            start, window = row + 1, 64 + 8 * int(hits[best])
    if not rows:
        return [], 1.0, 0
    # Weak matches after the last strong one count only if they carry on to the end.
    least = min(chances[1:])
    count = len(rows) if start >= len(values) - 1 else len(rows) - chances[::-1].index(least)
    return rows[:count], least, counts[count]


def _chance(total: Any, error: Any, largest: Any, terms: Any, step: float) -> Any:
    """The rough chance that `terms` values, up to `largest`, add up to a total by luck."""
    # A row that merely repeats the largest term shows nothing.
    rest = np.abs(total - largest).clip(1e-9 * total, total)
    closeness = 4 * (step + 10 * error + 1e-7 * total) / rest
    rarity = np.where(total > 2 * largest, 2 * (largest / total) ** 2, terms * largest / total)
    doubles = np.isclose(total, 2 * largest, 0.01, 0)  # Each of 1, 1, 2, 4 sums all before it.
    return np.where((terms < 2) | doubles, 1.5, closeness * rarity)


def _step(values: Array) -> float:
    """The spacing of the numbers that a column can hold."""
    distinct = np.unique(np.r_[0, values[:1000], values[-1000:]])
    if 1 < len(distinct) <= min(len(values), 1000) / 2:
        return float(np.diff(distinct).min())
    for scale in 10.0 ** np.arange(7):
        whole = (distinct * scale).round()
        if np.abs(whole).max() < 2**53 and np.allclose(distinct * scale, whole, 1e-7, 0):
            return float(np.gcd.reduce(whole.astype(np.int64)) / scale)
    return 0.0
