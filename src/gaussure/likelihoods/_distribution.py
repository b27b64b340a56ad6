"""What every predictive distribution answers, and the forms that several likelihoods share."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from gaussure._core.data import Array
from gaussure._core.errors import GaussureError, brief

_BLOCKS = 96
_KNOTS = (-5.0, -2.0, 0.0, 2.0, 3.5, 5.0)  # standard scores, between which the CRPS is summed
TINY = np.finfo(float).tiny


def as_floats(name: str, given: Any) -> Array:
    try:
        return np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise GaussureError(f"{name} must be numbers, not {brief(given)}.") from None


@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    """Independent distributions, with `mean` and `std` of shape (n,), or (n, targets).

    Each method takes one number, or anything that broadcasts against that shape. Values are in
    y's units.

    >>> from gaussure import GPRegressor
    >>> gp = GPRegressor("RBF(1, 9)", "Exact", "Gaussian(16)", optimize=False)
    >>> d = gp.fit([[0], [1]], [10, 12]).predict_distribution([[50]])
    >>> np.round([d.mean, d.std, d.log_prob(11), d.cdf(16), d.quantile(0.975), d.crps(11)], 2).T
    array([[11.  ,  5.  , -2.53,  0.84, 20.8 ,  1.17]])
    """

    mean: Array
    std: Array

    def __repr__(self) -> str:
        return f"Distribution(mean={self.mean!r}, std={self.std!r})"

    def log_prob(self, y: ArrayLike) -> Array:
        """The log density at `y`, in nats; for counts, the log of its probability."""
        return self._log_prob(self._against("y", y))

    def cdf(self, y: ArrayLike) -> Array:
        """The probability of a value of at most `y`."""
        return self._cdf(self._against("y", y))

    def quantile(self, q: ArrayLike) -> Array:
        """The value below which a share `q` of the probability lies."""
        share = self._against("q", q)
        if not np.all((share > 0) & (share < 1)):
            raise GaussureError(f"q must lie between 0 and 1, not {brief(q)}.")
        return self._at(self._standard_quantile(share))

    def crps(self, y: ArrayLike) -> Array:
        """The continuous ranked probability score, in y's units; lower is better."""
        return self._crps(self._against("y", y))

    def _log_prob(self, y: Array) -> Array:
        raise NotImplementedError

    def _cdf(self, y: Array) -> Array:
        raise NotImplementedError

    def _crps(self, y: Array) -> Array:
        """∫ (F(t) − [y ≤ t])² dt, by Gauss–Legendre on pieces that end at y and at quantiles."""
        knots = np.stack(np.broadcast_arrays(y, *map(self._at, _KNOTS)))
        knots[0] = knots[0].clip(knots[1], knots[-1])
        total, ends = np.abs(y - knots[0]), np.sort(knots, 0)
        for node, weight in zip(*np.polynomial.legendre.leggauss(8), strict=True):
            t = ends[:-1] + np.diff(ends, axis=0) * (node + 1) / 2
            total += weight / 2 * (np.diff(ends, axis=0) * (self._cdf(t) - (y <= t)) ** 2).sum(0)
        return total

    def _standard_quantile(self, q: Array) -> Array:
        raise NotImplementedError

    def _standard(self, y: Array) -> Array:
        """The distance of `y` from the centre, on a scale where the distribution is symmetric."""
        with np.errstate(over="ignore"):
            return (y - self.mean) / self.std.clip(TINY)

    def _at(self, z: Any) -> Array:
        """The inverse of `_standard`."""
        return np.asarray(self.mean + self.std * z)

    def _against(self, name: str, given: ArrayLike) -> Array:
        values = as_floats(name, given)
        if name == "y" and self.mean.size > 1 and values.shape == (*self.mean.shape, 1):
            raise GaussureError(
                f"y is a column, of shape {values.shape}, so each value would meet every row's "
                f"prediction; give it the shape {self.mean.shape}."
            )
        try:
            np.broadcast_shapes(values.shape, self.mean.shape)
        except ValueError:
            raise GaussureError(
                f"{name} has shape {values.shape}, and there are {len(self.mean)} rows of "
                f"predictions, of shape {self.mean.shape}."
            ) from None
        return values


