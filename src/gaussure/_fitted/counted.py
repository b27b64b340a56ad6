"""A model of the log of a rate, answering in counts."""

import numpy as np
import torch
from torch import Tensor

from gaussure._core.data import Array
from gaussure._core.errors import GaussureError
from gaussure._core.linalg import root
from gaussure._fitted.base import Observed
from gaussure._fitted.linked import LinkedFit
from gaussure.likelihoods._distributions.base import Distribution, Normal
from gaussure.likelihoods._distributions.counts import Counts
from gaussure.likelihoods._distributions.derived import Exponentiated
from gaussure.methods._base import Draws


class Counted(LinkedFit, tag="Counted"):
    """Its `_moments` are of the log rate, and its function is the rate at an exposure of 1."""

    def _log_rate(self, moments: Tensor, seen: Observed) -> tuple[Tensor, Tensor]:
        """Its mean and variance. Without each row's own part, the expected count is the same."""
        centre, variance, extra = moments[:, :3].unbind(1)
        whole = (centre + (variance + extra).clamp_max(100) / 2).clamp_max(200)
        if np.any(seen.doubt):
            variance = variance + (moments.new_tensor(seen.doubt) * (-2 * whole).exp()).log1p()
        variance = (variance if seen.latent else variance + extra).clamp_max(100)
        return whole + moments.new_tensor(seen.exposure).clamp_min(
            1e-200
        ).log() - variance / 2, variance

    def _distribution(self, moments: Array, seen: Observed) -> Distribution:
        centre, variance = (t.numpy() for t in self._log_rate(torch.from_numpy(moments), seen))
        if seen.latent:
            return Exponentiated.of(Normal(centre, np.sqrt(variance)))
        return Counts.of(centre, variance)

    def _spread(self, moments: Tensor, seen: Observed) -> Tensor:
        centre, variance = self._log_rate(moments, seen)
        mean = (centre + variance / 2).exp()
        return torch.stack(
            [mean, root(mean.square() * variance.expm1() + mean * (not seen.latent))], 1
        )

    def _ends(self, moments: Tensor, seen: Observed, half: Tensor) -> Tensor:
        if not seen.latent:
            raise GaussureError("Whole-number intervals have no gradient; use latent=True.")
        centre, variance = self._log_rate(moments, seen)
        return torch.stack(
            [centre - half * root(variance), centre + half * root(variance)], 1
        ).exp()

    def _joint(self, x: Tensor, seen: Observed) -> Tensor:
        mean, std = self._spread(self._moments(x), seen).unbind(1)
        logs = self.inner._covariance(x)
        whole = ((logs + logs.mT) / 2).clamp_max(100).expm1() * mean * mean[:, None]
        return whole.diagonal_scatter(std.square())

    def draws(self, count: int, seed: int) -> Draws:
        inner, extra = self.inner.draws(count, seed), self.inner.likelihood._typical.variance
        return Draws(lambda x: (inner.at(x) + extra / 2).exp(), inner.rank)
