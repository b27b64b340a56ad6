"""A model of the log of a rate, answering in counts."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from gaussure._distributions.base import Array, Distribution, Normal
from gaussure._distributions.counts import Counts
from gaussure._distributions.derived import Exponentiated
from gaussure._errors import GaussureError
from gaussure._fitted.base import Fitted, Observed
from gaussure._fitted.latents import Latents
from gaussure._fitted.single import Fit
from gaussure._links import Linked
from gaussure._methods.base import Draws
from gaussure._methods.slopes import root
from gaussure._methods.stand_ins import Problem, settle
from gaussure._rows import Batch, Rows
from gaussure._trend import Trend

_FAR = 1.0  # the variance of the log rate far from a network's rows; more would swamp the mean


def as_counts(rows: Rows) -> Batch:
    """Rows whose `known` is their exposure, as the Poisson likelihood takes them."""
    X, y, weight, exposure = rows.all()
    if (bad := (y < 0) | (y != y.round()) | (y > 2**52)).any():
        raise GaussureError(
            f"Poisson needs counts, which are whole numbers of 0 or more, and one target is "
            f"{float(y[bad][0]):g}; for a rate, give the count as y and its divisor as exposure."
        )
    return Batch(X, y[:, None], weight, None if exposure is None else exposure.log())


class Counted(Fitted):
    """Its `_moments` are of the log rate, and its function is the rate at an exposure of 1."""

    inner: Fit

    @classmethod
    def of(cls, latents: Latents) -> Self:
        posterior = latents.posteriors[0]._with(log_evidence=latents.evidence)
        fence = latents.fence and latents.fence._with(height=_FAR)
        parts = latents.kernel, latents.likelihood, Trend(float(latents.level)), posterior
        return cls(Fit(*parts, latents.certificate, fence=fence))

    @property
    def lead(self) -> Fit:
        return self.inner

    def exact_variance_bounds(self, X: Array) -> Array:
        raise GaussureError("There is no bracket on the exact GP's std under Poisson counts.")

    def updated(self, rows: Rows, seed: int) -> Self:
        """The new rows' stand-ins settle against the posterior, and the old rows keep theirs."""
        fit, batch = self.inner, as_counts(rows)
        assert isinstance(fit.likelihood, Linked)
        batch = batch._replace(X=torch.cat([*map(fit.embed, batch.X.split(4096))]))
        problem = Problem(fit.likelihood, batch, batch.y.new_tensor([fit.trend.level]))
        found = settle(
            lambda new: fit.posterior.updated(new, seed), problem, problem.first(), 50, 1e-8
        )
        certificate = fit.certificate._with(rows=fit.certificate.rows + len(rows))
        posterior = found.posteriors[0]._with(log_evidence=found.evidence)
        return self._with(inner=fit._with(posterior=posterior, certificate=certificate))

    def _moments(self, x: Tensor) -> Tensor:
        return self.inner._moments(x)

    def _mean(self, x: Tensor) -> Tensor:
        return self._spread(self._moments(x), Observed())[:, 0]

    def _log_rate(self, moments: Tensor, seen: Observed) -> tuple[Tensor, Tensor]:
        """Its mean and variance. Without each row's own part, the expected count is the same."""
        centre, variance, extra = moments[:, :3].unbind(1)
        whole = (centre + (variance + extra).clamp_max(100) / 2).clamp_max(200)
        if np.any(seen.doubt):
            variance = variance + (moments.new_tensor(seen.doubt) * (-2 * whole).exp()).log1p()
        variance = (variance if seen.latent else variance + extra).clamp_max(100)
        return whole + moments.new_tensor(seen.exposure).clamp_min(
            1e-200
        ).log() - variance / 2, variance

    def _distribution(self, moments: Array, seen: Observed) -> Distribution:
        centre, variance = (t.numpy() for t in self._log_rate(torch.from_numpy(moments), seen))
        if seen.latent:
            return Exponentiated.of(Normal(centre, np.sqrt(variance)))
        return Counts.of(centre, variance)

    def _spread(self, moments: Tensor, seen: Observed) -> Tensor:
        centre, variance = self._log_rate(moments, seen)
        mean = (centre + variance / 2).exp()
        return torch.stack(
            [mean, root(mean.square() * variance.expm1() + mean * (not seen.latent))], 1
        )

    def _ends(self, moments: Tensor, seen: Observed, half: Tensor) -> Tensor:
        if not seen.latent:
            raise GaussureError("Whole-number intervals have no gradient; use latent=True.")
        centre, variance = self._log_rate(moments, seen)
        return torch.stack(
            [centre - half * root(variance), centre + half * root(variance)], 1
        ).exp()

    def _joint(self, x: Tensor, seen: Observed) -> Tensor:
        mean, std = self._spread(self._moments(x), seen).unbind(1)
        logs = self.inner._covariance(x)
        whole = ((logs + logs.mT) / 2).clamp_max(100).expm1() * mean * mean[:, None]
        return whole.diagonal_scatter(std.square())

    def draws(self, count: int, seed: int) -> Draws:
        inner, extra = self.inner.draws(count, seed), self.inner.likelihood._typical.variance
        return Draws(lambda x: (inner.at(x) + extra / 2).exp(), inner.rank)
