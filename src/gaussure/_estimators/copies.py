"""Rows that are exact copies of others, target included."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from gaussure._core.data import Array, Positions
from gaussure._tables.encode.groups import Hashes, break_up, number_codes, row_codes

_NEIGHBORS = 3
_MOST_CHECKED = 200  # copied rows whose neighbours are sought,
_MOST_SEARCHED = 20_000  # among so many rows
_COMMON = 0.05  # A value with this share of the distinct rows is a point mass.
_TIED = 0.5  # With fewer values than this for each distinct row, y is on a scale of steps.
_NEAR_STEPS = 2.5  # Values that are fewer steps apart nearly tie.
_NEAR_MISSES = 0.1  # for each copy; with more, the copies are ties by chance
_UNEXPLAINED = 0.04  # the least share of copies whose value no neighbour has
_LOOKED_UP = 4  # times that the usual row appears
_USUAL = 10  # Pasting and resampling seldom give a row more copies.


class Originals(NamedTuple):
    """The distinct rows of a random sample, by which the copies among all rows are counted."""

    hashes: Hashes  # sorted
    counts: Positions  # how often each is in the sample

    @classmethod
    def of(cls, hashes: Hashes) -> "Originals":
        """Returns those of the sample whose rows, copies included, have these hashes."""
        return cls(*np.unique(hashes, return_counts=True))

    def find(self, hashes: Hashes) -> Positions:
        """Returns the place of each row's original, or −1 if the sample lacks it."""
        places = self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)
        return np.where(self.hashes[places] == hashes, places, -1)

    def distinct_share(self, found: Positions, others: int) -> float:
        """Returns about what share of the `others`, whose originals the sample lacks, is distinct.

        Each original was `found` so many more times outside the sample. A row that appears m times
        is 1 / m of a distinct one, and the sample gives the mean of that over all rows.
        """
        totals = self.counts + found
        distinct = np.average(1 / totals, weights=self.counts) * (totals.sum() + others)
        return float(np.clip((distinct - len(totals)) / max(others, 1), 0, 1))


def first_rows(origins: Positions) -> Positions:
    """Returns the position at which each of the numbered distinct rows first appears."""
    return np.unique(origins, return_index=True)[1]


def blocks_of_copies(X: Array, origins: Positions) -> Positions:
    """Returns the block of each row, which has its copies. `origins` numbers the distinct rows.

    A row that appears many times at inputs which also have other targets is their usual outcome,
    and no copy. As one block it would leave only the odd rows to be held out beside it, and so the
    best known inputs would seem to err the most.
    """
    locations = number_codes(row_codes(X))
    appearances = np.bincount(origins)[origins]
    has_others = appearances < np.bincount(locations)[locations]
    is_usual = has_others & (appearances > _USUAL)
    return break_up(origins, is_usual)


def beyond_chance(X: Array, y: Array, origins: Positions) -> bool:
    """Returns whether ties in y do not explain the copies. `origins` numbers the distinct rows.

    Where ties come by chance, as with counts, zeros and rounding, rows with the same inputs often
    just miss a tie, or else rows with nearby inputs tie as well.
    """
    counts = np.bincount(origins)
    copies = len(origins) - len(counts)
    if not copies or len(counts) == 1:
        return False
    if counts.mean() > _LOOKED_UP and np.gcd.reduce(counts) == 1:
        return False  # A few inputs, each met by chance many times, show that y has no noise.
    distinct = first_rows(origins)
    X = X[distinct]
    y = y[distinct]
    locations = number_codes(row_codes(X))
    near_misses = min(_count_near_misses(locations, np.nan_to_num(t), counts) for t in y.T)
    unexplained = _unexplained_share(X, row_codes(y), locations, counts)
    return unexplained >= _UNEXPLAINED and near_misses <= _NEAR_MISSES * unexplained * copies


def _count_near_misses(locations: Positions, y: Array, counts: Positions) -> int:
    """Returns how many pairs with the same inputs have y a step apart, or on and off a point mass.

    The rows are distinct, and each stands for `counts` of them. `locations` numbers their inputs.
    """
    values, ranks, sizes = np.unique(y, return_inverse=True, return_counts=True)
    if len(values) == 1:
        return 0
    order = np.lexsort([y, locations])
    lower = order[:-1]
    upper = order[1:]
    is_common = (sizes >= max(_COMMON * len(y), 2))[ranks]
    is_near = is_common[lower] | is_common[upper]
    steps = _count_steps(y, values, ranks)
    if steps is not None:
        is_near |= steps[upper] - steps[lower] < _NEAR_STEPS
    is_near &= locations[lower] == locations[upper]
    return int(np.minimum(counts[lower], counts[upper])[is_near].sum())


def _count_steps(y: Array, values: Array, ranks: Positions) -> Array | None:
    """Returns how many steps each y lies above the least of its `values`, if its scale has any."""
    if len(values) < _TIED * len(y):  # The steps are those between the values that occur.
        return ranks.astype(float)
    steps = (y - values[0]) / np.diff(values).min()
    is_rounded = len(values) > 2 and np.allclose(steps, steps.round(), rtol=0, atol=0.01)
    return steps if is_rounded else None


def _unexplained_share(X: Array, y_codes: Array, locations: Positions, counts: Positions) -> float:
    """Returns the share of the copies whose y is at none of the nearest other inputs."""
    copied = np.flatnonzero(counts > 1)
    copied = copied[:: len(copied) // _MOST_CHECKED + 1]
    searched = first_rows(locations)[:: len(X) // _MOST_SEARCHED + 1]
    X = np.nan_to_num(X)
    rounding = 1e-300 + 1e-14 * np.abs(X).max(0)  # the spread of a constant column
    X = X / X.std(0).clip(rounding)
    ranks = list(range(1, min(_NEIGHBORS + 1, len(searched)) + 1))  # The nearest may be itself.
    _, found = KDTree(X[searched]).query(X[copied], ranks)
    neighbors = searched[found]
    is_elsewhere = locations[neighbors] != locations[copied, None]
    is_tie = is_elsewhere & (y_codes[neighbors] == y_codes[copied, None])
    return float(np.average(~is_tie.any(1), weights=counts[copied] - 1))
