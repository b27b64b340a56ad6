"""A GP plus linear effects whose weights are integrated out."""

from typing import Self

import torch
from torch import Tensor

from gaussure._core.parameters import Scales
from gaussure._core.values import Value
from gaussure.kernels._base import Binding, Kernel


class Design(Value, tag="Design"):
    """The terms of a mean function, each in units of the prior std of its coefficient."""

    level: float
    centre: Tensor | None = None
    slopes: Tensor | None = None

    @property
    def terms(self) -> int:
        return 1 if self.slopes is None else 1 + len(self.slopes)

    def __call__(self, X: Tensor) -> Tensor:
        level = X.new_full((len(X), 1), self.level)
        if self.centre is None or self.slopes is None:
            return level
        return torch.cat([level, (X - self.centre) * self.slopes], 1)


class WithEffects(Kernel, tag="WithEffects"):
    """`field` on a row's first columns, plus a standard normal weight on each of its last."""

    field: Kernel
    effects: int

    def __repr__(self) -> str:
        return repr(self.field)

    def split(self, X: Tensor) -> tuple[Tensor, Tensor]:
        return X[:, : -self.effects], X[:, -self.effects :]

    def gram(self, a: Tensor, b: Tensor) -> Tensor:
        (a, left), (b, right) = self.split(a), self.split(b)
        return self.field.gram(a, b).addmm(left, right.mT)

    def diagonal(self, a: Tensor) -> Tensor:
        a, effects = self.split(a)
        return self.field.diagonal(a) + effects.square().sum(1)

    def _rates(self, spread: Tensor) -> Tensor:
        rates = self.field._rates(spread[: -self.effects])
        return torch.nn.functional.pad(rates, (0, self.effects))

    def _started(self, scales: Scales) -> Self:
        columns = tuple(range(len(scales.length) - self.effects))
        return self._with(field=self.field._started(scales.of_columns(columns)))

    def _embed(self, X: Tensor) -> Tensor:
        X, effects = self.split(X)
        return torch.cat([self.field._embed(X), effects], 1)

    @property
    def _head(self) -> Kernel:
        return self._with(field=self.field._head)

    def _with_head(self, head: Kernel) -> Self:
        assert isinstance(head, WithEffects)
        return self._with(field=self.field._with_head(head.field))

    def _bound(self, binding: Binding) -> Self:
        return self._with(field=self.field._bound(binding._replace(X=self.split(binding.X)[0])))


class WithMean(WithEffects, tag="WithMean"):
    """`field`, plus the terms of a mean function. Its embedding appends them to the rows."""

    design: Design
    _core = "field"

    def _embed(self, X: Tensor) -> Tensor:
        return torch.cat([self.field._embed(X), self.design(X)], 1)

    @property
    def _has_users_network(self) -> bool:
        return self.field._has_users_network

    def _networks(self) -> list[torch.nn.Module]:
        return self.field._networks()

    @property
    def _head(self) -> Kernel:
        return WithEffects(self.field._head, self.effects)
