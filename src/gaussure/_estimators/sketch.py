"""A sketch of the training rows, which can tell a batch of them from new rows but holds none.

It is a Bloom filter of one hash that counts to two. It has so few buckets that at least one new row
in seventeen lands in a used one, so no single row can be shown to be there.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats
from torch import Tensor

from gaussure._core.values import Value

Hashes = NDArray[np.uint64]
_MOST_BUCKETS = 2**18  # Past it a filter keeps its first ones, and so a sample of the rows.
_BATCHES = 1000  # the latest, whose checksums are kept
_CHANCE = 1e-4  # of taking new rows for old
_OVERLAP = 0.1  # the least share of old rows that counts


def hashed(*parts: NDArray[Any]) -> Hashes:
    """A hash of each row of these matrices, to the precision of float32."""
    total = np.zeros(len(parts[0]), np.uint64)
    for part in parts:
        salts = _mixed(np.arange(1, part.shape[1] + 1, dtype=np.uint64))
        for i in range(0, len(part), size := 2**18 // part.shape[1] + 1):
            with np.errstate(over="ignore"):
                cells = np.nan_to_num(part[i : i + size].astype(np.float32), nan=-3e38) + 0
            total[i : i + size] += _mixed(cells.view(np.uint32) + salts).sum(1)
        total = _mixed(total)
    return total


def _mixed(x: Any) -> Hashes:
    """The finaliser of SplitMix64."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


class Overlap(NamedTuple):
    matched: int
    tested: int
    expected: float  # the share that chance and the training table's own duplicates explain

    @property
    def share(self) -> float:
        """Of the rows, an estimate of how many are training rows."""
        return (self.matched / max(self.tested, 1) - self.expected) / max(1 - self.expected, 1e-9)


class Filter(Value, tag="Filter"):
    buckets: int  # a power of two
    planes: Tensor  # (2, bytes), a bit for each bucket that has one row or more, and two or more
    rows: int = 0

    @classmethod
    def sized(cls, rows: int) -> "Filter":
        buckets = 2 ** (max(min(8 * rows, _MOST_BUCKETS), 2 * rows) - 1).bit_length()
        return cls(buckets, torch.zeros(2, min(buckets, _MOST_BUCKETS) // 8, dtype=torch.uint8))

    def _places(self, hashes: Hashes) -> Any:
        places = (hashes % np.uint64(self.buckets)).astype(np.int64)
        return places[places < 8 * self.planes.shape[1]]

    def counts(self, hashes: Hashes | None = None) -> Any:
        """In each bucket: of these rows, or of its own."""
        if hashes is None:
            return np.unpackbits(self.planes.cpu().numpy(), axis=1).sum(0, dtype=np.int64)
        return np.bincount(self._places(hashes), minlength=8 * self.planes.shape[1])

    def plus(self, counts: Any, rows: int) -> "Filter":
        planes = np.packbits(self.counts() + counts > np.array([[0], [1]]), axis=1)
        return Filter(self.buckets, torch.from_numpy(planes), self.rows + rows)

    def overlap(self, hashes: Hashes) -> Overlap | None:
        """By Good and Turing, a new row finds an empty bucket as often as an old one is alone."""
        counts = self.counts()
        kept, alone = self.rows * len(counts) / self.buckets, int((counts == 1).sum())
        others = max(kept - alone, 0)
        # A row that repeats within the batch repeats its luck, so it is tested once.
        places = self._places(np.unique(hashes))
        found = Overlap(int((counts[places] > 0).sum()), len(places), (others + 1) / (kept + 2))
        # Rows that collide come in pairs, which halves what they say of the rate.
        chance = stats.betabinom.sf(found.matched - 1, found.tested, others / 2 + 1, alone / 2 + 1)
        return found if chance < _CHANCE and found.share > _OVERLAP else None


class Sketch(Value, tag="Sketch"):
    filters: tuple[Filter, ...] = ()  # As one fills, a larger one follows.
    batches: tuple[int, ...] = ()

    def joined_by(self, hashes: Hashes, room: int = 0) -> "Sketch":
        """`room` is the number of rows to plan for, if more will be counted in the last filter."""
        *full, last = self.filters or [Filter.sized(max(len(hashes), room))]
        if 2 * (last.rows + len(hashes)) > last.buckets:
            full, last = [*full, last], Filter.sized(max(len(hashes), 2 * last.rows))
        last = last.plus(last.counts(hashes), len(hashes))
        return Sketch((*full, last), (*self.batches, _checksum(hashes))[-_BATCHES:])

    def seen(self, hashes: Hashes) -> str | None:
        """In words, the sign that these rows have already joined the model, if there is one."""
        if _checksum(hashes) in self.batches:
            return f"These very {len(hashes):,} rows have already joined the model"
        found = list(filter(None, (own.overlap(hashes) for own in self.filters)))
        if not found:
            return None
        share = min(sum(overlap.share for overlap in found), 1)
        return (
            f"About {share:.0%} of these {len(hashes):,} rows have already joined the model, "
            "beyond what its own duplicates explain"
        )


def _checksum(hashes: Hashes) -> int:
    """The same in any order."""
    return int(hashes.sum() >> np.uint64(36))
