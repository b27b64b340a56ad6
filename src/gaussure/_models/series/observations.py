"""How the series of a `Batch` are observed: each through its members."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor

from gaussure._core.answers import Draws, mixture_moments
from gaussure._core.data import Array, Marginals, Positions, Rows, each
from gaussure._core.linalg import root
from gaussure._core.sampling import Plan
from gaussure._core.values import constant
from gaussure._models.model import Model
from gaussure._models.series.batch import KEPT, NEW, Batch, stand_ins
from gaussure._models.series.closed_days import ClosedDays
from gaussure._models.series.form import LOG, NO_KNEE, observe_counts, with_values
from gaussure._models.series.joint import (
    common_loadings,
    draw_common,
    draw_noise_scores,
    draw_series,
    noise_covariance,
    sample_series,
)
from gaussure._models.series.layout import group_rows
from gaussure.likelihoods._base import Likelihood, Moments, Observed
from gaussure.likelihoods._by_member import ByMember, Cells
from gaussure.likelihoods._distribution import Distribution
from gaussure.likelihoods._gathered import Gathered
from gaussure.likelihoods._observations.base import (
    Block,
    Evidence,
    Function,
    Interval,
    Joints,
    Observation,
    Terms,
)
from gaussure.likelihoods._observations.clipped import Clipped
from gaussure.likelihoods._observations.direct import Direct
from gaussure.likelihoods._observations.warped import RoughlyWarped
from gaussure.likelihoods._warps import Warp

_SEED_STEP = 7919  # between the seeds of the series' draws
_LEAST_STD = 1e-150
_MIXED = -1  # the kind of a series whose members differ


def observe(batch: Batch) -> Model:
    """Returns the model of y whose latent function is this batch."""
    return Model((batch,), _observation_of(batch))


def _observation_of(batch: Batch) -> Observation:
    forms = batch.forms
    if_open = BySeries(
        given=batch.fitter.likelihood,
        likelihood_values=forms["likelihood_values"],
        knees=forms["knee"][:, None] * forms["scales"],
        floors=forms["floor"],
        dispersions=forms["dispersion"] if batch.has_counts else None,
        rate_knees=forms["knee"].new_tensor(batch.rate_knees) if batch.has_counts else None,
    )
    return ClosedDays(if_open) if batch.has_closed_slots else if_open


class _Group(NamedTuple):
    """Cells that one ordinary observation takes as its rows. A cell is one member at one row."""

    cells: Tensor  # as places in a flat (rows, members)
    units: Tensor  # what that observation's y is in, for each cell
    observation: Observation
    f: Marginals
    observed: Observed


class BySeries(Observation, tag="BySeries"):
    """y follows one of its series' members, each with the same chance.

    A member sees its function through its series' likelihood, on its own scale, and above any
    floor. In units of its knee every log scale is the same, so few observations serve all cells.
    """

    given: Likelihood
    likelihood_values: Tensor  # (series, hyperparameters), unless the marginals have all of those
    knees: Tensor  # (series, members), or 0 for a member on y's own scale
    floors: Tensor  # (series,), 0 or −∞
    dispersions: Tensor | None = None  # (series,), which are above 0 for small counts
    rate_knees: Tensor | None = None  # (series + 1,), as `Batch` has them

    def follow(self, functions: Sequence[Function]) -> Observation:
        return _observation_of(_batch(functions))

    # Its structure.

    @property
    def size(self) -> int:
        return 1

    @property
    def likelihood(self) -> Likelihood:
        return self.given

    @property
    def warp(self) -> Warp | None:
        knee = float(self._knees[0, 0])
        return Warp("log", knee) if knee else None

    def with_likelihood(self, likelihood: Likelihood) -> Self:
        """Each series keeps its own."""
        return self

    def blocks(self, functions: Sequence[Function], x: Tensor) -> Iterator[Block]:
        batch = _batch(functions)
        places, _ = batch.locate(x)
        for place, rows in group_rows(places):
            mixture = batch.mixture(max(place, NEW))
            yield Block(_as_index(rows, x), mixture.latents, mixture.observation)

    # What each member of each series has. The last row of each table is for a new series.

    @constant
    def _sources(self) -> Positions:
        """The known series that each member is taken from."""
        series_count, member_count = self.knees.shape
        known = np.arange(series_count)[:, None].repeat(member_count, 1)
        return np.vstack([known, stand_ins(series_count, member_count)])

    @constant
    def _knees(self) -> Array:
        return np.take_along_axis(self.knees.numpy(force=True), self._sources, 0)

    @constant
    def _floors(self) -> Array:
        return self.floors.numpy(force=True)[self._sources].min(1)

    @constant
    def _dispersions(self) -> Array:
        if self.dispersions is None:
            return np.zeros(self._sources.shape)
        return self.dispersions.numpy(force=True)[self._sources]

    @constant
    def _rate_knees(self) -> Array:
        knees = NO_KNEE if self.rate_knees is None else self.rate_knees.numpy(force=True)[:, None]
        return np.where(self._dispersions > 0, knees, 0.0)

    @constant
    def _kinds(self) -> tuple[Array, Positions]:
        """The distinct ways to observe a member, and the place of each member's among those.

        Each is whether it is on the log scale, its floor, any dispersion and knee of small counts,
        and the values of its likelihood.
        """
        floors = self._floors.repeat(self._knees.shape[1])
        values = self.likelihood_values.numpy(force=True)[self._sources.ravel()]
        of_counts = self._dispersions.ravel(), self._rate_knees.ravel()
        settings = np.column_stack([self._knees.ravel() > 0, floors, *of_counts, values])
        kinds, places = np.unique(settings, axis=0, return_inverse=True)
        return kinds, places.reshape(self._knees.shape)

    def _observe_kind(self, kind: Array, device: torch.device) -> Observation:
        is_on_log_scale, floor, dispersion, rate_knee = kind[:4]
        if dispersion:
            return observe_counts(dispersion, rate_knee, device)
        observation: Observation = Direct(with_values(self.given, kind[4:], device))
        if is_on_log_scale:
            return RoughlyWarped(observation, LOG)
        return observation if floor == -math.inf else Clipped(observation, float(floor), None)

    def _groups(self, f: Marginals, observed: Observed) -> list[_Group]:
        places = f.series.numpy(force=True).clip(NEW)
        knees = self._knees[places].ravel()
        kinds, kind_of_member = self._kinds
        member_count = f.mean.shape[1]
        groups = []
        for kind, cells in group_rows(kind_of_member[places].ravel()):
            index = _as_index(cells, f.mean)
            units = f.mean.new_tensor(np.where(knees[cells], knees[cells], 1.0))
            of_cells = observed.take(_as_index(cells // member_count, f.mean), f.mean)
            group = _Group(
                cells=index,
                units=units,
                observation=self._observe_kind(kinds[kind], f.mean.device),
                f=Marginals(*(part.take(index) for part in (f.mean, f.variance, f.noise))),
                observed=_in_units(of_cells, units),
            )
            groups.append(group)
        return groups

    # From the members to y.

    def moments(self, fs: Sequence[Marginals], observed: Observed) -> Moments:
        (f,) = fs
        groups = self._groups(f, observed)
        moments = (group.observation.moments([group.f], group.observed) for group in groups)
        return _mix(f, groups, moments)

    def distribution(self, fs: Sequence[Marginals], observed: Observed) -> Distribution:
        """The members of a known series of small counts are all the same, so the first answers."""
        (f,) = fs
        places = f.series.numpy()
        are_counts = (places >= 0) & (self._dispersions[places.clip(NEW), 0] > 0)
        if not are_counts.any():
            return self._mix_members(f, observed)
        kinds, kind_of_member = self._kinds
        groups = list(group_rows(np.where(are_counts, kind_of_member[places.clip(NEW), 0], _MIXED)))
        parts = []
        for kind, rows in groups:
            index = _as_index(rows, f.mean)
            own, seen = f.take(index), observed.take(index, f.mean)
            if kind == _MIXED:
                parts.append(self._mix_members(own, seen))
            else:
                first = Marginals(own.mean[:, 0], own.variance[:, 0])
                counts = self._observe_kind(kinds[kind], f.mean.device)
                parts.append(counts.distribution([first], seen))
        return Gathered.of(parts, np.concatenate([rows for _, rows in groups]).argsort())

    def _mix_members(self, f: Marginals, observed: Observed) -> Distribution:
        parts = [
            Cells(
                distribution=group.observation.distribution([group.f], group.observed),
                places=group.cells.numpy(),
                units=group.units.numpy(),
            )
            for group in self._groups(f, observed)
        ]
        floor = self._floors[f.series.numpy().clip(NEW)]
        return ByMember.of_cells(parts, f.mean.shape[1], floor)

    def interval(self, fs: Sequence[Marginals], observed: Observed, half: Tensor) -> Interval:
        """It has no gradient, as a batch has none."""
        distribution = self.distribution([each(fs[0], Tensor.cpu)], observed.on_cpu)
        scores = half.numpy(force=True)
        return half.new_tensor(distribution._at(-scores)), half.new_tensor(distribution._at(scores))

    def components(self, f: Marginals, terms: Terms, observed: Observed) -> Terms:
        groups = self._groups(f, observed)
        by_group = []
        for group in groups:
            of_cells = {
                name: Moments(mean.take(group.cells), std.take(group.cells))
                for name, (mean, std) in terms.items()
            }
            by_group.append(group.observation.components(group.f, of_cells, group.observed))
        return {name: _mix(f, groups, (split[name] for split in by_group)) for name in terms}

    def covariance(self, fs: Sequence[Marginals], joints: Joints, observed: Observed) -> Tensor:
        """The stds are its own. The correlations are the members', and those that series share."""
        x = joints.x
        joint = x.new_zeros(len(x), len(x))
        for rows, functions, observation in self.blocks(joints.functions, x):
            marginals = [function.marginals(x[rows]) for function in functions]
            joint[rows[:, None], rows] = observation.covariance(
                marginals, Joints(functions, x[rows]), observed.take(rows, x)
            )
        shrinkage = self.moments(fs, observed).std / joint.diagonal().sqrt().clamp_min(_LEAST_STD)
        batch = _batch(joints.functions)
        if batch.shared is None:
            return joint * shrinkage.outer(shrinkage)
        joint = (joint + _between_series(batch, x, observed)) * shrinkage.outer(shrinkage)
        if observed.latent:
            return joint
        places = fs[0].series.numpy(force=True).clip(NEW)
        on_factors = batch.shared.shocks.noise[_as_index(places, x)]
        loadings = self._noise_std(fs, observed)[:, None] * on_factors
        return joint + noise_covariance(loadings, x[:, batch.history.layout.time])

    def _noise_std(self, fs: Sequence[Marginals], observed: Observed) -> Tensor:
        """Returns that of the likelihood's own noise. A known error is each row's alone."""
        own = observed._replace(noise=0.0, imputation=0.0)
        of_y, of_function = (
            self.moments(fs, own._replace(latent=latent)).std for latent in (False, True)
        )
        return root(of_y.square() - of_function.square())

    def draws(self, functions: Sequence[Function], count: int, seed: int) -> Draws:
        batch = _batch(functions)
        common = None if batch.shared is None else draw_common(batch.shared, count, seed + 1)

        @functools.lru_cache(KEPT)
        def of_series(place: int) -> Draws:
            mixture = batch.mixture(max(place, NEW))
            own_seed = (seed + _SEED_STEP * place) % 2**31
            if common is None:
                return mixture.draws(count, own_seed)
            return draw_series([member for _, member in mixture.parts], common, own_seed)

        def at(x: Tensor) -> Tensor:
            values = x.new_empty(len(x), count)
            places, _ = batch.locate(x)
            for place, rows in group_rows(places):
                floor = float(self._floors[max(place, NEW)])
                index = _as_index(rows, x)
                values[index] = of_series(place).at(x[index]).clamp_min(floor)
            return values

        return Draws(at, of_series(0).rank)

    def sample(
        self, functions: Sequence[Function], x: Tensor, observed: Observed, plan: Plan
    ) -> Tensor:
        """A series has the same draws whichever others are asked for, so calls may share a plan."""
        batch = _batch(functions)
        shared = batch.shared
        of_functions, of_noise, of_series = map(plan.branch, range(3))
        common = None if shared is None else draw_common(shared, plan.size, of_functions.seed)
        y = x.new_empty(plan.size, len(x))
        for place, rows in group_rows(batch.locate(x)[0]):
            index = _as_index(rows, x)
            source = max(place, NEW)
            own = of_series.branch(place)
            if shared is not None:
                times = x[index, batch.history.layout.time]
                loadings = shared.shocks.noise[source]
                scores = draw_noise_scores(loadings, times, of_noise, own.branch(-1))
                own = own._replace(scores=scores)
            values = sample_series(
                batch.mixture(source), x[index], observed.take(index, x), common, own
            )
            y[:, index] = values.clamp_min(float(self._floors[source]))
        return y

    def evidence(self, rows: Rows, functions: Sequence[Function]) -> list[Evidence]:
        """The batch takes the rows as they are, since a series' fit may change its scales."""
        return [Evidence(rows)]


