"""Methods: how the GP is computed."""

from gaussure._methods.deep_gp import DeepGP
from gaussure._methods.exact import Exact
from gaussure._methods.expansion import Expansion
from gaussure._methods.families import Fastfood, Fourier, Inducing, Mercer
from gaussure._methods.grids.kiss import Kiss
from gaussure._methods.grids.structured import Kronecker, Toeplitz
from gaussure._methods.linear import Basis
from gaussure._methods.neighbors.method import Neighbors
from gaussure._methods.stack import Stack
from gaussure._methods.variational import Variational

__all__ = [
    "Basis",
    "DeepGP",
    "Exact",
    "Expansion",
    "Fastfood",
    "Fourier",
    "Inducing",
    "Kiss",
    "Kronecker",
    "Mercer",
    "Neighbors",
    "Stack",
    "Toeplitz",
    "Variational",
]
