"""Bayesian linear regression, as a finite basis."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from gaussure._core.data import Rows, as_tensor
from gaussure._core.errors import GaussureError, brief, whole_number
from gaussure.kernels import Linear
from gaussure.methods._base import MethodTraits, Prior
from gaussure.methods._bases.base import FeatureMap
from gaussure.methods._finite import FiniteMethod

_MAX_FEATURES = 20_000


class LinearMap(FeatureMap, tag="LinearMap"):
    """The `Linear` kernel's own features, which leave nothing out."""

    columns: int
    complete = True

    @property
    def rank(self) -> int:
        return self.columns

    def units(self, kernel: Any) -> Tensor:
        return kernel.variance.sqrt()

    def raw(self, kernel: Any, X: Tensor) -> Tensor:
        return kernel._scaled(X) * self.units(kernel)


class Basis(FiniteMethod, tag="Basis"):
    """Bayesian linear regression on features of the rows. It is exact, in time N rank².

    The kernel is `Linear`, acting on the features: its `variance` is the prior variance of
    their weights, and the estimator's `weights_` is their posterior.

    Args:
        features: a function from an array (n, columns) to (n, rank). Unset, the columns.
        degree: above 1, the products of up to this many of those are features too, in the
            order x₁, x₂, x₁², x₁x₂, x₂², and so on.

    >>> Basis(degree=3)
    Basis(degree=3)
    """

    rank: int | None = dataclasses.field(default=None, init=False)
    features: Callable[[np.ndarray], Any] | None = None
    degree: int = 1

    _traits = MethodTraits(streams=True, warm_start=False)

    def __post_init__(self) -> None:
        if not (self.features is None or callable(self.features)):
            raise GaussureError(f"Basis's features must be a function, not {brief(self.features)}.")
        self._set(degree=whole_number("Basis's degree", self.degree, high=64))

    def _expand(self, X: Tensor) -> Tensor:
        if self.features is not None:
            X = self._of_user(self.features, X)
        if (count := math.comb(X.shape[1] + self.degree, self.degree) - 1) > _MAX_FEATURES:
            raise GaussureError(
                f"Basis would have {count:,} features and the limit is {_MAX_FEATURES:,}; lower "
                "the degree, or use the Polynomial kernel."
            )
        terms = [X]
        for power in range(2, self.degree + 1):
            factors = list(itertools.combinations_with_replacement(range(X.shape[1]), power))
            terms.append(X[:, torch.tensor(factors, device=X.device)].prod(2))
        return torch.cat(terms, 1)

    @staticmethod
    def _of_user(features: Callable[[np.ndarray], Any], X: Tensor) -> Tensor:
        if X.requires_grad:
            raise GaussureError(
                "Basis's features are a NumPy function, so there is no gradient in X; detach X, "
                "or give the features as the network of a Deep kernel."
            )
        values = np.asarray(features(X.cpu().numpy().copy()), dtype=float)
        if values.ndim != 2 or len(values) != len(X) or not values.size:
            raise GaussureError(
                f"Basis's features must turn {len(X)} rows into shape ({len(X)}, rank), and gave "
                f"{values.shape}."
            )
        if not np.isfinite(values).all():
            raise GaussureError("Basis's features returned NaN or infinity.")
        return as_tensor(values, X.device)

    def _resolved(self, columns: int, learned: bool) -> Self:
        if learned and (self.features is not None or self.degree > 1):
            raise GaussureError("Behind a network that trains, Basis takes no features or degree.")
        return self

    def _check(self, prior: Prior, rows: Rows) -> None:
        if type(prior.kernel) is not Linear:
            raise GaussureError(
                f"Basis is linear in its features, so its kernel is Linear and not "
                f"{type(prior.kernel).__name__}; leave the kernel unset, or use method Inducing."
            )
        super()._check(prior, rows)

    def _size(self, rows: Rows) -> int:
        return rows.columns

    def _reported(self, basis: FeatureMap) -> Self:
        return self

    def _basis(self, prior: Prior, rows: Rows, rank: int, seed: int) -> LinearMap:
        return LinearMap(rank)
