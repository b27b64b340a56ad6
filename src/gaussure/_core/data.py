"""Training rows, handed out in chunks so that no consumer needs them all at once."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[np.float64]
_CHUNK_CELLS = 2**18  # 2 MB of float64: a chunk and its temporaries stay in cache.
_KEPT_CELLS = 2**21


class Data(NamedTuple):
    """Rows in memory. A row's noise is `variance / weight + known`."""

    X: Tensor  # (n, columns)
    y: Tensor  # (n,)
    weight: Tensor | None = None
    known: Tensor | None = None

    def take(self, which: Tensor | slice) -> "Data":
        return Data(*(None if part is None else part[which] for part in self))  # type: ignore[arg-type]

    def split(self, size: int) -> Iterator["Data"]:
        return (self.take(slice(i, i + size)) for i in range(0, len(self.y), size))


def as_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Shares the array's memory where torch can. Nothing here writes to it."""
    ready = array.dtype == np.float64 and array.flags.c_contiguous and array.flags.writeable
    return torch.from_numpy(array if ready else np.array(array, np.float64, order="C")).to(device)


def join(batches: list[Data]) -> Data:
    if len(batches) == 1:
        return batches[0]
    parts = zip(*batches, strict=True)
    return Data(*(None if p[0] is None else torch.cat(p) for p in parts))  # type: ignore[arg-type]


