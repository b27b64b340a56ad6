"""The model under `Hurdle`: one for whether y is above zero, and one for its amount if it is."""

from typing import Self

import torch
from torch import Tensor

from gaussure._core.data import Array, Data, Rows
from gaussure._core.linalg import root
from gaussure._core.values import constant
from gaussure._models.base import Model
from gaussure._models.gp import GP
from gaussure.likelihoods import Hurdle
from gaussure.likelihoods._base import LATENT, PLAIN, Moments, Observed
from gaussure.likelihoods._distribution import Distribution, Normal
from gaussure.likelihoods._gathered import Gathered
from gaussure.likelihoods._hurdle import ZeroOr, product
from gaussure.likelihoods._log import Exponentiated
from gaussure.methods._base import Draws, Method
from gaussure.methods._certificate import Certificate


def occurrences(rows: Rows) -> Rows:
    """With a y of 1 where it is above zero. Weights and known errors are the amount's alone."""
    return rows.map(lambda data: Data(data.X, (data.y > 0).to(data.y)))


def amounts(rows: Rows) -> Rows:
    return Rows(rows.subset((rows.labels().y > 0).nonzero()[:, 0]).all())


class TwoPart(Model, tag="TwoPart"):
    """Its function is the expected y, whose distribution is taken to be log-normal."""

    chance: Model
    amount: Model  # of the rows above zero, on a log scale
    factor: float = 1.0  # on the amounts, which keeps y's total where they are not log-normal

    @property
    def members(self) -> tuple[GP, ...]:
        return (*self.amount.members, *self.chance.members)

    @constant
    def lead(self) -> GP:
        """The amount's, with the likelihood, the evidence and the certificate of the whole."""
        gp = self.amount.lead
        return gp._with(
            likelihood=Hurdle()._with(variance=gp.likelihood._noise),
            correction=gp.correction + self.chance.lead.log_evidence,
            certificate=self.certificate,
            estimates=(gp.estimates or {})
            | {
                f"chance: {name}": value
                for name, value in (self.chance.lead.estimates or {}).items()
            },
        )

    @property
    def method(self) -> Method:
        return self.amount.method  # type: ignore[attr-defined]

    @property
    def certificate(self) -> Certificate:
        theirs = chance, _ = self.chance.certificate, self.amount.certificate  # type: ignore[attr-defined]
        worst = max(theirs, key=lambda one: (one.kind == "none", one.mean_gap or 0.0))
        reason = "in both parts of Hurdle, given the normal sites that stand in for the chance's"
        return worst._with(rows=chance.rows, rank=chance.rank)._of_predictions(reason)

    def exact_variance_bounds(self, x: Tensor) -> Tensor:
        return self.amount.exact_variance_bounds(x)

    def exact_mean_bounds(self, x: Tensor, observed: Observed, scores: float) -> Tensor:
        chance = self.chance.exact_mean_bounds(x, PLAIN, scores)
        return self.factor * chance * self.amount.exact_mean_bounds(x, observed, scores)

    def _expected_amount(self, x: Tensor, observed: Observed) -> tuple[Moments, Tensor]:
        """The amount's latent moments, and the factor that makes its function the expected one."""
        latent = self.amount.moments_at(x, observed)
        mean = self.amount.mean_at(x, observed._replace(latent=False))
        return latent, self.factor * mean / latent.mean.clamp_min(1e-300)

    def _parts(self, x: Tensor, observed: Observed) -> tuple[Moments, Moments, Tensor]:
        """The moments of both, and the factor on the amount."""
        if observed.latent:
            return self.chance.moments_at(x, LATENT), *self._expected_amount(x, observed)
        amount = self.amount.moments_at(x, observed)
        return self.chance.moments_at(x, PLAIN), amount, torch.full_like(amount.mean, self.factor)

    def moments_at(self, x: Tensor, observed: Observed) -> Moments:
        chance, amount, factor = self._parts(x, observed)
        mean, std = product(chance, amount)
        return Moments(factor * mean, factor * std)

    def _log_function(self, x: Tensor, observed: Observed) -> Moments:
        mean, std = self.moments_at(x, observed)
        variance = (std / (mean := mean.clamp_min(1e-300))).square().log1p()
        return Moments(mean.log() - variance / 2, root(variance))

    def interval_at(self, x: Tensor, observed: Observed, half: Tensor) -> tuple[Tensor, Tensor]:
        if not observed.latent:  # The likelihood refuses it.
            return self._observation._interval(self.lead.latent(x), observed, half)
        centre, spread = self._log_function(x, observed)
        return (centre - half * spread).exp(), (centre + half * spread).exp()

    def covariance_at(self, x: Tensor, observed: Observed) -> Tensor:
        (p, _), (mean, _), factor = self._parts(x, observed)
        chance = self.chance.covariance_at(x, LATENT if observed.latent else PLAIN)
        amount = self.amount.covariance_at(x, observed)
        whole = chance * (amount + mean.outer(mean)) + p.outer(p) * amount
        return whole * factor.outer(factor)

    def predict(self, X: Array, observed: Observed) -> Distribution:
        if not observed.latent:
            return ZeroOr.of(self.chance.mean(X), self.amount.predict(X, observed), self.factor)
        logs = self._by_chunk(X, lambda x, rows: self._log_function(x, observed.take(rows, x)))
        return Exponentiated.of(Normal(*(part.numpy() for part in logs)))

    def sample(self, count: int, seed: int) -> Draws:
        chance, amount = self.chance.sample(count, seed + 2**20), self.amount.sample(count, seed)

        def at(x: Tensor) -> Tensor:
            return chance.at(x) * amount.at(x) * self._expected_amount(x, LATENT)[1][:, None]

        return Draws(at, amount.rank)

    def loo(self, rows: Rows, observed: Observed) -> Distribution:
        """The amount never saw the rows at zero, so it predicts them as it does new ones."""
        y = rows.labels().y.cpu()
        above, zeros = ((y > 0) == side for side in (True, False))
        amount = self.amount.loo(amounts(rows), observed.take(above, y))  # type: ignore[arg-type]
        if zeros.any():
            X = rows.subset(zeros.nonzero()[:, 0]).all().X.numpy(force=True)
            others = self.amount.predict(X, observed.take(zeros, y))  # type: ignore[arg-type]
            amount = Gathered.of([amount, others], zeros.numpy().argsort(kind="stable").argsort())
        return ZeroOr.of(self.chance.loo(occurrences(rows), PLAIN).mean, amount, self.factor)

    def admitting(self, y: Tensor) -> Self:
        return self._with(amount=self.amount.admitting(y))

    def update(self, rows: Rows, seed: int) -> Self:
        self._observation._check(labels := rows.labels())
        amount = self.amount.update(amounts(rows), seed) if labels.y.any() else self.amount
        return self._with(chance=self.chance.update(occurrences(rows), seed), amount=amount)
