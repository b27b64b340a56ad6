"""Cubic interpolation from an even grid (Keys, 1981), as KISS-GP uses it."""

import math
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from gaussure._core.data import Rows
from gaussure._core.linalg import placed
from gaussure._core.values import Value
from gaussure.kernels import Kernel
from gaussure.methods._bases.base import FeatureMap
from gaussure.methods._bases.inducing import InducingMap

# The weights of four nodes, as cubics in the position between the middle two.
_KEYS = ((0, 1, 0, 0), (-0.5, 0, 0.5, 0), (1, -2.5, 2, -0.5), (-0.5, 1.5, -1.5, 0.5))


class Lattice(Value, tag="Lattice"):
    low: Tensor  # (d,)
    step: Tensor  # (d,)
    shape: tuple[int, ...]

    @classmethod
    def around(cls, X: Tensor, shape: tuple[int, ...]) -> "Lattice":
        """A grid with one node to spare beyond the rows, at each end of each column."""
        low, high = X.amin(0), X.amax(0)
        step = (high - low) / (placed(shape, X.device) - 3)
        step = step.where(step > 0, low.abs().clamp_min(1))
        return cls(low - step, step, shape)

    @property
    def axes(self) -> tuple[Tensor, ...]:
        parts = zip(self.low, self.step, self.shape, strict=True)
        return tuple(low + step * torch.arange(n, device=low.device) for low, step, n in parts)

    @property
    def strides(self) -> Tensor:
        sizes = tuple(math.prod(self.shape[j + 1 :]) for j in range(len(self.shape)))
        return placed(sizes, self.low.device, torch.long)

    def positions(self, nodes: Tensor) -> Tensor:
        places = nodes[:, None] // self.strides % placed(self.shape, nodes.device, torch.long)
        return self.low + self.step * places

    def covers(self, X: Tensor) -> Tensor:
        """Whether each row has two nodes on either side, as the rows that it was laid around do."""
        place = (X - self.low) / self.step
        return ((place > 0.999) & (place < placed(self.shape, X.device) - 1.999)).all(1)

    def stencils(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's 4ᵈ nodes and their weights, both of shape (n, 4ᵈ)."""
        place = (X - self.low) / self.step
        first = place.detach().floor().clamp_min(1).minimum(placed(self.shape, X.device) - 3)
        t, keys = (place - first)[..., None], placed(_KEYS, X.device)
        along = keys[0] + t * (keys[1] + t * (keys[2] + t * keys[3]))
        steps = first.long()[..., None] + torch.arange(-1, 3, device=X.device)
        steps = steps * self.strides[:, None]
        nodes, weights = steps[:, 0], along[:, 0]
        for j in range(1, X.shape[1]):
            nodes = (nodes[:, :, None] + steps[:, j, None]).flatten(1)
            weights = (weights[:, :, None] * along[:, j, None]).flatten(1)
        return nodes, weights


class InterpolatedMap(FeatureMap):
    """A row's features, interpolated from those of the grid's nodes around it."""

    lattice: Lattice
    inner: InducingMap  # spans the kernel on the grid

    @property
    def rank(self) -> int:
        return self.inner.rank

    def raw(self, kernel: Kernel, X: Tensor) -> Tensor:
        # A cubic runs away beyond the grid, where the rows of an update may lie.
        raw, inside = self._interpolated(kernel, X), self.lattice.covers(X)
        return raw if inside.all() else raw.where(inside[:, None], self.inner.raw(kernel, X))

    def _interpolated(self, kernel: Kernel, X: Tensor) -> Tensor:
        nodes, weights = self.lattice.stencils(X)
        used, place = nodes.unique(return_inverse=True)
        table = self.inner.raw(kernel, self.lattice.positions(used))
        return functional.embedding_bag(place, table, mode="sum", per_sample_weights=weights)

    def metric(self, kernel: Kernel) -> Tensor:
        return self.inner.metric(kernel)


class FollowingMap(InterpolatedMap):
    """The same on a grid that is laid around each minibatch of a network's outputs.

    Gradients pass through the grid, and the variance that it misses is penalised. Otherwise the
    network could spread its outputs until the nodes were many length scales apart.
    """

    penalised = True

    def carried(self, kernel: Kernel, rows: Rows) -> Self | None:
        if (X := rows.all().X).is_cpu:
            return None
        lattice = Lattice.around(X, self.lattice.shape)
        nodes = lattice.stencils(X.detach())[0]
        turns = torch.arange(len(X), device=X.device)[:, None] % nodes.shape[1]
        inner = self.inner.among(kernel, lattice.positions(nodes.gather(1, turns)[:, 0]))
        return self._with(lattice=lattice, inner=inner)

    def raw(self, kernel: Kernel, X: Tensor) -> Tensor:
        if X.is_cpu:
            return self._interpolated(kernel, X)
        # Finding the distinct nodes would wait for a GPU.
        nodes, weights = self.lattice.stencils(X)
        table = self.inner.raw(kernel, self.lattice.positions(nodes.flatten()))
        return (weights[:, None] @ table.unflatten(0, nodes.shape))[:, 0]
