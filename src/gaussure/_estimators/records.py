"""What an estimator keeps of its training rows without holding them.

A digest tells whether rows are exactly those, a sketch whether a batch overlaps them, and a linear
baseline what a report sets beside the GP.
"""

import zlib
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats
from sklearn.linear_model import LogisticRegression, RidgeCV
from torch import Tensor

from gaussure._core.data import Array, numpy_generator
from gaussure._core.values import Value
from gaussure._tables.encode.groups import Hashes, mixed
from gaussure.likelihoods._distribution import Distribution, Normal, Several

_MOST_BUCKETS = 2**18  # Past it a filter keeps its first ones, and so a sample of the rows.
_BATCHES = 1000  # the latest, whose checksums are kept
_CHANCE = 1e-4  # of taking new rows for old
_OVERLAP = 0.1  # the least share of old rows that counts


def digest(parts: list[Array], before: tuple[int, ...] = (0, 0, 0, 0)) -> tuple[int, ...]:
    """Checksums of `Labelled.filled`, however the rows were divided among updates."""
    X, y, weight, known, _, exposure = parts
    sums = []  # No likelihood takes both known noise and an exposure.
    for array, total in zip((X, y, weight, known + (exposure - 1)), before, strict=True):
        for i in range(0, len(array), size := max(2**16 // array[0].size, 1)):
            total = zlib.crc32(array[i : i + size].tobytes(), total)
        sums.append(total)
    return tuple(sums)


def hashed(*parts: NDArray[Any]) -> Hashes:
    """A hash of each row of these matrices, to the precision of float32."""
    total = np.zeros(len(parts[0]), np.uint64)
    for part in parts:
        salts = mixed(np.arange(1, part.shape[1] + 1, dtype=np.uint64))
        for i in range(0, len(part), size := 2**18 // part.shape[1] + 1):
            with np.errstate(over="ignore"):
                cells = np.nan_to_num(part[i : i + size].astype(np.float32), nan=-3e38) + 0
            total[i : i + size] += mixed(cells.view(np.uint32) + salts).sum(1)
        total = mixed(total)
    return total


class Overlap(NamedTuple):
    matched: int
    tested: int
    expected: float  # the share that chance and the training table's own duplicates explain

    @property
    def share(self) -> float:
        """Of the rows, an estimate of how many are training rows."""
        return (self.matched / max(self.tested, 1) - self.expected) / max(1 - self.expected, 1e-9)


class Filter(Value, tag="Filter"):
    """A Bloom filter of one hash that counts to two.

    It has so few buckets that at least one new row in seventeen lands in a used one, so no single
    row can be shown to be there.
    """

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
        overlap = Overlap(int((counts[places] > 0).sum()), len(places), (others + 1) / (kept + 2))
        # Rows that collide come in pairs, which halves what they say of the rate.
        chance = stats.betabinom.sf(
            overlap.matched - 1, overlap.tested, others / 2 + 1, alone / 2 + 1
        )
        return overlap if chance < _CHANCE and overlap.share > _OVERLAP else None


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
        overlaps = list(filter(None, (one.overlap(hashes) for one in self.filters)))
        if not overlaps:
            return None
        share = min(sum(overlap.share for overlap in overlaps), 1)
        return (
            f"About {share:.0%} of these {len(hashes):,} rows have already joined the model, "
            "beyond what its own duplicates explain"
        )


def _checksum(hashes: Hashes) -> int:
    """The same in any order."""
    return int(hashes.sum() >> np.uint64(36))


_WORK = 2**30  # rows × columns², at most


class Baseline(Value, tag="Baseline"):
    """Ridge regression, with one error bar from its leave-one-out errors."""

    centre: Tensor
    slopes: Tensor  # (columns, targets)
    levels: Tensor
    stds: Tensor

    @classmethod
    def of(cls, X: Array, y: Array, weight: Array | None, seed: int) -> "Baseline | None":
        if (present := ~np.isnan(y)).sum(0).min() < 3:
            return None
        if not present.all():
            each: list[Any] = [
                cls.of(X[has], y[has, j, None], None if weight is None else weight[has], seed)
                for j, has in enumerate(present.T)
            ]
            centre = each[0].centre
            parts = [(b.slopes, b.levels + (centre - b.centre) @ b.slopes, b.stds) for b in each]
            return cls(centre, *(torch.cat(part, -1) for part in zip(*parts, strict=True)))
        count = min(len(X), 50_000, max(_WORK // X.shape[1] ** 2, 500))
        rows = numpy_generator(seed).choice(len(X), count, replace=False)
        X, y, weight = X[rows], y[rows], None if weight is None else weight[rows] / weight.mean()
        (centre, spread), unit = _scales(X), y.std(0).clip(1e-150)
        ridge = RidgeCV(np.logspace(-3, 4, 8), alpha_per_target=True)
        with np.errstate(divide="ignore", invalid="ignore"):
            ridge.fit((X - centre) / spread, (y - y.mean(0)) / unit, weight)
        slopes = np.atleast_2d(ridge.coef_).T / spread[:, None] * unit
        levels, stds = y.mean(0) + ridge.intercept_ * unit, np.sqrt(-ridge.best_score_) * unit
        return cls(*(torch.tensor(np.array(a)) for a in (centre, slopes, levels, stds)))

    def alone(self, place: int) -> "Baseline":
        target = slice(place, place + 1)
        return Baseline(self.centre, self.slopes[:, target], self.levels[target], self.stds[target])

    def distribution(self, X: Array) -> Distribution:
        centre, slopes, levels, stds = (
            t.cpu().numpy() for t in (self.centre, self.slopes, self.levels, self.stds)
        )
        means = ((X - centre) @ slopes + levels).T
        pairs = zip(means, stds, strict=True)
        return Several.of([Normal(mean, np.full_like(mean, std)) for mean, std in pairs])


class Logistic(Value, tag="Logistic"):
    """Logistic regression on standardised columns, as logits for a likelihood's link."""

    centre: Tensor
    slopes: Tensor  # (columns, outputs)
    levels: Tensor

    @classmethod
    def of(cls, X: Array, y: Array, weight: Array | None, several: bool, seed: int) -> "Logistic":
        """`y` is 0/1, with a column for each output."""
        count = min(len(X), 20_000, max(_WORK // 256 // (X.shape[1] * y.shape[1]), 1000))
        rows = numpy_generator(seed).choice(len(X), count, replace=False)
        X, y, weight = X[rows], y[rows], np.ones(count) if weight is None else weight[rows]
        centre, spread = _scales(X)
        # One row of each class at the centre keeps a class that the sample lacks in the fit.
        apart = several or y.shape[1] == 1
        added = np.arange(2 if apart else y.shape[1])
        X = np.r_[(X - centre) / spread, np.zeros((len(added), X.shape[1]))]
        weight = np.r_[weight / weight.mean(), 0.5 + 0 * added]
        fits = [
            LogisticRegression(solver="newton-cg", tol=1e-3).fit(X, np.r_[labels, added], weight)
            for labels in (y.T if apart else [y.argmax(1)])
        ]
        slopes = np.concatenate([fit.coef_ for fit in fits]).T / spread[:, None]
        return cls(
            *map(torch.tensor, (centre, slopes, np.concatenate([f.intercept_ for f in fits])))
        )

    def logits(self, X: Array) -> Array:
        centre, slopes, levels = (t.cpu().numpy() for t in (self.centre, self.slopes, self.levels))
        return (X - centre) @ slopes + levels


def _scales(X: Array) -> tuple[Array, Array]:
    centre, spread = X.mean(0), X.std(0)
    return centre, np.where(spread > 1e-14 * np.abs(centre), spread, np.inf)
