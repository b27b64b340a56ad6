"""Bayesian optimisation: which runs of a costly experiment to make next."""

from gaussure.optimize._optimizer import Optimizer
from gaussure.optimize._space import Integer, Real

__all__ = ["Integer", "Optimizer", "Real"]
