"""Negative binomial counts whose link is the log up to a knee, and a straight line beyond it.

Under a plain log link the mean is exp(m + v / 2), so a forecast grows exponentially with its trend
and with its doubt. Beyond the knee it follows m + √v at most, as one on a log scale does.
"""

import math

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr

from gaussure._core.data import Marginals
from gaussure._core.linalg import root
from gaussure.likelihoods._base import Moments, Observed, hermite_nodes, mehler
from gaussure.likelihoods._linked import Linked
from gaussure.likelihoods._negative_binomial import NegativeBinomial, _Lumps

_LEAST_VARIANCE = 1e-24


class KneedCounts(Linked):
    """The rate is knee · h(f − log knee), where h(z) is exp z below zero and 1 + z above.

    The knee lies above the rates that were fitted, where the link is that of `counts`. So this only
    predicts, and is never stored.
    """

    counts: NegativeBinomial
    knee: float

    _traits = NegativeBinomial._traits

    def log_rate(self, f: Tensor) -> Tensor:
        past = (f - math.log(self.knee)).clamp_min(0)
        return f - past + past.log1p()

    def _given(self, f: Tensor, exposure: Tensor | float) -> _Lumps:
        return self.counts._given(self.log_rate(f), exposure)

    def _quantile(self, f: Tensor, exposure: Tensor | float, scores: Tensor) -> Tensor:
        return self.counts._quantile(self.log_rate(f), exposure, scores)

    def _mean_given(
        self, f: Tensor, exposure: Tensor | float, variance: Tensor | float = 0.0
    ) -> Tensor:
        return self._rate(f, torch.as_tensor(variance).to(f)).mean * exposure

    def _rate(self, f: Tensor, variance: Tensor) -> Moments:
        """Returns those of the rate, from the integrals of h and h² on each side of the knee."""
        m = f - math.log(self.knee)
        v = variance.clamp_min(_LEAST_VARIANCE)
        s = v.sqrt()
        first, second = ((k * m + k**2 * v / 2 + log_ndtr(-(m + k * v) / s)).exp() for k in (1, 2))
        share_above = ndtr(m / s)
        at_knee = s * (-(m**2) / (2 * v)).exp() / math.sqrt(math.tau)
        mean = first + (1 + m) * share_above + at_knee
        square = second + ((1 + m) ** 2 + v) * share_above + (2 + m) * at_knee
        return Moments(self.knee * mean, self.knee * root(square - mean**2))

    def _moments(self, f: Marginals, observed: Observed) -> Moments:
        f, observed = self._widened(f, observed)
        mean, std = (part * observed.exposure for part in self._rate(f.mean, f.variance))
        if observed.latent:
            return Moments(mean, std)
        return Moments(mean, root(mean + std**2 + self.counts.dispersion * (mean**2 + std**2)))

    def _covariance(self, f: Marginals, joint: Tensor, observed: Observed) -> Tensor:
        """Mehler's series gives the rates' correlations, which are put with their exact stds."""
        rough = mehler(self.log_rate(hermite_nodes(f.mean, joint.diagonal())).exp(), joint)
        exact = self._rate(f.mean, joint.diagonal()).std * observed.exposure
        factors = exact / root(rough.diagonal()).clamp_min(1e-150)
        variance = self._moments(f, observed).std.square()
        return (rough * factors.outer(factors)).diagonal_scatter(variance)
