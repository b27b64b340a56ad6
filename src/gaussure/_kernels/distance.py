"""Squared distances that are fast, and accurate where it matters."""

import torch
from torch import Tensor

_SAFE_SQUARED_NORM = 32.0
_FEW_GAPS, _FEW_GAPS_ON_A_GPU = 2**12, 2**25


def anchor(rows: Tensor) -> Tensor:
    """A point to measure from, so that timestamps and map coordinates lose no digits.

    It is the mean, but at most twice the smallest magnitude in each column: a mean that one
    huge value has dragged away would round all the other rows together.
    """
    rows = rows.detach()
    reach = 2 * rows.abs().amin(0)
    return rows.mean(0).clamp(-reach, reach)


def squared_distances(a: Tensor, b: Tensor, factor: float, cusp: bool) -> Tensor:
    """`factor` ‖aᵢ − bⱼ‖², of shape (n, m), with no gradient.

    The quick form ‖a‖² + ‖b‖² − 2a·b is off by about eps ‖a‖², so close pairs are redone
    directly: those far from the origin, or all of them for a kernel with a `cusp` at zero.
    With three axes, `a` and `b` are the same blocks, each already measured from its own rows.
    """
    if a.ndim == 3:
        norms = a.square().sum(2, keepdim=True)
        ones = torch.ones_like(norms)
        total = torch.cat([-2 * a, norms, ones], 2).mul_(factor) @ torch.cat([a, ones, norms], 2).mT
        total.diagonal(dim1=1, dim2=2).zero_()
        return total
    # Looking for close pairs makes the host wait for a GPU, which a minibatch must not.
    if a.shape[0] * b.numel() <= (_FEW_GAPS if a.is_cpu else _FEW_GAPS_ON_A_GPU):
        return (a.unsqueeze(1) - b).square_().sum(2).mul_(factor)
    if a.shape[1] <= 2:
        gaps = (a[:, j, None] - column for j, column in enumerate(b.mT.contiguous()))
        total = next(gaps).square_()
        for gap in gaps:
            total.addcmul_(gap, gap)
        return total.mul_(factor)

    left, right = a.square().sum(1, keepdim=True), b.square().sum(1, keepdim=True)
    wide_a = torch.cat([-2 * a, left, torch.ones_like(left)], 1).mul_(factor)
    total = wide_a @ torch.cat([b, torch.ones_like(right), right], 1).mT
    risky = (left[:, 0] > (-1.0 if cusp else _SAFE_SQUARED_NORM)).nonzero()[:, 0]
    if len(risky):
        close = (total.index_select(0, risky).div_(factor) <= 0.01 * left[risky]).nonzero()
        for pairs in close.split(max(1, 2**20 // a.shape[1])):
            i, j = risky[pairs[:, 0]], pairs[:, 1]
            gap = a.index_select(0, i).sub_(b.index_select(0, j))
            total[i, j] = gap.square_().sum(1).mul_(factor)
    return total


def distance_adjoints(a: Tensor, b: Tensor, adjoint: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of ½ Σ adjointᵢⱼ ‖aᵢ − bⱼ‖² in `a` and in `b`."""
    # A column of ones gives the row and column sums in the same two products.
    from_b = adjoint @ torch.cat([b, torch.ones_like(b[..., :1])], -1)
    from_a = (torch.cat([a, torch.ones_like(a[..., :1])], -1).mT @ adjoint).mT
    return a * from_b[..., -1:] - from_b[..., :-1], b * from_a[..., -1:] - from_a[..., :-1]
