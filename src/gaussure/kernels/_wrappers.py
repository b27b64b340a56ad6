"""Kernels that map rows before comparing them, and the rescaling of columns."""

import dataclasses
from typing import Self

import torch
from torch import Tensor

from gaussure._core.data import ColumnMetadata, Rows, spreads
from gaussure._core.devices import moved
from gaussure._core.errors import GaussureError, brief, one_of
from gaussure._core.values import Value
from gaussure.kernels._base import Binding, Kernel
from gaussure.kernels._stationary import RBF, Matern


class Wrapper(Kernel):
    """`base` applied to an embedding of the rows."""

    base: Kernel = RBF()
    _positional = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.base, Kernel) or self.base._embeds or self.base.columns:
            name = type(self).__name__
            raise GaussureError(
                f"{name} takes a base kernel such as RBF(), and columns= goes on {name} itself, "
                f"not {brief(self.base)}."
            )

    @property
    def _embeds(self) -> bool:
        return True

    @property
    def _head(self) -> Kernel:
        return self.base

    def _with_head(self, head: Kernel) -> Self:
        return self._with(base=head)


_KNOTS = 256


class Ranker(Value, tag="Ranker"):
    """Standardises columns, and may blend each with its rank among the training rows."""

    centre: Tensor
    spread: Tensor
    knots: Tensor | None = None  # (columns, knots), standardised and sorted
    levels: Tensor | None = None  # their mean ranks, from 0 to 1

    @classmethod
    def of(cls, X: Tensor, ranks: bool = True) -> "Ranker":
        centre, spread = spreads(Rows.of(X))
        if not ranks:
            return cls(centre, spread)
        # Rounding in the last digits must not split a tie into a step.
        ordered = ((X - centre) / spread).round(decimals=7).mT.contiguous().sort(1).values
        knots = ordered[:, torch.linspace(0, len(X) - 1, _KNOTS).round().long()]
        ends = (torch.searchsorted(ordered, knots, right=right) for right in (False, True))
        return cls(centre, spread, knots, torch.add(*ends).double() / (2 * len(X)))

    def __call__(self, X: Tensor) -> Tensor:
        standard = (X - self.centre) / self.spread
        if self.knots is None or self.levels is None:
            return standard
        z = standard.mT.contiguous()
        above = torch.searchsorted(self.knots, z.detach()).clamp(1, _KNOTS - 1)
        low, high = (self.knots.gather(1, place) for place in (above - 1, above))
        along = ((z - low) / (high - low).clamp_min(1e-7)).clamp(0, 1)
        rank = self.levels.gather(1, above - 1).lerp(self.levels.gather(1, above), along).mT
        return ((rank - 0.5) * 12**0.5 + 4 * (standard / 4).asinh()) / 2


class Scaled(Wrapper, tag="Scaled"):
    """`base` applied to rescaled columns, in whose units its length scales are.

    With `scaling="standard"` each column has mean 0 and std 1. With "rank" that is averaged
    with the column's rank, which spreads out crowded values and draws in long tails. The scaling
    comes from the training rows, so the same text and rows give the same kernel.

    >>> Scaled(Matern(nu=0.5))
    Scaled(Matern(nu=0.5))
    """

    base: Kernel = Matern()
    scaling: str = "rank"
    _ranker: Ranker | None = dataclasses.field(default=None, init=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(scaling=one_of("scaling", self.scaling, ("rank", "standard")))

    def _embed(self, X: Tensor) -> Tensor:
        assert self._ranker is not None
        return self._ranker(self._pick(X))

    def _bound(self, binding: Binding) -> Self:
        picking = super()._bound(binding)
        X = picking._pick(binding.X)
        ranker = self._ranker or Ranker.of(X, ranks=self.scaling == "rank")
        if len(ranker.centre) != X.shape[1]:
            raise GaussureError(
                f"This Scaled kernel was fitted to {len(ranker.centre)} columns and the data have "
                f"{X.shape[1]}; start from a new one."
            )
        ranker = moved(ranker, X.device)
        metadata = (ColumnMetadata() if self.columns else binding.metadata)._replace(dates=())
        base = self.base._bound(binding._replace(X=ranker(X[:2]), metadata=metadata))
        return picking._with(base=base, _ranker=ranker)
