"""Any latent function, plus the levels and slopes of the units that its rows belong to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from gaussure._core.answers import Draws, Gap
from gaussure._core.data import Marginals, Rows, each, join
from gaussure._core.errors import GaussureError
from gaussure._core.linalg import root
from gaussure._core.values import Transient, constant
from gaussure._models.backfitting import (
    Backfit,
    Conditioner,
    Remainder,
    add_as_given,
    add_up,
    backfit,
    logit_gain,
    take_out,
)
from gaussure._models.latent import Latent
from gaussure._models.levels import Grouping, Levels, Residuals, evidence_of_variances
from gaussure._models.workspace import Workspace
from gaussure._models.wrapper import Wrapper
from gaussure.kernels import Group, Kernel
from gaussure.likelihoods._base import Likelihood, Moments
from gaussure.likelihoods._observations.base import Terms
from gaussure.methods._certificate import Certificate

_MOST_GROWTH = 8  # powers of ten, of the variance of late levels in one update
_SEED_STEP = 7919  # between the draws of the groupings, past those of any member


class Record(NamedTuple):
    """How training rows were shared out."""

    taken_out: Marginals  # of each row, before the function was conditioned on it
    residuals: tuple[Residuals, ...]  # that each grouping was given

    def extend(self, later: "Record") -> "Record":
        pairs = zip(self.residuals, later.residuals, strict=True)
        residuals = tuple(join([*pair]) for pair in pairs)
        return Record(join([self.taken_out, later.taken_out]), residuals)


class WithUnits(Wrapper, tag="WithUnits"):
    """f = g(x) + Σ (hᵀβ + zᵀuₖ), with `base` as g and a term of `Levels` for each grouping.

    g is conditioned on the rows less their levels, so its posterior is about the one that it would
    have if those were known. What it lacks is the doubt that the levels add, which each β supplies.
    The terms are taken as independent.
    """

    inputs: tuple[int, ...]  # the columns that g reads; the others only label units
    levels: tuple[Levels, ...]
    is_marginal: bool = False  # g is the logit of the mean chance over units, and is scaled up.

    # A `Record` of the last training rows. Any before them were in no unit.
    record: ClassVar[Transient] = Transient()

    @property
    def certificate(self) -> Certificate:
        reason = "given the levels of the units, which are fitted in turn with the function"
        return self._qualify_certificate(reason)

    @property
    def description(self) -> list[str]:
        names = " and ".join(one.grouping.name for one in self.levels)
        sentence = f"It adds the random effects {names}, which give each group a level of its own."
        return [*self.base.description, sentence]

    # The posterior.

    def marginals(self, x: Tensor) -> Marginals:
        g = self.base.marginals(self._for_base(x))
        return self._add(g, [one.marginals(x) for one in self.levels])

    def mean(self, x: Tensor) -> Tensor:
        g = self.base.mean(self._for_base(x))
        return self._gain * g + add_up([one.marginals(x) for one in self.levels]).mean.view_as(g)

    def covariance(self, x: Tensor) -> Tensor:
        covariance = self._gain**2 * self.base.covariance(self._for_base(x))
        for one in self.levels:
            covariance = covariance + one.covariance(x)
        return covariance

    def draws(self, count: int, seed: int) -> Draws:
        g = self.base.draws(count, seed)
        seeds = [seed + _SEED_STEP * (one.grouping.labels[0] + 1) for one in self.levels]
        terms = [one.draws(count, own) for one, own in zip(self.levels, seeds, strict=True)]

        def at(x: Tensor) -> Tensor:
            of_levels = torch.stack([term.at(x) for term in terms]).sum(0)
            return self._gain * g.at(self._for_base(x)) + of_levels

        return Draws(at, g.rank + sum(term.rank for term in terms))

    @property
    def is_sum(self) -> bool:
        return True

    def terms(self, x: Tensor) -> Terms:
        """Returns the function's terms, the first of which takes each hᵀβ, and then the units'."""
        terms = {
            name: Moments(self._gain * term.mean, self._gain * term.std)
            for name, term in self.base.terms(self._for_base(x)).items()
        }
        first = next(iter(terms))
        for one in self.levels:
            mean, std = terms[first]
            common, own = one.split(x)
            variance = std.square() + common.variance.view_as(std)
            terms[first] = Moments(mean + common.mean.view_as(mean), root(variance))
            terms[one.grouping.name] = Moments(
                own.mean.view_as(mean), root(own.variance).view_as(std)
            )
        return terms

    @property
    def term_kernels(self) -> dict[str, Kernel]:
        return self.base.term_kernels | {one.grouping.name: Group() for one in self.levels}

    def exact_gap(self, x: Tensor) -> Gap:
        gap = self.base.exact_gap(self._for_base(x))
        added = add_up([one.marginals(x) for one in self.levels]).variance[:, 0]
        return Gap(
            lower=self._gain**2 * gap.lower + added,
            upper=self._gain**2 * gap.upper + added,
            variance=self._gain**2 * gap.variance,
            shift=self._gain * gap.shift,
        )

    def _for_base(self, x: Tensor) -> Tensor:
        return x[:, list(self.inputs)]

    def _add(self, g: Marginals, terms: Sequence[Marginals]) -> Marginals:
        added = add_up(terms)
        return g._replace(
            mean=self._gain * g.mean + added.mean.view_as(g.mean),
            variance=self._gain**2 * g.variance + added.variance.view_as(g.mean),
        )

    @constant
    def _gain(self) -> float:
        if not self.is_marginal:
            return 1.0
        return logit_gain(self.levels, self.likelihood._traits.classes == "exclusive")

    # Its training rows, and more.

    def left_out(self, rows: Rows) -> Marginals:
        if self.record.content is None:
            raise GaussureError(
                "Leaving a row out needs the share of it that the fit gave to its group, which "
                "this model no longer holds; call loo() after fit."
            )
        taken_out, residuals = self.record.content
        earlier = len(rows) - len(taken_out.mean)

        def pad(part: Tensor, value: float = 0.0) -> Tensor:
            return torch.nn.functional.pad(part, (0, 0, earlier, 0), value=value)

        g = self.base.left_out(
            less_levels(rows, self.inputs, self.likelihood, each(taken_out, pad))
        )
        x = rows.all().X
        cavities = [
            one.cavities(x, Residuals(pad(own.y), pad(own.noise, 1.0)))
            for one, own in zip(self.levels, residuals, strict=True)
        ]
        return self._add(g, cavities)

    def update(self, rows: Rows, seed: int) -> Self:
        """The levels take their share of the rows, the function the rest, and the levels again."""
        self.lead.likelihood._check(rows.labels())
        before = self._backfit(rows)
        taken_out = add_up(before.cavities)
        base = self.base.update(less_levels(rows, self.inputs, self.likelihood, taken_out), seed)
        new = self._with(base=base)
        after = new._backfit(rows)
        record = self.record.content
        if record is not None:
            record = record.extend(Record(taken_out, after.residuals))
        return new._with(levels=after.levels, record=Transient(record))

    def _backfit(self, rows: Rows) -> Backfit:
        """Returns the levels given these rows as well, and the function as it stands."""
        chunks = rows.chunks(self.base.workspace.width)
        g = join([self.base.marginals(self._for_base(chunk.X)) for chunk in chunks])
        remainder = Remainder(rows.all().X, rows.labels(), g, self.likelihood, self.is_marginal)
        condition: Conditioner = add_as_given
        if self.levels[0].grouping.is_partial:
            condition = _add_and_widen
        return backfit(self.levels, remainder, condition)

    # What it is made of.

    def lead_inputs(self, x: Tensor) -> Tensor:
        return self.base.lead_inputs(self._for_base(x))

    @property
    def guide(self) -> Latent:
        return self._with(base=self.base.guide)

    @constant
    def workspace(self) -> Workspace:
        space = self.base.workspace
        return space._replace(width=max(space.width, *(one.width for one in self.levels)))


def less_levels(
    rows: Rows, inputs: Sequence[int], likelihood: Likelihood, levels: Marginals
) -> Rows:
    """Returns the rows as the function of the columns `inputs` is to take them."""
    data = take_out(rows.all(), likelihood, levels)
    return replace(rows, stored=data._replace(X=data.X[:, list(inputs)]), index=None)


# The levels of a category that only updates have brought.


def with_late_levels(base: Latent, name: str, place: int, width: int, std: float) -> WithUnits:
    """Returns the function with a level for each label in a new column, at this place of `width`.

    The function has its own way with the category's earlier levels, whose rows have the label 0.
    """
    nothing = base.lead.posterior.prior.variance.new_zeros(0)
    grouping = Grouping(name, (place,), (), centre=nothing, spread=nothing, is_partial=True)
    outputs = len(base.lead.posteriors)
    levels = Levels.prior(grouping, nothing.new_tensor([std]), shared_std=0.0, outputs=outputs)
    inputs = tuple(column for column in range(width) if column != place)
    no_rows = nothing.new_zeros(0, outputs)
    record = Record(Marginals(no_rows, no_rows), (Residuals(no_rows, no_rows),))
    return WithUnits(base, inputs, (levels,))._with(record=Transient(record))


def _add_and_widen(levels: Levels, x: Tensor, residuals: Residuals) -> tuple[Levels, Residuals]:
    """A few earlier levels may be alike by chance, so the spread grows to what new ones show."""
    levels = levels.add_rows(x, residuals)
    information, scores = levels.unit_sums[:, :, 0].flatten(0, 1).unbind(1)
    growths = torch.logspace(0, _MOST_GROWTH, 4 * _MOST_GROWTH + 1).to(scores)
    variances = growths * levels.stds.square()
    gains = evidence_of_variances(scores, information, variances) - growths.log()
    return levels._with(stds=variances[gains.argmax(0, keepdim=True)].sqrt()), residuals
