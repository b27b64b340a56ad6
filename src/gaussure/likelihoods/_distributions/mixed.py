"""What a torch distribution of y given f predicts when f is normal, by quadrature."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gaussure._core.data import Array
from gaussure._core.devices import guarded
from gaussure.likelihoods._distributions.base import TINY, Distribution

_Z = torch.linspace(-6.5, 6.5, 101, dtype=torch.float64, device="cpu")[:, None]
_WEIGHTS = (-_Z.square() / 2).softmax(0)
_KNOTS = (-5.0, -2.0, 0.0, 2.0, 3.5, 5.0)  # in normal scores; the CRPS is summed between them
_FAR = 8.0  # the normal score past which a probability rounds to 0 or 1


def crossing(rising: Callable[[Tensor], Tensor], goal: Tensor, low: Any, high: Any) -> Tensor:
    """Where each element of `rising` reaches `goal`, or the nearer end, by bisection."""
    low, high = (torch.as_tensor(end).to(goal).expand_as(goal) for end in (low, high))
    for _ in range(48):
        middle = (low + high) / 2
        below = rising(middle) < goal
        low, high = middle.where(below, low), high.where(below, middle)
    return (low + high) / 2


@dataclass(frozen=True, eq=False, repr=False)
class _OverNormal(Distribution):
    centre: Array  # of f
    spread: Array

    @guarded
    @torch.no_grad()
    def _by_block(self, answer: Callable[..., Tensor], *given: Any) -> Array:
        parts = np.broadcast_arrays(self.centre, self.spread, *given)
        flat = (torch.tensor(np.ravel(part), dtype=torch.float64).split(1024) for part in parts)
        blocks = [answer(*block) for block in zip(*flat, strict=True)]
        return torch.cat(blocks).numpy().reshape(parts[0].shape)

    def _standard_quantile(self, q: Array) -> Array:
        return np.asarray(special.ndtri(q))

    def _crps(self, y: Array) -> Array:
        """∫ (F(t) − [y ≤ t])² dt, by Gauss–Legendre on pieces that end at y and at quantiles."""
        knots = np.stack(np.broadcast_arrays(y, *map(self._at, _KNOTS)))
        knots[0] = knots[0].clip(knots[1], knots[-1])
        total, ends = np.abs(y - knots[0]), np.sort(knots, 0)
        for node, weight in zip(*np.polynomial.legendre.leggauss(8), strict=True):
            t = ends[:-1] + np.diff(ends, axis=0) * (node + 1) / 2
            total += weight / 2 * (np.diff(ends, axis=0) * (self._cdf(t) - (y <= t)) ** 2).sum(0)
        return total


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(_OverNormal):
    """The distribution of y, which follows `given(f)`."""

    given: Callable[[Tensor], Any]

    def _log_density(self, centre: Tensor, spread: Tensor, y: Tensor) -> Tensor:
        own = self.given(centre + spread * _Z)
        inside = own.support.check(y) & y.isfinite()
        terms = own.log_prob(y.where(inside, own.mean)).where(inside, -torch.inf)
        return (terms + _WEIGHTS.log()).logsumexp(0)

    def _below(self, centre: Tensor, spread: Tensor, y: Tensor) -> Tensor:
        own = self.given(centre + spread * _Z)
        inside = own.support.check(y) & y.isfinite()
        terms = own.cdf(y.where(inside, own.mean)).where(inside, (y > own.mean).double())
        return (terms * _WEIGHTS).sum(0).clamp_max(1)

    def _log_prob(self, y: Array) -> Array:
        return self._by_block(self._log_density, y)

    def _cdf(self, y: Array) -> Array:
        return self._by_block(self._below, y)

    def _standard(self, y: Array) -> Array:
        return np.asarray(special.ndtri(self._cdf(y).clip(TINY, 1 - 1e-16)))

    def _at(self, z: Any) -> Array:
        def quantile(centre: Tensor, spread: Tensor, q: Tensor, *ends: Tensor) -> Tensor:
            return crossing(lambda y: self._below(centre, spread, y), q, *ends)

        q = special.ndtr(np.clip(z, -_FAR, _FAR))
        odds = np.sqrt(q / (1 - q))  # Cantelli's inequality brackets the quantile.
        return self._by_block(quantile, q, self.mean - self.std / odds, self.mean + self.std * odds)


@dataclass(frozen=True, eq=False, repr=False)
class Warped(_OverNormal):
    """The distribution of `rising(f)`."""

    rising: Callable[[Tensor], Tensor]

    def _at(self, z: Any) -> Array:
        return self._by_block(lambda centre, spread, z: self.rising(centre + spread * z), z)

    def _standard(self, y: Array) -> Array:
        def score(centre: Tensor, spread: Tensor, y: Tensor) -> Tensor:
            return crossing(lambda z: self.rising(centre + spread * z), y, -40.0, 40.0)

        return self._by_block(score, y)

    def _cdf(self, y: Array) -> Array:
        return np.asarray(special.ndtr(self._standard(y)))

    def _log_prob(self, y: Array) -> Array:
        z = self._standard(y)
        slope = (self._at(z + 1e-4) - self._at(z - 1e-4)) / 2e-4
        density = -(z**2 + np.log(2 * np.pi)) / 2 - np.log(slope.clip(TINY))
        return np.where(np.abs(z) < 39, density, -np.inf)
