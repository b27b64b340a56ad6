"""The latent functions of a table's series, of which there may be only one."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gaussure._core.answers import Gap
from gaussure._core.data import Array, Data, Marginals, Positions, Rows
from gaussure._core.devices import CPU
from gaussure._core.errors import GaussureError
from gaussure._core.linalg import root
from gaussure._core.run import Run
from gaussure._core.values import Value, constant
from gaussure._models.certification import given_sites
from gaussure._models.gp import GP
from gaussure._models.latent import Latent, StepAhead
from gaussure._models.model import Model
from gaussure._models.series.counts import converge
from gaussure._models.series.estimates import estimate_hyperparameters
from gaussure._models.series.fits import SeriesFit, extend_fit
from gaussure._models.series.form import NO_KNEE, Form, Sites, observe_counts
from gaussure._models.series.layout import Flags, History, group_rows
from gaussure._models.series.pooled import PooledSource, StandIn
from gaussure._models.series.shared import Shared
from gaussure._models.series.source import Source
from gaussure._models.series.structure import Series, sort_components
from gaussure._models.workspace import Workspace
from gaussure.likelihoods._base import Likelihood, Moments, Observed
from gaussure.likelihoods._observations.base import Observation, Terms
from gaussure.likelihoods._warps import Warp
from gaussure.methods import StateSpace
from gaussure.methods._certificate import Certificate
from gaussure.methods._state_space.posterior import EXACT_REASON

KEPT = 16  # series whose filters are remembered
NEW = -1  # the place that stands for every series which the fit never saw
_RELEARN_GROWTH = 1.01  # What series share is learned again once there are so many times the rows.
_GIVEN_SHARED = (
    ", given the estimates of what the series share; the shocks that they have in common tie "
    "their errors together, and move no mean"
)


class Fitter(Value):
    """What a batch keeps of its fit, so that a series which joins later is fitted alike."""

    likelihood: Likelihood  # as the user gave it
    # The knee of a series of small counts is at least this many times its largest count.
    knee_of_counts: float = dataclasses.field(default=NO_KNEE, kw_only=True)

    def check(self, labels: Data) -> None:
        """Refuses targets that no series could have."""
        raise NotImplementedError

    def fit(self, history: History, places: Sequence[int], seed: int, run: Run) -> list[SeriesFit]:
        """Returns the fit of the series at each of these places."""
        raise NotImplementedError

    def share(self, batch: "Batch", old: Shared | None) -> Shared | None:
        """Returns what the fitted series have in common, or None if there is only one.

        `old` is what they had before an update.
        """
        raise NotImplementedError


class Batch(Latent, tag="Batch"):
    """Series, each of which is an even mixture of exact GPs, its members, beside what they share.

    A `GP` for each member would cost far more than its arithmetic. So the batch holds their numbers
    as arrays, and its marginals have a column for each member, on that member's own scale. For
    covariances and draws, `mixture` gives the members of one series as GPs.

    Member k of a series that the fit never saw is member k of a known one, its stand-in.
    """

    history: History
    forms: dict[str, Tensor]  # each part of every series' `Form`
    fitter: Fitter
    sites: Tensor | None = None  # of each row, unless the rows are their own
    shared: Shared | None = None  # None for one series, and for independent ones from an old file
    guides_by_function = True

    def __post_init__(self) -> None:
        lengths = {len(part) for part in self.forms.values()}
        if self.forms.keys() != set(Form._fields) or lengths != {self.history.series_count}:
            raise ValueError("the series do not suit their fits")
        if self.shared is not None and len(self.shared.stds) != self.series_count:
            raise ValueError("the series do not suit what they share")

    # Building it.

    @classmethod
    def of(cls, history: History, fitter: Fitter, fits: Sequence[SeriesFit]) -> Self:
        """Returns the batch that has one of these fits for each series of the history.

        They share nothing as yet.
        """
        rows = np.concatenate(history.by_series).argsort()
        as_tensor = history.y.new_tensor
        weight = as_tensor(np.concatenate([fit.weight for fit in fits])[rows])
        forms = {
            name: as_tensor(np.array([getattr(fit.form, name) for fit in fits], float))
            for name in Form._fields
        }
        sites = None
        if any(fit.sites is not None for fit in fits):
            sites = as_tensor(np.concatenate([fit.site_table for fit in fits])[rows])
        return cls(history.with_weight(weight), forms, fitter, sites)

    def with_shared(self, old: Shared | None = None) -> Self:
        """Returns the batch with what its series have in common."""
        batch = self._with(shared=self.fitter.share(self, old))
        return batch._with_pooled_sites() if batch.shared and batch.has_counts else batch

    def _with_pooled_sites(self) -> Self:
        """Returns the batch whose small counts have the sites for their prior among the others.

        Those of a series with few events depend much on the prior of its level.
        """
        assert self._sites is not None
        sites = self._sites.copy()
        corrections = self._forms["correction"].copy()
        for place in np.flatnonzero(self._forms["dispersion"]).tolist():
            rows = self._open_rows(place)
            pooled = self.source(place, False).series
            shift = sites[rows, 0] - pooled.sites.y[:, 0]
            result = converge(pooled, self.history.rows.y[rows], shift)
            sites[rows] = result.sites.as_table()
            corrections[place] = result.correction
        as_tensor = self.history.y.new_tensor
        forms = self.forms | {"correction": as_tensor(corrections)}
        return self._with(sites=as_tensor(sites), forms=forms)

    def update(self, rows: Rows, seed: int) -> Self:
        """A series is fitted anew if it is new, or if its fit no longer serves."""
        self.fitter.check(rows.labels())
        history = self.history.extend(self.fitter.likelihood._canonical(rows.all()))
        fits = {}
        for place in range(self.series_count):
            if fit := extend_fit(self, place, history):
                fits[place] = fit
        places = range(history.series_count)
        if stale := [place for place in places if place not in fits]:
            fits.update(zip(stale, self.fitter.fit(history, stale, seed, Run()), strict=True))
        batch = self.of(history, self.fitter, [fits[place] for place in places])
        shared = self.shared
        if stale or (shared and len(history.y) >= _RELEARN_GROWTH * shared.row_count):
            return batch.with_shared(shared)
        batch = batch._with(shared=shared)
        if shared is None and self._is_continued_by(batch):
            batch._set(_first_series=self._first_series.extend(*batch._parts_of(0)))
        return batch

    def keep_dated_rows(self, keep: Flags) -> Self:
        places = torch.from_numpy(np.flatnonzero(keep)).to(self.history.y.device)
        sites = None if self.sites is None else self.sites[places]
        return self._with(history=self.history.take(places), sites=sites)

    def _is_continued_by(self, batch: "Batch") -> bool:
        """Whether that is its one series with later rows, which change no feature of the old."""
        old = self.history
        new = batch.history
        later = new.rows.X[len(old.y) :, new.layout.time] > old.end
        kept = self._forms.keys() - {"correction"}
        is_same = all(np.array_equal(self._forms[key], batch._forms[key], True) for key in kept)
        return bool(new.layout is old.layout and is_same and later.all())

    # Its series.

    @property
    def series_count(self) -> int:
        return len(self.forms["origin"])

    @property
    def member_count(self) -> int:
        return self.forms["scales"].shape[1]

    @constant
    def _forms(self) -> dict[str, Array]:
        return {name: part.numpy(force=True) for name, part in self.forms.items()}

    @constant
    def _sites(self) -> Array | None:
        return None if self.sites is None else self.sites.numpy(force=True)

    def form(self, place: int) -> Form:
        return Form._make(self._forms[name][place] for name in Form._fields)

    @constant
    def series(self) -> Callable[[int], Series]:
        """From a place to its series, with nothing shared. The latest ones are remembered."""
        return functools.lru_cache(KEPT)(self._build_series)

    @constant
    def source(self) -> Callable[[int, bool], Source]:
        """From a place, and whether it stands in for a new series, to what answers for it."""

        def build(place: int, stands_in: bool) -> Source:
            series = self.series(place)
            if series.form.dispersion and not stands_in:  # One member answers for all its copies.
                series = series.with_members(series.form.values[:1], series.scales[:1])
            if self.shared is None:
                return Source(series)
            kind = StandIn if stands_in else PooledSource
            return kind(series, self.history, self.shared, place)

        return functools.lru_cache(KEPT)(build)

    def _build_series(self, place: int) -> Series:
        if place == 0:
            return self._first_series
        return Series.of(self.history.layout, *self._parts_of(place))

    @constant
    def _first_series(self) -> Series:
        """An update may supply it, from the work that was done on the old rows."""
        return Series.of(self.history.layout, *self._parts_of(0))

    def _parts_of(self, place: int) -> tuple[Form, Array, Sites, Array]:
        """Returns a series' form, its open rows, their sites, and the past of its drivers."""
        form = self.form(place)
        places = self._open_rows(place)
        rows = self.history.rows.take(places)
        if self._sites is None or not form.has_sites:
            sites = Sites.of_rows(rows, form.knee)
        else:
            sites = Sites.on_one_scale(*self._sites[places].T)
        return form, rows.X, sites, self.history.layout.driver_rows(self.history.rows_of(place).X)

    def _open_rows(self, place: int) -> Positions:
        rows = self.history.by_series[place]
        if not self.has_closed_slots:
            return rows
        return rows[~self._is_closed(np.full(len(rows), place), self.history.rows.X[rows])]

    def _is_closed(self, places: Positions, X: Array) -> Flags:
        """Returns whether each row is in a slot of the calendar where its series is always zero."""
        if not self.has_closed_slots:
            return np.zeros(len(X), bool)
        layout = self.history.layout
        slots = layout.slots(X[:, layout.time])
        return (places >= 0) & (self._forms["closed"][places.clip(0), slots] > 0)

    @constant
    def has_counts(self) -> bool:
        """Whether the default took any series for small counts."""
        return bool(self._forms["dispersion"].any())

    @constant
    def rate_knees(self) -> Array:
        """The rate past which each series of small counts grows linearly. The last is for `NEW`.

        A short or a quiet series has yet to show its largest count, so it has at least that of the
        typical one. They are powers of two, since series with the same knee share their work.
        """
        largest = np.array([self.history.rows.y[rows].max() for rows in self.history.by_series])
        typical = np.median(largest[self._forms["dispersion"] > 0])
        reach = np.append(largest, largest.max()).clip(max(typical, 1))
        return np.exp2(np.ceil(np.log2(self.fitter.knee_of_counts * reach)))

    @constant
    def has_closed_slots(self) -> bool:
        return bool(self._forms["closed"].any())

    def locate(self, x: Tensor) -> tuple[Positions, Flags]:
        """Returns the place of each row's series, and whether that is closed at the row."""
        X = x.numpy(force=True)
        places = self.history.locate(X)
        return places, self._is_closed(places, X)

    def _pieces(self, places: Positions) -> Iterator[tuple[Source, Positions, slice]]:
        """Yields each series that answers for some of the rows, with those and its members."""
        for place, rows in group_rows(places.clip(NEW)):
            for source, members in self._sources(place):
                yield self.source(source, place < 0), rows, members

    def _sources(self, place: int) -> list[tuple[int, slice]]:
        """Returns the known series that the members of this one are taken from, each with those."""
        if place >= 0:
            return [(place, slice(0, self.member_count))]
        by_source = group_rows(stand_ins(self.series_count, self.member_count))
        return [(source, slice(members[0], members[-1] + 1)) for source, members in by_source]

    # The posterior of every member.

    def marginals(self, x: Tensor) -> Marginals:
        if x.requires_grad:
            raise GaussureError(
                "The structural model of a series has no gradient in X; take differences of its "
                "predictions, or name a kernel."
            )
        moments = self._moments_at(x.numpy(force=True).tobytes(), x.shape[1])
        return self._as_marginals(moments.copy(), *self.locate(x))

    @constant
    def _moments_at(self) -> Callable[[bytes, int], Array]:
        """From rows as bytes to their moments, (3, n, members).

        The last answer is remembered, since a mean and an interval are often asked for in turn,
        and each would filter every series again.
        """

        def compute(rows: bytes, width: int) -> Array:
            X = np.frombuffer(rows).reshape(-1, width).copy()
            moments = np.empty((3, len(X), self.member_count))
            for source, own, members in self._pieces(self.history.locate(X)):
                moments[:, own, members] = source.at(X[own])[..., members]
            return moments

        return functools.lru_cache(1)(compute)

    def left_out(self, rows: Rows) -> Marginals:
        """A row on which its series is closed has no function, and gets the prior mean."""
        moments = np.empty((3, len(self.history.y), self.member_count))
        for place, all_rows in enumerate(self.history.by_series):
            source = self.source(place, False)
            moments[:, all_rows] = source.prior()
            moments[:, self._open_rows(place)] = source.left_out()
        return self._as_marginals(moments, *self.locate(self.history.X))

    def _as_marginals(self, moments: Array, places: Positions, closed: Flags) -> Marginals:
        device = self.history.y.device
        mean, variance, noise = torch.from_numpy(moments).to(device)
        return Marginals(
            mean=mean,
            variance=variance,
            noise=noise,
            series=torch.from_numpy(places).to(device),
            closed=torch.from_numpy(closed).to(device),
        )

    @property
    def is_sum(self) -> bool:
        return True

    def terms(self, x: Tensor) -> Terms:
        """A series that lacks a component, such as a cycle, has it at zero."""
        X = x.numpy(force=True)
        moments: dict[str, Array] = {}
        for source, rows, members in self._pieces(self.history.locate(X)):
            for name, of_series in source.terms(X[rows]).items():
                if name not in moments:
                    moments[name] = np.zeros((2, len(X), self.member_count))
                moments[name][:, rows, members] = of_series[..., members]

        def as_moments(mean_and_variance: Array) -> Moments:
            mean, variance = torch.from_numpy(mean_and_variance).to(x.device)
            return Moments(mean, root(variance))

        return {name: as_moments(moments[name]) for name in sort_components(moments)}

    def exact_gap(self, x: Tensor) -> Gap:
        variance = self.marginals(x).variance
        return Gap(lower=variance, upper=variance, variance=torch.zeros_like(variance))

    def one_step_ahead(self, most: int) -> list[StepAhead]:
        """They are those of each series' first member."""
        places = range(0, self.series_count, self.series_count // most + 1)
        with_a_past = [place for place in places if len(self._open_rows(place)) > 1]
        return [self._one_step_ahead(place) for place in with_a_past]

    def _one_step_ahead(self, place: int) -> StepAhead:
        source = self.source(place, False)
        rows = self.history.rows.take(self._open_rows(place))
        start = len(rows.y) // 2
        later = rows.take(slice(start, None))
        mean, variance, noise = torch.tensor(source.filtered()[:, start:, 0])
        member = self._member(place, source, 0, CPU)
        f = Marginals(mean + source.series.log_knee(0), variance, noise)
        observed = Observed.of(Data(*map(torch.tensor, later)))
        predicted = member.observation.distribution([f], observed)
        return StepAhead(later.y, rows.y[start - 1 : -1], predicted)

    # Members as GPs.

    @constant
    def mixture(self) -> Callable[[int], Model]:
        """From a place to the mixture of that series' members, with no floor and no closed day."""

        def build(place: int) -> Model:
            device = self.history.y.device
            members = [
                self._member(place, source, member, device)
                for source, _, taken in self._pieces(np.array([place]))
                for member in range(len(source.series.scales))[taken]
            ]
            return Model.mixture(members, [1] * len(members))

        return functools.lru_cache(KEPT)(build)

    def _member(self, place: int, source: Source, member: int, device: torch.device) -> Model:
        """Returns a member of the series at this place, for which the source answers."""
        series = source.series
        knee = float(series.form.knee * series.scales[member])
        function = source.member(member, self.fitter.likelihood, device)
        if dispersion := series.form.dispersion:
            return Model((function,), observe_counts(dispersion, self.rate_knees[place], device))
        return Model.of(function, Warp("log", knee) if knee else None)

    @constant
    def lead(self) -> GP:
        """The first member of the first series, with the certificate of them all."""
        source = self.source(0, False)
        gp = self._member(0, source, 0, self.history.y.device).lead
        reason = f"{EXACT_REASON} for each series" if self.history.layout.keys else EXACT_REASON
        if self.shared is not None:
            reason += _GIVEN_SHARED
        count = len(self.history.y)
        return gp._with(
            certificate=given_sites(gp, Certificate("exact", reason, count, count, kl=0.0)),
            estimates=estimate_hyperparameters(source.series, gp.likelihood),
        )

    # What it is.

    @property
    def members(self) -> tuple[GP, ...]:
        """It holds none."""
        return ()

    def observe_members(self, observation: Observation) -> list[tuple[Latent, Observation]]:
        """They are those of the first series."""
        first, *others = self.mixture(0).members
        return [
            (first.latents[0].map_members(lambda _: self.lead), first.observation),
            *((model.latents[0], model.observation) for model in others),
        ]

    def map_members(self, change: Callable[[GP], GP]) -> Self:
        return self

    @property
    def likelihood(self) -> Likelihood:
        return self.lead.likelihood

    @property
    def method(self) -> StateSpace:
        return StateSpace()

    @property
    def certificate(self) -> Certificate:
        return self.lead.certificate

    @property
    def dated_rows(self) -> History:
        return self.history

    @property
    def guide(self) -> Self:
        return self

    @property
    def at_mode(self) -> Self:
        firsts = {name: self.forms[name][:, :1] for name in ("values", "scales", "factors")}
        return self._with(forms=self.forms | firsts)

    @property
    def description(self) -> list[str]:
        return [
            "It adds up a trend, any seasons and the effects of other columns, and carries them "
            "into the future. The kernel and the likelihood below are its best guess at them."
        ]

    @constant
    def workspace(self) -> Workspace:
        """It takes all rows at once, since each chunk would filter each of its series again."""
        return Workspace(self.history.y.device, self.member_count, whole=True)


def stand_ins(series_count: int, member_count: int) -> Positions:
    """Returns the series that each member of a new series is taken from, evenly over the table."""
    return np.arange(member_count) * series_count // member_count
