"""The nearest-neighbour GP: its two objectives, and its posterior."""

import dataclasses
import functools
import math
from typing import Any, Self

import torch
from torch import Tensor

from gaussure._core.data import Data, Marginals, Rows, each, join
from gaussure._core.errors import GaussureError, brief, one_of, whole_number
from gaussure._core.parameters import at_start
from gaussure._core.values import WithConstants, constant
from gaussure.kernels._stationary import anchor
from gaussure.methods._base import (
    Certificate,
    Draws,
    Method,
    Objective,
    Posterior,
    Prior,
    Step,
    Traits,
    appended,
)
from gaussure.methods._neighbors import local
from gaussure.methods._neighbors.local import Found
from gaussure.methods._neighbors.locations import Index, Locations, Metric, Space, earlier, shuffle

SPATIAL = 3
_MAX_MIXED = 128
_TRAINING_ROWS = 250_000
_REFRESH = 25
_CAREFUL_ROWS, _CLOSEST = 20_000, 16
_APART = (
    "Neighbors predicts each row from its own neighbours, so {}; use method Inducing, Fourier "
    "or Exact, or a Stack that one of them leads."
)


class Neighbors(Method, tag="Neighbors"):
    """A GP on the nearest training rows, for rough and local structure. Time is N log N.

    Args:
        count: the neighbours of a row in training. A prediction takes twice as many, and under
            "vecchia" a row in a gap takes more from ever thinner samples, which reach across it.
        objective: "vecchia" is the likelihood of Vecchia (1988), in which each row depends on
            its nearest earlier rows in a random order. "loo" is the density of each row given
            its nearest others, on minibatches. Unset, it is "vecchia" for up to three columns.
        learn: whether a linear map of the columns trains too, so that the metric can follow
            directions between them. Unset, it does for 2 to 128 columns.

    Rows with the same inputs are pooled. `log_evidence_` is Vecchia's, estimated from a sample
    above 6,000 rows (1,600 under "loo"). Covariances and function draws are refused.

    >>> Neighbors(count=16)
    Neighbors(count=16)
    """

    count: int = 32
    _: dataclasses.KW_ONLY
    objective: str | None = None
    learn: bool | None = None

    def __post_init__(self) -> None:
        self._set(count=whole_number("Neighbors's count", self.count, high=1024))
        if self.objective is not None:
            self._set(objective=one_of("objective", self.objective, ("vecchia", "loo")))
        if not isinstance(self.learn, bool | None):
            raise GaussureError(f"learn must be True or False, not {brief(self.learn)}.")

    @property
    def _traits(self) -> Traits:
        if self.objective == "vecchia":
            return Traits(adapts=True, local=True, batch_size=128)
        # A sample often shows no noise, and minibatches do not climb back from there.
        return Traits(adapts=True, warm_start=False, epochs=1, batch_size=128, brief=True)

    def _resolved(self, columns: int, learned: bool) -> Self:
        if learned:
            raise GaussureError(
                "Neighbors cannot search rows that a network is still moving; give "
                "Deep(joint=False), or use method Fourier."
            )
        return self._with(
            objective=self.objective or ("vecchia" if columns <= SPATIAL else "loo"),
            learn=1 < columns <= _MAX_MIXED if self.learn is None else self.learn,
        )

    def _with_own_parameters(self, prior: Prior, rows: Rows, seed: int, learned: bool) -> Prior:
        if not self.learn or prior.basis is not None:
            return prior
        return prior._with(basis=Metric.of(at_start(prior).kernel, rows))

    def _objective(self, prior: Prior, rows: Rows, seed: int) -> Objective:
        return self._vecchia(prior, rows.all(), Locations.of(rows.all(), prior, seed), 400)

    def _vecchia(self, prior: Prior, rows: Data, pooled: Locations, most: int) -> Objective:
        """Early locations show long range and late ones short, so each doubling gives `most`."""
        locations, device = pooled.batch, rows.y.device
        which, counts, low = [], [], 0
        while low < len(locations.y):
            high = min(max(2 * low, 4 * most), len(locations.y))
            taken = high if low == 0 else min(high - low, most)
            which.append(torch.arange(low, low + taken, device=device))
            counts.append(rows.y.new_full((taken,), (high - low) / taken))
            low = high
        chosen, space = torch.cat(which), Space.of(prior.kernel, prior.basis, locations.X)
        places = earlier(space, locations.X, chosen, self.count)
        size = local.block_rows(self.count, device)
        blocks = list(
            zip(*(t.split(size) for t in (chosen, places, torch.cat(counts))), strict=True)
        )
        copies, homes = _repeated(rows, pooled)

        def evidence() -> Tensor:
            terms = [
                local.log_density(
                    prior,
                    locations.take(block),
                    local.gather(prior, locations, Found(None, near)),
                    count,
                )
                for block, near, count in blocks
            ]
            return torch.stack(terms).sum() + _within(prior, copies, locations, homes)

        return evidence

    def _stepping(self, rows: Rows, seed: int) -> Step:
        sample, steps, index = rows.sample(_TRAINING_ROWS, seed).all(), 0, None
        locations: Any = None

        def step(prior: Prior, rows: Rows) -> Tensor:
            nonlocal steps, index, locations
            if index is None or steps % _REFRESH == 0:
                # With known noise, pooling follows the variance.
                if locations is None or sample.noise is not None:
                    locations = Locations.of(sample, prior, seed).batch
                index = Index(Space.of(prior.kernel, prior.basis, locations.X), locations.X)
            steps, batch = steps + 1, rows.all()
            found = index.search(batch.X, self.count + 1, slack=1.0)
            return local.log_density(prior, batch, local.gather(prior, locations, found, batch))

        return step

    def _condition(self, prior: Prior, rows: Rows, seed: int) -> "NeighborsPosterior":
        pooled = Locations.of(data := rows.all(), prior, seed)
        most = 1500 if self.objective == "vecchia" else 400
        evidence = float(self._vecchia(prior, data, pooled, most)())
        copies, homes = _repeated(data, pooled)
        within = float(_within(prior, copies, pooled.batch, homes))
        return self._posterior(prior, pooled.batch)._with(log_evidence=evidence, within=within)

    def _predictor(self, prior: Prior, rows: Rows, seed: int) -> "NeighborsPosterior":
        return self._posterior(prior, Locations.of(rows.all(), prior, seed).batch)

    def _posterior(self, prior: Prior, locations: Any) -> "NeighborsPosterior":
        space = Space.of(prior.kernel, prior.basis, locations.X)
        return NeighborsPosterior(prior, self, math.nan, 0.0, space, *locations[:4])


