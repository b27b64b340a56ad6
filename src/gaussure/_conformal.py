"""Split conformal intervals: a multiplier for the std, from rows the fit never saw."""

import math
from fractions import Fraction

import numpy as np

from gaussure._distributions.base import Array, Distribution
from gaussure._errors import GaussureError


def scores(y: Array, predicted: Distribution) -> Array:
    """|y − mean| / std for each row, sorted."""
    return np.sort(np.abs(predicted._standard(y)), axis=0)


def multiplier(sorted_scores: Array, level: float) -> Array:
    """The ⌈(n + 1) level⌉-th smallest score."""
    # As a float, 0.9 is a little over nine tenths, which could cost a whole place.
    exact = Fraction(str(level))
    place = math.ceil((len(sorted_scores) + 1) * exact)
    if place > len(sorted_scores):
        raise GaussureError(
            f"A calibrated interval at level {level:g} needs at least "
            f"{math.ceil(exact / (1 - exact))} calibration rows and there are "
            f"{len(sorted_scores)}; calibrate on more rows, or lower the level."
        )
    return np.asarray(sorted_scores[max(place, 1) - 1])
