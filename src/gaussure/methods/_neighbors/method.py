"""The nearest-neighbour GP: its two objectives, and its posterior."""

import dataclasses
import functools
import math
from typing import Self

import torch
from torch import Tensor

from gaussure._core.data import Data, Rows
from gaussure._core.errors import GaussureError, brief, one_of, whole_number
from gaussure._core.parameters import at_start
from gaussure.methods._base import (
    Certificate,
    Draws,
    Method,
    Objective,
    Posterior,
    Prior,
    Step,
    appended,
)
from gaussure.methods._neighbors import local
from gaussure.methods._neighbors.locations import Index, Locations, Metric, Space, earlier, shuffle

SPATIAL = 3
_MAX_MIXED = 128
_TRAINING_ROWS = 250_000
_REFRESH = 25
_COARSER = 8
_GAP = 0.4  # the distance to the second neighbour, as a share of that to the last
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
    _adapts = True
    _batch_size = 128

    def __post_init__(self) -> None:
        self._set(count=whole_number("Neighbors's count", self.count, high=1024))
        if self.objective is not None:
            self._set(objective=one_of("objective", self.objective, ("vecchia", "loo")))
        if not isinstance(self.learn, bool | None):
            raise GaussureError(f"learn must be True or False, not {brief(self.learn)}.")

    @property
    def _epochs(self) -> int | None:
        return 1 if self.objective == "loo" else None

    @property
    def _local(self) -> bool:
        return self.objective == "vecchia"

    @property
    def _warms(self) -> bool:
        # A sample often shows no noise, and minibatches do not climb back from there.
        return self.objective == "vecchia"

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

    def _with_own_parameters(self, model: Prior, rows: Rows, seed: int, learned: bool) -> Prior:
        if not self.learn or model.basis is not None:
            return model
        return model._with(basis=Metric.of(at_start(model).kernel, rows))

    def _objective(self, model: Prior, rows: Rows, seed: int) -> Objective:
        return self._vecchia(model, rows.all(), Locations.of(rows.all(), seed), 400)

    def _vecchia(self, model: Prior, rows: Data, pooled: Locations, each: int) -> Objective:
        """Early sites show long range and late ones short, so each doubling gives `each` sites."""
        sites, device = pooled.batch, rows.y.device
        which, counts, low = [], [], 0
        while low < len(sites.y):
            high = min(max(2 * low, 4 * each), len(sites.y))
            taken = high if low == 0 else min(high - low, each)
            which.append(torch.arange(low, low + taken, device=device))
            counts.append(rows.y.new_full((taken,), (high - low) / taken))
            low = high
        chosen, space = torch.cat(which), Space.of(model.kernel, model.basis, sites.X)
        places = earlier(space, sites.X, chosen, self.count)
        size = local.block_rows(self.count, device)
        blocks = list(
            zip(*(t.split(size) for t in (chosen, places, torch.cat(counts))), strict=True)
        )
        copies, homes = _repeated(rows, pooled)

        def evidence() -> Tensor:
            terms = [
                local.log_density(model, sites.take(own), local.gather(sites, near), count)
                for own, near, count in blocks
            ]
            return torch.stack(terms).sum() + _within(model, copies, sites, homes)

        return evidence

    def _stepping(self, rows: Rows, seed: int) -> Step:
        sites = Locations.of(rows.sample(_TRAINING_ROWS, seed).all(), seed).batch
        steps, index = 0, None

        def step(model: Prior, rows: Rows) -> Tensor:
            nonlocal steps, index
            if index is None or steps % _REFRESH == 0:
                index = Index(Space.of(model.kernel, model.basis, sites.X), sites.X)
            steps, batch = steps + 1, rows.all()
            places = index.nearest(batch.X, self.count + 1, slack=1.0)
            return local.log_density(model, batch, local.gather(sites, places, without=batch))

        return step

    def _condition(self, model: Prior, rows: Rows, seed: int) -> "NeighborsPosterior":
        pooled = Locations.of(rows.all(), seed)
        each = 1500 if self.objective == "vecchia" else 400
        evidence = float(self._vecchia(model, rows.all(), pooled, each)())
        space = Space.of(model.kernel, model.basis, pooled.batch.X)
        X, y, weight, known = pooled.batch
        assert weight is not None
        copies, homes = _repeated(rows.all(), pooled)
        within = float(_within(model, copies, pooled.batch, homes))
        return NeighborsPosterior(model, self, evidence, 0.0, space, X, y, weight, known, within)


def _repeated(rows: Data, pooled: Locations) -> tuple[Data, Tensor]:
    """The rows that share a site, and those sites' places."""
    shared = pooled.within.bincount()[pooled.within] > 1
    return rows.take(shared), pooled.within[shared]


def _within(model: Prior, copies: Data, sites: Data, homes: Tensor) -> Tensor:
    """The log density of repeated rows around the means of their sites."""
    own, pooled = model.noise(copies).expand_as(copies.y), model.noise(sites.take(homes.unique()))
    if not len(homes) or not (own > 0).all():
        return copies.y.new_zeros(())
    squares = ((copies.y - sites.y[homes]).square() / own).sum()
    value = -0.5 * (squares + (2 * math.pi * own).log().sum() - (2 * math.pi * pooled).log().sum())
    if value.requires_grad:
        value.backward()
    return value.detach()


