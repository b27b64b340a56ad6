"""Random Fourier features (Rahimi and Recht, 2007)."""

from typing import Any, Self

import torch
from torch import Tensor

from gaussure._bases.base import FeatureMap
from gaussure._kernels.base import Kernel
from gaussure._kernels.distance import anchor
from gaussure._values.hyper import Hyper, hyper_array, unbounded


class FourierMap(FeatureMap):
    count: int  # of frequencies
    draws: Any  # tensors that the kernel turns into them
    centre: Tensor  # (d,); keeps phases small
    shift: Hyper = hyper_array("unbounded", 2)  # (count, d), what training has added to them

    @classmethod
    def draw(cls, kernel: Kernel, X: Tensor, rank: int, seed: int) -> "FourierMap":
        def moved(part: Any) -> Any:
            return part.to(X.device) if isinstance(part, Tensor) else tuple(map(moved, part))

        return cls(rank // 2, moved(kernel._draws(rank // 2, X.shape[1], seed)), anchor(X))

    @property
    def rank(self) -> int:
        return 2 * self.count

    def learnable(self, spread: Tensor) -> Self:
        return self._with(shift=unbounded(spread.new_zeros(self.count, len(spread)), 0.3 / spread))

    def waves(self, kernel: Kernel, X: Tensor) -> tuple[Tensor, Tensor]:
        """Each frequency's phase at the rows (n, count), and its power."""
        frequencies, power = kernel._spectrum(self.draws)
        if self.shift is not None:
            frequencies = frequencies + self.shift
        return (X - self.centre) @ frequencies.mT, power

    def raw(self, kernel: Kernel, X: Tensor) -> Tensor:
        return sinusoids(*self.waves(kernel, X))


def sinusoids(phase: Tensor, power: Tensor) -> Tensor:
    return torch.cat([phase.cos(), phase.sin()], 1) * power.clamp_min(1e-300).sqrt().repeat(2)
