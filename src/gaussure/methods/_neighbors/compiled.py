"""The local solves and their gradient as compiled loops, for an RBF or a Matérn kernel.

Z holds a block (d, m + 1) for each row, in length scales, with the row itself last.
"""

import math
from typing import Any

from gaussure._core.compiled import compiled
from gaussure.kernels._profiles import distances, profile


@compiled
def solve(
    Z: Any, order: int, diagonals: Any, y: Any, room: Any, weights: Any, alpha: Any, variance: Any
) -> bool:
    """For a kernel of variance 1. It is False if a block has no Cholesky factor.

    The row's own correlations and then y border the matrix, so the factorisation solves for them.
    """
    m, slopes, inverse = y.shape[1], room[-1], room[-2]
    for n in range(len(Z)):
        for i in range(m + 2):
            row = room[i]
            if i <= m:
                distances(Z[n], Z[n], i, i, row)
                profile(order, i, row, slopes)
            else:
                for j in range(m):
                    row[j] = y[n, j]
            square = 0.0
            for j in range(min(i, m)):
                other, total = room[j], 0.0
                for k in range(j):
                    total += row[k] * other[k]
                row[j] = (row[j] - total) * inverse[j]
                square += row[j] ** 2
            if i < m:
                if not diagonals[n, i] > square:
                    return False
                inverse[i] = 1 / math.sqrt(diagonals[n, i] - square)
            elif i == m:
                variance[n] = max(1 - square, 0.0)
        first, second = room[m], room[m + 1]
        for i in range(m - 1, -1, -1):
            weights[n, i] = a = first[i] * inverse[i]
            alpha[n, i] = b = second[i] * inverse[i]
            row = room[i]
            for k in range(i):
                first[k] -= a * row[k]
                second[k] -= b * row[k]
    return True


@compiled
def backward(Z: Any, order: int, u: Any, v: Any, room: Any, by_z: Any, by_variance: Any) -> None:
    """Sends the adjoint u vᵀ of each block back through its correlations. `by_z` starts at zero."""
    values, slopes = room[0], room[1]
    for n in range(len(Z)):
        total, left, right = 0.0, u[n], v[n]
        for i in range(len(left)):
            distances(Z[n], Z[n], i, i, values)
            profile(order, i, values, slopes)
            total += left[i] * right[i]
            for j in range(i):
                both = left[i] * right[j] + left[j] * right[i]
                total += both * values[j]
                slopes[j] *= 2 * both
            for c in range(Z.shape[1]):
                along, out, own, pull = Z[n, c], by_z[n, c], Z[n, c, i], 0.0
                for j in range(i):
                    force = slopes[j] * (own - along[j])
                    pull += force
                    out[j] -= force
                out[i] += pull
        by_variance[n] = total
