"""What "auto" chooses for a point pattern. No other part of its fit asks which method it has."""

import math

import numpy as np

from gaussure._auto.recipe import Specification
from gaussure._core.errors import GaussureError, brief
from gaussure._core.parameters import Bounded
from gaussure.kernels import RBF, Kernel, Linear, Matern
from gaussure.methods import Basis, Exact, Mercer
from gaussure.methods._base import Method, Prior
from gaussure.methods._finite import FiniteMethod

MOST_CELLS = 2048
_SPREAD = Bounded(1e-6, 25)  # More variance would put the mean intensity where no point is.


def method(recipe: Specification) -> Method:
    method = recipe.method or Exact()
    if not method._takes_stand_ins or getattr(method, "learn", False):
        raise GaussureError(
            f"{brief(method)} does not work for a point process; use Exact, or a finite basis "
            "that does not learn, such as Inducing or Fourier."
        )
    if recipe.kernel is not None and recipe.kernel._trains:
        raise GaussureError("A point process trains no network; use a kernel such as Matern.")
    return method


def kernels(given: Kernel | None, method: Method) -> list[Kernel]:
    if given is not None:
        return [given]
    if isinstance(method, Mercer | Basis):
        return [RBF(variance=_SPREAD) if isinstance(method, Mercer) else Linear()]
    # A basis of few functions cannot follow a rough field.
    orders = (1.5, 0.5, 2.5) if isinstance(method, Exact) else (2.5,)
    return [Matern(nu, variance=_SPREAD) for nu in orders]


def size(method: Method, points: int, needed: float) -> int:
    """More points show more detail, and a field that changes quickly has `needed` cells of it."""
    most = MOST_CELLS * (4 if isinstance(method, FiniteMethod) else 1)
    return int(np.clip(max(most * math.sqrt(points / MOST_CELLS), needed), 256, most))


def needs_pilot(recipe: Specification) -> bool:
    """Whether length scales of our own choosing are to shape the cells."""
    return recipe.optimize and recipe.kernel is None and not isinstance(recipe.method, Basis)


def reported(method: Method, model: Prior) -> Method:
    """With the rank that the field's basis came to."""
    return method._reported(model.basis.field) if isinstance(method, FiniteMethod) else method
