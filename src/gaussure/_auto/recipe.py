"""What a user asked for."""

from typing import NamedTuple

from gaussure._kernels.base import Heading, Kernel
from gaussure._likelihoods import Likelihood
from gaussure._methods.base import Method
from gaussure._training.settings import Training


class Recipe(NamedTuple):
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
    heading: Heading = Heading()
    streams: bool = False  # whether the rows are a sample, which the rest will join through sums
    gated: bool = False  # whether a stack's gate will rescale the noise
