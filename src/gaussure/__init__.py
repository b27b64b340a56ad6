"""Gaussian processes with error bars that you can trust."""

import importlib
from typing import TYPE_CHECKING, Any

from gaussure._core.errors import ApproximationWarning, GaussureError
from gaussure._core.version import __version__

if TYPE_CHECKING:
    from gaussure import kernels, likelihoods, methods, metrics, plot, rl
    from gaussure._core.parameters import Bounded, Fixed, LogNormal
    from gaussure._estimators.classifier import GPClassifier
    from gaussure._estimators.loading import load
    from gaussure._estimators.point_process import GPPointProcess
    from gaussure._estimators.regressor import GPRegressor
    from gaussure._inference.specification import Training

__all__ = [
    "ApproximationWarning",
    "Bounded",
    "Fixed",
    "GPClassifier",
    "GPPointProcess",
    "GPRegressor",
    "GaussureError",
    "LogNormal",
    "Training",
    "__version__",
    "kernels",
    "likelihoods",
    "load",
    "methods",
    "metrics",
    "optimize",
    "plot",
    "rl",
]

# Names load on first use, so that `import gaussure` and `--help` need no torch.
_HOMES = {
    "GPClassifier": "_estimators.classifier",
    "GPPointProcess": "_estimators.point_process",
    "GPRegressor": "_estimators.regressor",
    "load": "_estimators.loading",
    "Training": "_inference.specification",
    "Bounded": "_core.parameters",
    "Fixed": "_core.parameters",
    "LogNormal": "_core.parameters",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = getattr(importlib.import_module(f"gaussure.{_HOMES[name]}"), name)
        return globals()[name]
    if name in __all__:
        return importlib.import_module(f"gaussure.{name}")
    raise AttributeError(f"module 'gaussure' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
