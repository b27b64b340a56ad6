"""Many small GPs at once, each of one row given its neighbours."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaussure._core import linalg
from gaussure._core.data import Data
from gaussure.kernels._stationary import COMPILED_COLUMNS
from gaussure.kernels._terms import Term, terms_of
from gaussure.methods._base import Prior, backward

_FLOOR = 1e-10  # of the prior variance; the distances within a block are no more precise


class Local(NamedTuple):
    # Sends the adjoint u vᵀ of each block's kernel matrix, which has the row itself last, back.
    pulled: Callable[[Tensor, Tensor], list[tuple[Tensor, Tensor]]]
    own: Tensor  # the prior variance at the row
    noise: Tensor  # (n, m)
    weights: Tensor  # (n, m), the kriging weights
    alpha: Tensor  # (n, m), A⁻¹y
    mean: Tensor
    variance: Tensor
    precision: Tensor  # (n, m), zero for a neighbour that is absent


def block_rows(count: int, device: torch.device) -> int:
    return max(1, (2**19 if device.type == "cpu" else 2**24) // (count + 1) ** 2)


def gather(prior: Prior, locations: Data, places: Tensor, without: Data | None = None) -> Data:
    """The neighbours at `places`. A weight of zero marks one as absent, as for a place of −1.

    Each row of `without` is taken out of its own location.
    """
    near = locations.take(places)
    assert near.weight is not None
    weight = near.weight * (places >= 0)
    if without is None:
        return near._replace(weight=weight)
    home = (without.X[:, None] == near.X).all(2) & (places >= 0)
    part = home * (1.0 if without.weight is None else without.weight[:, None])
    rest = (weight - part).where(weight - part > 1e-9 * weight, 0)
    whole, part = masses(prior, near), home * masses(prior, without)[:, None]
    remaining = (whole - part).maximum(1e-9 * whole)
    y = ((whole * near.y - part * without.y[:, None]) / remaining).where(home & (rest > 0), near.y)
    noise = near.noise
    if noise is not None:
        noise = known_noise(prior, remaining, rest.where(rest > 0, 1)).where(home, noise)
    return Data(near.X, y, rest, noise)


def masses(prior: Prior, rows: Data) -> Tensor:
    """What rows count for when they are pooled: their precisions, or weights in proportion."""
    if rows.noise is not None:
        return 1 / prior.noise(rows).detach().clamp_min(1e-100)
    return torch.ones_like(rows.y) if rows.weight is None else rows.weight


def known_noise(prior: Prior, precision: Tensor, weight: Tensor) -> Tensor:
    """What pooled rows of this weight need in order to have this precision."""
    return (1 / precision - prior.variance.detach() / weight).clamp_min(0)


def solve(prior: Prior, X: Tensor, near: Data) -> Local:
    assert near.weight is not None
    blocks = torch.cat([near.X, X[:, None]], 1)
    blocks = blocks if prior.basis is None else prior.basis(blocks)
    present = near.weight > 0
    noise = prior.noise(near._replace(weight=near.weight.where(present, 1)))
    terms, in_x = terms_of(prior.kernel) or [], X.requires_grad and torch.is_grad_enabled()
    plain = len(terms) == 1 and terms[0].columns is None and terms[0].plane is None
    plain = plain and X.shape[1] <= COMPILED_COLUMNS
    if plain and not in_x and (local := _compiled(terms[0], blocks, near.y, noise, present)):
        return local
    gram = prior.kernel._grams(blocks)
    with torch.no_grad():
        matrix = gram[:, :-1, :-1].clone()
        diagonal = matrix.diagonal(dim1=1, dim2=2)
        total = noise.maximum(_FLOOR * diagonal)
        diagonal.add_(total).mul_(torch.where(present, 1.0, 1e30))
        factor = _cholesky(matrix)
    # Training has its gradient by formula. In X it passes through the last column alone.
    with torch.set_grad_enabled(in_x):
        cross, y = gram[:, :-1, -1], near.y * present
        weights, alpha = torch.cholesky_solve(torch.stack([cross, y], 2), factor).unbind(2)
        variance = (gram[:, -1, -1] - (weights * cross).sum(1)).clamp_min(0)

    def pulled(u: Tensor, v: Tensor) -> list[tuple[Tensor, Tensor]]:
        return [(gram, u[:, :, None] * v[:, None])]

    mean = (weights * y).sum(1)
    return Local(pulled, gram[:, -1, -1], noise, weights, alpha, mean, variance, present / total)


def _compiled(
    term: Term, blocks: Tensor, y: Tensor, noise: Tensor, present: Tensor
) -> Local | None:
    """None if some block needs jitter."""
    from gaussure._core.compiled import in_threads  # Numba takes a while to load.
    from gaussure.methods._neighbors import compiled

    scaled = ((blocks - blocks[:, :1].detach()) / term.lengthscale).mT.contiguous()
    (count, m), size, Z = y.shape, term.variance.detach(), scaled.detach().numpy()
    y, total = y * present, noise.detach().maximum(_FLOOR * size)
    diagonals = (1 + total / size).where(present, 1e30).numpy()
    (weights, alpha), variance = np.empty((2, count, m)), np.empty(count)

    def forward(rows: slice) -> bool:
        given = Z[rows], term.order, diagonals[rows], y.numpy()[rows], np.empty((m + 4, m + 1))
        return compiled.solve(*given, weights[rows], alpha[rows], variance[rows])

    def pulled(u: Tensor, v: Tensor) -> list[tuple[Tensor, Tensor]]:
        by_z, by_variance = np.zeros_like(Z), np.empty(count)

        def back(rows: slice) -> None:
            given = Z[rows], term.order, u.numpy()[rows], v.numpy()[rows], np.empty((2, m + 1))
            compiled.backward(*given, by_z[rows], by_variance[rows])

        in_threads(back, count)
        by_size = size.new_tensor(by_variance.sum())
        return [(scaled, torch.from_numpy(by_z).mul_(size)), (term.variance, by_size)]

    if not all(in_threads(forward, count)):
        return None
    kriging, solved, share = map(torch.from_numpy, (weights, alpha, variance))
    mean = (kriging * y).sum(1)
    return Local(pulled, size, noise, kriging, solved / size, mean, share * size, present / total)


def log_density(prior: Prior, rows: Data, near: Data, counts: Tensor | float = 1.0) -> Tensor:
    """Σ counts · log p(row | its neighbours), with its gradient by formula.

    With u = (−weights, 1) the residual is uᵀy and its variance uᵀCu, so each block's adjoint
    is an outer product.
    """
    local, noise = solve(prior, rows.X, near), prior.noise(rows).expand_as(rows.y)
    with torch.no_grad():
        total = local.variance + noise.maximum(_FLOOR * local.own)
        scaled = (rows.y - local.mean) / total
        value = -0.5 * (counts * (scaled.square() * total + (2 * math.pi * total).log())).sum()
    if torch.is_grad_enabled():
        u = torch.nn.functional.pad(-local.weights, (0, 1), value=1.0)
        by_residual, by_total = counts * scaled, counts * (scaled.square() - 1 / total) / 2
        v = by_total[:, None] * u
        v[:, :-1] += by_residual[:, None] * local.alpha
        backward(
            *local.pulled(u.detach(), v.detach()), (local.noise, (u * v)[:, :-1]), (noise, by_total)
        )
    return value


def _cholesky(matrices: Tensor) -> Tensor:
    def attempt(jitter: float) -> Tensor | None:
        matrices.diagonal(dim1=1, dim2=2).mul_(1 + jitter)
        factor, failed = torch.linalg.cholesky_ex(matrices)
        return None if failed.any() else factor

    return linalg.with_jitter(attempt)[0]
