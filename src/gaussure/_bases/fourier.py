"""Random Fourier features (Rahimi and Recht, 2007)."""

from collections.abc import Callable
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
        frequencies, power = self._spectrum(kernel)
        return (X - self.centre).mm(frequencies), power

    def _spectrum(self, kernel: Kernel) -> tuple[Tensor, Tensor]:
        frequencies, power = kernel._spectrum(self.draws)
        return (frequencies if self.shift is None else frequencies + self.shift).mT, power

    def at(self, kernel: Kernel) -> Callable[[Tensor], Tensor]:
        frequencies, power = self._spectrum(kernel)
        heights = _heights(power)
        return lambda X: _unit_waves((X - self.centre).mm(frequencies)).mul_(heights)

    def raw(self, kernel: Kernel, X: Tensor) -> Tensor:
        return self.at(kernel)(X)


def sinusoids(phase: Tensor, power: Tensor) -> Tensor:
    return _unit_waves(phase).mul_(_heights(power))


def _unit_waves(phase: Tensor) -> Tensor:
    return torch.cat([phase.cos(), phase.sin()], 1)


def _heights(power: Tensor) -> Tensor:
    return torch.cat([power, power]).clamp_min(1e-300).sqrt()
