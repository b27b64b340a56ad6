"""The days on which a series is always zero, as a shop's sales are when it is shut."""

from collections.abc import Iterator, Sequence
from typing import Self, cast

import torch
from torch import Tensor

from gaussure._core.answers import Draws
from gaussure._core.data import Marginals, Rows
from gaussure._core.sampling import Plan
from gaussure._models.series.batch import Batch
from gaussure.likelihoods._base import Likelihood, Moments, Observed
from gaussure.likelihoods._by_member import ZeroWhere
from gaussure.likelihoods._distribution import Distribution
from gaussure.likelihoods._observations.base import (
    Block,
    Evidence,
    Function,
    Interval,
    Joints,
    Observation,
    Terms,
)
from gaussure.likelihoods._warps import Warp


class ClosedDays(Observation, tag="ClosedDays"):
    """y is zero where its series is always closed, and otherwise follows `base`."""

    base: Observation

    def follow(self, functions: Sequence[Function]) -> Observation:
        """`base` closes itself again, if the functions still have closed days."""
        return self.base.follow(functions)

    @property
    def size(self) -> int:
        return 1

    @property
    def likelihood(self) -> Likelihood:
        return self.base.likelihood

    @property
    def warp(self) -> Warp | None:
        return self.base.warp

    def with_likelihood(self, likelihood: Likelihood) -> Self:
        return self._with(base=self.base.with_likelihood(likelihood))

    def blocks(self, functions: Sequence[Function], x: Tensor) -> Iterator[Block]:
        return self.base.blocks(functions, x)

    def moments(self, fs: Sequence[Marginals], observed: Observed) -> Moments:
        mean, std = self.base.moments(fs, observed)
        return Moments(mean.masked_fill(fs[0].closed, 0), std.masked_fill(fs[0].closed, 0))

    def distribution(self, fs: Sequence[Marginals], observed: Observed) -> Distribution:
        return ZeroWhere.of(fs[0].closed.numpy(), self.base.distribution(fs, observed))

    def interval(self, fs: Sequence[Marginals], observed: Observed, half: Tensor) -> Interval:
        lower, upper = self.base.interval(fs, observed, half)
        return lower.masked_fill(fs[0].closed, 0), upper.masked_fill(fs[0].closed, 0)

    def components(self, f: Marginals, terms: Terms, observed: Observed) -> Terms:
        """On a closed day a last one takes the others back to zero.

        Under a link there is none, since the components are those of the function.
        """
        if_open = self.base.components(f, terms, observed)
        if self.likelihood._traits.linked:
            return if_open
        total = torch.stack([term.mean for term in if_open.values()]).sum(0)
        closure = (-total).where(f.closed, 0)
        return if_open | {"closed": Moments(closure, torch.zeros_like(closure))}

    def covariance(self, fs: Sequence[Marginals], joints: Joints, observed: Observed) -> Tensor:
        closed = fs[0].closed
        return self.base.covariance(fs, joints, observed).masked_fill(closed | closed[:, None], 0)

    def draws(self, functions: Sequence[Function], count: int, seed: int) -> Draws:
        if_open = self.base.draws(functions, count, seed)

        def at(x: Tensor) -> Tensor:
            return if_open.at(x).masked_fill(_is_closed(functions, x)[:, None], 0)

        return Draws(at, if_open.rank)

    def sample(
        self, functions: Sequence[Function], x: Tensor, observed: Observed, plan: Plan
    ) -> Tensor:
        if_open = self.base.sample(functions, x, observed, plan)
        return if_open.masked_fill(_is_closed(functions, x), 0)

    def evidence(self, rows: Rows, functions: Sequence[Function]) -> list[Evidence]:
        return self.base.evidence(rows, functions)


def _is_closed(functions: Sequence[Function], x: Tensor) -> Tensor:
    _, closed = cast(Batch, functions[0]).locate(x)
    return torch.from_numpy(closed).to(x.device)
