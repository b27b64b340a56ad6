"""Sets how sure a model of classes or counts is, from its marginals at rows that it did not see."""

import math
from collections.abc import Callable

from scipy.optimize import minimize_scalar
from torch import Tensor

from gaussure._core.parameters import Parameter
from gaussure._fitted.stand_ins import Problem
from gaussure.likelihoods._links import Classes

_ROWS = 4000
_DOUBT = 0.25  # the prior std of the log of the sharpness


def sharpness(rows: Problem, mean: Tensor, variance: Tensor) -> float:
    """The factor on the logits' means. A prior keeps it finite where no row is misjudged."""
    if not isinstance(rows.likelihood, Classes):
        return 1.0

    def loss(log: float) -> float:
        return _loss(rows, math.exp(log) * mean, variance) + (log / _DOUBT) ** 2 / 2

    return _least(loss, -2, 1)


def dispersion(rows: Problem, mean: Tensor, variance: Tensor, extra: Parameter) -> Parameter:
    """The variance that each row has to itself."""
    ends = math.log(extra.low), math.log(min(float(extra.high), 25))
    best = _least(lambda log: _loss(rows, mean, variance + math.exp(log)), *ends)
    return extra.at(mean.new_tensor(best))


def _loss(rows: Problem, mean: Tensor, variance: Tensor) -> float:
    some = slice(None, None, math.ceil(len(mean) / _ROWS))
    _, y, weight, _ = rows.batch.take(some)
    scores = rows.likelihood._log_predictive(y, (rows.prior + mean)[some], variance[some])
    return -float(scores.sum() if weight is None else scores @ weight / weight.mean())


def _least(loss: Callable[[float], float], low: float, high: float) -> float:
    return math.exp(minimize_scalar(loss, bounds=(low, high), options={"xatol": 0.02}).x)
