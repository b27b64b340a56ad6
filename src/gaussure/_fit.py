"""A fitted GP as a whole: from a table's numbers to answers in the target's units."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gaussure._certificate import Certificate
from gaussure._errors import GaussureError
from gaussure._kernels.base import Kernel
from gaussure._linalg import free_memory
from gaussure._methods.base import Draws, Posterior
from gaussure._rows import as_tensor, chunk_rows
from gaussure._trend import Trend
from gaussure._values.value import Value

Array = NDArray[np.float64]


class Fit(Value):
    """Puts the embedding before the posterior and the trend after it, chunk by chunk."""

    kernel: Kernel
    trend: Trend
    posterior: Posterior
    certificate: Certificate
    history: tuple[dict[str, Any], ...]

    @property
    def device(self) -> torch.device:
        return self.posterior.model.likelihood.variance.device

    def mean(self, X: Array) -> Array:
        return self._by_chunk(X, lambda x, z: self.posterior.mean(z) + self.trend(x))

    def moments(self, X: Array) -> tuple[Array, Array]:
        """The latent function's mean and variance."""

        def both(x: Tensor, z: Tensor) -> Tensor:
            mean, variance = self.posterior.moments(z)
            return torch.stack([mean + self.trend(x), variance], 1)

        mean, variance = self._by_chunk(X, both).T.copy()
        return mean, variance

    def noise(self, weight: Array | None, known: Array | None) -> Array:
        given = (None if a is None else as_tensor(a, self.device) for a in (weight, known))
        return self.posterior.model.likelihood._noise(*given).cpu().numpy()

    @torch.no_grad()
    def covariance(self, X: Array) -> Array:
        need = 8 * len(X) * (5 * len(X) + 3 * self.posterior.width)
        if need > free_memory(self.device):
            raise GaussureError(
                f"The covariance of {len(X):,} rows needs {need / 1e9:,.1f} GB, more "
                "than is free; ask for fewer rows, or use return_std=True."
            )
        covariance = self.posterior.covariance(as_tensor(self.embed(X), self.device))
        covariance = (covariance + covariance.mT) / 2
        covariance.diagonal().clamp_min_(0)
        return covariance.cpu().numpy()

    def embed(self, X: Array) -> Array:
        return self._by_chunk(X, lambda _, z: z)

    def features(self, X: Array) -> Array:
        return self._by_chunk(X, lambda _, z: self.posterior.features(z))

    def exact_variance_bounds(self, X: Array) -> Array:
        """Lower and upper ends, of shape (2, n)."""
        bounds = self.posterior.exact_variance_bounds
        return self._by_chunk(X, lambda _, z: torch.stack(bounds(z), 1)).T

    def values(self, draws: Draws, X: Array) -> Array:
        """The drawn functions at X, of shape (count, n)."""
        return self._by_chunk(X, lambda x, z: draws.at(z) + self.trend(x)[:, None]).T

    @torch.no_grad()
    def _by_chunk(self, X: Array, answer: Callable[[Tensor, Tensor], Tensor]) -> Array:
        size = chunk_rows(max(self.posterior.width, X.shape[1], 128), self.device)
        result = np.empty(0)
        for i in range(0, len(X), size):
            x = as_tensor(X[i : i + size], self.device)
            part = answer(x, self.posterior.method._expand(self.kernel._embed(x))).cpu().numpy()
            if i == 0:
                result = np.empty((len(X), *part.shape[1:]))
            result[i : i + size] = part
        return result
