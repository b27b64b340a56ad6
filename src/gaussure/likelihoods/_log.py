"""A model of the target's logarithm, answering in the target's own units."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from torch import Tensor

from gaussure._core.data import Array, Data, Marginals
from gaussure._core.errors import GaussureError
from gaussure._core.linalg import root
from gaussure.likelihoods._base import Likelihood, Moments, Observed, Traits
from gaussure.likelihoods._distribution import TINY, Distribution


def logarithm(data: Data) -> Data:
    if (least := float(data.y.min())) <= 0:
        raise GaussureError(
            f"A log scale needs every target above zero, and one is {least:g}; leave that row out, "
            "or fit with target_transform='none'."
        )
    noise = None if data.noise is None else (data.noise / data.y.square()).log1p()
    return data._replace(y=data.y.log(), noise=noise)


class LogScale(Likelihood):
    """log y follows `base`."""

    base: Likelihood

    _traits = Traits()

    def _logged(self, f: Marginals, observed: Observed) -> Observed:
        """With its variances, which are in y's units, on the log scale."""
        given = {name: getattr(observed, name) for name in ("noise", "imputation")}
        logs = {
            name: (variance * (-2 * f.mean).exp()).log1p()
            for name, variance in given.items()
            if isinstance(variance, Tensor)
        }
        return observed._replace(**logs)  # type: ignore[arg-type]

    def _predictive(self, f: Marginals, observed: Observed) -> Distribution:
        return Exponentiated.of(self.base._predictive(f, self._logged(f, observed)))

    def _moments(self, f: Marginals, observed: Observed) -> Moments:
        variance = self.base._moments(f, self._logged(f, observed)).std.square().clamp_max(100)
        mean = (f.mean + variance / 2).clamp_max(600).exp()
        return Moments(mean, mean * root(variance.expm1()))

    def _function(self, f: Tensor) -> Tensor:
        return f.exp()

    def _interval(self, f: Marginals, observed: Observed, half: Tensor) -> tuple[Tensor, Tensor]:
        lower, upper = self.base._interval(f, self._logged(f, observed), half)
        return lower.exp(), upper.exp()

    def _covariance(self, f: Marginals, joint: Tensor, observed: Observed) -> Tensor:
        mean = self._moments(f, observed).mean
        logs = self.base._covariance(f, joint, self._logged(f, observed))
        return logs.clamp_max(100).expm1() * mean * mean[:, None]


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
