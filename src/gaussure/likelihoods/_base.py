"""How an observation arises from the function's value."""

import math
from typing import Any, Self

import torch
from torch import Tensor

from gaussure._core.data import Data
from gaussure._core.errors import GaussureError, brief
from gaussure._core.parameters import (
    Bounded,
    Fixed,
    Hyper,
    Parametric,
    Scales,
    hyper,
    map_parameters,
    parameter,
)
from gaussure.likelihoods._distributions.student import MAX_DF


class Likelihood(Parametric):
    @property
    def _typical(self) -> Any:
        """The noise of a typical row, which has a `variance`."""
        return self

    def _with_typical(self, noise: "Likelihood") -> "Likelihood":
        return noise

    def _started(self, scales: Scales) -> Self:
        return map_parameters(self, lambda old, role: parameter(old, role, scales, None))


class Gaussian(Likelihood, tag="Gaussian"):
    """Normal noise. Row i has variance `variance / weight[i] + noise_variance[i]`.

    `variance` is in the target's units squared. `Fixed(0)` interpolates, or leaves only
    the known errors.

    >>> Gaussian(variance=0.01)
    Gaussian(variance=0.01)
    """

    variance: Hyper = hyper("noise")

    def _noise(self, weight: Tensor | None, known: Tensor | None) -> Tensor:
        """The noise variance of each row, or one number if the rows are alike."""
        noise: Tensor = self.variance if weight is None else self.variance / weight
        return noise if known is None else noise + known

    def _expected(self, batch: Data, mean: Tensor, variance: Tensor) -> Tensor:
        """E log p(y | f) for each row, where f is normal with these moments."""
        noise = self._noise(batch.weight, batch.known)
        return -0.5 * (((batch.y - mean).square() + variance) / noise + (2 * math.pi * noise).log())

    def _sites(self, batch: Data, mean: Tensor, variance: Tensor) -> Data:
        """Rows with normal noise of variance 1 / weight whose `_expected` has the same slopes."""
        mean, variance = (t.detach().requires_grad_() for t in (mean, variance))
        with torch.enable_grad():
            total = self._expected(batch, mean, variance).sum()
            by_mean, by_variance = torch.autograd.grad(total, (mean, variance))
        return Data(batch.X, mean.detach() - by_mean / (2 * by_variance), -2 * by_variance)


class StudentT(Likelihood, tag="StudentT"):
    """Noise with heavy tails, which lets the function pass outliers by.

    `df`, the degrees of freedom, is above 2 and at most 100; a lower one has heavier tails.
    `variance` is that of the noise, so the t's scale² is variance · (df − 2) / df. Weights
    divide it, and known noise is normal and adds to it.

    >>> StudentT(df=4)
    StudentT(df=4.0)
    """

    df: Hyper = hyper("ratio")
    variance: Hyper = hyper("noise")

    def __post_init__(self) -> None:
        super().__post_init__()
        _need_variance(self, self.variance)
        given = (getattr(self.df, end, self.df) for end in ("value", "low", "high"))
        if not all(2 < df <= MAX_DF for df in given if isinstance(df, float)):
            raise GaussureError(
                f"StudentT's df must be above 2, so that a std exists, and at most {MAX_DF:g}, "
                f"not {brief(self.df)}."
            )

    def _started(self, scales: Scales) -> Self:
        df = self.df
        if not isinstance(df, Fixed | Bounded):
            df = Bounded(min(2.1, df or 4), MAX_DF, df or 4)
        return Likelihood._started(self._with(df=df), scales)


class VaryingNoise(Likelihood, tag="VaryingNoise"):
    """Noise whose variance is a learned function of the row.

    `base` is `Gaussian()` or `StudentT()`, and its variance is the mean over the training rows.
    A fitted model holds the function, which the text does not.

    >>> VaryingNoise(StudentT())
    VaryingNoise(StudentT())
    """

    base: Likelihood = Gaussian()
    _positional = 1

    def __post_init__(self) -> None:
        if not isinstance(self.base, Gaussian | StudentT):
            raise GaussureError(
                f"VaryingNoise takes Gaussian() or StudentT(), not {brief(self.base)}."
            )
        _need_variance(self, self.base.variance)

    @property
    def variance(self) -> Any:
        """That of `base`, which is the noise of a typical row, in y's units squared."""
        return self._typical.variance

    @property
    def _typical(self) -> Any:
        return self.base

    def _with_typical(self, noise: Likelihood) -> Likelihood:
        return self._with(base=noise)


def _need_variance(likelihood: Likelihood, variance: Hyper) -> None:
    if getattr(variance, "value", variance) == 0:
        raise GaussureError(
            f"{type(likelihood).__name__} needs a variance above zero; to interpolate, use "
            "Gaussian(Fixed(0))."
        )
