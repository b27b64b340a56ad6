"""A model under a user's own likelihood, answering in the target's units."""

import functools

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gaussure._core.data import Array
from gaussure._core.errors import GaussureError
from gaussure._core.linalg import root
from gaussure._fitted.base import Observed
from gaussure._fitted.linked import LinkedFit
from gaussure.likelihoods import Family
from gaussure.likelihoods._distributions.base import Distribution
from gaussure.likelihoods._distributions.mixed import Mixture, Warped, crossing
from gaussure.likelihoods._family import REACH
from gaussure.methods._base import Draws

_Z, _WEIGHTS = special.roots_hermitenorm(24)
_WEIGHTS /= _WEIGHTS.sum()
# Row k turns values at the nodes into their coefficient on the kth orthonormal Hermite polynomial.
_HERMITE = np.polynomial.hermite_e.hermevander(_Z, 23).T * _WEIGHTS
_HERMITE /= np.sqrt(special.factorial(np.arange(24)))[:, None]


def _nodes(centre: Tensor, variance: Tensor) -> Tensor:
    """Gauss–Hermite nodes along a new last axis."""
    return centre[..., None] + root(variance)[..., None] * centre.new_tensor(_Z)


def _mean(values: Tensor) -> Tensor:
    return values @ values.new_tensor(_WEIGHTS)


class Mixed(LinkedFit, tag="Mixed"):
    """Its `_moments` are of f, and its function is the expected y."""

    @property
    def _family(self) -> Family:
        assert isinstance(self.inner.likelihood, Family)
        return self.inner.likelihood

    def _expected(self, f: Tensor, variance: Tensor | float = 0.0) -> Tensor:
        """The mean of y, over each row's own part of f and this much more."""
        return _mean(self._family._given(_nodes(f, self._family.variance.to(f) + variance)).mean)

    def _latent(self, moments: Tensor, seen: Observed) -> tuple[Tensor, Tensor]:
        """The mean and variance of f. Missing inputs widen it, and leave the expected y alone."""
        centre = moments[:, 0] + moments.new_tensor(seen.exposure).clamp_min(1e-200).log()
        variance = moments[:, 1]
        if not np.any(seen.doubt):
            return centre, variance
        slope = self._expected(centre + 0.5) - self._expected(centre - 0.5)
        wider = (
            variance + (moments.new_tensor(seen.doubt) / slope.square().clamp_min(1e-300)).log1p()
        )
        goal = self._expected(centre, variance)
        return crossing(lambda f: self._expected(f, wider), goal, -REACH, REACH), wider

    def _spread(self, moments: Tensor, seen: Observed) -> Tensor:
        centre, variance = self._latent(moments, seen)
        mean = self._expected(centre, variance)
        if seen.latent:
            squares = (self._expected(_nodes(centre, variance)) - mean[:, None]).square()
        else:
            own = self._family._given(_nodes(centre, variance + moments[:, 2]))
            squares = own.variance + (own.mean - mean[:, None]).square()
        return torch.stack([mean, root(_mean(squares))], 1)

    def _distribution(self, moments: Array, seen: Observed) -> Distribution:
        whole = torch.from_numpy(moments)
        centre, variance = (part.numpy() for part in self._latent(whole, seen))
        blocks = (slice(i, i + 4096) for i in range(0, len(whole), 4096))
        mean, std = torch.cat([self._spread(whole[i], seen.take(i)) for i in blocks]).numpy().T
        if seen.latent:
            return Warped(mean, std, centre, np.sqrt(variance), self._expected)
        return Mixture(mean, std, centre, np.sqrt(variance + moments[:, 2]), self._family._given)

    def _ends(self, moments: Tensor, seen: Observed, half: Tensor) -> Tensor:
        if not seen.latent:
            name = type(self._family).__name__
            raise GaussureError(f"Intervals under {name} have no gradient; use latent=True.")
        centre, variance = self._latent(moments, seen)
        reach = half * root(variance)
        return self._expected(torch.stack([centre - reach, centre + reach], 1))

    def _joint(self, x: Tensor, seen: Observed) -> Tensor:
        """By Mehler's formula: a power series in the correlation of f."""
        moments, covariance = self._moments(x), self.inner._covariance(x)
        centre, variance = self._latent(moments, seen)
        terms = x.new_tensor(_HERMITE) @ self._expected(_nodes(centre, variance)).mT
        std = root(variance).clamp_min(1e-150)
        correlation = ((covariance + covariance.mT) / 2 / std / std[:, None]).clamp(-1, 1)
        whole = functools.reduce(
            lambda rest, term: (rest + term * term[:, None]) * correlation,
            terms[1:].flip(0),
            0 * std,
        )
        return whole.diagonal_scatter(self._spread(moments, seen)[:, 1].square())

    def draws(self, count: int, seed: int) -> Draws:
        inner = self.inner.draws(count, seed)
        return Draws(lambda x: torch.cat([*map(self._expected, inner.at(x).split(64))]), inner.rank)
