"""Inducing points: φ(x) = L⁻¹k(Z, x), with LLᵀ = k(Z, Z)."""

from typing import Self

import torch
from torch import Tensor

from gaussure._core.data import Rows
from gaussure._core.linalg import EPS, pivots_unwatched
from gaussure._core.parameters import Hyper, hyper_array, unbounded
from gaussure.kernels import Kernel
from gaussure.methods._bases.base import FeatureMap


def nugget(rank: int) -> float:
    """The relative noise on the inducing values.

    Any noise keeps K − Q positive semi-definite. This much exceeds the rounding in
    k(Z, Z) and its factor, so that the same holds for the computed Q. It is part of the
    basis, and the certificate counts its cost.
    """
    return EPS * (256 + 4 * rank)


class InducingMap(FeatureMap, tag="InducingMap"):
    points: Hyper = hyper_array("unbounded", 2)  # (rank, d)
    kind: str = "sgpr"
    holds_rows = True

    def learnable(self, spread: Tensor) -> Self:
        return self._with(points=unbounded(self.points, 1.5 * spread))

    def carried(self, kernel: Kernel, rows: Rows) -> Self | None:
        """As many points among these rows. A CPU does better to choose their number anew too."""
        return None if rows.stored.X.is_cpu else self.among(kernel, rows.all().X)

    def among(self, kernel: Kernel, X: Tensor) -> Self:
        with torch.no_grad():
            chosen = pivots_unwatched(kernel.gram(X, X), min(self.rank, len(X)))
        return self._with(points=X.index_select(0, chosen))

    @property
    def rank(self) -> int:
        return len(self.points)

    @property
    def landmarks(self) -> Tensor:
        return self.points

    def raw(self, kernel: Kernel, X: Tensor) -> Tensor:
        return kernel.gram(X, self.points)

    def metric(self, kernel: Kernel) -> Tensor:
        gram = kernel.gram(self.points, self.points)
        return gram + torch.diag(nugget(self.rank) * gram.diagonal())
