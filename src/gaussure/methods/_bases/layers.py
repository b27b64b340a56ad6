"""Layers of random features with uncertain weights between them (Cutajar et al., 2017)."""

from typing import Self

import torch
from torch import Tensor

from gaussure._core.data import generator
from gaussure._core.parameters import Hyper, hyper_array, unbounded
from gaussure.kernels import Kernel
from gaussure.methods._bases.base import FeatureMap
from gaussure.methods._bases.fourier import FourierMap, sinusoids


class LayeredMap(FeatureMap, tag="LayeredMap"):
    """Each layer is a GP on the inputs and on the hidden values of the layer before."""

    layers: tuple[FourierMap, ...]
    white: Tensor  # (hidden layers, rank, width): which draw of the weights this is
    mean: Hyper = hyper_array("unbounded", 3)  # of the weights, whose prior is standard normal
    log_std: Hyper = hyper_array("unbounded", 3)
    frequencies: Hyper = hyper_array("unbounded", 3)  # (hidden layers, width, rank / 2)

    @classmethod
    def draw(cls, kernel: Kernel, X: Tensor, rank: int, layers: int, width: int, seed: int) -> Self:
        maps = tuple(FourierMap.draw(kernel, X, rank, seed + i) for i in range(layers))
        shape, random = (2, layers - 1, rank, width), generator(seed)
        mean, normal = torch.randn(shape, generator=random, dtype=X.dtype).to(X.device)
        frequencies = normal[:, ::2].mT.contiguous() / width**0.5
        return cls(maps, torch.zeros_like(mean), 0.3 * mean, torch.full_like(mean, -4), frequencies)

    @property
    def rank(self) -> int:
        return self.layers[-1].rank

    def learnable(self, spread: Tensor) -> Self:
        one = spread.new_ones(())
        return self._with(
            layers=tuple(layer.learnable(spread) for layer in self.layers),
            mean=unbounded(self.mean, one),
            log_std=unbounded(self.log_std, one),
            frequencies=unbounded(self.frequencies, 0.3 * one),
        )

    def redrawn(self, random: torch.Generator) -> Self:
        white = torch.randn(self.white.shape, generator=random, dtype=self.white.dtype)
        return self._with(white=white.to(self.white.device, non_blocking=True))

    def divergence(self) -> Tensor:
        return (self.mean.square() + (2 * self.log_std).expm1() - 2 * self.log_std).sum() / 2

    def raw(self, kernel: Kernel, X: Tensor) -> Tensor:
        weights = self.mean + self.log_std.exp() * self.white
        phase, power = self.layers[0].waves(kernel, X)
        later = zip(self.layers[1:], weights, self.frequencies, strict=True)
        for layer, weight, frequencies in later:
            hidden = sinusoids(phase, power / power.sum()) @ weight
            phase, power = layer.waves(kernel, X)
            phase = phase + (hidden @ frequencies).mT
        return sinusoids(phase, power)
