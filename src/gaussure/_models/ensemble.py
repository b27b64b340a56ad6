"""Several fitted GPs, and the gate that blends their latent functions."""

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
from gaussure._models.two_part import TwoPart
from gaussure.likelihoods._base import Likelihood
from gaussure.likelihoods._student import Blended
from gaussure.methods._base import Certificate, Draws, Method


class Ensemble(Model, tag="Ensemble"):
    gps: tuple[GP, ...]
    method: Method
    gate: Gate
    extrapolation: Extrapolation
    # The chance of an outsize error and the variance that it adds. None if the members' own
    # likelihood, which is then no additive noise, applies to the blend.
    outliers: tuple[float, float] | None
    imputes_by_lead: bool = False  # whether the leader alone says what a missing cell adds

    @property
    def members(self) -> tuple[GP, ...]:
        return tuple(gp._with(**self.scale) for gp in self.gps)

    @property
    def lead(self) -> GP:
        return self.gps[0]

    @property
    def certificate(self) -> Certificate:
        theirs = dict.fromkeys(f"{gp.method!r}: {gp.certificate}" for gp in self.gps)
        reason = f"a Stack has no one exact GP. Its members have their own. {' '.join(theirs)[:-1]}"
        if all(gp.certificate.kind == "exact" for gp in self.gps):
            reason = "a Stack has no one exact GP, though each of its members is exact"
        return Certificate("none", reason, self.lead.certificate.rows, self.lead.certificate.rank)

    @property
    def _observation(self) -> Likelihood:
        return self.lead.likelihood if self.outliers is None else Blended(self.outliers)

    def function(self, X: Array) -> Array:
        return self.members[0].function(X) if self.imputes_by_lead else super().function(X)

    def latent(self, x: Tensor) -> Marginals:
        return self._blend(x, [gp.latent(x) for gp in self.gps])

    def _blend(self, x: Tensor, members: list[Marginals]) -> Marginals:
        """Far from the data, precisions replace the gate.

        A member with a small prior would win there, so a leading network's variance is a floor.
        """
        outputs = self.gate.network(self.gate.inputs(x, members)) + self.gate.offset
        if self.extrapolation.encloses(x):
            return self.gate.blend(members, outputs)
        totals = torch.stack([(m.variance + m.noise).view(len(x), -1).mean(1) for m in members], 1)
        plain = torch.nn.functional.pad(-totals.clamp_min(1e-300).log(), (0, 2))
        outside = self.extrapolation.outside(x)
        f = self.gate.blend(members, outputs.lerp(plain, outside[:, None]))
        if not self.extrapolation.learns:
            return f
        return f._replace(variance=f.variance.maximum(outside * members[0].variance))

    def _left_out(self, rows: Rows) -> Marginals:
        X, members = rows.all().X, [gp._left_out(rows) for gp in self.gps]
        blocks = (slice(i, i + 4096) for i in range(0, len(X), 4096))
        return join([self._blend(X[i], [member.take(i) for member in members]) for i in blocks])

    def _update(self, rows: Rows, seed: int) -> Self:
        return self._with(gps=tuple(gp._update(rows, seed) for gp in self.gps))

    def _stretch(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The shift and factor that give the leader's function the blend's mean and variance."""
        lead, *others = (gp.latent(x) for gp in self.gps)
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


Fitted = GP | Ensemble | Average | Limited | TwoPart
