"""How an observation arises from the function's value."""

from typing import Self

from torch import Tensor

from gaussure._values.hyper import Hyper, Parametric, Scales, hyper, map_hypers, tunable


class Gaussian(Parametric):
    """Normal noise. Row i has variance `variance / weight[i] + noise_variance[i]`.

    `variance` is in the target's units squared. `Fixed(0)` interpolates, or leaves only
    the known errors.

    >>> Gaussian(variance=0.01)
    Gaussian(variance=0.01)
    """

    variance: Hyper = hyper("noise")

    def _started(self, scales: Scales) -> Self:
        return map_hypers(self, lambda old, role: tunable(old, role, scales, None))

    def _noise(self, weight: Tensor | None, known: Tensor | None) -> Tensor:
        """The noise variance of each row, or one number if the rows are alike."""
        noise: Tensor = self.variance if weight is None else self.variance / weight
        return noise if known is None else noise + known
