"""Numbers that follow from a value's fields, and that every prediction would work out again."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from gaussure._values.value import Value

T = TypeVar("T")


class WithConstants(Value):
    """A copy or a pickle leaves the constants out, so `_with` cannot leave one stale."""

    def __getstate__(self) -> dict[str, Any]:
        own = self.__dict__.copy()  # Another thread may be adding one.
        return {
            name: part
            for name, part in own.items()
            if not isinstance(getattr(type(self), name, None), functools.cached_property)
        }


def constant(compute: Callable[[Any], T]) -> "functools.cached_property[T]":
    """A cached property with no graph, which autograd can use whatever mode first asked for it."""
    return functools.cached_property(torch.inference_mode(False)(torch.no_grad()(compute)))
