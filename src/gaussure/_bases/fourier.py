"""Random Fourier features (Rahimi and Recht, 2007)."""

from typing import Any

import torch
from torch import Tensor

from gaussure._bases.base import FeatureMap
from gaussure._kernels.base import Kernel
from gaussure._kernels.distance import anchor


class FourierMap(FeatureMap):
    count: int  # of frequencies
    draws: Any  # tensors that the kernel turns into them
    centre: Tensor  # (d,); keeps phases small

    @classmethod
    def draw(cls, kernel: Kernel, X: Tensor, rank: int, seed: int) -> "FourierMap":
        def moved(part: Any) -> Any:
            return part.to(X.device) if isinstance(part, Tensor) else tuple(map(moved, part))

        return cls(rank // 2, moved(kernel._draws(rank // 2, X.shape[1], seed)), anchor(X))

    @property
    def rank(self) -> int:
        return 2 * self.count

    def raw(self, kernel: Kernel, X: Tensor) -> Tensor:
        frequencies, power = kernel._spectrum(self.draws)
        phase, amplitude = (X - self.centre) @ frequencies.mT, power.clamp_min(1e-300).sqrt()
        return torch.cat([phase.cos(), phase.sin()], 1) * amplitude.repeat(2)
