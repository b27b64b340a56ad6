"""Any latent function, plus what may have changed since the last of its training rows."""

import math
from typing import Self

import torch
from torch import Tensor

from gaussure._core.answers import Draws, Gap
from gaussure._core.data import Marginals, Rows, generator
from gaussure._core.linalg import root
from gaussure._core.values import Value
from gaussure._models.wrapper import Wrapper
from gaussure.likelihoods._base import Moments
from gaussure.likelihoods._observations.base import Terms
from gaussure.methods._draws import normal

DRIFT = "drift"  # the name of its term
_WAVES = 256
_DECADES = 5  # of frequencies in a draw, to either side of one radian in the reach
_SEED_STEP = 104_729  # keeps its draws apart from those of the function


class Drift(Value, tag="Drift"):
    """A fractional Brownian motion, which starts from zero at the last training time.

    A row is h = max(time − last, 0) / reach ahead, and at the point z = (x − origin) × rates. With
    γ the exponent, which is 1 for a random walk, the covariance of two rows is

        height × ½ (hᵞ + h′ᵞ − |h − h′|ᵞ) × (shared + (1 − shared) exp(−|z − z′|²)).
    """

    clock: Tensor  # (columns,), whose product with a row is its time in days
    last: float
    reach: float  # in days
    height: float  # the variance one reach ahead
    exponent: float
    shared: float  # the part that all rows have in common; only like rows share the rest
    origin: Tensor
    rates: Tensor
    days_per_row: float  # by which one later row can move the last time on
    target: int = 0  # Its draws are independent of those for any other, even from one seed.

    def __post_init__(self) -> None:
        if self.clock.ndim != 1 or not self.clock.shape == self.origin.shape == self.rates.shape:
            raise ValueError("the parts of the drift do not suit each other")
        is_valid = 0 < self.exponent < 2 and 0 <= self.shared <= 1
        if not (is_valid and self.reach > 0 and self.height >= 0):
            raise ValueError("the drift has no valid covariance")

    def ahead(self, x: Tensor) -> Tensor:
        """Returns h. The last time itself is at zero, however its sum is rounded."""
        ahead = (x @ self.clock - self.last) / self.reach
        return ahead.where(ahead > 1e-9, 0)

    def variance(self, x: Tensor) -> Tensor:
        return self._variogram(self.ahead(x))

    def covariance(self, x: Tensor) -> Tensor:
        ahead = self.ahead(x)
        variance = self._variogram(ahead)
        in_time = (variance + variance[:, None] - self._variogram(ahead - ahead[:, None])) / 2
        z = (x - self.origin) * self.rates
        likeness = (-torch.cdist(z, z).square()).exp()
        between = in_time * (self.shared + (1 - self.shared) * likeness)
        return between.diagonal_scatter(variance)

    def draws(self, count: int, seed: int) -> Draws:
        """Sums of waves sin(ωh / 2) exp(i (ωh / 2 + w·z)), scaled to the exact variance.

        The ω are even in their log, with a power of ω⁻ᵞ. Each comes with w = 0 for the shared part,
        and with a random w for the rest.
        """
        random = generator(seed + _SEED_STEP * (1 + self.target))
        omega = torch.logspace(-_DECADES, _DECADES, _WAVES, dtype=torch.float64).to(self.clock)
        w = math.sqrt(2) * normal(len(self.clock), _WAVES, random, self.clock)
        common, own = normal(4 * _WAVES, count, random, self.clock).chunk(2)

        def at(x: Tensor) -> Tensor:
            angles = self.ahead(x)[:, None] * omega / 2
            sizes = angles.sin() * omega ** (-self.exponent / 2)
            sizes = torch.nn.functional.normalize(sizes) * root(self.variance(x))[:, None]

            def add_waves(phases: Tensor, weights: Tensor) -> Tensor:
                return torch.cat([sizes * phases.cos(), sizes * phases.sin()], 1) @ weights

            of_all = add_waves(angles, common)
            of_like_rows = add_waves(angles + (x - self.origin) * self.rates @ w, own)
            return self.shared**0.5 * of_all + (1 - self.shared) ** 0.5 * of_like_rows

        return Draws(at, 4 * _WAVES)

    def advance(self, x: Tensor) -> Self:
        """Returns the drift once these rows have joined. A few rows vouch for only a few days."""
        times = (x @ self.clock).sort(descending=True).values
        later = times[times > self.last]
        if not len(later):
            return self
        return self._with(last=min(float(later[0]), self.last + len(later) * self.days_per_row))

    def _variogram(self, lag: Tensor) -> Tensor:
        """Returns height × |lag|ᵞ, with a gradient of zero and not infinity at zero."""
        is_apart = lag != 0
        return self.height * lag.abs().where(is_apart, 1) ** self.exponent * is_apart


class WithDrift(Wrapper, tag="WithDrift"):
    """f = g(x) + d(x), with `base` as g.

    The drift d is zero at the training rows, so it is independent of g.
    """

    drift: Drift

    @property
    def description(self) -> list[str]:
        sentence = "The rows have drifted over time, so its intervals widen after their last date."
        return [*self.base.description, sentence]

    @property
    def held_out_score(self) -> tuple[str, float] | None:
        return self.base.held_out_score

    # The posterior.

    def marginals(self, x: Tensor) -> Marginals:
        return self._widen(x, self.base.marginals(x))

    def rough_marginals(self, x: Tensor) -> Marginals:
        return self._widen(x, self.base.rough_marginals(x))

    def mean(self, x: Tensor) -> Tensor:
        return self.base.mean(x)

    def covariance(self, x: Tensor) -> Tensor:
        return self.base.covariance(x) + self.drift.covariance(x)

    def draws(self, count: int, seed: int) -> Draws:
        g = self.base.draws(count, seed)
        d = self.drift.draws(count, seed)
        return Draws(lambda x: g.at(x) + d.at(x), g.rank)

    def terms(self, x: Tensor) -> Terms:
        if not self.is_sum:
            return super().terms(x)
        terms = self.base.terms(x)
        zeros = torch.zeros_like(next(iter(terms.values())).mean)
        drift = self._widen(x, Marginals(zeros, zeros))
        return terms | {DRIFT: Moments(drift.mean, root(drift.variance))}

    def exact_gap(self, x: Tensor) -> Gap:
        gap = self.base.exact_gap(x)
        added = self.drift.variance(x)
        return gap._replace(lower=gap.lower + added, upper=gap.upper + added)

    def _widen(self, x: Tensor, g: Marginals) -> Marginals:
        """The function of each class drifts by itself."""
        added = self.drift.variance(x)
        return g._replace(variance=g.variance + (added if g.mean.ndim == 1 else added[:, None]))

    # More rows.

    def update(self, rows: Rows, seed: int) -> Self:
        return self._with(base=self.base.update(rows, seed), drift=self.drift.advance(rows.all().X))
