"""The prior mean, which is fitted by least squares and subtracted before the GP."""

import torch
from torch import Tensor

from gaussure._core.data import Data, Rows, moments, spreads
from gaussure._core.errors import GaussureError
from gaussure._core.values import Value

MEANS = ("constant", "zero", "linear")


class MeanFunction(Value, tag="Trend"):
    level: float
    centre: Tensor | None = None
    slope: Tensor | None = None

    def __call__(self, X: Tensor) -> Tensor:
        if self.centre is None or self.slope is None:
            return X.new_full((len(X),), self.level)
        return (X - self.centre) @ self.slope + self.level

    def remove(self, batch: Data) -> Data:
        return batch._replace(y=batch.y - self(batch.X))


def target_moments(rows: Rows) -> tuple[float, float]:
    """The target's weighted mean and variance."""
    mean, variance = moments(rows.map(lambda batch: batch._replace(X=batch.y[:, None])))
    return float(mean), float(variance)


def by_precision(rows: Rows) -> Rows:
    """The rows, weighted so that those with a large known error count for little."""
    if rows.stored.known is None:
        return rows
    sample = rows.sample(10_000, seed=0).all()
    spread = float((sample.y - sample.y.median()).square().median()) or 1.0

    def reweigh(batch: Data) -> Data:
        assert batch.known is not None
        weight = 1.0 if batch.weight is None else batch.weight
        return batch._replace(weight=weight / (1 + batch.known / spread))

    return rows.map(reweigh)


def fit_trend(kind: str, rows: Rows) -> MeanFunction:
    if kind == "zero":
        return MeanFunction(0.0)
    rows = by_precision(rows)
    level = target_moments(rows)[0]
    if kind == "constant":
        return MeanFunction(level)

    if len(rows) <= rows.columns + 1:
        raise GaussureError(
            f"mean='linear' needs more than {rows.columns + 1} rows for these columns "
            f"and has {len(rows)}; use mean='constant'."
        )
    centre, spread = spreads(rows)
    gram, projection = (
        centre.new_zeros(len(centre), len(centre)),
        torch.zeros_like(centre),
    )
    for X, y, weight, _ in rows.chunks():
        standard = (X - centre) / spread
        weighted = standard if weight is None else standard * weight[:, None]
        gram += weighted.mT @ standard
        projection += (y - level) @ weighted
    inverse = torch.linalg.pinv(gram, rtol=1e-12, atol=1e-20, hermitian=True)
    return MeanFunction(level, centre, inverse @ projection / spread)
