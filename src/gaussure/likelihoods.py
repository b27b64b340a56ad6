"""Likelihoods: how an observation arises from the function."""

from gaussure._likelihoods import Gaussian, StudentT, VaryingNoise
from gaussure._links import Bernoulli, Categorical, Poisson

__all__ = ["Bernoulli", "Categorical", "Gaussian", "Poisson", "StudentT", "VaryingNoise"]
