"""What rows that arrive beyond a network's training rows teach of the function there."""

from typing import Any, Self

import torch
from torch import Tensor

from gaussure._core.data import Data, Marginals, Rows, join
from gaussure._core.linalg import cholesky, log_determinant, shifted, solve_lower
from gaussure._core.values import Value
from gaussure._models.extrapolation import Extrapolation
from gaussure.kernels import Kernel, Matern
from gaussure.methods import Exact
from gaussure.methods._base import Posterior, Prior, cavity

MOST_ROWS = 1024
_TUNED_ROWS, _ALWAYS_TUNED, _GROWTH, _STEPS = 320, 64, 1.2, 30
# The longest length scale, in the units of the extrapolation variance. However smooth the rows
# are, they then say nothing of a region that is several of those away.
_LONGEST = 2.0


class Discrepancy(Value, tag="Discrepancy"):
    """There the function is `gain` times the network's mean, plus a GP on the inputs themselves.

    It keeps at most `MOST_ROWS` sites. Each has a noise variance, and stands for `counts` rows.
    """

    first: int  # how many rows the model had before any came here
    X: Tensor
    y: Tensor
    noise: Tensor
    counts: Tensor
    rates: Tensor  # inverse length scales
    variance: float
    gain: float = 1.0
    nugget: float = 0.0  # what each row's noise variance has beyond the likelihood's
    tuned: int = 0  # how many rows those four were fitted to
    posterior: Posterior | None = None

    def __post_init__(self) -> None:
        shapes = [part.shape for part in (self.y, self.noise, self.counts)]
        if shapes != [self.X.shape[:1]] * 3 or self.rates.shape != self.X.shape[1:]:
            raise ValueError("the parts of the discrepancy do not suit each other")

    @classmethod
    def empty(cls, beyond: Extrapolation, first: int) -> Self:
        X, none = beyond.box.new_zeros(0, len(beyond.rates)), beyond.box.new_zeros(0)
        return cls(first, X, none, none, none, beyond.rates, beyond.height or 0.0)

    @property
    def sites(self) -> Data:
        return Data(self.X, self.y, self.counts, self.noise)

    @property
    def gp(self) -> Posterior:
        assert self.posterior is not None
        return self.posterior

    def scaled(self, x: Tensor) -> Tensor:
        return x * self.rates

    def marginals(self, x: Tensor, network: Tensor) -> Marginals:
        f = self.gp.marginals(self.scaled(x))
        return Marginals(f.mean + self.gain * network, f.variance)

    def left_out(self, x: Tensor, y: Tensor, noise: Tensor, network: Tensor) -> Marginals:
        """Each row is taken back from the nearest site, which is itself unless it was merged."""
        z, homes, noise = self.scaled(x), self.scaled(self.X), noise + self.nugget
        f, at = self.marginals(x, network), self.gp.marginals(homes).variance
        own = at[torch.cdist(z - homes[0], homes - homes[0]).argmin(1)].minimum(f.variance)
        own = own.where(own < noise, noise / 2)
        return cavity(y, noise, f.mean, own, f.variance - own)

    def plus(self, x: Tensor, y: Tensor, noise: Tensor) -> Self:
        """With these sites too. It must be conditioned again."""
        sites = join([self.sites, Data(x, y, torch.ones_like(y), noise.expand_as(y))])
        while (excess := len(sites.y) - MOST_ROWS) > 0:
            sites = _merged(sites, self.rates, excess)
        return self._with(X=sites.X, y=sites.y, counts=sites.weight, noise=sites.noise)

    def conditioned(self, network: Tensor, noise: Tensor, seed: int) -> Self:
        """`network` is its mean at the sites, and `noise` the likelihood's, for further rows."""
        known = self.noise + self.nugget / self.counts  # Infinite weights leave only this.
        rows = Data(self.scaled(self.X), self.y - self.gain * network, known + torch.inf, known)
        return self._with(posterior=Exact()._condition(self.prior(noise), Rows(rows), seed))

    def prior(self, noise: Tensor) -> Prior:
        return Prior(_kernel(noise.new_tensor(self.variance)), noise)

    @torch.enable_grad()
    def retuned(self, network: Tensor, beyond: Extrapolation, seed: int) -> Self:
        """Maximises the evidence under weak priors, if the rows are few or have grown enough.

        Rprop follows only the signs of the gradient, so rounding does not change its answer.
        """
        if _ALWAYS_TUNED < (count := int(self.counts.sum())) < _GROWTH * self.tuned:
            return self
        rows = Rows(self.sites._replace(X=torch.column_stack([self.X, network])))
        both, y, counts, noise, _ = rows.sample(_TUNED_ROWS, seed).all()
        X, network, height = both[:, :-1] - both[0, :-1], both[:, -1], beyond.height or 0.0
        spread = X.std(0, correction=0)
        unit = spread.reciprocal().where(spread > 1e-12 * both[0, :-1].abs(), 0) / X.shape[1] ** 0.5
        floor = self.noise.mul(self.counts).median().clamp_min(1e-8 * height)
        free = X.new_zeros(X.shape[1] + 3, requires_grad=True)

        def values() -> Any:
            rates = torch.hypot(beyond.rates / _LONGEST + 1e-300, 0.2 * unit * free[3:].exp())
            return (
                rates,
                height * (1 + free[0].exp() / 4),
                1 + free[1] / 4,
                floor * free[2].exp() / 20,
            )

        optimiser = torch.optim.Rprop([free], lr=0.3, step_sizes=(1e-3, 1))
        for _ in range(_STEPS):
            rates, variance, gain, nugget = values()
            gram = _kernel(variance).gram(z := X * rates, z)
            factor = cholesky(shifted(gram, noise + nugget / counts))
            misfit = solve_lower(factor, (y - gain * network)[None]).square().sum()
            optimiser.zero_grad()
            (misfit + log_determinant(factor) + free.square().sum() / 4).backward()
            optimiser.step()
        rates, *others = (value.detach() for value in values())
        variance, gain, nugget = map(float, others)
        return self._with(rates=rates, variance=variance, gain=gain, nugget=nugget, tuned=count)


def _kernel(variance: Tensor) -> Kernel:
    return Matern(2.5)._with(lengthscale=variance.new_ones(()), variance=variance)


def _merged(sites: Data, rates: Tensor, most: int) -> Data:
    """Up to `most` close pairs become one site each, by Ward's rule, weighted by precision."""
    X, y, counts, noise = (part.clone() for part in sites[:4])  # type: ignore[union-attr]
    z, every = (X - X[0]) * rates, torch.arange(len(y), device=y.device)
    costs = torch.cdist(z, z).square_().div_(1 / counts + 1 / counts[:, None])
    cost, nearest = costs.maximum(costs.mT).fill_diagonal_(torch.inf).min(1)
    a = every[(nearest[nearest] == every) & (every < nearest)]
    a = a[cost[a] <= cost.kthvalue(min(2 * most, len(y))).values]
    b = nearest[a := a[cost[a].argsort()[:most]]]
    share = (noise[a] + 1e-300) / (noise[a] + noise[b] + 2e-300)
    X[a], y[a] = X[a].lerp(X[b], share[:, None]), y[a].lerp(y[b], share)
    counts[a], noise[a] = counts[a] + counts[b], noise[a] * (1 - share)
    return Data(X, y, counts, noise).take(~torch.isin(every, b))
