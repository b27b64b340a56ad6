"""Likelihoods: how an observation arises from the function."""

from gaussure._family import Family
from gaussure._likelihoods import Gaussian, StudentT, VaryingNoise
from gaussure._links import Bernoulli, Categorical, Poisson

__all__ = ["Bernoulli", "Categorical", "Family", "Gaussian", "Poisson", "StudentT", "VaryingNoise"]
