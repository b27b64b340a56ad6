"""What a finite basis offers to the weight-space GP."""

import functools
from collections.abc import Callable
from typing import ClassVar, Self

import torch
from torch import Generator, Tensor

from gaussure._core.data import Rows
from gaussure._core.linalg import cholesky, solve_lower
from gaussure._core.values import Value, WithConstants, constant
from gaussure.kernels import Kernel
from gaussure.kernels._effects import WithEffects


class FeatureMap(Value):
    """Features φ(x) with φ(x)·φ(x') ≈ k(x, x').

    It holds what stays fixed while the kernel's hyperparameters move. A basis gives raw
    features ψ and, if they need whitening, a metric LLᵀ; then φ = L⁻¹ψ.
    """

    complete: ClassVar[bool] = False  # ΦΦᵀ = K
    holds_rows: ClassVar[bool] = False
    calls_users_code: ClassVar[bool] = True  # It may, as it does by any kernel's `gram`.

    @property
    def kind(self) -> str | None:
        """What becomes of the variance that a dominated basis misses, as in `Inducing`."""
        return None

    @property
    def dominated(self) -> bool:
        """Whether K − ΦΦᵀ is positive semi-definite, so that its trace bounds the error."""
        return self.kind is not None

    @property
    def penalised(self) -> bool:
        """Training subtracts the missed variance from the evidence."""
        return self.kind == "sgpr"

    @property
    def restored(self) -> bool:
        """Predictions add it back."""
        return self.kind in ("sgpr", "fitc")

    @property
    def absorbed(self) -> bool:
        """It joins each training row's noise."""
        return self.kind == "fitc"

    @property
    def rank(self) -> int:
        raise NotImplementedError

    @property
    def landmarks(self) -> Tensor:
        """Points (m, d) that show where the rows lie. A dominated basis has them."""
        raise NotImplementedError

    def raw(self, kernel: Kernel, X: Tensor) -> Tensor:
        """ψ for each row of X (n, d), as a new (n, rank)."""
        raise NotImplementedError

    def at(self, kernel: Kernel) -> Callable[[Tensor], Tensor]:
        """`raw` at the hyperparameters as they are now, with any work that needs no rows done."""
        return functools.partial(self.raw, kernel)

    def units(self, kernel: Kernel) -> Tensor | float:
        """What turns the weight of each feature into the weight that users read."""
        return 1.0

    def learnable(self, spread: Tensor) -> Self:
        """A copy whose own numbers are `Parameter`s, for columns of this spread."""
        raise NotImplementedError

    def carried(self, kernel: Kernel, rows: Rows) -> Self | None:
        """This basis for the next minibatch, if it need not be built anew from its rows."""
        return None

    def redrawn(self, random: Generator) -> Self:
        """A copy with new draws of any numbers that have a variational posterior."""
        return self

    def divergence(self) -> Tensor | float:
        """The KL divergence of that posterior from its prior."""
        return 0.0

    def metric(self, kernel: Kernel) -> Tensor | None:
        return None

    def whitener(self, kernel: Kernel) -> Tensor | None:
        metric = self.metric(kernel)
        return None if metric is None else cholesky(metric)


def whiten(whitener: Tensor | None, raw: Tensor, overwrite: bool = False) -> Tensor:
    return raw if whitener is None else solve_lower(whitener, raw, overwrite)


class Features(WithConstants, tag="Features"):
    """A basis at given hyperparameters: the function φ. When they move, make a new one."""

    kernel: Kernel
    basis: FeatureMap
    whitener: Tensor | None

    @classmethod
    def of(cls, kernel: Kernel, basis: FeatureMap) -> "Features":
        return cls(kernel, basis, basis.whitener(kernel))

    def __call__(self, X: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return whiten(self.whitener, self.basis.raw(self.kernel, X))
        return whiten(self.whitener, self.raw(X), overwrite=True)

    @constant
    def raw(self) -> Callable[[Tensor], Tensor]:
        """ψ, with no graph to the hyperparameters."""
        return self.basis.at(self.kernel)

    def residual(self, X: Tensor, features: Tensor) -> Tensor:
        """The prior variance that the features miss, if the basis is dominated."""
        if not self.basis.dominated:
            return X.new_zeros(len(X))
        return (self.kernel.diagonal(X) - features.square().sum(1)).clamp_min(0)

    def noise(self, noise: Tensor, X: Tensor, features: Tensor) -> Tensor:
        """The noise of training rows as this basis treats it."""
        return noise + self.residual(X, features) if self.basis.absorbed else noise


class EffectsMap(FeatureMap, tag="EffectsMap"):
    """Any basis of the field, followed by the effects' own columns."""

    field: FeatureMap
    effects: int

    @property
    def kind(self) -> str | None:
        return self.field.kind

    @property
    def rank(self) -> int:
        return self.field.rank + self.effects

    def raw(self, kernel: Kernel, X: Tensor) -> Tensor:
        assert isinstance(kernel, WithEffects)
        X, effects = kernel.split(X)
        return torch.cat([self.field.raw(kernel.field, X), effects], 1)

    def metric(self, kernel: Kernel) -> Tensor | None:
        assert isinstance(kernel, WithEffects)
        if (metric := self.field.metric(kernel.field)) is None:
            return None
        return torch.block_diag(metric, metric.new_ones(self.effects).diag())
