"""What a regression under any link shares: a GP of the latent function, and its updates."""

from typing import Self

import torch
from torch import Tensor

from gaussure._core.data import Data, Rows
from gaussure._fitted.base import Fitted, Observed
from gaussure._fitted.latents import Latents
from gaussure._fitted.single import Fit
from gaussure._fitted.stand_ins import Problem, settle
from gaussure._fitted.trend import MeanFunction
from gaussure.likelihoods._base import Likelihood
from gaussure.likelihoods._links import Linked

_FAR = 1.0  # the latent variance far from a network's rows; more would swamp the mean


def as_batch(likelihood: Likelihood, rows: Rows) -> Data:
    """Rows whose `known` is their exposure, as a linked likelihood takes them."""
    assert isinstance(likelihood, Linked)
    X, y, weight, exposure = rows.all()
    likelihood._check_targets(y)
    return Data(X, y[:, None], weight, None if exposure is None else exposure.log())


class LinkedFit(Fitted):
    """Its `_moments` are of the latent function. A subclass turns them into the target's units."""

    inner: Fit

    @classmethod
    def of(cls, latents: Latents) -> Self:
        posterior = latents.posteriors[0]._with(log_evidence=latents.evidence)
        fence = latents.fence and latents.fence._with(height=_FAR)
        parts = latents.kernel, latents.likelihood, MeanFunction(float(latents.level)), posterior
        return cls(Fit(*parts, latents.certificate, fence=fence))

    @property
    def lead(self) -> Fit:
        return self.inner

    def updated(self, rows: Rows, seed: int) -> Self:
        """The new rows' stand-ins settle against the posterior, and the old rows keep theirs."""
        fit, batch = self.inner, as_batch(self.inner.likelihood, rows)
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
