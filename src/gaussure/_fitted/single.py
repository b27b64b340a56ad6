"""One fitted GP: the embedding before its posterior, and the trend and the noise after it."""

from collections.abc import Callable

import torch
from torch import Tensor

from gaussure._certificate import Certificate
from gaussure._distributions.base import Array
from gaussure._fitted.base import Fitted
from gaussure._fitted.committee import Committee
from gaussure._fitted.fence import Fence
from gaussure._kernels.base import Kernel
from gaussure._likelihoods import Likelihood
from gaussure._methods.base import Draws, Posterior
from gaussure._methods.draws import normal
from gaussure._rows import generator
from gaussure._trend import Trend

_MAX_NOISE_COLUMNS = 256


class Fit(Fitted):
    kernel: Kernel
    likelihood: Likelihood
    trend: Trend
    posterior: Posterior
    certificate: Certificate
    shape: Committee | None = None  # gives the log of a varying noise's factor
    fence: Fence | None = None

    @property
    def lead(self) -> "Fit":
        return self

    @property
    def device(self) -> torch.device:
        return self.posterior.model.likelihood.variance.device

    def embed(self, x: Tensor) -> Tensor:
        return self.posterior.method._expand(self.kernel._embed(x))

    def on_latent(self, X: Array, answer: Callable[[Tensor], Tensor]) -> Array:
        return self.by_chunk(X, lambda x: answer(self.embed(x)))

    def exact_variance_bounds(self, X: Array) -> Array:
        return self.on_latent(
            X, lambda z: torch.stack(self.posterior.exact_variance_bounds(z), 1)
        ).T

    def clues(self, x: Tensor) -> Tensor:
        """The mean, the latent variance and the noise, then the posterior's other clues."""
        z = self.embed(x)
        clues = self.posterior.clues(z)
        noise = self.likelihood._typical.variance.expand(len(x))
        if self.shape is not None:
            noise = noise * self.shape(noise_inputs(self.kernel, x, z, clues[:, 0]))[:, 0].exp()
        return self.completed(x, clues, noise)

    def completed(self, x: Tensor, clues: Tensor, noise: Tensor) -> Tensor:
        variance = clues[:, 1] + (0 if self.fence is None else self.fence.variance(x))
        return torch.column_stack([clues[:, 0] + self.trend(x), variance, noise, clues[:, 2:]])

    def _mean(self, x: Tensor) -> Tensor:
        return self.posterior.mean(self.embed(x)) + self.trend(x)

    def _moments(self, x: Tensor) -> Tensor:
        df = float(getattr(self.likelihood._typical, "df", torch.inf))
        return torch.nn.functional.pad(self.clues(x)[:, :3], (0, 1), value=df)

    def _covariance(self, x: Tensor) -> Tensor:
        covariance = self.posterior.covariance(self.embed(x))
        if self.fence is None:
            return covariance
        waves = self.fence.features(x)
        return covariance + waves @ waves.mT

    def draws(self, count: int, seed: int) -> Draws:
        inner, fence = self.posterior.draw(count, seed), self.fence
        white = normal(
            count,
            fence.rank if fence else 0,
            generator(seed + 1),
            self.likelihood._typical.variance,
        )

        def at(x: Tensor) -> Tensor:
            values = inner.at(self.embed(x)) + self.trend(x)[:, None]
            return values if fence is None else values + fence.features(x) @ white.mT

        return Draws(at, inner.rank)


def noise_inputs(kernel: Kernel, x: Tensor, z: Tensor, mean: Tensor) -> Tensor:
    """What a varying noise may depend on. All of it is a function of the row."""
    parts = [x, z] if kernel._networks() else [x]
    return torch.column_stack([mean, *(p for p in parts if p.shape[1] <= _MAX_NOISE_COLUMNS)])
