"""A model of the target's logarithm, answering in the target's own units."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from gaussure._core.data import Array, Data, Rows
from gaussure._core.errors import GaussureError
from gaussure._core.linalg import root
from gaussure._fitted.base import Fitted, Observed
from gaussure._fitted.single import Fit
from gaussure.likelihoods._distributions.base import Distribution
from gaussure.likelihoods._distributions.derived import Exponentiated
from gaussure.methods._base import Certificate, Draws, Method


def logarithm(batch: Data) -> Data:
    known = None if batch.known is None else (batch.known / batch.y.square()).log1p()
    return batch._replace(y=batch.y.log(), known=known)


class Logged(Fitted, tag="Logged"):
    """Its `_moments` are on the log scale, and all that is made of them is not."""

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

    def updated(self, rows: Rows, seed: int) -> Self:
        return self._with(inner=self.inner.updated(self._logged(rows), seed))

    def tally(self, rows: Rows) -> Tensor:
        return self.inner.tally(self._logged(rows))

    def plus(self, tally: Tensor, count: int) -> Self:
        return self._with(inner=self.inner.plus(tally, count))

    def _logged(self, rows: Rows) -> Rows:
        if (least := float(rows.labels().y.min())) <= 0:
            raise GaussureError(
                f"This model is on a log scale, so every target must be above zero, and one is "
                f"{least:g}; leave that row out, or fit again with target_transform='none'."
            )
        return rows.map(logarithm)

    def _left_out(self, rows: Rows) -> Tensor:
        return self.inner._left_out(rows.map(logarithm))

    def _moments(self, x: Tensor) -> Tensor:
        return self.inner._moments(x)

    def _mean(self, x: Tensor) -> Tensor:
        return self._spread(self._moments(x), Observed())[:, 0]

    def _distribution(self, moments: Array, seen: Observed) -> Distribution:
        if np.any(seen.known + seen.doubt):
            scale = np.exp(-2 * moments[:, 0])
            known, doubt = np.log1p(seen.known * scale), np.log1p(seen.doubt * scale)
            seen = seen._replace(known=known, doubt=doubt)
        return Exponentiated.of(self.inner._distribution(moments, seen))

    def _noise(self, moments: Tensor, seen: Observed) -> Tensor:
        noise = self.inner._noise(moments, seen._replace(known=0.0, doubt=0.0))
        for own in (seen.doubt, 0.0 if seen.latent else seen.known):
            if np.any(own):
                noise = noise + (moments.new_tensor(own) * (-2 * moments[:, 0]).exp()).log1p()
        return noise

    def _spread(self, moments: Tensor, seen: Observed) -> Tensor:
        variance = (moments[:, 1] + self._noise(moments, seen)).clamp_max(100)
        mean = (moments[:, 0] + variance / 2).clamp_max(600).exp()
        return torch.stack([mean, mean * root(variance.expm1())], 1)

    def _ends(self, moments: Tensor, seen: Observed, half: Tensor) -> Tensor:
        mean, std = super()._spread(moments, seen).unbind(1)
        return torch.stack([mean - half * std, mean + half * std], 1).exp()

    def _covariance(self, x: Tensor) -> Tensor:
        return self.inner._covariance(x)

    def _joint(self, x: Tensor, seen: Observed) -> Tensor:
        mean = self._spread(self._moments(x), seen)[:, 0]
        return super()._joint(x, seen).clamp_max(100).expm1() * mean * mean[:, None]

    def draws(self, count: int, seed: int) -> Draws:
        inner = self.inner.draws(count, seed)
        return Draws(lambda x: inner.at(x).exp(), inner.rank)
