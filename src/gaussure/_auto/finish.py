"""From a trained GP to a conditioned, certified one."""

from typing import NamedTuple

import torch
from torch import Tensor

from gaussure._auto import noise
from gaussure._auto import tolerance as search
from gaussure._auto.left_out import Errors
from gaussure._auto.single import Trained, warn
from gaussure._core.data import Rows
from gaussure._core.linalg import JITTERED
from gaussure._core.parameters import at_start
from gaussure._core.run import Run
from gaussure._core.values import Transient
from gaussure._fitted.fence import Extrapolation
from gaussure._fitted.single import Fit
from gaussure._fitted.stand_in import StandIn
from gaussure.likelihoods import Gaussian, StudentT
from gaussure.methods._base import Certificate
from gaussure.methods._finite import FiniteMethod


class Finished(NamedTuple):
    """A fitted GP, with what it takes to predict its own rows as if they were new."""

    fit: Fit
    gp: Trained
    weighted: Rows
    shape: Tensor | None

    @torch.no_grad()
    def unseen(self, which: Tensor, rest: Tensor | None) -> Tensor:
        """The fit's clues with each row left out in turn.

        Clues beyond the moments could give a repeated row's own target away, so a posterior that
        has any is conditioned on the rows `rest` instead.
        """
        posterior = self.fit.posterior
        if rest is None or not posterior.more_clues:
            clues = posterior.left_out(self.weighted, which)
        else:
            others = self.weighted.subset(rest).kept()
            posterior = posterior.method._condition(posterior.model, others, self.gp.recipe.seed)
            chunks = self.weighted.subset(which).chunks(posterior.width)
            clues = torch.cat([posterior.clues(chunk.X) for chunk in chunks])
        variance = self.fit.likelihood._typical.variance * self._shape(which)
        x = self.gp.rows.subset(which).all().X
        return self.fit.completed(x, clues, variance.expand(len(which)))

    @torch.no_grad()
    def errors(self, which: Tensor) -> Errors:
        clues = self.fit.posterior.left_out(self.weighted, which)
        return Errors.of(self.gp.rows.subset(which).labels(), clues, self._shape(which))

    def _shape(self, which: Tensor) -> Tensor | float:
        return 1.0 if self.shape is None else self.shape[which]


def finish(trained: Trained, run: Run) -> Finished:
    gp, likelihood, voters, pilot, shape, evidence = noise.weigh(trained, run)
    model, method, rows = at_start(gp.model), gp.method, gp.latent
    tolerance, seed = gp.recipe.tolerance, gp.recipe.seed
    run.show("Conditioning and certifying", 0.0)
    with torch.no_grad():
        if tolerance is not None and gp.recipe.method is None:
            posterior, certificate = search.cheapest(model, rows, tolerance, run, seed)
        elif tolerance is not None and gp.open_rank:
            assert isinstance(method, FiniteMethod)
            posterior, certificate = search.smallest_rank(method, model, rows, tolerance, run, seed)
        elif isinstance(likelihood._typical, StudentT):
            posterior = method._condition(model, rows, seed)
            posterior = posterior._with(log_evidence=posterior.log_evidence + evidence)
            reason = (
                "the bound is derived for normal noise, and the posterior under a t is approximate"
            )
            certificate = Certificate("none", reason, len(rows), posterior.width)
        else:
            posterior, certificate = search.certified(method, model, rows, tolerance, seed)
        fit = Fit(
            gp.kernel._with_head(model.kernel), likelihood, gp.trend, posterior, certificate, voters
        )
        if not isinstance(likelihood, Gaussian):
            weight = rows.stored.weight
            assert weight is not None
            used = StandIn(weight, torch.ones_like(weight) if shape is None else shape)
            fit = fit._with(used=Transient(used), pilot=pilot, one_noise=True)
        if gp.learned:
            fit = fit._with(fence=Extrapolation.of(gp.rows, fit._mean, seed))
    return Finished(fit, trained, rows, shape)


def report(fit: Fit, open_rank: bool) -> None:
    """Warns of whatever is less exact than was asked for."""
    if fit.posterior.jitter:
        warn(f"{JITTERED.format(fit.posterior.jitter)}; more noise would avoid it.")
    elif fit.certificate.met is False:
        cure = "raise time_limit or the tolerance, or try another method"
        if not open_rank:
            cure = "leave the rank unset to have it chosen"
        warn(f"{str(fit.certificate).removesuffix('.')}; {cure}.")
