"""The GPs of one or more targets, trained as one model behind a shared network."""

from typing import Any

import torch
from torch import Tensor

from gaussure._core.data import Data, Rows
from gaussure._core.values import Value
from gaussure.methods._base import Method, Prior, Smoother, Step

_ROBUST_DF = 4.0


class Models(Value):
    each: tuple[Prior, ...]


class Heads(Method):
    """Steps `inner` once for each of `Models`, on the rows that `joined` makes."""

    inner: Method
    count: int
    robust: bool  # whether rows that are fitted badly count for less, as under a t

    @property
    def _epochs(self) -> int | None:
        return self.inner._epochs

    @property
    def _remembers(self) -> bool:  # type: ignore[override]
        return self.inner._remembers

    def _stepping(self, rows: Rows, seed: int) -> Step:
        steps = [self.inner._stepping(rows, seed) for _ in range(self.count)]
        smoothers = [self.inner._smoothing(seed) for _ in range(self.count)]

        def each(j: int, model: Prior, rows: Rows) -> Tensor:
            rows = Rows(_reweighed(smoothers[j], model, rows.all())) if self.robust else rows
            return steps[j](model, rows)

        def step(models: Any, rows: Rows) -> Tensor:
            if self.count == 1:
                return each(0, models.each[0], rows)
            own = (Rows(_target(rows.all(), j)) for j in range(self.count))
            return torch.stack([*map(each, range(self.count), models.each, own)]).mean()

        return step


@torch.no_grad()
def _reweighed(smoother: Smoother, model: Prior, batch: Data) -> Data:
    """Two steps of EM for a t, from the batch's own posterior."""
    weighted, given = batch, 1.0 if batch.weight is None else batch.weight
    means, noise = smoother(model, batch), model.noise(batch)
    for _ in range(2):
        squares = (batch.y - means(model.noise(weighted))).square() / noise
        weighted = batch._replace(weight=given * (_ROBUST_DF + 1) / (_ROBUST_DF + squares))
    return weighted


def joined(targets: list[Rows]) -> Rows:
    """The same rows, with a column of y and of any known noise for each of several targets."""
    if len(targets) == 1:
        return targets[0]
    labels = [rows.labels() for rows in targets]
    known = [own.known for own in labels if own.known is not None]
    y, X = torch.stack([own.y for own in labels], 1), targets[0].all().X
    rows = Rows(Data(X, y, labels[0].weight, torch.stack(known, 1) if known else None))
    feeds = [own.feed for own in targets if own.feed is not None]
    return rows.fed_by(joined(feeds) if feeds else None, targets[0].stands_for)


def _target(batch: Data, j: int) -> Data:
    return batch._replace(y=batch.y[:, j], known=None if batch.known is None else batch.known[:, j])