@functools.cache
def chunk_rows(width: int, device: torch.device) -> int:
    """How many rows to work on at once, when each becomes `width` numbers."""
    cells = _CHUNK_CELLS if device.type == "cpu" else 64 * _CHUNK_CELLS
    return max(1024, cells // max(width, 16))


@dataclass(frozen=True)
class Rows:
    """A table seen through an optional choice of rows and maps applied on the way."""

    stored: Data
    index: Tensor | None = None
    maps: tuple[Callable[[Data], Data], ...] = ()
    # Where these are a sample of many rows: others that minibatches come from, and how many rows
    # a schedule should count.
    feed: "Rows | None" = None
    stands_for: int = 0

    def __len__(self) -> int:
        return len(self.stored.y if self.index is None else self.index)

    @property
    def device(self) -> torch.device:
        return self.stored.y.device

    @property
    def alike(self) -> bool:
        """Whether every row has the same noise."""
        return self.stored.weight is None and self.stored.known is None

    @property
    def columns(self) -> int:
        return (self._fetch(slice(1)) if self.maps else self.stored).X.shape[1]

    def chunks(self, width: int = 1, least: int = 1) -> Iterator[Data]:
        """All rows in order, in chunks that suit work of `width` numbers a row."""
        # A map may be a network, whose hidden layers are wider than its output.
        width = max(width, self.stored.X.shape[1], 128 * bool(self.maps))
        size = max(chunk_rows(width, self.device), least)
        if size >= len(self) and self.index is None and not self.maps:
            return iter([self.stored])
        return (self._fetch(slice(i, i + size)) for i in range(0, len(self), size))

    def all(self) -> Data:
        if self.index is None and not self.maps:
            return self.stored
        return join(list(self.chunks()))

    def subset(self, which: Tensor) -> "Rows":
        which = which.to(self.device)
        return replace(self, index=which if self.index is None else self.index[which])

    def sample(self, count: int, seed: int) -> "Rows":
        """At most `count` rows, drawn evenly: one from each run of len / count rows."""
        if count >= len(self):
            return self
        ends = torch.arange(count + 1) * len(self) // count
        shift = torch.rand(count, generator=generator(seed), dtype=torch.float64)
        return Rows(self.subset(ends[:-1] + (shift * ends.diff()).long()).all())

    def patch(self, count: int) -> "Rows":
        """The `count` rows nearest to the middle of the data, with columns in their spreads."""
        sample = self.sample(10_000, seed=0)
        middle, spread = sample.all().X.median(0).values, spreads(sample)[1]
        far = torch.cat([((chunk.X - middle) / spread).abs().amax(1) for chunk in self.chunks()])
        return Rows(self.subset(far.argsort(stable=True)[:count]).all())

    def labels(self) -> Data:
        """All rows without their columns."""
        return join([chunk._replace(X=chunk.X[:, :0].clone()) for chunk in self.chunks()])

    def reweighed(self, weight: Tensor) -> "Rows":
        """These rows with other weights. Maps do not change weights."""
        if self.index is not None:
            weight = self.stored.y.new_ones(len(self.stored.y)).index_copy_(0, self.index, weight)
        return replace(self, stored=self.stored._replace(weight=weight))

    def kept(self) -> "Rows":
        """These rows, gathered once if they are few."""
        few = len(self) * self.columns <= _KEPT_CELLS
        return replace(self, stored=self.all(), index=None, maps=()) if few else self

    def fed_by(self, feed: "Rows | None", stands_for: int) -> "Rows":
        return replace(self, feed=feed, stands_for=stands_for)

    def minibatches(self, size: int, seed: int, skip: int = 0) -> Iterator[Data]:
        """Endless batches of `size` rows, shuffled anew for each epoch, after the first `skip`."""
        random = generator(seed)
        block = size * max(1, _CHUNK_CELLS // (size * self.stored.X.shape[1]))
        while True:
            order = torch.randperm(len(self), generator=random).to(self.device)
            for which in order[: len(self) // size * size].split(block):
                if skip < len(which) // size:
                    yield from itertools.islice(self._fetch(which).split(size), skip, None)
                skip = max(skip - len(which) // size, 0)

    def map(self, change: Callable[[Data], Data]) -> "Rows":
        """These rows after `change`, which is applied once if the result is small."""
        feed = None if self.feed is None else replace(self.feed, maps=(*self.feed.maps, change))
        return replace(self, maps=(*self.maps, change), feed=feed).kept()

    def _fetch(self, which: Tensor | slice) -> Data:
        batch = self.stored.take(which if self.index is None else self.index[which])
        for change in self.maps:
            batch = change(batch)
        return batch


def generator(seed: int) -> torch.Generator:
    """Draws are made on the CPU, so that a seed means the same on every device."""
    return torch.Generator().manual_seed(seed)


def numpy_generator(seed: int) -> np.random.Generator:
    """Not `default_rng(seed)`, from which a user may have drawn the data."""
    return np.random.default_rng([seed, 0x6A55])


def moments(rows: Rows) -> tuple[Tensor, Tensor]:
    """The weighted mean and variance of each column, merged over chunks (Chan, 1979)."""
    total: Tensor | float = 0.0
    mean: Tensor | float = 0.0
    squares: Tensor | float = 0.0
    for X, y, weight, _ in rows.chunks():
        weight = torch.ones_like(y) if weight is None else weight
        size = weight.sum()
        centre = weight @ X / size
        gap, share = centre - mean, size / (total + size)
        squares = squares + weight @ (X - centre).square() + gap.square() * (total * share)
        mean, total = mean + gap * share, total + size
    return torch.as_tensor(mean), torch.as_tensor(squares / total)


def spreads(rows: Rows) -> tuple[Tensor, Tensor]:
    """Each column's mean, and a positive scale: its std, unless it is constant."""
    mean, variance = moments(rows)
    constant = variance.sqrt() <= 1e-14 * mean.abs()
    return mean, torch.where(constant, mean.abs().clamp_min(1), variance.sqrt())


class ColumnMetadata(NamedTuple):
    """What a table says of its columns."""

    names: tuple[str, ...] | None = None
    image: tuple[int, ...] | None = None  # the shape that each row had, if it was not flat
    spans: tuple[tuple[int, ...], ...] | None = None  # what each column became, unless itself
    dates: tuple[int, ...] | None = None  # which of those count days; None if it is not known
