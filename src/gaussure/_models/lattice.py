"""Tables of a function over some of its columns, and the nearest tables that only rise."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from gaussure._core.linalg import root
from gaussure._core.values import WithConstants, constant

_RANK_SHARE = 2 / 3  # of the knots follow the rows' ranks, and the rest are even in the column
_ROUNDS = 3  # of corrections to the draws
_MOST_GAIN = 3.0  # A point between two well-known ones cannot move, however far it is pushed.


class Resolution(NamedTuple):
    inner: int  # the most knots within the rows' range
    outer: tuple[float, ...]  # the distances of those beyond each end, in lengths of that range


class Axis(WithConstants, tag="Axis"):
    """The knots of one encoded column, along which a function is to rise or to fall."""

    column: int
    sign: int  # 1 to rise, and −1 to fall
    inner: Tensor  # sorted knots, from the least of the rows' values to the greatest
    outer: tuple[float, ...]  # as in `Resolution`
    most: int  # inner knots

    def __post_init__(self) -> None:
        is_sorted = len(self.inner) > 1 and bool((self.inner.diff() > 0).all())
        if not (is_sorted and self.sign in (1, -1)):
            raise ValueError("the knots of a monotone column are not in order")

    @classmethod
    def of(cls, X: Tensor, column: int, sign: int, resolution: Resolution) -> Self:
        inner = _place_knots(X[:, column], resolution.inner)
        return cls(column, sign, inner, resolution.outer, most=resolution.inner)

    def extend(self, X: Tensor) -> Self:
        """Returns the axis whose inner knots reach these rows too."""
        values = X[:, self.column]
        ends = torch.stack([values.min(), values.max()])
        beyond = ends[(ends < self.inner[0]) | (ends > self.inner[-1])]
        if not len(beyond):
            return self
        return self._with(inner=_place_knots(torch.cat([self.inner, beyond]), self.most))

    @constant
    def knots(self) -> Tensor:
        """All of them, in the order in which the function is to rise."""
        distances = self.inner.new_tensor(self.outer) * (self.inner[-1] - self.inner[0])
        below = self.inner[0] - distances.flip(0)
        above = self.inner[-1] + distances
        knots = torch.cat([below, self.inner, above])
        return knots if self.sign > 0 else knots.flip(0)

    @property
    def middle(self) -> Tensor:
        return self.inner[len(self.inner) // 2]

    def locate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the knot before each row, and the share of the way from there to the next."""
        knots = self.sign * self.knots
        values = self.sign * x[:, self.column]
        before = torch.searchsorted(knots, values.detach()).clamp(1, len(knots) - 1) - 1
        return before, ((values - knots[before]) / knots.diff()[before]).clamp(0, 1)


def _place_knots(values: Tensor, most: int) -> Tensor:
    """Returns knots that crowd where the values do. Values that are few are all among them."""
    distinct, counts = np.unique(values.numpy(force=True), return_counts=True)
    if len(distinct) == 1:
        return values.new_tensor([distinct[0], distinct[0] + max(abs(distinct[0]), 1)])
    gaps = len(distinct) - 1
    if gaps < most:
        places = np.linspace(0, 1, len(distinct))
        most = (most - 1) // gaps * gaps + 1
    else:
        ranks = counts.cumsum() - counts / 2
        places = _RANK_SHARE * _to_unit(ranks) + (1 - _RANK_SHARE) * _to_unit(distinct)
    return values.new_tensor(np.unique(np.interp(np.linspace(0, 1, most), places, distinct)))


def _to_unit(rising: np.ndarray) -> np.ndarray:
    return (rising - rising[0]) / (rising[-1] - rising[0])


class Lattice(NamedTuple):
    """Every combination of the knots of some axes.

    A table on it has the shape (rows, knots of each axis, ..., functions).
    """

    axes: Sequence[Axis]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.knots) for axis in self.axes)

    def points(self, x: Tensor) -> Tensor:
        """Returns each row at every point of the lattice, as (rows × points, columns)."""
        knots = torch.cartesian_prod(*(axis.knots for axis in self.axes))
        points = x[:, None].repeat(1, math.prod(self.shape), 1)
        points[..., [axis.column for axis in self.axes]] = knots.view(-1, len(self.axes))
        return points.flatten(0, 1)

    def interpolate(self, table: Tensor, owners: Tensor, x: Tensor) -> Tensor:
        """Returns (n, functions), linear along each axis. Row i reads the table's row `owners[i]`.

        So a table that rises gives a function that rises, and is level past the last knots.
        """
        places = [axis.locate(x) for axis in self.axes]
        total = x.new_zeros(())
        for corner in itertools.product((0, 1), repeat=len(self.axes)):
            index = [owners]
            weight = x.new_ones(len(x))
            for step, (before, share) in zip(corner, places, strict=True):
                index.append(before + step)
                weight = weight * (share if step else 1 - share)
            total = total + weight[:, None] * table[tuple(index)]
        return total


def make_rising(table: Tensor, weights: Tensor) -> Tensor:
    """Returns a nearby table that rises along every axis. One that does so already is unchanged.

    Each axis in turn gets its weighted isotonic regression. A later one may leave a small fall in
    an earlier one, so the result is the middle of the rising tables just above and just below.
    """
    dims = range(1, table.ndim - 1)
    weights = weights.expand_as(table)
    for dim in dims:
        table = _pool_violators(table.movedim(dim, -1), weights.movedim(dim, -1)).movedim(-1, dim)
    above = below = table
    for dim in dims:
        above = above.cummax(dim).values
        below = below.flip(dim).cummin(dim).values.flip(dim)
    return (above + below) / 2


def draw_rising(mean: Tensor, errors: Tensor, pilots: Tensor, weights: Tensor) -> Tensor:
    """Returns rising tables with about this mean, and the spread of the `errors`, at each point.

    Where the mean is level, the projection narrows a draw and tilts it. So each point is first
    shifted and stretched by what undoes that for the `pilots`, which are more such errors.
    """
    pilots = torch.cat([pilots, -pilots], -1)
    std = root(pilots.var(-1, keepdim=True))
    centre = mean
    gain = torch.ones_like(mean)
    for _ in range(_ROUNDS):
        projected = make_rising(centre + gain * pilots, weights)
        reached = root(projected.var(-1, keepdim=True))
        centre = centre + mean - projected.mean(-1, keepdim=True)
        gain = (gain * std / reached.clamp_min(1e-150)).clamp(1 / _MOST_GAIN, _MOST_GAIN)
    return make_rising(centre + gain * errors, weights)


def _pool_violators(lines: Tensor, weights: Tensor) -> Tensor:
    """Returns the isotonic regression of each line, which is along the last axis.

    One call finds the pools of all the lines, once each is lifted above the one before it. Their
    means are then taken by torch, and so have a gradient.
    """
    values = lines.reshape(-1, lines.shape[-1])
    weights = (weights / weights.amax(-1, keepdim=True)).flatten()
    low, high = values.detach().aminmax(dim=1, keepdim=True)
    lifts = 2 * torch.arange(len(values), device=values.device)[:, None]
    lifted = (values - low) / (high - low).clamp_min(1e-300) + lifts
    found = optimize.isotonic_regression(
        lifted.flatten().numpy(force=True), weights=weights.numpy(force=True)
    )
    sizes = torch.from_numpy(np.diff(found.blocks)).to(values.device)
    pools = torch.repeat_interleave(sizes)
    zeros = values.new_zeros(len(sizes))
    totals = zeros.index_add(0, pools, weights * values.flatten())
    return (totals / zeros.index_add(0, pools, weights))[pools].view(lines.shape)
