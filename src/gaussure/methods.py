"""Methods: how the GP is computed."""

from gaussure._methods.exact import Exact
from gaussure._methods.families import Fastfood, Fourier, Inducing, Mercer
from gaussure._methods.linear import Basis

__all__ = ["Basis", "Exact", "Fastfood", "Fourier", "Inducing", "Mercer"]
