"""What a GP's predictions of its own rows, each left out in turn, can be used for."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaussure._core.data import Array, Data, generator
from gaussure.likelihoods import StudentT
from gaussure.likelihoods._base import Likelihood
from gaussure.likelihoods._distributions.base import Distribution, Normal
from gaussure.likelihoods._distributions.student import Parts, Student
from gaussure.methods import _draws as draws


class Errors(NamedTuple):
    """Rows' errors when each is left out, and the parts of their variance."""

    residual: Array
    normal: Array  # the latent variance and any known noise
    factor: Array  # what multiplies the likelihood's variance

    @classmethod
    def of(cls, labels: Data, clues: Tensor, shape: Tensor | float) -> "Errors":
        normal = clues[:, 1] + (0.0 if labels.known is None else labels.known)
        factor = shape / (torch.ones_like(normal) if labels.weight is None else labels.weight)
        return cls(*(t.cpu().numpy() for t in (labels.y - clues[:, 0], normal, factor)))

    def take(self, which: Any) -> "Errors":
        return Errors(*(part[which] for part in self))

    def distribution(self, noise: Likelihood) -> Distribution:
        typical = noise._typical
        own, zero = float(typical.variance) * self.factor, np.zeros_like(self.residual)
        if isinstance(typical, StudentT):
            return Student.of(zero, Parts(self.normal, own, np.array(float(typical.df))))
        return Normal(zero, np.sqrt(self.normal + own))

    def standard(self, noise: Likelihood) -> Array:
        return self.distribution(noise)._standard(self.residual)

    def scores(self, noise: Likelihood) -> Array:
        return self.distribution(noise).log_prob(self.residual)


def blurred(mean: Tensor, latent: Tensor, noise: Tensor, seed: int) -> Tensor:
    """Left-out means as inputs for a network, with enough noise to hide each row's own target.

    Among repeated rows, the mean of the others falls as the row's own value rises.
    """
    leverage = latent / (latent + noise).clamp_min(1e-300)
    size = latent.sqrt() * (3 * leverage.sqrt()).clamp_max(1) * (1 - leverage)
    return mean + size * draws.normal(len(mean), 1, generator(seed), mean)[:, 0]
