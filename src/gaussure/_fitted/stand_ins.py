"""Posteriors under classes and counts, from normal stand-ins for the rows.

Each row is replaced by the normal observation whose log density has the same expected slope and
curvature. A method conditions on those, and the two steps alternate. That is natural-gradient
variational inference (Khan and Lin, 2017); with the expectations taken at the mean alone, it is
Newton's method for Laplace's approximation.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gaussure._core.data import Data, Rows
from gaussure._core.errors import GaussureError
from gaussure.likelihoods._links import Linked
from gaussure.methods._base import Method, Objective, Posterior, Prior, backward

_FLATTEST = 1e-7


class StandIns(NamedTuple):
    """Natural parameters, each (n, outputs)."""

    precision: Tensor
    pull: Tensor  # the precision times the value

    def rows(self, X: Tensor, output: int) -> Rows:
        noise = 1 / self.precision[:, output]
        return Rows(Data(X, self.pull[:, output] * noise, None, noise))

    def toward(self, other: "StandIns", step: float) -> "StandIns":
        return StandIns(*(a.lerp(b, step) for a, b in zip(self, other, strict=True)))


class Problem(NamedTuple):
    """Embedded rows under a likelihood. The GPs model what is added to the prior mean."""

    likelihood: Linked
    batch: Data
    level: Tensor  # (outputs,)

    @property
    def prior(self) -> Tensor:
        known = self.batch.known
        return (self.level if known is None else self.level + known[:, None]).expand_as(
            self.batch.y
        )

    def take(self, which: Tensor) -> "Problem":
        return self._replace(batch=self.batch.take(which))

    def first(self) -> StandIns:
        mean = self.likelihood._guess(self.batch.y, self.prior) - self.prior
        return self.stand_ins(mean, torch.zeros_like(mean))[1]

    def stand_ins(self, mean: Tensor, variance: Tensor) -> tuple[float, StandIns]:
        """The expected log likelihood at these marginals, and the stand-ins that it calls for."""
        value, slope, curvature = self.likelihood._expected(
            self.batch.y, mean + self.prior, variance
        )
        weight = torch.ones_like(value) if self.batch.weight is None else self.batch.weight
        precision = weight[:, None] * curvature.clamp_min(_FLATTEST)
        return float(weight @ value), StandIns(
            precision, weight[:, None] * slope + precision * mean
        )


class Settled(NamedTuple):
    posteriors: tuple[Posterior, ...]
    stand_ins: StandIns  # what they were conditioned on
    evidence: float  # the variational bound, or Laplace's estimate
    gain: float  # of the last step, in nats
    marginals: Tensor  # (2, n, outputs): the mean and the variance at each row

    def left_out(self) -> tuple[Tensor, Tensor]:
        """Each row's marginal without its own stand-in."""
        (mean, variance), (precision, pull) = self.marginals, self.stand_ins
        kept = (1 - variance * precision).clamp_min(1e-3)
        return (mean - variance * pull) / kept, variance / kept


@torch.no_grad()
def settle(
    condition: Callable[[Rows], Posterior],
    problem: Problem,
    start: StandIns,
    rounds: int,
    precision: float,
) -> Settled:
    """Steps until one gains under `precision` nats a row. A step that loses is halved."""
    step, trial, best, top = problem.likelihood._step, start, None, -math.inf
    for _ in range(rounds):
        outputs = [trial.rows(problem.batch.X, j) for j in range(len(problem.level))]
        posteriors = tuple(map(condition, outputs))
        merit, evidence, wanted, marginals = _judged(problem, trial, posteriors, outputs)
        close = abs(merit - top) < precision * len(problem.batch.y)
        if merit > top or close:
            best = Settled(posteriors, trial, evidence, merit - top, marginals)
            top, goal = merit, wanted
            step = min(1.5 * step, problem.likelihood._step)
        elif best is None:
            raise GaussureError("The likelihood overflows; check the kernel's variance, and y.")
        else:
            step /= 3
        if close:
            break
        trial = best.stand_ins.toward(goal, step)
    assert best is not None
    return best


def _judged(
    problem: Problem, given: StandIns, posteriors: tuple[Posterior, ...], outputs: list[Rows]
) -> tuple[float, float, StandIns, Tensor]:
    """What the steps should raise, the evidence, the next stand-ins, and the marginals."""
    shares = [
        posterior.at_own_rows(rows) for posterior, rows in zip(posteriors, outputs, strict=True)
    ]
    mean, own, rest = torch.stack(shares, 2).unbind(1)
    noise, values = 1 / given.precision, given.pull / given.precision
    # The model's own noise is a part of the latent value that each row has to itself.
    extra = posteriors[0].model.likelihood.variance
    lean = extra / (extra + noise)
    mean, own = mean.lerp(values, lean), (1 - lean).square() * own + lean * noise
    marginals = torch.stack([mean, own + rest])
    if problem.likelihood.laplace:
        own = rest = torch.zeros_like(own)
    value, wanted = problem.stand_ins(mean, own + rest)
    normal = ((values - mean).square() + own) * given.precision + (2 * math.pi * noise).log()
    evidence = value + float(normal.sum()) / 2 + sum(p.log_evidence for p in posteriors)
    peak = value - float((mean * (given.pull - given.precision * mean)).sum()) / 2
    return peak if problem.likelihood.laplace else evidence, evidence, wanted, marginals


class Together(Method):
    """The evidence of every output's stand-ins under one model.

    Its gradient is that of the variational bound, and its maximum is a longer step than the
    bound's would be with the posterior held (Adam et al., 2021).
    """

    inner: Method
    stand_ins: StandIns
    basis: object  # shared by the outputs, unless the model has its own
    belief: Callable[[Prior], Tensor]  # the log prior density of the hyperparameters

    def _objective(self, model: Prior, rows: Rows, seed: int) -> Objective:
        model, X = model._with(basis=model.basis or self.basis), rows.all().X
        outputs = range(self.stand_ins.pull.shape[1])

        def objective() -> Tensor:
            belief = self.belief(model)
            backward((belief, torch.ones_like(belief)))
            each = (self.inner._objective(model, self.stand_ins.rows(X, j), seed) for j in outputs)
            return torch.stack([own() for own in each]).sum() + belief.detach()

        return objective
