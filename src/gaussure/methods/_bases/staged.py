"""Whitening in two stages, most of it on the sufficient statistics and not on every row.

Applied to the statistics, L⁻¹ magnifies their rounding by the condition number of LLᵀ, which is
more than the certificate allows for. But once the first few features are whitened and taken out of
the others, the others are small, and so is the rounding of their statistics.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from gaussure._core import linalg
from gaussure.methods._bases.base import Features

_LEAST_RANK = 128
_SHARES = (8, 4, 2)  # The first stage is tried on an eighth of the features, and so on.


class Staged(NamedTuple):
    """With L = [[L₁, 0], [B, L₂]], rows become φ₁ = L₁⁻¹ψ₁ and ψ₂ − Bφ₁, which is L₂φ₂."""

    features: Features
    whitener: Tensor
    first: int  # the size of L₁
    inverse: Tensor  # (L₂L₂ᵀ)⁻¹

    @classmethod
    def cheapest(cls, features: Features, X: Tensor, noise: Tensor) -> Self | None:
        """The shortest first stage that is safe, with room to spare, on this sample of rows."""
        if (whitener := features.whitener) is None or len(whitener) < _LEAST_RANK:
            return None
        inverse, phi = linalg.inverse(whitener), features(X) * noise.rsqrt()[..., None]
        prior = (features.kernel.diagonal(X) / noise).sum()
        for first in (len(whitener) // share for share in _SHARES):
            staged = cls(features, whitener, first, inverse[first:, first:])
            squares = (phi[:, first:] @ whitener[first:, first:].mT).square_().sum(0)
            if staged.is_safe(2 * squares, prior, len(X)):
                return staged
        return None

    def raw(self, X: Tensor) -> Tensor:
        raw, first = self.features.raw(X), self.first
        raw[:, :first] = head = linalg.solve_lower(self.whitener[:first, :first], raw[:, :first])
        raw[:, first:].addmm_(head, self.whitener[first:, :first].mT, alpha=-1)
        return raw

    @property
    def rest(self) -> Tensor:
        """The whitener that the statistics still need."""
        first = self.first
        return torch.block_diag(self.whitener.new_ones(first).diag(), self.whitener[first:, first:])

    def is_safe(self, squares: Tensor, prior: Tensor, count: int) -> bool:
        """Whether the second stage can be left to the statistics.

        `squares` and `prior` sum (L₂φ₂)² and the prior variance, over noise, for `count` rows.
        The trace and the eigenvalues of G move by a few times u ‖D (L₂L₂ᵀ)⁻¹ D‖, where D² holds
        the squares. That must be a small part of the certificate's 4 rank u `prior`, and
        negligible beside a row's noise.
        """
        size = squares.sqrt()
        moved = (self.inverse * size * size[:, None]).norm()
        return bool(moved <= min(prior * len(self.whitener) / 16, 1e-12 * count / linalg.EPS))
