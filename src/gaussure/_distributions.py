"""Predictive distributions, one for each row."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from gaussure._errors import GaussureError, brief

Array = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Normal:
    """Independent normal distributions, with `mean` and `std` of shape (n,).

    Each method takes one number, n numbers, or anything that broadcasts against (n,).
    A row with a std of zero is a point mass.
    """

    mean: Array
    std: Array

    def log_prob(self, y: ArrayLike) -> Array:
        """The log density at `y`."""
        std = self.std.clip(np.finfo(float).tiny)
        with np.errstate(over="ignore"):
            return -0.5 * (self._standard(y) ** 2 + math.log(2 * math.pi)) - np.log(std)

    def cdf(self, y: ArrayLike) -> Array:
        """The probability of a value of at most `y`."""
        return np.asarray(special.ndtr(self._standard(y)))

    def quantile(self, q: ArrayLike) -> Array:
        """The value below which a share `q` of the probability lies."""
        share = self._against("q", q)
        if not np.all((share > 0) & (share < 1)):
            raise GaussureError(f"q must lie between 0 and 1, not {brief(q)}.")
        return np.asarray(self.mean + self.std * special.ndtri(share))

    def crps(self, y: ArrayLike) -> Array:
        """The continuous ranked probability score, in y's units; lower is better."""
        z = self._standard(y).clip(-40, 40)
        density = np.exp(-0.5 * z**2) / math.sqrt(2 * math.pi)
        error = (self._against("y", y) - self.mean) * special.erf(z / math.sqrt(2))
        return np.asarray(error + self.std * (2 * density - 1 / math.sqrt(math.pi)))

    def _standard(self, y: ArrayLike) -> Array:
        with np.errstate(over="ignore"):
            return (self._against("y", y) - self.mean) / self.std.clip(np.finfo(float).tiny)

    def _against(self, name: str, given: ArrayLike) -> Array:
        values = np.asarray(given, dtype=float)
        if values.shape[-1:] not in ((), (1,), self.mean.shape) and len(self.mean) > 1:
            raise GaussureError(
                f"{name} has shape {values.shape}, and there are {len(self.mean)} rows."
            )
        return values
