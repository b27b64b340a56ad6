"""Zero, or a positive amount: the likelihood that names such a model, and what it predicts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from gaussure._core.data import Array, Data
from gaussure._core.errors import GaussureError
from gaussure._core.linalg import root
from gaussure._core.parameters import Hyper, hyper
from gaussure.likelihoods._base import Likelihood, Moments, Traits
from gaussure.likelihoods._distribution import TINY, Distribution

_SURE = 1e-15  # No chance is nearer than this to 0 or 1.


class Hurdle(Likelihood):
    """Zero, or a positive amount, as with claims and rainfall. It has two latent functions.

    One is the logit of the chance that y is above zero, and the other is the log of y where it is.
    `variance` is that of the noise on this log, which weights divide. `latent=True` means the
    expected y.

    >>> Hurdle(variance=0.5)
    Hurdle(variance=0.5)
    """

    variance: Hyper = hyper("noise")

    _traits = Traits(hurdle=True)

    def _check(self, data: Data) -> None:
        if (least := float(data.y.min())) < 0:
            raise GaussureError(
                f"Hurdle is for targets of zero or more, and one is {least:g}; leave that row out, "
                "or fit all the rows with likelihood='auto'."
            )


def product(chance: Moments, amount: Moments) -> Moments:
    """Of two independent variables."""
    variance = chance.std**2 * (amount.mean**2 + amount.std**2) + (chance.mean * amount.std) ** 2
    return Moments(chance.mean * amount.mean, root(variance))


@dataclass(frozen=True, eq=False, repr=False)
class ZeroOr(Distribution):
    """With this `chance` y is `factor` times `amount`. At zero, `log_prob` is of a probability."""

    chance: Array
    amount: Distribution
    factor: float

    @classmethod
    def of(cls, chance: Array, amount: Distribution, factor: float) -> "ZeroOr":
        variance = chance * (amount.std**2 + (1 - chance) * amount.mean**2)
        mean, std = factor * chance * amount.mean, factor * np.sqrt(variance.clip(0))
        return cls(mean, std, chance.clip(_SURE, 1 - _SURE), amount, factor)

    def _log_prob(self, y: Array) -> Array:
        above = self.amount._log_prob(y / self.factor) + np.log(self.chance / self.factor)
        return np.where(y == 0, np.log1p(-self.chance), above)

    def _above(self, y: Array) -> Array:
        return self.chance * (1 - self.amount._cdf(y / self.factor))

    def _cdf(self, y: Array) -> Array:
        return (1 - self._above(y)) * (y >= 0)

    def _standard_quantile(self, q: Array) -> Array:
        return np.asarray(special.ndtri(q))

    def _standard(self, y: Array) -> Array:
        """The nearest z to zero at which an interval takes in y."""
        z, before = (-special.ndtri(self._above(a).clip(TINY)) for a in (y, y * (1 - 1e-12)))
        return np.where(y < 0, -np.inf, np.where(z < 0, z, before.clip(0) * (y > 0)))

    def _at(self, z: Any) -> Array:
        share = 1 - special.ndtr(-z) / self.chance
        amount = self.amount._at(self.amount._standard_quantile(share.clip(_SURE, 1 - _SURE)))
        return np.where(share > 1e-12, self.factor * amount, 0.0)

    def _crps(self, y: Array) -> Array:
        """E|X − y| − ½ E|X − X'|, where the amount's own score at zero gives its ½ E|X − X'|."""
        p, amount, y = self.chance, self.amount, y / self.factor
        apart = amount.mean - amount._crps(0 * amount.mean)
        return self.factor * (
            (1 - p) * (np.abs(y) - p * (amount.mean - apart)) + p * amount._crps(y)
        )
