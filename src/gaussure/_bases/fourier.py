"""Random Fourier features (Rahimi and Recht, 2007)."""

from torch import Tensor

from gaussure._bases.base import FeatureMap
from gaussure._kernels.base import Kernel


class FourierMap(FeatureMap):
    frequencies: Tensor  # (rank / 2, d), at unit length scale
    centre: Tensor  # (d,); keeps phases small

    @classmethod
    def draw(cls, kernel: Kernel, X: Tensor, rank: int, seed: int) -> "FourierMap":
        frequencies = kernel._frequencies(rank // 2, X.shape[1], seed)
        return cls(frequencies.to(X.device), X.detach().mean(0))

    @property
    def rank(self) -> int:
        return 2 * len(self.frequencies)

    def raw(self, kernel: Kernel, X: Tensor) -> Tensor:
        return kernel._waves(X - self.centre, self.frequencies)
