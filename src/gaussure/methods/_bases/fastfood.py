"""Fastfood (Le, Sarlós and Smola, 2013): Fourier features with no matrix of frequencies.

A block of frequencies is S H G Π H B, with diagonal S, G and B, a permutation Π and the
Hadamard matrix H. It takes time d log d a row and memory d, where a dense one takes d².
"""

import functools
import math
from typing import Any, Self

import torch
from scipy import linalg, special
from torch import Tensor

from gaussure._core.data import Rows, generator
from gaussure._core.parameters import Hyper, hyper_array, unbounded
from gaussure.kernels import Kernel
from gaussure.kernels._stationary import anchor, even_draws
from gaussure.methods._bases.base import FeatureMap
from gaussure.methods._bases.fourier import sinusoids

_RADIX = 16


def hadamard(x: Tensor) -> Tensor:
    """H applied along the last axis, whose length is a power of two.

    This is the fast transform at radix 16: small products do four butterflies at a time.
    """
    shape, length, done = x.shape, x.shape[-1], 1
    while done < length:
        size = min(_RADIX, length // done)
        small = _small_hadamard(size, x.device)
        x = x.reshape(-1, size) @ small if done == 1 else small @ x.reshape(-1, size, done)
        done *= size
    return x.reshape(shape)


@functools.cache
def _small_hadamard(size: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.from_numpy(linalg.hadamard(size, dtype=float)).to(device)


class FastfoodMap(FeatureMap, tag="FastfoodMap"):
    signs: Tensor  # B, (blocks, length)
    order: Tensor  # Π of all blocks, (blocks · length,)
    centre: Tensor  # (d,)
    normal: Hyper = hyper_array("unbounded", 2)  # G, (blocks, length)
    radii: Hyper = hyper_array("unbounded", 1)  # S, (rank / 2,)

    @classmethod
    def draw(cls, kernel: Any, X: Tensor, rank: int, seed: int) -> "FastfoodMap":
        random, count = generator(seed), rank // 2
        length = max(1 << (X.shape[1] - 1).bit_length(), _RADIX)
        blocks = math.ceil(count / length)
        signs = 2.0 * torch.randint(2, (blocks, length), generator=random, dtype=torch.float64) - 1
        order = torch.rand(blocks, length, generator=random, dtype=torch.float64).argsort(1)
        order += length * torch.arange(blocks)[:, None]
        normal = torch.randn(blocks, length, generator=random, dtype=torch.float64)
        # Each row gets the length of a normal vector, times the kernel's own mixing scale.
        uniform = even_draws(count, 2, seed)
        chi = torch.from_numpy(2 * special.gammaincinv(length / 2, uniform[:, 0].numpy())).sqrt()
        norms = normal.norm(dim=1).repeat_interleave(length)[:count] * length**0.5
        radii = chi * kernel._radii(uniform[:, 1]) / norms
        moved = (part.to(X.device) for part in (signs, order.flatten(), anchor(X), normal, radii))
        return cls(*moved)

    @property
    def rank(self) -> int:
        return 2 * len(self.radii)

    def learnable(self, spread: Tensor) -> Self:
        radii = unbounded(self.radii, 0.3 * self.radii)
        return self._with(normal=unbounded(self.normal, spread.new_tensor(0.3)), radii=radii)

    def carried(self, kernel: Kernel, rows: Rows) -> Self:
        return self

    def raw(self, kernel: Any, X: Tensor) -> Tensor:
        padding = (0, self.signs.shape[1] - X.shape[1])
        x = torch.nn.functional.pad((X - self.centre) / kernel.lengthscale, padding)
        x = hadamard(x[:, None] * self.signs).flatten(1)
        x = x.gather(1, self.order.expand(len(x), -1)).unflatten(1, self.signs.shape)
        phase = hadamard(x * self.normal).flatten(1)[:, : len(self.radii)] * self.radii
        return sinusoids(phase.mT, (kernel.variance / len(self.radii)).expand(len(self.radii)))
