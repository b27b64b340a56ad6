"""Several fitted GPs, and the gate that blends their latent functions."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from gaussure._core.data import Array, Marginals, Rows, join
from gaussure._core.linalg import root
from gaussure._models.average import Average
from gaussure._models.base import Model
from gaussure._models.extrapolation import Extrapolation
from gaussure._models.gp import GP
from gaussure._models.limited import Limited
from gaussure._models.networks import Gate
from gaussure._models.panel import Panel
from gaussure._models.trees import Trees
from gaussure._models.two_part import TwoPart
from gaussure.likelihoods._base import Likelihood
from gaussure.likelihoods._student import Blended
from gaussure.methods._base import Draws, Method
from gaussure.methods._certificate import Certificate, Gap


class Ensemble(Model, tag="Ensemble"):
    gps: tuple[GP, ...]
    method: Method
    gate: Gate
    extrapolation: Extrapolation
    # The chance of an outsize error and the variance that it adds. None if the members' own
    # likelihood, which is then no additive noise, applies to the blend.
    outliers: tuple[float, float] | None
    imputes_by_lead: bool = False  # whether the leader alone says what a missing cell adds
    trees: Trees | None = None  # The gate weighs their mean last.

    @property
    def members(self) -> tuple[GP, ...]:
        return tuple(gp._with(**self.scale) for gp in self.gps)

    @property
    def lead(self) -> GP:
        return self.gps[0]

    @property
    def certificate(self) -> Certificate:
        """That of the member which is furthest from its exact GP."""
        theirs, lead = [gp.certificate for gp in self.gps], self.lead.certificate
        worst = max(theirs, key=lambda one: (one.kind == "none", one.mean_gap or 0.0))
        reason = "in each member of the stack, which has no one exact GP of its own"
        if not all(gp.likelihood._traits.normal for gp in self.gps):
            reason += ", given the normal sites that stand in for their likelihoods"
        whole = worst._with(rows=lead.rows, rank=lead.rank, evidence_error=lead.evidence_error)
        return whole._with(confidence=1.0)._of_predictions(reason)

    @property
    def _observation(self) -> Likelihood:
        return self.lead.likelihood if self.outliers is None else Blended(self.outliers)

    def function(self, X: Array) -> Array:
        return self.members[0].function(X) if self.imputes_by_lead else super().function(X)

    def latent(self, x: Tensor) -> Marginals:
        return self._blend(x, self._members(x))

    def _members(self, x: Tensor) -> list[Marginals]:
        return self._with_trees([gp.latent(x) for gp in self.gps], lambda trees: trees(x))

    def _with_trees(self, gps: list[Marginals], mean: Callable[[Trees], Tensor]) -> list[Marginals]:
        if self.trees is None:
            return gps
        return [*gps, of_trees(mean(self.trees), gps[0], self.outliers is not None)]

    def _outputs(self, x: Tensor, members: list[Marginals]) -> tuple[Tensor, Tensor | None]:
        """The gate's, which precisions replace far from the data; and how far each row is."""
        outputs = self.gate.network(self.gate.inputs(x, members)) + self.gate.offset
        if self.extrapolation.encloses(x):
            return outputs, None
        totals = torch.stack([(m.variance + m.noise).view(len(x), -1).mean(1) for m in members], 1)
        plain = torch.nn.functional.pad(-totals.clamp_min(1e-300).log(), (0, 2))
        if self.trees is not None:  # They are level there.
            plain[:, -3] -= 5
        outside = self.extrapolation.outside(x)
        return outputs.lerp(plain, outside[:, None]), outside

    def _blend(self, x: Tensor, members: list[Marginals]) -> Marginals:
        """Far away a member with a small prior would win, so a leading network sets a floor."""
        outputs, outside = self._outputs(x, members)
        f = self.gate.blend(members, outputs)
        if outside is None or not self.extrapolation.learns:
            return f
        return f._replace(variance=f.variance.maximum(outside * members[0].variance))

    def exact_gap(self, x: Tensor) -> Gap:
        """The same blend of the members' own, with the gate's outputs held."""
        members, gaps = self._members(x), [gp.exact_gap(x) for gp in self.gps]
        gaps += [gaps[0]._replace(variance=0 * gaps[0].variance, shift=0.0)] * bool(self.trees)
        outputs = self._outputs(x, members)[0]
        pairs = [*zip(members, gaps, strict=True)]
        low = [f._replace(mean=gap.reach(0), variance=gap.lower) for f, gap in pairs]
        high = [f._replace(mean=root(gap.variance), variance=gap.upper) for f, gap in pairs]
        (shift, lower, *_), (std, upper, *_) = (
            self.gate.blend(end, outputs) for end in (low, high)
        )
        return Gap(lower, upper.maximum(self._blend(x, members).variance), std.square(), shift)

    def _left_out(self, rows: Rows) -> Marginals:
        X, members = rows.all().X, [gp._left_out(rows) for gp in self.gps]
        members = self._with_trees(members, lambda trees: trees.left_out(X))
        blocks = (slice(i, i + 4096) for i in range(0, len(X), 4096))
        return join([self._blend(X[i], [member.take(i) for member in members]) for i in blocks])

    def _update(self, rows: Rows, seed: int) -> Self:
        return self._with(gps=tuple(gp._update(rows, seed) for gp in self.gps))

    def _stretch(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The shift and factor that give the leader's function the blend's mean and variance."""
        lead, *others = self._members(x)
        blend, live = self._blend(x, [lead, *others]), lead.variance > 1e-14 * self.gate.unit
        factor = root(blend.variance / lead.variance.where(live, torch.inf))
        return blend.mean - factor * lead.mean, factor

    def latent_covariance(self, x: Tensor) -> Tensor:
        factor = self._stretch(x)[1]
        return self.lead.latent_covariance(x) * factor * factor[:, None]

    def _latent_draws(self, count: int, seed: int) -> Draws:
        inner = self.lead._latent_draws(count, seed)

        def at(x: Tensor) -> Tensor:
            shift, factor = self._stretch(x)
            return shift[:, None] + factor[:, None] * inner.at(x)

        return Draws(at, inner.rank)


def of_trees(mean: Tensor, leader: Marginals, additive: bool) -> Marginals:
    """They borrow the leader's uncertainty, unless they give logits, which allow for their own."""
    mean = (
        mean if mean.ndim == 1 or mean.shape[1] == 1 else mean - (mean - leader.mean).mean(1, True)
    )
    return Marginals(mean, leader.variance * additive, leader.noise)


Fitted = GP | Ensemble | Average | Limited | TwoPart | Panel
