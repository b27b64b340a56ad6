"""The mean function by least squares, and the wide prior of its coefficients."""

import torch

from gaussure._core.data import (
    Data,
    Rows,
    moments,
    spreads,
)
from gaussure._core.errors import GaussureError
from gaussure._inference.specification import Specification
from gaussure._models.gp import MeanFunction
from gaussure.kernels._effects import Design

_WIDE = 5  # the prior std of the mean's level, in those of the target


def mean_design(spec: Specification, rows: Rows, size: float | None) -> Design:
    """Each coefficient has a wide prior around its least-squares value."""
    rows = by_precision(rows)
    std = _WIDE * target_moments(rows)[1] ** 0.5 if size is None else 2 * size**0.5
    if spec.mean == "constant":
        return Design(std)
    centre, spread = spreads(rows)
    spread[list(spec.metadata.codes or ())] = torch.inf  # A label has no slope.
    return Design(std, centre, std / spread)


def target_moments(rows: Rows) -> tuple[float, float]:
    """The target's weighted mean and variance."""
    mean, variance = moments(rows.map(lambda batch: batch._replace(X=batch.y[:, None])))
    return float(mean), float(variance)


def by_precision(rows: Rows) -> Rows:
    """The rows, weighted so that those with a large known error count for little."""
    if rows.stored.noise is None:
        return rows
    sample = rows.sample(10_000, seed=0).all()
    spread = float((sample.y - sample.y.median()).square().median()) or 1.0

    def reweigh(batch: Data) -> Data:
        assert batch.noise is not None
        weight = 1.0 if batch.weight is None else batch.weight
        return batch._replace(weight=weight / (1 + batch.noise / spread))

    return rows.map(reweigh)


def least_squares(kind: str, rows: Rows, codes: tuple[int, ...]) -> MeanFunction:
    if kind == "zero":
        return MeanFunction(0.0 if rows.stored.y.ndim == 1 else 0 * rows.stored.y[0].nan_to_num())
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
    spread[list(codes)] = torch.inf  # The code of a group has no slope.
    gram, projection = (
        centre.new_zeros(len(centre), len(centre)),
        torch.zeros_like(centre),
    )
    for X, y, weight, *_ in rows.chunks():
        standard = (X - centre) / spread
        weighted = standard if weight is None else standard * weight[:, None]
        gram += weighted.mT @ standard
        projection += (y - level) @ weighted
    inverse = torch.linalg.pinv(gram, rtol=1e-12, atol=1e-20, hermitian=True)
    return MeanFunction(level, centre, inverse @ projection / spread)
