"""What `GPRegressor.score` returns."""

import numpy as np
import sklearn

from gaussure import metrics
from gaussure._core.data import Array
from gaussure._core.errors import GaussureError
from gaussure._estimators import censoring
from gaussure._estimators.measures import Measured
from gaussure._tables.encode.arrays import UserData, read_targets


def mean_r2(truth: Array, predicted: Array, weight: Array | None) -> float:
    """Returns the mean of the targets' R², each on the rows that have it."""
    weight = np.ones(len(truth)) if weight is None else weight
    scores = []
    for actual, mean in zip(truth.T, predicted.T, strict=True):
        present = ~np.isnan(actual)
        if present.any():
            scores.append(
                sklearn.metrics.r2_score(
                    actual[present], mean[present], sample_weight=weight[present]
                )
            )
    if not scores:
        raise GaussureError("Every row's target is missing (NaN), so there is nothing to score.")
    return float(np.mean(scores))


def concordance(medians: Array, y: UserData, measured: Measured) -> float:
    """Returns that of the rows which have a target and a weight."""
    truth, _ = read_targets(y, len(medians))
    censoring.need_one_target(max(truth.size, medians.size) // len(medians))
    weight, _, _, sides = measured.as_arrays(len(medians))
    assert sides is not None
    counts = ~np.isnan(truth[:, 0]) & (True if weight is None else weight > 0)
    return metrics.concordance(truth[counts], medians[counts], censored=sides[counts])
