"""Cubic interpolation from an even grid (Keys, 1981), as KISS-GP uses it."""

import math

import torch
from torch import Tensor

from gaussure._bases.base import FeatureMap
from gaussure._bases.inducing import InducingMap
from gaussure._kernels.base import Kernel
from gaussure._values.value import Value

# The weights of four nodes, as cubics in the position between the middle two.
_KEYS = ((0, 1, 0, 0), (-0.5, 0, 0.5, 0), (1, -2.5, 2, -0.5), (-0.5, 1.5, -1.5, 0.5))


class Lattice(Value):
    low: Tensor  # (d,)
    step: Tensor  # (d,)
    shape: tuple[int, ...]

    @classmethod
    def around(cls, X: Tensor, shape: tuple[int, ...]) -> "Lattice":
        """A grid with one node to spare beyond the rows, at each end of each column."""
        low, high = X.detach().aminmax(dim=0)
        step = (high - low) / (low.new_tensor(shape) - 3)
        step = step.where(step > 0, low.abs().clamp_min(1))
        return cls(low - step, step, shape)

    @property
    def axes(self) -> tuple[Tensor, ...]:
        parts = zip(self.low, self.step, self.shape, strict=True)
        return tuple(low + step * torch.arange(n, device=low.device) for low, step, n in parts)

    @property
    def strides(self) -> Tensor:
        sizes = [math.prod(self.shape[j + 1 :]) for j in range(len(self.shape))]
        return torch.tensor(sizes, device=self.low.device)

    def positions(self, nodes: Tensor) -> Tensor:
        return self.low + self.step * (
            nodes[:, None] // self.strides % nodes.new_tensor(self.shape)
        )

    def covers(self, X: Tensor) -> Tensor:
        """Whether each row has two nodes on either side, as the rows that it was laid around do."""
        place = (X - self.low) / self.step
        return ((place > 0.999) & (place < X.new_tensor(self.shape) - 1.999)).all(1)

    def stencils(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's 4ᵈ nodes and their weights, both of shape (n, 4ᵈ)."""
        place = (X - self.low) / self.step
        first = place.detach().floor().clamp_min(1).minimum(X.new_tensor(self.shape) - 3)
        t, keys = (place - first)[..., None], X.new_tensor(_KEYS)
        along = keys[0] + t * (keys[1] + t * (keys[2] + t * keys[3]))
        steps = (first.long()[..., None] + torch.arange(-1, 3, device=X.device)) * self.strides[
            :, None
        ]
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
        nodes, weights = self.lattice.stencils(X)
        used, place = nodes.unique(return_inverse=True)
        table = self.inner.raw(kernel, self.lattice.positions(used))
        raw = torch.nn.functional.embedding_bag(
            place, table, mode="sum", per_sample_weights=weights
        )
        # A cubic runs away beyond the grid, where the rows of an update may lie.
        inside = self.lattice.covers(X)
        return raw if inside.all() else raw.where(inside[:, None], self.inner.raw(kernel, X))

    def metric(self, kernel: Kernel) -> Tensor:
        return self.inner.metric(kernel)
