"""Methods: how the GP is computed."""

from gaussure._methods.exact import Exact
from gaussure._methods.families import Fourier, Inducing, Mercer

__all__ = ["Exact", "Fourier", "Inducing", "Mercer"]
