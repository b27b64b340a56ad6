"""Random functions from the prior, which posteriors then correct."""

import torch
from torch import Tensor

from gaussure._core.data import Rows, spreads
from gaussure._core.errors import warn
from gaussure.kernels import Kernel, Sloped
from gaussure.kernels._combination import Sum
from gaussure.kernels._effects import WithEffects
from gaussure.methods._base import Draws, Prior
from gaussure.methods._bases.base import Features
from gaussure.methods._bases.fourier import FourierMap
from gaussure.methods._bases.pivots import choose_points
from gaussure.methods._group_draws import by_group

PRIOR_RANK = 2048


def normal(rows: int, count: int, random: torch.Generator, like: Tensor) -> Tensor:
    return torch.randn(rows, count, generator=random, dtype=like.dtype).to(like.device)


def prior_draws(kernel: Kernel, near: Tensor, count: int, random: torch.Generator) -> Draws:
    """Draws from a finite basis of the kernel, which serves best around the rows `near`."""
    seed = int(torch.randint(2**31, (), generator=random))
    if grouped := by_group(
        kernel, near.shape[1], seed, lambda k, g: prior_draws(k, near, count, g)
    ):
        return grouped
    if isinstance(kernel, Sum):
        terms = [(p, prior_draws(p, p._pick(near), count, random)) for p in kernel.parts]
        return Draws(
            lambda X: torch.stack([draws.at(p._pick(X)) for p, draws in terms]).sum(0),
            sum(draws.rank for _, draws in terms),
        )
    if isinstance(kernel, WithEffects):
        field, split = prior_draws(kernel.field, kernel.split(near)[0], count, random), kernel.split
        slopes = normal(kernel.effects, count, random, near)
        return Draws(lambda X: field.at(split(X)[0]) + split(X)[1] @ slopes, field.rank)
    if isinstance(kernel, Sloped):
        field = prior_draws(kernel.base, near, count, random)
        stds = kernel._weighted(near.new_ones(near.shape[1])).sqrt()
        slopes = stds[:, None] * normal(len(stds), count, random, near)
        return Draws(lambda X: field.at(X) + X @ slopes, field.rank)
    if kernel._has_spectrum:
        features = Features.of(kernel, FourierMap.draw(kernel, near, PRIOR_RANK, seed))
    else:
        features = pivoted_features(kernel, _surrounded(near, random), PRIOR_RANK // 2)
    weights = normal(features.basis.rank, count, random, near)

    def values(X: Tensor) -> Tensor:
        phi = features(X)
        if (features.residual(X, phi) > 0.01 * kernel.diagonal(X)).any():
            warn(
                f"The prior basis of rank {len(weights)} misses over 1% of the variance at some "
                "of these rows, so the draws vary too little there."
            )
        return phi @ weights

    return Draws(lambda X: torch.cat([values(part) for part in X.split(512)]), len(weights))


def pivoted_features(kernel: Kernel, X: Tensor, rank: int) -> Features:
    """Inducing features among the rows X. At full rank they are exact there."""
    prior = Prior(kernel, X.new_ones(()))
    return Features.of(kernel, choose_points(prior, Rows.of(X), rank, seed=0))


def _surrounded(X: Tensor, random: torch.Generator) -> Tensor:
    """The rows, and a wider cloud around them, for kernels that have no spectrum."""
    centre, spread = spreads(Rows.of(X))
    return torch.cat([X, centre + 3 * spread * normal(PRIOR_RANK, X.shape[1], random, X)])
