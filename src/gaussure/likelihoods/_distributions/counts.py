"""The Poisson distribution whose mean is log-normal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from gaussure._core.data import Array
from gaussure.likelihoods._distributions.base import TINY, Distribution

_NODES = 96
_BLOCKS = 96
_LARGEST = 2.0**52  # Past it, floats are no longer every whole number.


@dataclass(frozen=True, eq=False, repr=False)
class Counts(Distribution):
    """`log_prob` is the log of a probability, and quantiles are whole numbers."""

    centre: Array  # of the log of the rate
    spread: Array

    @classmethod
    def of(cls, centre: Array, variance: Array) -> "Counts":
        variance = variance.clip(1e-16, 100)
        mean = np.exp((centre + variance / 2).clip(max=200))
        return cls(mean, np.sqrt(mean + mean**2 * np.expm1(variance)), centre, np.sqrt(variance))

    def _by_block(self, answer: Callable[[Array, Array, Array], Array], given: Any) -> Array:
        parts = np.broadcast_arrays(given, self.centre, self.spread)
        flat = [np.ravel(part).astype(float) for part in parts]
        blocks = (answer(*(a[i : i + 2048] for a in flat)) for i in range(0, len(flat[0]), 2048))
        return np.concatenate(list(blocks)).reshape(parts[0].shape)

    def _log_prob(self, y: Array) -> Array:
        whole = (y >= 0) & (y == np.floor(y)) & np.isfinite(y)
        return np.where(whole, self._by_block(_log_mass, np.where(whole, y, 0)), -np.inf)

    def _cdf(self, y: Array) -> Array:
        return self._by_block(_at_most, np.floor(y.clip(0, _LARGEST))) * (y >= 0)

    def _standard_quantile(self, q: Array) -> Array:
        return np.asarray(special.ndtri(q))

    def _at(self, z: Any) -> Array:
        return self._by_block(_quantile, z)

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


def _grid(low: Array, high: Array) -> Array:
    return low[:, None] + (high - low)[:, None] * np.linspace(0, 1, _NODES)


def _log_mass(k: Array, centre: Array, spread: Array) -> Array:
    """The trapezoid rule around the integrand's one peak."""
    variance = spread**2
    # The peak solves k − exp(f) = (f − centre) / variance.
    bend = special.wrightomega(np.log(variance) + centre + k * variance)
    peak, width = centre + k * variance - bend, spread / np.sqrt(1 + bend)
    left = np.minimum(8 * spread, 8 * width + 20 / (k + 1e-9))
    gap = _grid(
        -left, np.minimum(8 * width, np.log1p(40 / (bend / variance).clip(1e-200)) + 4 * width)
    )
    f, z = peak[:, None] + gap, ((peak - centre)[:, None] + gap) / spread[:, None]
    total = special.logsumexp(k[:, None] * f - np.exp(f.clip(max=600)) - z**2 / 2, axis=1)
    step = (gap[:, 1] - gap[:, 0]) / (spread * np.sqrt(2 * np.pi))
    return total + np.log(step) - special.gammaln(k + 1)


def _at_most(k: Array, centre: Array, spread: Array) -> Array:
    """P(log G > f) for G ~ Gamma(k + 1), as a mean over whichever of the two is narrower."""
    result, narrow = np.empty_like(k), spread**2 * (k + 1) < 0.5
    z = np.linspace(-6, 6, 25)
    rates = np.exp((centre[narrow, None] + spread[narrow, None] * z).clip(max=600))
    result[narrow] = special.gammaincc(k[narrow, None] + 1, rates) @ special.softmax(-(z**2) / 2)
    shape = k[~narrow] + 1
    gap = _grid(-6 / np.sqrt(shape) - 12 / shape, np.log1p(6 / np.sqrt(shape) + 14 / shape))
    weights = special.softmax(shape[:, None] * (gap - np.expm1(gap)), axis=1)
    above = (gap + (np.log(shape) - centre[~narrow])[:, None]) / spread[~narrow, None]
    result[~narrow] = (weights * special.ndtr(above)).sum(1)
    return result.clip(0, 1)


def _quantile(z: Array, centre: Array, spread: Array) -> Array:
    """The least k with F(k) ≥ Φ(z), by bisection between ends that are safely apart."""
    share, reach = special.ndtr(z).clip(max=1 - 1e-15), np.abs(z).clip(max=40) + 2
    rates = [
        np.exp((centre + (z.clip(-40, 40) + s) * spread).clip(max=36)) for s in (-2 * reach, 2)
    ]
    low = np.floor(rates[0] - 2 * reach * np.sqrt(rates[0])).clip(0) - 1
    top = np.maximum(rates[1], np.exp(centre.clip(max=36)))
    high = np.ceil(top + 2 * reach * (np.sqrt(top) + reach)).clip(max=_LARGEST)
    while (open_ := high - low > 1).any():
        middle = np.floor((low + high)[open_] / 2)
        enough = _at_most(middle, centre[open_], spread[open_]) >= share[open_]
        high[open_] = np.where(enough, middle, high[open_])
        low[open_] = np.where(enough, low[open_], middle)
    return high
