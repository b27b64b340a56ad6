"""The normal noise that stands in for heavy or varying noise, since methods know no other."""

from typing import NamedTuple

import numpy as np
from scipy import special
from torch import Tensor

from gaussure._core.data import Array
from gaussure.likelihoods import StudentT
from gaussure.likelihoods._distributions.base import Normal
from gaussure.likelihoods._distributions.student import Mixture, Parts, Student


class StandIn(NamedTuple):
    """How rows were conditioned on."""

    weight: Tensor  # in place of the user's
    shape: Tensor  # the factor of a varying noise, or ones


def equivalent(residual: Array, normal: Array, factor: Array, noise: StudentT) -> Array:
    """For each row, the factor of a normal noise that moves the mean there as the t does.

    `residual` is the row's error when it is left out, `normal` the latent variance and any
    known noise, and `factor` what multiplies the t's variance.
    """
    variance, df, parts = float(noise.variance), np.array(float(noise.df)), []
    for rows in (slice(i, i + 4096) for i in range(0, len(residual), 4096)):
        mixture = Mixture.of(normal[rows], variance * factor[rows], df)
        pull = special.softmax(mixture.densities(residual[rows]), axis=1) / mixture.variance
        own = mixture.variance - normal[rows, None]
        parts.append(((pull * own).sum(1) / pull.sum(1) / variance).clip(1e-3 * factor[rows]))
    return np.concatenate(parts)


def evidence(residual: Array, normal: Array, factor: Array, used: Array, noise: StudentT) -> float:
    """What the t adds to the log evidence of a stand-in whose factors were `used`."""
    variance, zero = float(noise.variance), np.zeros_like(residual)
    heavy = Student.of(zero, Parts(normal, variance * factor, np.array(float(noise.df))))
    light = Normal(zero, np.sqrt(normal + variance * used))
    return float((heavy.log_prob(residual) - light.log_prob(residual)).sum())
