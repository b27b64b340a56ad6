"""How a series of small counts is observed, where the user named no likelihood."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import special

from gaussure._core.data import Array, Marginals
from gaussure.likelihoods._base import Likelihood, Observed
from gaussure.likelihoods._distribution import Distribution
from gaussure.likelihoods._kneed_counts import KneedCounts
from gaussure.likelihoods._mixtures import DiscreteCompound
from gaussure.likelihoods._observations.base import Terms, in_target_units
from gaussure.likelihoods._observations.direct import Direct

_TABULATED = 32  # the counts from zero whose cdf is kept
_NODES = np.linspace(-6.5, 6.5, 81)
_WEIGHTS = special.softmax(-(_NODES**2) / 2)
_BLOCK = 512  # rows whose nodes stay in the cache


class SmallCounts(Direct):
    """y is negative binomial. It is built for a question, and never stored."""

    given: KneedCounts

    @property
    def likelihood(self) -> Likelihood:
        return self.given.counts

    def distribution(self, fs: Sequence[Marginals], observed: Observed) -> Distribution:
        predicted = super().distribution(fs, observed)
        if observed.latent:
            return predicted
        return Tabulated(**vars(predicted), likelihood=self.given)

    def components(self, f: Marginals, terms: Terms, observed: Observed) -> Terms:
        """They add up to the mean of y, as those of the table's other series do."""
        return in_target_units(
            terms, lambda mean: self.moments([f._replace(mean=mean)], observed).mean
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tabulated(DiscreteCompound):
    """Negative binomial counts around a normal f, whose small quantiles come from a table."""

    likelihood: KneedCounts

    @functools.cached_property
    def _table(self) -> Array:
        """The cdf at the first counts, (n, counts)."""
        blocks = (slice(start, start + _BLOCK) for start in range(0, len(self.mean), _BLOCK))
        return np.concatenate([self._masses(rows) for rows in blocks]).cumsum(1)

    def _masses(self, rows: slice) -> Array:
        """Returns each count's probability, by p(k + 1) = p(k) · chance · (k + size) / (k + 1)."""
        size = 1 / float(self.likelihood.counts.dispersion)
        f = torch.from_numpy(self.centre[rows, None] + self.spread[rows, None] * _NODES)
        logits = self.likelihood.log_rate(f).numpy() - np.log(size)
        chance = special.expit(logits)
        at_nodes = np.exp(-size * np.logaddexp(0, logits))
        masses = []
        for count in range(_TABULATED):
            masses.append(at_nodes @ _WEIGHTS)
            at_nodes *= chance * ((count + size) / (count + 1))
        return np.column_stack(masses)

    def _at(self, z: Any) -> Array:
        z, _ = np.broadcast_arrays(z, self.mean)
        quantiles = (self._table < special.ndtr(z.clip(-7, 7))[..., None]).sum(-1).astype(float)
        is_beyond = quantiles == _TABULATED
        if is_beyond.any():
            parts = self.mean, self.std, self.centre, self.spread, self.exposure
            beyond = [np.broadcast_to(part, z.shape)[is_beyond] for part in parts]
            quantiles[is_beyond] = DiscreteCompound(*beyond, self.given)._at(z[is_beyond])  # type: ignore[call-arg]
        return quantiles

    def _standard(self, y: Array) -> Array:
        """A refund is no count, and is as many stds from the mean as it looks."""
        return np.where(y < 0, Distribution._standard(self, y), super()._standard(np.round(y)))
