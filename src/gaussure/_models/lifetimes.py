"""The restricted mean of a lifetime: the time that is lived before a horizon τ.

    E min(y, τ) = ∫ P(y > t) dt, from 0 to τ.

Unlike the mean, it does not rest on the tail past the follow-up (Royston and Parmar, 2013).
"""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gaussure._core.data import Array, Marginals, Positions, as_tensor, each
from gaussure._core.devices import CPU, moved
from gaussure._core.sampling import Plan
from gaussure._models.model import Model
from gaussure._models.quantities import Quantity
from gaussure.likelihoods._base import PLAIN, Observed, at_values
from gaussure.likelihoods._distribution import Distribution

_NODES, _WEIGHTS = special.roots_sh_legendre(64)
_LEVELS = 512  # of a function, between which its restricted mean is interpolated


def restricted_mean(lifetime: Distribution, horizon: float) -> Array:
    """Integrates over u, with t = τ u², since most of a survival curve's fall may come early."""
    total = np.zeros_like(lifetime.mean)
    for u, weight in zip(_NODES, _WEIGHTS, strict=True):
        total += weight * 2 * u * (1 - lifetime.cdf(horizon * u**2))
    return horizon * total


@dataclass(frozen=True, eq=False)
class Restricted(Quantity):
    """The restricted mean of y, given the function."""

    model: Model
    X: Array
    observed: Observed
    horizon: float

    @functools.cached_property
    def mean(self) -> Array:
        return restricted_mean(self.model.predict(self.X, self.observed), self.horizon)

    @torch.inference_mode(False)
    @torch.no_grad()
    def draw(self, rows: Positions, plan: Plan) -> Array:
        x = as_tensor(self.X[rows], self.model.workspace.device)
        weights, parts = zip(*self.model.parts, strict=True)
        draws = np.empty((plan.size, len(rows)))
        for place, turns, own in plan.take_turns(weights):
            f, values = parts[place].latents[0].sample(x, own)
            draws[turns] = self._given(parts[place], each(f, Tensor.cpu), values.cpu())
        return draws

    def _given(self, part: Model, f: Marginals, values: Tensor) -> Array:
        """Returns it for each value of one function. All rows scatter alike around those."""
        levels = torch.linspace(values.min(), values.max(), _LEVELS, dtype=values.dtype)
        points, seen = at_values(levels[:, None], f, PLAIN)
        lifetimes = moved(part.observation, CPU).distribution([points], seen)
        return np.interp(values.numpy(), levels.numpy(), restricted_mean(lifetimes, self.horizon))