def _repeated(rows: Data, pooled: Locations) -> tuple[Data, Tensor]:
    """The rows that share a location, and those locations' places."""
    shared = pooled.within.bincount()[pooled.within] > 1
    return rows.take(shared), pooled.within[shared]


def _within(prior: Prior, copies: Data, locations: Data, homes: Tensor) -> Tensor:
    """The log density of repeated rows around the means of their locations."""
    noise = prior.noise(copies).expand_as(copies.y)
    pooled = prior.noise(locations.take(homes.unique()))
    if not len(homes) or not (noise > 0).all():
        return copies.y.new_zeros(())
    squares = ((copies.y - locations.y[homes]).square() / noise).sum()
    value = -0.5 * (squares + (math.tau * noise).log().sum() - (math.tau * pooled).log().sum())
    if value.requires_grad:
        value.backward()
    return value.detach()


class NeighborsPosterior(Posterior, WithConstants, tag="NeighborsPosterior"):
    method: Neighbors
    space: Space
    X: Tensor
    y: Tensor
    weight: Tensor
    noise: Tensor | None
    within: float = 0.0  # the part of the log evidence that pooling took out
    # A row is in a gap if its second neighbour is this share of the way to its last. It then takes
    # more neighbours, from samples that are each `thinning` times as sparse as the one before.
    gap: float = 0.4
    thinning: int = 8
    diagnostics: tuple[str, ...] = ("roughness", "disagreement", "bumpiness")

    diagnoses = True
    grows = True
    estimated = True

    @functools.cached_property
    def _levels(self) -> list[tuple[Index, int]]:
        """The locations are in a random order, so their first rows are an even sample."""
        count, size = self.method.count, len(self.X) // self.thinning
        levels = [(Index(self.space, self.X), 2 * count)]
        while self.method.objective == "vecchia" and size >= count and len(levels) < 4:
            levels.append((Index(self.space, self.X[:size]), max(count // 2, 1)))
            size //= self.thinning
        return levels

    @constant
    def _scaled(self) -> tuple[Tensor, Tensor] | None:
        """A copy of the locations that saves each prediction some work, unless it is large."""
        term, centre = local.plain_term(self.prior), anchor(self.X[:64])
        if term is None or self.X.numel() > 2**23:
            return None
        return local.scaled(self.prior, term, self.X, centre), centre

    @property
    def keeps_nothing(self) -> bool:
        return local.plain_term(self.prior) is not None

    @property
    def width(self) -> int:
        return 2 * self.method.count

    def marginals(self, X: Tensor) -> Marginals:
        return self._marginals(X, self._levels)

    def _marginals(
        self, X: Tensor, levels: list[tuple[Index, int]], without: Data | None = None
    ) -> Marginals:
        """Thinner samples are for rows in gaps. Elsewhere the close locations screen them off."""
        (index, count), *coarser = levels
        distances, _ = found = index.search(X, count)
        if (
            not coarser
            or not (in_gap := distances[:, :2].amax(1) > self.gap * distances[:, -1]).any()
        ):
            return self._from(X, found, without)
        gap, among = in_gap.nonzero()[:, 0], (~in_gap).nonzero()[:, 0]
        levels_found = [each(found, lambda t: t[gap]), *(i.search(X[gap], n) for i, n in coarser)]
        distances, places = (torch.cat(part, 1) for part in zip(*levels_found, strict=True))
        places, order = places.sort(1)
        places[:, 1:].masked_fill_(places.diff(dim=1) == 0, -1)
        wide, close = Found(distances.gather(1, order), places), each(found, lambda t: t[among])
        parts = [
            self._from(X[which], near, without and without.take(which))
            for which, near in ((gap, wide), (among, close))
            if len(which)
        ]
        return join(parts).take(torch.cat([gap, among]).argsort())

    def _from(self, X: Tensor, found: Found, without: Data | None) -> Marginals:
        locations, parts = Data(self.X, self.y, self.weight, self.noise), []
        size = local.block_rows(found.places.shape[1], X.device)
        for block in (slice(i, i + size) for i in range(0, len(X), size)):
            some = Found(found.distances[block], found.places[block])
            near = local.gather(self.prior, locations, some, without and without.take(block))
            solved = local.solve(self.prior, X[block], near, self._scaled)
            present = solved.precision > 0
            rough = (solved.alpha * near.y * present).sum(1) / present.sum(1).clamp_min(1)
            sizes = solved.weights.abs()
            share = sizes / sizes.sum(1, keepdim=True).clamp_min(1e-300)
            signs = {
                "roughness": rough,
                "disagreement": (share * (near.y - solved.mean[:, None]).square()).sum(1),
                "bumpiness": (share * solved.alpha.square()).sum(1),
            }
            diagnostics = torch.stack([signs[name] for name in self.diagnostics], 1)
            parts.append(Marginals(solved.mean, solved.variance, diagnostics=diagnostics))
        return join(parts)

    def left_out(self, rows: Rows, which: Tensor) -> Marginals:
        """A row of a map lies among others, so where there are many its closest few will do."""
        levels = self._levels
        if len(which) > _CAREFUL_ROWS and self.method._traits.local:
            levels = [(levels[0][0], min(self.method.count, _CLOSEST) + 1)]
        return self._each_without(rows.subset(which), levels)

    def loo(self, rows: Rows) -> Marginals:
        return self._each_without(rows, self._levels)

    def _each_without(self, rows: Rows, levels: list[tuple[Index, int]]) -> Marginals:
        return join([self._marginals(b.X, levels, b) for b in rows.chunks(self.width)])

    def covariance(self, X: Tensor) -> Tensor:
        raise GaussureError(_APART.format("it has no covariance between rows"))

    def features(self, X: Tensor) -> Tensor:
        raise GaussureError(_APART.format("it has no features"))

    def draw(self, count: int, seed: int) -> Draws:
        raise GaussureError(_APART.format("it has no whole functions to draw"))

    def update(self, rows: Rows, seed: int) -> "NeighborsPosterior":
        """Locations pool as rows do. Unshuffled, they get the order that one fit would give."""
        locations = Data(self.X, self.y, self.weight, self.noise)
        locations = locations.take(shuffle(len(self.X), seed).argsort().to(rows.device))
        new = self.method._condition(self.prior, Rows(appended(locations, rows.all())), seed)
        return new._with(
            log_evidence=new.log_evidence + self.within, within=new.within + self.within
        )

    def certificate(self, count: int) -> Certificate:
        reason = (
            "no bound is known for predictions from neighbours, and the log evidence is a "
            "stochastic estimate of Vecchia's"
        )
        return Certificate("none", reason, count, self.width)
