"""Random functions from the prior, which posteriors then correct."""

import torch
from torch import Tensor

from gaussure._bases.fourier import FourierMap
from gaussure._kernels.base import Kernel
from gaussure._methods.base import Draws

PRIOR_RANK = 2048


def normal(rows: int, count: int, random: torch.Generator, like: Tensor) -> Tensor:
    return torch.randn(rows, count, generator=random, dtype=like.dtype).to(like.device)


def prior_draws(kernel: Kernel, near: Tensor, count: int, random: torch.Generator) -> Draws:
    """Draws from Fourier features of the kernel, centred on the rows `near`."""
    seed = int(torch.randint(2**31, (), generator=random))
    basis = FourierMap.draw(kernel, near, PRIOR_RANK, seed)
    weights = normal(PRIOR_RANK, count, random, near)

    def at(X: Tensor) -> Tensor:
        return torch.cat([basis.raw(kernel, part) @ weights for part in X.split(512)])

    return Draws(at, PRIOR_RANK)
