"""What a user asked for."""

from typing import NamedTuple

from gaussure._core.data import ColumnMetadata
from gaussure._training.settings import Training
from gaussure.kernels import Kernel
from gaussure.likelihoods._base import Likelihood
from gaussure.methods._base import Method


class Specification(NamedTuple):
    """The user's settings, checked. None stands for "auto"."""

    kernel: Kernel | None
    method: Method | None
    likelihood: Likelihood | None
    mean: str
    tolerance: float | None
    optimize: bool
    training: Training
    seed: int
    transform: str = "auto"
    metadata: ColumnMetadata = ColumnMetadata()
    streams: bool = False  # whether the rows are a sample, which the rest will join through sums
    gated: bool = False  # whether a stack's gate will rescale the noise
