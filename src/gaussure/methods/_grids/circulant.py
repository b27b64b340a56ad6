"""Interpolated rows on a grid of high rank, solved by iterations of two FFTs each.

The grid's Toeplitz covariance is the corner of a circulant one, HΛH, where H is the Hartley
transform. So f = HΛ^½ u with white u, whose posterior precision is M = I + Λ^½ H G H Λ^½.
G = WᵀW over the noise is banded, and an iteration costs the same for any number of rows.
"""

import math

import torch
from scipy import fft
from torch import Tensor

from gaussure._core.iterative import RELATIVE_GAP, Iterated, conjugate_gradients, probes
from gaussure._core.linalg import in_cache
from gaussure._core.repeatable import add_at
from gaussure.kernels import Kernel
from gaussure.methods._base import backward
from gaussure.methods._bases.interpolation import Lattice
from gaussure.methods._grids.layout import points_of

_PROBES = 8


def padded_shape(kernel: Kernel, lattice: Lattice, margin: int) -> tuple[int, ...]:
    """Room for `margin` times the kernel's reach, so that the grid's ends do not meet."""
    shape = []
    for j, (axis, n) in enumerate(zip(lattice.axes, lattice.shape, strict=True)):
        line = lattice.low.repeat(n, 1)
        line[:, j] = axis
        lags = kernel.gram(line, line[:1])[:, 0].detach().abs()
        reach = int((lags > 1e-13 * lags[0]).nonzero().max()) + 1
        shape.append(fft.next_fast_len(n + min(margin * reach, n)))
    return tuple(shape)


def eigenvalues(kernel: Kernel, lattice: Lattice, shape: tuple[int, ...]) -> Tensor:
    """Λ, flat. Some are negative if the kernel reaches too far."""
    signed = (torch.fft.fftfreq(n, 1 / n, dtype=torch.float64).round() for n in shape)
    lags = points_of(tuple(signed)).to(lattice.step.device) * lattice.step
    return torch.fft.fftn(kernel.gram(lags, lags[:1]).view(shape)).real.flatten()


class Circulant:
    def __init__(
        self, kernel: Kernel, lattice: Lattice, shape: tuple[int, ...], X: Tensor, noise: Tensor
    ) -> None:
        self.lattice, self.shape, self.noise = lattice, shape, noise
        self.values = eigenvalues(kernel, lattice, shape).clamp_min(1e-300)
        padded = lattice._with(shape=shape)
        corner = points_of(tuple(torch.arange(n, device=X.device) for n in lattice.shape))
        self.inside = (corner * padded.strides).sum(1)
        nodes, self.weights = lattice.stencils(X)
        self.nodes, self.precision = self.inside[nodes], noise.detach().reciprocal()

        # Band b of G links each node to the one `offsets[b]` further on.
        offsets, band = (self.nodes[0] - self.nodes[0, :, None]).unique(return_inverse=True)
        self.offsets, size = offsets.tolist(), math.prod(shape)
        self.bands = X.new_zeros(len(offsets), size)
        for node, weight, ids in zip(self.nodes.mT, self.weights.mT, band, strict=True):
            products = self.weights * (weight * self.precision)[:, None]
            add_at(self.bands.view(-1), (ids * size + node[:, None]).flatten(), products.flatten())

        # G's circulant part gives M's diagonal, by which M is scaled.
        moves = (self.nodes[0, :, None] // padded.strides) % offsets.new_tensor(shape)
        places = (((moves - moves[:, None]) % offsets.new_tensor(shape)) * padded.strides).sum(2)
        typical = X.new_zeros(size).index_put_((places,), self.bands.mean(1)[band])
        density = torch.fft.fftn(typical.view(shape)).real.flatten().clamp_min(0)
        self.floor = 1 / (1 + self.values.detach() * density)
        self.root = (self.values.detach() * self.floor).sqrt()

    def _hartley(self, vectors: Tensor) -> Tensor:
        dims = tuple(range(1, len(self.shape) + 1))
        waves = torch.fft.fftn(vectors.unflatten(1, self.shape), dim=dims, norm="ortho")
        return (waves.real - waves.imag).flatten(1)

    def _values(self, weights: Tensor) -> Tensor:
        return self._hartley(weights * self.root)

    def banded(self, values: Tensor) -> Tensor:
        """G times each row of `values`."""
        reach, size = self.offsets[-1], values.shape[1]
        wide, total = torch.nn.functional.pad(values, (reach, reach)), torch.zeros_like(values)
        for offset, band in zip(self.offsets, self.bands, strict=True):
            total.addcmul_(wide[:, reach + offset : reach + offset + size], band)
        return total

    def at_rows(self, values: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            self.nodes, values.mT.contiguous(), mode="sum", per_sample_weights=self.weights
        ).mT

    def from_rows(self, vectors: Tensor) -> Tensor:
        """Wᵀ times each row of `vectors`, over the noise."""
        total = vectors.new_zeros(len(vectors), len(self.root))
        for nodes, weights in zip(self.nodes.mT, self.weights.mT, strict=True):
            add_at(total, nodes, vectors * (weights * self.precision), axis=1)
        return total

    def _iterate(self, sides: Tensor, gap: Tensor | float) -> Iterated:
        def multiply_block(weights: Tensor) -> Tensor:
            image = self._hartley(self.banded(self._values(weights))).mul_(self.root)
            return image.addcmul_(weights, self.floor)

        def multiply(weights: Tensor) -> Tensor:
            return torch.cat([multiply_block(block) for block in in_cache(weights)])

        return conjugate_gradients(multiply, sides, self.floor, gap)

    def solved(self, projection: Tensor) -> Tensor:
        """WᵀA⁻¹v on the grid, from `projection` = `from_rows(v)`."""
        sides = self._hartley(projection) * self.root
        solution = self._iterate(sides, RELATIVE_GAP * sides.square().sum(1)).checked()
        return (projection - self.banded(self._values(solution)))[:, self.inside]

    def evidence(self, y: Tensor, seed: int) -> tuple[Tensor, float]:
        """An estimate of the log evidence and its standard error. It adds its gradient too."""
        side = self._hartley(self.from_rows(y[None])) * self.root
        signs = probes(_PROBES, self.root, seed)
        gaps = y.new_tensor([1e-2] + [1e-2 * len(self.root)] * _PROBES)
        iterated = self._iterate(torch.cat([side, signs]), gaps)
        estimate, error = iterated.log_determinant(_PROBES)
        weights, solved = iterated.solution[0], iterated.solution[1:]
        misfit = y.square() @ self.precision - side[0] @ weights
        log_noise = (2 * math.pi / self.precision).log().sum()
        value = -0.5 * (misfit + estimate - self.floor.log().sum() + log_noise)
        if torch.is_grad_enabled():
            fitted = self.at_rows(self._values(torch.cat([iterated.solution, signs])))
            spread = (fitted[1 : 1 + _PROBES] * fitted[1 + _PROBES :]).mean(0)
            by_noise = (((y - fitted[0]).square() + spread) * self.precision - 1) * self.precision
            second = (weights.square() + (solved * signs).mean(0)) * self.floor
            backward((self.values.log(), (second - 1) / 2), (self.noise, by_noise / 2))
        return value, error / 2
