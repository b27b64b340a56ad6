"""How an observation arises from the function's value."""

import math
from typing import Self

import torch
from torch import Tensor

from gaussure._rows import Batch
from gaussure._values.hyper import Hyper, Parametric, Scales, hyper, map_hypers, tunable


class Gaussian(Parametric):
    """Normal noise. Row i has variance `variance / weight[i] + noise_variance[i]`.

    `variance` is in the target's units squared. `Fixed(0)` interpolates, or leaves only
    the known errors.

    >>> Gaussian(variance=0.01)
    Gaussian(variance=0.01)
    """

    variance: Hyper = hyper("noise")

    def _started(self, scales: Scales) -> Self:
        return map_hypers(self, lambda old, role: tunable(old, role, scales, None))

    def _noise(self, weight: Tensor | None, known: Tensor | None) -> Tensor:
        """The noise variance of each row, or one number if the rows are alike."""
        noise: Tensor = self.variance if weight is None else self.variance / weight
        return noise if known is None else noise + known

    def _expected(self, batch: Batch, mean: Tensor, variance: Tensor) -> Tensor:
        """E log p(y | f) for each row, where f is normal with these moments."""
        noise = self._noise(batch.weight, batch.known)
        return -0.5 * (((batch.y - mean).square() + variance) / noise + (2 * math.pi * noise).log())

    def _sites(self, batch: Batch, mean: Tensor, variance: Tensor) -> Batch:
        """Rows with normal noise of variance 1 / weight whose `_expected` has the same slopes."""
        mean, variance = (t.detach().requires_grad_() for t in (mean, variance))
        with torch.enable_grad():
            total = self._expected(batch, mean, variance).sum()
            by_mean, by_variance = torch.autograd.grad(total, (mean, variance))
        return Batch(batch.X, mean.detach() - by_mean / (2 * by_variance), -2 * by_variance)