class Normal(Distribution):
    """Normal distributions. A row with a std of zero is a point mass."""

    def _log_prob(self, y: Array) -> Array:
        with np.errstate(over="ignore"):
            squares = self._standard(y) ** 2
        return -0.5 * (squares + math.log(2 * math.pi)) - np.log(self.std.clip(TINY))

    def _cdf(self, y: Array) -> Array:
        return np.asarray(special.ndtr(self._standard(y)))

    def _standard_quantile(self, q: Array) -> Array:
        return np.asarray(special.ndtri(q))

    def _crps(self, y: Array) -> Array:
        z = self._standard(y).clip(-40, 40)
        density = np.exp(-0.5 * z**2) / math.sqrt(2 * math.pi)
        error = (y - self.mean) * special.erf(z / math.sqrt(2))
        return np.asarray(error + self.std * (2 * density - 1 / math.sqrt(math.pi)))


class WholeNumbers(Distribution):
    """`log_prob` is the log of a probability, and quantiles are whole numbers."""

    def _standard_quantile(self, q: Array) -> Array:
        return np.asarray(special.ndtri(q))

    def _standard(self, y: Array) -> Array:
        """The nearest z to zero at which an interval takes in y."""
        below, upto = (special.ndtri(self._cdf(a).clip(TINY, 1 - 1e-16)) for a in (y - 1, y))
        return np.where(below >= 0, below + 1e-9, np.minimum(upto - 1e-9, 0))

    def _crps(self, y: Array) -> Array:
        """Σ (F(k) − [y ≤ k])² over k. Where there are many k, a block takes its middle F."""
        low, high = self._at(-4.5), self._at(4.5) + 1
        total = np.maximum(low - y, 0) + np.maximum(y - high, 0)
        start = low
        for i in range(1, _BLOCKS + 1):
            even = np.expm1(np.log1p(low) + i / _BLOCKS * (np.log1p(high) - np.log1p(low))).round()
            end = np.minimum(np.maximum(even, start + 1), high)
            share, before = self._cdf((start + end - 1) / 2), (y - start).clip(0, end - start)
            total = total + before * share**2 + (end - start - before) * (1 - share) ** 2
            if ((start := end) == high).all():
                break
        return total


class ByParts(Distribution):
    """One whose rows or columns are those of others."""

    def _each(self, name: str, values: Any) -> Array:
        """The answers of that method of its parts, in its own layout."""
        raise NotImplementedError

    def _log_prob(self, y: Array) -> Array:
        return self._each("_log_prob", y)

    def _cdf(self, y: Array) -> Array:
        return self._each("_cdf", y)

    def _crps(self, y: Array) -> Array:
        return self._each("_crps", y)

    def _standard_quantile(self, q: Array) -> Array:
        return self._each("_standard_quantile", q)

    def _standard(self, y: Array) -> Array:
        return self._each("_standard", y)

    def _at(self, z: Any) -> Array:
        return self._each("_at", z)


@dataclass(frozen=True, eq=False, repr=False)
class Several(ByParts):
    """One distribution for each target, along the last axis."""

    parts: tuple[Distribution, ...]

    @classmethod
    def of(cls, parts: list[Distribution]) -> Distribution:
        if len(parts) == 1:
            return parts[0]
        mean, std = np.stack([(part.mean, part.std) for part in parts], -1)
        return cls(mean, std, tuple(parts))

    def _each(self, name: str, values: Any) -> Array:
        columns = np.moveaxis(np.broadcast_arrays(values, self.mean)[0], -1, 0)
        return np.stack([getattr(p, name)(c) for p, c in zip(self.parts, columns, strict=True)], -1)
