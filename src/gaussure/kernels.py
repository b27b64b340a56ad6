"""Kernels: what you believe about the function."""

from gaussure._kernels.base import Kernel
from gaussure._kernels.deep import Deep
from gaussure._kernels.stationary import RBF, Matern
from gaussure._values.hyper import hyper

__all__ = ["RBF", "Deep", "Kernel", "Matern", "hyper"]
