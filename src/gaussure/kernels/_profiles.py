"""The RBF and Matérn kernels as compiled loops. `order` is 2 nu, or 0 for RBF."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from gaussure._core.compiled import compiled, in_threads
from gaussure._core.lanes import decay
from gaussure.kernels._stationary import FAR


@compiled
def distances(Z: Any, A: Any, i: int, count: int, squares: Any) -> None:
    """From column i of A to each of the first columns of Z (d, n)."""
    for j in range(count):
        squares[j] = 0.0
    for c in range(len(Z)):
        along, own = Z[c], A[c, i]
        for j in range(count):
            squares[j] += (along[j] - own) ** 2


@compiled
def profile(order: int, count: int, values: Any, slopes: Any) -> None:
    """Squared distances r² become correlations, and `slopes` their derivatives in r².

    The arrays may hold numbers or lanes.
    """
    if order == 0:
        for j in range(count):
            values[j] = value = decay(min(values[j] * 0.5, FAR))
            slopes[j] = value * -0.5
    elif order == 1:  # At the cusp the derivative is taken as zero.
        for j in range(count):
            s = min(math.sqrt(values[j]), FAR)
            values[j] = value = decay(s)
            slopes[j] = value * -0.5 * s / max(s * s, 1e-20)
    else:
        curved = (order == 5) * 1.0
        for j in range(count):
            s = min(math.sqrt(order * values[j]), FAR)
            value = decay(s)
            values[j] = value * (1 + s + curved * s * s * (1 / 3))
            slopes[j] = value * (curved * (1.5 - 5 / 6 * (1 + s)) - 1.5)


@compiled
def _rows(
    A: Any, Z: Any, order: int, variance: float, first: int, values: Any, slopes: Any
) -> None:
    """`slopes` may be one row, which is then only room to work in."""
    for i in range(len(values)):
        row, slope = values[i], slopes[min(i, len(slopes) - 1)]
        distances(Z, A, first + i, len(row), row)
        profile(order, len(row), row, slope)
        for j in range(len(row)):
            row[j] *= variance
            slope[j] *= variance


def tile(a: Tensor, b: Tensor, order: int, variance: Tensor, learns: bool) -> tuple[Tensor, Tensor]:
    """k between scaled rows, and if it `learns` its derivative in r²."""
    A, Z = (rows.detach().mT.contiguous().numpy() for rows in (a, b))
    values, slopes = (a.new_empty(count, len(b)) for count in (len(a), len(a) * learns))

    def work(rows: slice) -> None:
        room = slopes.numpy()[rows] if learns else np.empty((1, len(b)))
        _rows(A, Z, order, float(variance.detach()), rows.start, values.numpy()[rows], room)

    in_threads(work, len(a))
    return values, slopes
