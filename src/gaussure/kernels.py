"""Kernels: what you believe about the function."""

import gaussure._kernels.combination  # noqa: F401 - defines + and *
from gaussure._kernels.base import Kernel
from gaussure._kernels.deep import Deep
from gaussure._kernels.dot import InfiniteNetwork, Linear, Polynomial
from gaussure._kernels.periodic import Periodic, SpectralMixture
from gaussure._kernels.scaled import Scaled
from gaussure._kernels.sphere import Sphere
from gaussure._kernels.stationary import RBF, Constant, Matern, RationalQuadratic
from gaussure._values.hyper import hyper

__all__ = [
    "RBF",
    "Constant",
    "Deep",
    "InfiniteNetwork",
    "Kernel",
    "Linear",
    "Matern",
    "Periodic",
    "Polynomial",
    "RationalQuadratic",
    "Scaled",
    "SpectralMixture",
    "Sphere",
    "hyper",
]
