"""A kernel as a linear stochastic differential equation (Särkkä and Solin, 2019).

The state is a few small blocks that evolve, and then weights on features, which may drift.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gaussure._core.data import Array
from gaussure._core.errors import GaussureError
from gaussure.kernels import Constant, Kernel, Linear, Matern, Periodic
from gaussure.kernels._combination import Product, Sum
from gaussure.kernels._effects import WithEffects
from gaussure.kernels._season import Season
from gaussure.kernels._series import Brownian, Oscillator, Steps, Trend

# The kinds of block. A Matérn's is its number of states, and its values are the variance and the
# rate. An oscillator has its frequency, damping ratio and any further decay. A trend has its
# length scale and its origin, and Brownian motion only an origin, in that third place.
OSCILLATOR, TREND, BROWNIAN = 4, 5, 6
SIZES = (0, 1, 2, 3, 2, 2, 1)
MOST_HARMONICS = 32
_NEGLIGIBLE = 1e-14  # of a periodic kernel's variance


class System(NamedTuple):
    """Each of its numbers has a first axis, for several sets of hyperparameters."""

    kinds: Any  # (blocks,)
    values: Array  # (sets, blocks, 4)
    variances: Array  # (sets, weights)
    drifts: Array  # what a unit of time adds to them
    origins: Array  # (weights,), when that begins

    @property
    def size(self) -> int:
        return sum(SIZES[kind] for kind in self.kinds) + len(self.origins)

    @classmethod
    def stacked(cls, systems: Sequence["System"]) -> "System":
        kinds, *numbers, origins = zip(*systems, strict=True)
        return cls(kinds[0], *map(np.concatenate, numbers), origins[0])  # type: ignore[call-arg]


class Terms:
    """A kernel's blocks and weights, and the part of its sum that each state belongs to."""

    def __init__(self, kernel: Kernel, harmonics: Sequence[int] | None = None) -> None:
        """`harmonics` fixes how many each periodic kernel has."""
        self.columns: set[int] = set()
        self.harmonics: list[int] = []
        self.missed = 0.0  # the variance of the harmonics that are left out
        self._given, self._blocks = harmonics, list[tuple[Any, ...]]()
        self._weights: list[tuple[Any, ...]] = []  # features, variances, drifts, origin, part
        self._part, effects = 0, kernel if isinstance(kernel, WithEffects) else None
        field = effects.field if effects else kernel
        self._width = -effects.effects if effects else None
        for self._part, part in enumerate(field.parts if isinstance(field, Sum) else [field]):
            self._add(part)
        if effects:
            self._weights.append(
                (lambda X: effects.split(X)[1], np.ones(effects.effects), 0, 0, -1)
            )
        if len(self.columns) > 1:
            raise GaussureError(
                "StateSpace needs one ordered column, and its kernels read several."
            )

    def _add(self, kernel: Any) -> None:
        kind: Any = type(kernel)
        fading = None
        if kind is Product and len(kernel.parts) == 2:
            fading, kernel = sorted(kernel.parts, key=lambda part: type(part) is Periodic)
            kind = (
                type(kernel) is Periodic
                and type(fading) is Matern
                and fading.nu == 0.5
                and Periodic
            )
        variance = (
            kernel.variance.numpy(force=True) if kind in _KINDS else _refuse(fading or kernel)
        )

        def picked(X: Tensor) -> Tensor:
            return kernel._pick(X[:, : self._width])

        def weights(features: Any, variances: Any, drifts: Any = 0, origin: float = 0) -> None:
            self._weights.append(
                (lambda X: features(picked(X)), variances, drifts, origin, self._part)
            )

        def block(kind: int, *values: Any) -> None:
            self._blocks.append((kind, [*map(float, values), 0.0, 0.0][:4], self._part))

        for one in (kernel, fading) if kind not in (Constant, Linear) else ():
            self.columns |= {*(one._index or (0,))} if one else set()
        if kind is Constant:
            weights(lambda X: torch.ones_like(X[:, :1]), variance[None])
        elif kind is Linear:
            weights(kernel._scaled, variance)
        elif kind is Steps:
            weights(kernel._features, np.full(len(kernel.at), variance))
        elif kind is Season:
            each = variance * kernel._shares(kernel.smoothness.item(), kernel._orders)
            rate = kernel.drift.item() / kernel._length
            weights(lambda X: kernel._weighted(X)[0], each, each * rate, kernel.origin)
        elif kind is Matern:
            block(
                round(kernel.nu + 0.5), variance, (2 * kernel.nu) ** 0.5 / kernel.lengthscale.item()
            )
        elif kind is Oscillator:
            block(
                OSCILLATOR, variance, math.tau / kernel.period.item(), 0.5 / kernel.quality.item()
            )
        elif kind is Trend:
            block(TREND, variance, kernel.lengthscale.item(), kernel.origin)
        elif kind is Brownian:
            block(BROWNIAN, variance, 0, kernel.origin)
        else:
            variance = variance * (fading.variance.item() if fading else 1.0)
            rate, shares = (
                1 / fading.lengthscale.item() if fading else 0.0,
                self._kept(kernel, variance),
            )
            block(1, variance * shares[0], rate)
            for k, share in enumerate(shares[1:], 1):
                block(OSCILLATOR, variance * share, k * math.tau / kernel.period.item(), 0, rate)

    def _kept(self, kernel: Periodic, variance: float) -> Array:
        """The share of the variance in the constant, and in each harmonic that is kept."""
        shares = special.ive(np.arange(MOST_HARMONICS + 1), kernel.lengthscale.item() ** -2)
        shares[1:] *= 2
        count = min(int((1 - shares.cumsum() > _NEGLIGIBLE).sum()), MOST_HARMONICS)
        self.harmonics.append(count := self._given[len(self.harmonics)] if self._given else count)
        rest = 1 - shares[: count + 1].sum()
        self.missed += float(variance * rest) if rest > _NEGLIGIBLE else 0.0
        return shares[: count + 1]

    def system(self, X: Tensor) -> System:
        """`X` shows how many columns a linear term has."""
        sizes = [features(X[:1]).shape[1] for features, *_ in self._weights]
        variances, drifts, origins = (
            np.concatenate(
                [[], *(np.ones(n) * w[j] for w, n in zip(self._weights, sizes, strict=True))]
            )
            for j in (1, 2, 3)
        )
        kinds = np.array([kind for kind, *_ in self._blocks], np.int64)
        values = np.reshape([values for _, values, _ in self._blocks], (1, -1, 4))
        return System(kinds, values, variances[None], drifts[None], origins)

    def owners(self, X: Tensor) -> Any:
        """For each state, its part of the kernel; −1 for the terms of the mean."""
        blocks = [part for kind, _, part in self._blocks for _ in range(SIZES[kind])]
        return np.array(blocks + [w[4] for w in self._weights for _ in range(w[0](X[:1]).shape[1])])

    def rows(self, X: Tensor) -> tuple[Array, Array]:
        """Their times and their features."""
        features = torch.cat([X[:, :0], *(w[0](X) for w in self._weights)], 1)
        return X[:, min(self.columns, default=0)].numpy(force=True), features.numpy(force=True)


_KINDS = (Matern, Brownian, Trend, Oscillator, Periodic, Season, Steps, Linear, Constant)


def _refuse(kernel: Kernel) -> Any:
    raise GaussureError(
        f"StateSpace takes sums of {', '.join(kind.__name__ for kind in _KINDS)} and "
        f"Periodic * Matern(0.5), and not this {type(kernel).__name__}; use method Exact, "
        "Toeplitz or Neighbors."
    )
