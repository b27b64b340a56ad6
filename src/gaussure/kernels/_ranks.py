"""`Ranker`'s blend of a column with its rank, as a compiled loop."""

import math
from typing import Any

from gaussure._core.compiled import compiled


@compiled
def blend(z: Any, knots: Any, levels: Any) -> None:
    """In place, on standardised rows. The knots of a column are a power of two."""
    last = knots.shape[1] - 1
    for j in range(z.shape[1]):
        for i in range(len(z)):
            value, above, step = z[i, j], 0, (last + 1) // 2
            while step:
                above += step * (knots[j, above + step - 1] < value)
                step //= 2
            above = max(above, 1)
            low, high = knots[j, above - 1], knots[j, above]
            along = min(max((value - low) / max(high - low, 1e-7), 0.0), 1.0)
            rank = levels[j, above - 1] + along * (levels[j, above] - levels[j, above - 1])
            z[i, j] = ((rank - 0.5) * 12**0.5 + 4 * math.asinh(value / 4)) / 2
