"""Squared distances that are fast, accurate near zero, and differentiated by formula."""

from typing import Any

import torch
from torch import Tensor


def squared_distances(a: Tensor, b: Tensor, lengthscale: Tensor) -> Tensor:
    """‖(aᵢ − bⱼ) / lengthscale‖², of shape (n, m).

    Rows are centred on `b` first, so that timestamps and map coordinates lose no
    digits. Callers pass the fixed set (training rows, inducing points) as `b`.
    """
    centre = b.detach().mean(0)
    scaled = (a - centre) / lengthscale, (b - centre) / lengthscale
    return _SquaredDistances.apply(*scaled)  # type: ignore[no-any-return]


class _SquaredDistances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return _by_column(a, b) if a.shape[1] <= 3 else _by_product(a, b)

    @staticmethod
    def backward(ctx: Any, *adjoints: Tensor) -> tuple[Tensor, Tensor]:
        (a, b), (adjoint,) = ctx.saved_tensors, adjoints
        return (
            2 * (a * adjoint.sum(1, keepdim=True) - adjoint @ b),
            2 * (b * adjoint.sum(0)[:, None] - (a.mT @ adjoint).mT),
        )


def _by_column(a: Tensor, b: Tensor) -> Tensor:
    across = b.mT.contiguous()
    total = (a[:, :1] - across[0]).square_()
    for column in range(1, a.shape[1]):
        gap = a[:, column, None] - across[column]
        total.addcmul_(gap, gap)
    return total


def _by_product(a: Tensor, b: Tensor) -> Tensor:
    left, right = a.square().sum(1, keepdim=True), b.square().sum(1)
    total = (left + right).addmm_(a, b.mT, alpha=-2)
    # ‖a‖² + ‖b‖² − 2a·b cancels for close pairs, which matter most: redo those.
    close = (total <= 0.01 * left).nonzero()
    for pairs in close.split(max(1, 2**20 // a.shape[1])):
        i, j = pairs.unbind(1)
        total[i, j] = a.index_select(0, i).sub_(b.index_select(0, j)).square_().sum(1)
    return total
