"""Even mixtures of normal distributions, in which each part and each row has its own warp.

A knee of 0 stands for y's own scale, and any other for the log that `Warp` describes.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import special

from gaussure._core.data import Array
from gaussure.likelihoods._averaged import Averaged
from gaussure.likelihoods._clipped import clipped_normal
from gaussure.likelihoods._distribution import TINY

_NODES = np.polynomial.hermite_e.hermegauss(12)


def warped(y: Any, knee: Any) -> Array:
    ratio = np.maximum(y / np.where(knee, knee, 1), 1e-150)
    return np.where(knee, np.log(np.minimum(ratio, 1)) + np.maximum(ratio - 1, 0), y)


def unwarped(z: Any, knee: Any) -> Array:
    return np.where(knee, knee * (np.exp(np.minimum(z, 0)) + np.maximum(z, 0)), z)


def slope(z: Any, knee: Any) -> Array:
    """Of y in z."""
    return np.where(knee, knee * np.exp(np.clip(z, -345, 0)), 1.0)


@dataclass(frozen=True, eq=False, repr=False)
class WarpedNormals(Averaged):
    centre: Array  # (n, parts), as are the spread and the knee
    spread: Array
    knee: Array
    floor: Array  # (n,), 0 where the probability below zero lies at zero, and else −∞

    @classmethod
    def mixing(cls, centre: Array, spread: Array, knee: Array, floor: Array) -> "WarpedNormals":
        means, variances, logs = centre.copy(), spread**2, knee > 0
        if logs.any():
            middle, first, second = unwarped(centre[logs], knee[logs]), 0.0, 0.0
            for node, weight in zip(_NODES[0], _NODES[1] / _NODES[1].sum(), strict=True):
                gap = unwarped(centre[logs] + node * spread[logs], knee[logs]) - middle
                first, second = first + weight * gap, second + weight * gap**2
            means[logs], variances[logs] = middle + first, second - first**2
        if (cut := (floor == 0)[:, None] & ~logs).any():
            moments = clipped_normal(
                torch.tensor(centre[cut]), torch.tensor(spread[cut]), 0, math.inf
            )
            means[cut], variances[cut] = moments.mean.numpy().clip(0), moments.std.numpy() ** 2
        std = np.sqrt(variances.mean(1) + means.var(1))
        return cls(means.mean(1), std, (), np.ones(1), centre, spread.clip(1e-150), knee, floor)

    def _scores(self, y: Array) -> tuple[Array, Array]:
        z = warped(np.asarray(y)[..., None], self.knee)
        return z, ((z - self.centre) / self.spread).clip(-1e100, 1e100)

    def terms(self, y: Array) -> Array:
        (z, scores), y, floor = self._scores(y), np.asarray(y)[..., None], self.floor[:, None]
        density = -(scores**2 + math.log(math.tau)) / 2 - np.log(self.spread)
        density = np.where(y == floor, special.log_ndtr(scores), density)
        density -= np.log(slope(z, self.knee).clip(TINY) * self.centre.shape[1])
        return np.where((y < floor) | ((self.knee > 0) & (y <= 0)), -np.inf, density)

    def _cdf(self, y: Array) -> Array:
        return special.ndtr(self._scores(y)[1]).mean(-1) * (y >= self.floor)

    def _bracket(self, z: Array) -> tuple[Array, Array]:
        ends = unwarped(self.centre + self.spread * np.asarray(z)[..., None], self.knee)
        return np.maximum(ends.min(-1), self.floor), np.maximum(ends.max(-1), self.floor)

    def _at(self, z: Any) -> Array:
        return np.maximum(super()._at(z), self.floor)
