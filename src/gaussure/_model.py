"""The prior that a method computes with."""

from typing import Any

from torch import Tensor

from gaussure._kernels.base import Kernel
from gaussure._likelihoods import Gaussian
from gaussure._rows import Batch
from gaussure._values.value import Value


class Model(Value):
    """A zero-mean GP on embedded rows, with noise."""

    kernel: Kernel
    likelihood: Gaussian
    basis: Any = None  # a finite basis, if it trains with the kernel

    def noise(self, batch: Batch) -> Tensor:
        """The noise variance of each row (n,), or one number if the rows are alike."""
        return self.likelihood._noise(batch.weight, batch.known)
