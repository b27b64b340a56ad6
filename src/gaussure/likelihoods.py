"""Likelihoods: how an observation arises from the function."""

from gaussure._likelihoods import Gaussian

__all__ = ["Gaussian"]