def _between_series(batch: Batch, x: Tensor, observed: Observed) -> Tensor:
    """Returns the covariance of the functions between rows of different series, and else zero."""
    places, _ = batch.locate(x)
    groups = list(group_rows(places))
    if len(groups) == 1:
        return x.new_zeros(())
    by_series = []
    for place, rows in groups:
        index = _as_index(rows, x)
        mixture = batch.mixture(max(place, NEW))
        by_series.append(common_loadings(mixture, x[index], observed.take(index, x)))
    order = np.concatenate([rows for _, rows in groups]).argsort()
    loadings = torch.cat(by_series)[_as_index(order, x)]
    labels = _as_index(places, x)
    return loadings @ loadings.mT * (labels != labels[:, None])


def _batch(functions: Sequence[Function]) -> Batch:
    (batch,) = functions
    return cast(Batch, batch)


def _as_index(places: Positions, like: Tensor) -> Tensor:
    return torch.from_numpy(places).to(like.device)


def _in_units(observed: Observed, units: Tensor) -> Observed:
    """Returns how the rows are observed, with any variances in these units of y."""
    if isinstance(observed.noise, Tensor):
        observed = observed._replace(noise=observed.noise / units**2)
    if isinstance(observed.imputation, Tensor):
        observed = observed._replace(imputation=observed.imputation / units**2)
    return observed


def _mix(f: Marginals, groups: Sequence[_Group], moments: Iterable[Moments]) -> Moments:
    """Returns the moments of the members' even mixture, from those of each group's cells."""
    means = f.mean.new_empty(f.mean.numel())
    stds = f.mean.new_empty(f.mean.numel())
    for group, (mean, std) in zip(groups, moments, strict=True):
        means[group.cells] = mean * group.units
        stds[group.cells] = std * group.units
    row_count, member_count = f.mean.shape
    weights = means.new_full((member_count,), 1 / member_count)
    by_member = (part.view(row_count, member_count).mT for part in (means, stds.square()))
    mean, variance = mixture_moments(weights, *by_member)
    return Moments(mean, root(variance))
