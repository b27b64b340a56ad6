"""The RBF and Matérn kernels as compiled loops over one row of a matrix."""

import math
from typing import Any, NamedTuple

from torch import Tensor

from gaussure._core.compiled import compiled, decay
from gaussure.kernels._base import Kernel
from gaussure.kernels._combination import Sum
from gaussure.kernels._sloped import Sloped
from gaussure.kernels._stationary import FAR, RBF, Matern


class Term(NamedTuple):
    columns: tuple[int, ...] | None
    order: int  # 2 nu, or 0 for RBF
    lengthscale: Tensor
    variance: Tensor
    plane: Tensor | None = None  # the variance of a `Sloped`


def terms_of(kernel: Any, index: tuple[int, ...] | None = None) -> list[Term] | None:
    """A head as a sum of such terms; None if it is anything else, or is a user's subclass."""
    kind: type[Kernel] = type(kernel)
    if kind is Sum and index is None:
        parts = [terms_of(part, part._index) for part in kernel.parts]
        return [term for part in parts for term in part or ()] if all(parts) else None
    if kind is Sloped and (base := terms_of(kernel.base, index)):
        return [base[0]._replace(plane=kernel.variance)]
    if kind not in (RBF, Matern) or not kernel.variance.is_cpu:
        return None
    order = round(2 * kernel.nu) if kind is Matern else 0
    return [Term(index, order, kernel.lengthscale, kernel.variance)]


@compiled
def distances(Z: Any, i: int, squares: Any) -> None:
    """From column i of Z (d, n) to each earlier one."""
    for j in range(i):
        squares[j] = 0.0
    for c in range(len(Z)):
        along, own = Z[c], Z[c, i]
        for j in range(i):
            squares[j] += (along[j] - own) ** 2


@compiled
def profile(order: int, count: int, values: Any, slopes: Any) -> None:
    """Squared distances r² become correlations, and `slopes` their derivatives in r²."""
    if order == 0:
        for j in range(count):
            values[j] = value = decay(min(values[j] / 2, FAR))
            slopes[j] = -value / 2
    elif order == 1:  # At the cusp the derivative is taken as zero.
        for j in range(count):
            s = min(math.sqrt(values[j]), FAR)
            values[j] = value = decay(s)
            slopes[j] = -value / (2 * s) if s >= 1e-10 else 0.0
    else:
        curved = (order == 5) * 1.0
        for j in range(count):
            s = min(math.sqrt(order * values[j]), FAR)
            value = decay(s)
            values[j] = value * (1 + s + curved * s * s * (1 / 3))
            slopes[j] = value * (curved * (1.5 - 5 / 6 * (1 + s)) - 1.5)
