"""Small networks, one for each fold of their rows, that answer together."""

import torch
from torch import Tensor

from gaussure._core.values import Value
from gaussure.kernels._wrappers import Ranker

_REACH = 3.0


class KFoldEnsemble(Value, tag="Committee"):
    """Its inputs and outputs are clipped, so it does not extrapolate."""

    ranker: Ranker
    weights: tuple[Tensor, ...]  # each has the folds as its first axis
    span: Tensor  # (2, outputs), their extremes on the rows that it learned from

    def __call__(self, inputs: Tensor) -> Tensor:
        return each_fold(self.weights, prepared(self.ranker, inputs)).mean(0).clamp(*self.span)


def prepared(ranker: Ranker, inputs: Tensor) -> Tensor:
    return ranker(inputs).clamp(-_REACH, _REACH)


def each_fold(weights: tuple[Tensor, ...], x: Tensor) -> Tensor:
    """(folds, rows, outputs): two hidden layers beside a linear path."""
    gain, first, first_bias, second, second_bias, last, direct, bias = weights
    x = x * gain
    hidden = torch.nn.functional.silu(torch.baddbmm(first_bias, x, first))
    hidden = torch.nn.functional.silu(torch.baddbmm(second_bias, hidden, second))
    return torch.baddbmm(torch.baddbmm(bias, x, direct), hidden, last)
