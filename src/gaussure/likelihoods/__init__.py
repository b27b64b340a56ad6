"""Likelihoods: how an observation arises from the function."""

from gaussure.likelihoods._base import Gaussian, StudentT, VaryingNoise
from gaussure.likelihoods._family import Family
from gaussure.likelihoods._links import Bernoulli, Categorical, Poisson

__all__ = ["Bernoulli", "Categorical", "Family", "Gaussian", "Poisson", "StudentT", "VaryingNoise"]
