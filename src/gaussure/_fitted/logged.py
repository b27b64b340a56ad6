"""A model of the target's logarithm, answering in the target's own units."""

import numpy as np

from gaussure._certificate import Certificate
from gaussure._distributions.base import Array, Distribution
from gaussure._distributions.derived import Exponentiated
from gaussure._fitted.base import Fitted, Observed
from gaussure._fitted.single import Fit
from gaussure._methods.base import Draws, Method


class Logged(Fitted):
    inner: Fitted
    transform = "log"

    @property
    def members(self) -> tuple[Fitted, ...]:
        return tuple(map(Logged, self.inner.members))

    @property
    def lead(self) -> Fit:
        return self.inner.lead

    @property
    def method(self) -> Method:
        return self.inner.method

    @property
    def guarantee(self) -> Certificate:
        return self.inner.guarantee

    def exact_variance_bounds(self, X: Array) -> Array:
        return self.inner.exact_variance_bounds(X)

    def mean(self, X: Array) -> Array:
        return self.distribution(X, Observed()).mean

    def distribution(self, X: Array, seen: Observed) -> Distribution:
        return Exponentiated.of(self.inner.distribution(X, self._on_log_scale(X, seen)))

    def covariance(self, X: Array, seen: Observed) -> Array:
        inner = self.inner.covariance(X, self._on_log_scale(X, seen))
        mean = self.distribution(X, seen).mean
        return np.expm1(inner.clip(max=100)) * mean * mean[:, None]

    def draws(self, count: int, seed: int) -> Draws:
        inner = self.inner.draws(count, seed)
        return Draws(lambda x: inner.at(x).exp(), inner.rank)

    def _on_log_scale(self, X: Array, seen: Observed) -> Observed:
        if not np.any(seen.known + seen.doubt):
            return seen
        scale = np.exp(-2 * self.inner.mean(X))
        return seen._replace(known=np.log1p(seen.known * scale), doubt=np.log1p(seen.doubt * scale))