class NeighborsPosterior(Posterior, tag="NeighborsPosterior"):
    method: Neighbors
    space: Space
    X: Tensor
    y: Tensor
    weight: Tensor
    known: Tensor | None
    within: float = 0.0  # the part of the log evidence that pooling took out
    more_clues = True
    grows = True

    @functools.cached_property
    def _levels(self) -> list[tuple[Index, int]]:
        """The sites are in a random order, so their first rows are an even sample."""
        count, size = self.method.count, len(self.X) // _COARSER
        levels = [(Index(self.space, self.X), 2 * count)]
        while self.method.objective == "vecchia" and size >= count and len(levels) < 4:
            levels.append((Index(self.space, self.X[:size]), max(count // 2, 1)))
            size //= _COARSER
        return levels

    @property
    def width(self) -> int:
        return 2 * self.method.count

    @property
    def holds_rows(self) -> bool:
        return True

    def mean(self, X: Tensor) -> Tensor:
        return self.clues(X)[:, 0]

    def moments(self, X: Tensor) -> tuple[Tensor, Tensor]:
        clues = self.clues(X)
        return clues[:, 0], clues[:, 1]

    def clues(self, X: Tensor) -> Tensor:
        """After the moments: how rough the neighbours are, and how much they disagree."""
        return self._clues(X, self._levels)

    def _clues(
        self, X: Tensor, levels: list[tuple[Index, int]], without: Data | None = None
    ) -> Tensor:
        """Thinner samples are for rows in gaps. Elsewhere the close sites screen them off."""
        (index, count), *coarser = levels
        distances, places = index.search(X, count)
        in_gap = distances[:, :2].amax(1) > _GAP * distances[:, -1]
        if not coarser or not in_gap.any():
            return self._from(X, places, without)
        gap, among = in_gap.nonzero()[:, 0], (~in_gap).nonzero()[:, 0]
        far = [places[gap], *(index.nearest(X[gap], count) for index, count in coarser)]
        parts = [
            self._from(X[own], near, without and without.take(own))
            for own, near in ((gap, torch.cat(far, 1)), (among, places[among]))
            if len(own)
        ]
        return torch.cat(parts)[torch.cat([gap, among]).argsort()]

    def _from(self, X: Tensor, places: Tensor, without: Data | None) -> Tensor:
        places = places.sort(1).values
        places[:, 1:].masked_fill_(places.diff(dim=1) == 0, -1)
        sites, parts = Data(self.X, self.y, self.weight, self.known), []
        size = local.block_rows(places.shape[1], X.device)
        for own in (slice(i, i + size) for i in range(0, len(X), size)):
            near = local.gather(sites, places[own], without and without.take(own))
            found = local.solve(self.model, X[own], near)
            present = found.precision > 0
            rough = (found.alpha * near.y * present).sum(1) / present.sum(1).clamp_min(1)
            share = found.pulls.abs() / found.pulls.abs().sum(1, keepdim=True).clamp_min(1e-300)
            apart = (share * (near.y - found.mean[:, None]).square()).sum(1)
            bumpy = (share * found.alpha.square()).sum(1)
            parts.append(torch.stack([found.mean, found.variance, rough, apart, bumpy], 1))
        return torch.cat(parts)

    def left_out(self, rows: Rows, which: Tensor) -> Tensor:
        """A row of a map lies among others, so where there are many its closest few will do."""
        levels = self._levels
        if len(which) > _CAREFUL_ROWS and self.method._local:
            levels = [(levels[0][0], min(self.method.count, _CLOSEST) + 1)]
        return self._each_without(rows.subset(which), levels)

    def each_left_out(self, rows: Rows) -> Tensor:
        return self._each_without(rows, self._levels)

    def _each_without(self, rows: Rows, levels: list[tuple[Index, int]]) -> Tensor:
        return torch.cat([self._clues(b.X, levels, b) for b in rows.chunks(self.width)])

    def covariance(self, X: Tensor) -> Tensor:
        raise GaussureError(_APART.format("it has no covariance between rows"))

    def features(self, X: Tensor) -> Tensor:
        raise GaussureError(_APART.format("it has no features"))

    def draw(self, count: int, seed: int) -> Draws:
        raise GaussureError(_APART.format("it has no whole functions to draw"))

    def exact_variance_bounds(self, X: Tensor) -> tuple[Tensor, Tensor]:
        raise GaussureError(
            "Neighbors gives no bracket on the exact GP's std; methods Mercer, Inducing and "
            "Exact do."
        )

    def updated(self, rows: Rows, seed: int) -> "NeighborsPosterior":
        """Sites pool as rows do. Unshuffled, they get the order that one fit would give them."""
        sites = Data(self.X, self.y, self.weight, self.known)
        sites = sites.take(shuffle(len(self.X), seed).argsort().to(rows.device))
        new = self.method._condition(self.model, Rows(appended(sites, rows.all())), seed)
        return new._with(
            log_evidence=new.log_evidence + self.within, within=new.within + self.within
        )

    def certificate(self, count: int) -> Certificate:
        reason = (
            "no bound is known for predictions from neighbours, and the log evidence is a "
            "stochastic estimate of Vecchia's"
        )
        return Certificate("none", reason, count, self.width)
