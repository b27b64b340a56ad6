"""Likelihoods: how an observation arises from the function."""

from gaussure._likelihoods import Gaussian, StudentT, VaryingNoise

__all__ = ["Gaussian", "StudentT", "VaryingNoise"]
