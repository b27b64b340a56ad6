"""A stationary kernel with a linear term that shares its length scales."""

from typing import Any, Self

from torch import Tensor

from gaussure._core.errors import GaussureError, brief
from gaussure._core.parameters import Hyper, Scales, hyper
from gaussure.kernels._base import Kernel
from gaussure.kernels._stationary import Matern, Stationary


class Sloped(Kernel, tag="Sloped"):
    """`base`, plus a plane whose slope in each column follows 1 / its length scale.

    One length scale then says how much a column matters to both terms, which lets a few rows
    pick among many columns. The plane adds variance · Σ wⱼ xⱼ x'ⱼ, where the wⱼ are in proportion
    to 1 / lengthscaleⱼ² and add up to 1. It takes the columns to be standardised, so it belongs
    inside `Scaled`.

    >>> Sloped(Matern(lengthscale=1), variance=3)([[2.0]])
    array([[13.]])
    """

    base: Kernel = Matern()
    variance: Hyper = hyper("variance")
    _positional = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.base, Stationary) or self.base.columns:
            raise GaussureError(
                "Sloped takes a kernel such as RBF() or Matern(), and columns= goes on Sloped "
                f"itself, not {brief(self.base)}."
            )

    def _started(self, scales: Scales) -> Self:
        own = Kernel._started(self, scales._replace(variance=scales.variance / 2))
        return own._with(base=self.base._started(scales))

    def _weighted(self: Any, a: Tensor) -> Tensor:
        rates = self.base.lengthscale.pow(-2).expand(a.shape[-1])
        return a * (rates * (self.variance / rates.sum()))

    def gram(self, a: Tensor, b: Tensor) -> Tensor:
        return self.base.gram(a, b).addmm(self._weighted(a), b.mT)

    def diagonal(self, a: Tensor) -> Tensor:
        return self.base.diagonal(a) + (self._weighted(a) * a).sum(1)

    def _rates(self, spread: Tensor) -> Tensor:
        return self.base._rates(spread)
