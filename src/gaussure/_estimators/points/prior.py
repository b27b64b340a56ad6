"""The log intensity as one GP: a field, plus a weight on each of a row's last columns.

Those columns are a constant and the covariates, scaled so that their weights are standard normal.
"""

import torch
from torch import Tensor

from gaussure.kernels import Kernel
from gaussure.methods._bases.base import FeatureMap


class WithEffects(Kernel, tag="WithEffects"):
    field: Kernel
    effects: int

    def _parts(self, X: Tensor) -> tuple[Tensor, Tensor]:
        return X[:, : -self.effects], X[:, -self.effects :]

    def gram(self, a: Tensor, b: Tensor) -> Tensor:
        (a, left), (b, right) = self._parts(a), self._parts(b)
        return self.field.gram(a, b).addmm(left, right.mT)

    def diagonal(self, a: Tensor) -> Tensor:
        a, rest = self._parts(a)
        return self.field.diagonal(a) + rest.square().sum(1)


class EffectsMap(FeatureMap, tag="EffectsMap"):
    """Any basis of the field, followed by the effects' own columns."""

    field: FeatureMap
    effects: int

    @property
    def dominated(self) -> bool:
        return self.field.dominated

    @property
    def penalised(self) -> bool:
        return self.field.penalised

    @property
    def restored(self) -> bool:
        return self.field.restored

    @property
    def absorbed(self) -> bool:
        return self.field.absorbed

    @property
    def rank(self) -> int:
        return self.field.rank + self.effects

    def raw(self, kernel: Kernel, X: Tensor) -> Tensor:
        assert isinstance(kernel, WithEffects)
        X, rest = kernel._parts(X)
        return torch.cat([self.field.raw(kernel.field, X), rest], 1)

    def metric(self, kernel: Kernel) -> Tensor | None:
        assert isinstance(kernel, WithEffects)
        if (own := self.field.metric(kernel.field)) is None:
            return None
        return torch.block_diag(own, own.new_ones(self.effects).diag())
