"""The distribution of a target whose logarithm is modelled."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from gaussure._core.data import Array
from gaussure.likelihoods._distribution import TINY, Distribution


@dataclass(frozen=True, eq=False, repr=False)
class Exponentiated(Distribution):
    """The distribution of exp(z), where z follows `log`.

    If that has a t's tails, the mean, the std and the CRPS are infinite. Those of the log-normal
    with the same moments on the log scale then stand for them.
    """

    log: Distribution

    @classmethod
    def of(cls, log: Distribution) -> "Exponentiated":
        variance = (log.std**2).clip(max=100)
        mean = np.exp((log.mean + variance / 2).clip(max=600))
        return cls(mean, mean * np.sqrt(np.expm1(variance)), log)

    def _log_prob(self, y: Array) -> Array:
        z = np.log(y.clip(TINY))
        return np.where(y > 0, self.log._log_prob(z) - z, -np.inf)

    def _cdf(self, y: Array) -> Array:
        return self.log._cdf(np.log(y.clip(TINY))) * (y > 0)

    def _crps(self, y: Array) -> Array:
        z, std = self._standard(y), self.log.std
        inside = special.ndtr(z - std) - special.ndtr(-std / math.sqrt(2))
        return np.asarray(y * (2 * special.ndtr(z) - 1) - 2 * self.mean * inside)

    def _standard_quantile(self, q: Array) -> Array:
        return self.log._standard_quantile(q)

    def _standard(self, y: Array) -> Array:
        return np.where(y > 0, self.log._standard(np.log(y.clip(TINY))), -np.inf)

    def _at(self, z: Any) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(self.log._at(z))
