"""What the predictions of rows that a model did not see say about its errors."""

from typing import NamedTuple

import numpy as np
from scipy import stats
from torch import Tensor

from gaussure._core.data import (
    Array,
    Data,
    Marginals,
    each,
)
from gaussure._core.devices import CPU, moved
from gaussure.likelihoods._base import Likelihood, Observed


class Validation(NamedTuple):
    """Rows, and what a model that did not see them says of each."""

    data: Data
    f: Marginals
    likelihood: Likelihood

    @property
    def residual(self) -> Array:
        return (self.data.y - self.f.mean).numpy(force=True)

    @property
    def standardised(self) -> Array:
        variance = (self.f.variance + self.data.total_noise(self.f.noise)).clamp_min(1e-300)
        return self.residual / variance.sqrt().numpy(force=True)

    @property
    def log_density(self) -> Array:
        data, likelihood = self.data, self.likelihood
        if likelihood._traits.varies:
            data = data.divided(self.f.noise / likelihood._noise)
        return likelihood._log_predictive(data, self.f).numpy(force=True)

    @property
    def tail_gain(self) -> float:
        """The nats a row by which a t describes the errors better than a normal does."""
        if (typical := np.median(np.abs(z := self.standardised))) == 0:
            return 0.0
        z, scales = (z / typical).clip(-1e50, 1e50), np.c_[[1, 1.2, 1.4, 1.6]]
        heavy = stats.t.logpdf(z, np.array([2.1, 4, 8])[:, None, None], scale=scales).mean(-1)
        return float(heavy.max() - stats.norm.logpdf(z, scale=np.sqrt(np.mean(z**2))).mean())

    @property
    def cdf(self) -> Array:
        data, f = each(self.data, Tensor.cpu), each(self.f, Tensor.cpu)
        predicted = moved(self.likelihood, CPU)._predictive(f, Observed.of(data))
        return predicted.cdf(data.y.numpy())
