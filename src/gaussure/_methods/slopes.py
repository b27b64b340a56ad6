"""Operations whose gradient in the rows autograd would get wrong, or not get at all."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def root(square: Tensor) -> Tensor:
    """The square root, with a slope of zero and not infinity at zero."""
    live = square > 0
    return square.where(live, 1).sqrt() * live


def symmetric(multiply: Callable[[Tensor], Tensor], vectors: Tensor) -> Tensor:
    """A fixed symmetric matrix times each row, by a solver that autograd cannot follow."""
    return _Symmetric.apply(vectors, multiply)


class _Symmetric(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, multiply: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.multiply = multiply
        return multiply(vectors)

    @staticmethod
    def backward(ctx: Any, *adjoints: Tensor) -> tuple[Tensor, None]:
        return ctx.multiply(adjoints[0]), None
