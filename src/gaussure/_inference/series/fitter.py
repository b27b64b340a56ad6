"""The fit of a table's series: first what they have in common, and then each by itself."""

import itertools
from collections.abc import Sequence

import joblib  # type: ignore[import-untyped]
import numpy as np
import torch

from gaussure._core.data import Data, Rows
from gaussure._core.devices import quiet_blas
from gaussure._core.run import Run
from gaussure._inference.series import pooling
from gaussure._inference.series.counts import prior_of_counts
from gaussure._inference.series.prior import SeriesPrior
from gaussure._inference.series.response import add_response
from gaussure._inference.series.sharing import learn_shared_terms
from gaussure._inference.series.single import Settings, fit_one
from gaussure._inference.series.sites import check_targets
from gaussure._inference.series.start import KNEE, Peers
from gaussure._inference.specification import SeriesSpecification
from gaussure._models.series.batch import Batch, Fitter
from gaussure._models.series.fits import SeriesFit
from gaussure._models.series.form import LOG_SCALE, OWN_SCALE
from gaussure._models.series.layout import History, SeriesRows
from gaussure._models.series.shared import Shared
from gaussure.likelihoods._base import Likelihood
from gaussure.likelihoods._warps import Warp

_MEMBERS, _FEW_ROWS = 32, 2000  # A table of more rows has half as many members.
_MEMBERS_WITH_SITES = 8  # Each one's distribution is then an integral, and so is costly.
_TASK = 50  # series that a process takes at a time
_PARALLEL = 1000  # the fewest series that repay one more process
_POOLING_SHARE = 0.3  # of the time


def start_history(spec: SeriesSpecification, rows: Rows) -> History:
    """Returns the rows as dated series, once they are known to suit the specification."""
    _check(spec.likelihood, spec.scales, rows.labels())
    return History.of(spec.layout, spec.likelihood._canonical(rows.all()))


def learn_prior(spec: SeriesSpecification, history: History, run: Run) -> tuple[History, Fitter]:
    """Returns the history with any seasons that its series share, and a fitter with their prior."""
    prior = SeriesPrior.of(spec.layout, spec.likelihood)
    settings = Settings(
        spec.layout, prior, spec.likelihood, _scales_in(history, spec.scales), Peers.of(history)
    )
    if spec.finds_counts and history.is_positive:
        settings = settings._replace(count_prior=prior_of_counts(spec.layout))
    settings = add_response(history, settings, spec.options.seed)
    history = history._with(layout=settings.layout)
    if history.series_count > 1:
        run.show("Learning what the series share", 0.0)
        settings = pooling.pool(history, settings, run.part(_POOLING_SHARE))
        history = history._with(layout=settings.layout)
    member_count = _count_members(spec.likelihood, len(history.y)) if spec.options.average else 1
    fitter = SeriesFitter(
        likelihood=spec.likelihood,
        scales=spec.scales,
        member_count=member_count,
        prior_mean=tuple(settings.prior.mean.tolist()),
        prior_sigma=tuple(settings.prior.sigma.tolist()),
        log_odds=settings.prior.log_odds,
        correlation=settings.correlation,
    )
    if settings.count_prior is not None:
        fitter = fitter._with(
            knee_of_counts=KNEE,
            count_prior_mean=tuple(settings.count_prior.mean.tolist()),
            count_prior_sigma=tuple(settings.count_prior.sigma.tolist()),
        )
    return history, fitter


def _scales_in(history: History, scales: tuple[int, ...]) -> tuple[int, ...]:
    """Returns no log scale if y is often negative, since a series is then positive by chance."""
    return scales if history.is_positive else (OWN_SCALE,)


def _count_members(likelihood: Likelihood, row_count: int) -> int:
    if not likelihood._traits.normal:
        return _MEMBERS_WITH_SITES
    return _MEMBERS if row_count <= _FEW_ROWS else _MEMBERS // 2


def _check(likelihood: Likelihood, scales: tuple[int, ...], labels: Data) -> None:
    if scales == (LOG_SCALE,):
        Warp("log").rows(labels)
    check_targets(likelihood, labels)


class SeriesFitter(Fitter, tag="SeriesFitter"):
    scales: tuple[int, ...]  # that a series may be on
    member_count: int
    # The `SeriesPrior`, which the first series may have learned from each other.
    prior_mean: tuple[float, ...]
    prior_sigma: tuple[float, ...]
    log_odds: float
    correlation: float = 0.0  # of two series' innovations on one date
    # The prior of small counts, if they get a likelihood of their own.
    count_prior_mean: tuple[float, ...] = ()
    count_prior_sigma: tuple[float, ...] = ()

    @property
    def _count_prior(self) -> SeriesPrior | None:
        if not self.count_prior_mean:
            return None
        return SeriesPrior(np.array(self.count_prior_mean), np.array(self.count_prior_sigma))

    def check(self, labels: Data) -> None:
        _check(self.likelihood, self.scales, labels)

    @quiet_blas()
    def share(self, batch: Batch, old: Shared | None) -> Shared | None:
        """Only a positive y has ratios. Under a link, differences stand for those."""
        if batch.series_count == 1:
            return None
        odds_of_ratios = np.inf if self.scales == (LOG_SCALE,) else self.log_odds
        if self.likelihood._traits.linked or not batch.history.is_positive:
            odds_of_ratios = -np.inf
        if batch.has_counts:  # Log rates compare with the other series only by ratios.
            odds_of_ratios = np.inf
        return learn_shared_terms(batch, odds_of_ratios, old)

    def fit(self, history: History, places: Sequence[int], seed: int, run: Run) -> list[SeriesFit]:
        """The series are shared out among the processes of the run, and among workers in each."""
        settings = Settings(
            layout=history.layout,
            prior=SeriesPrior(np.array(self.prior_mean), np.array(self.prior_sigma), self.log_odds),
            likelihood=self.likelihood,
            scales=_scales_in(history, self.scales),
            peers=Peers.of(history),
            correlation=self.correlation,
            count_prior=self._count_prior,
        )
        tasks = [places[start : start + _TASK] for start in range(0, len(places), _TASK)]
        processes = run.processes.sharing(("series", len(places)))
        our_tasks = tasks[processes.rank :: processes.size]

        calls = (
            joblib.delayed(_fit_each)(
                [history.rows_of(place) for place in task],
                settings._replace(brief=run.left_to_train <= 0),
                self.member_count,
                seed,
            )
            for task in our_tasks
        )
        workers = min(torch.get_num_threads(), len(our_tasks) * _TASK // _PARALLEL + 1)
        results = []
        for fits in joblib.Parallel(workers, return_as="generator", max_nbytes=None)(calls):
            results.append(fits)
            run.show("Fitting the series", len(results) / len(our_tasks))

        by_process = processes.gathered(results)
        by_task = itertools.chain.from_iterable(itertools.zip_longest(*by_process, fillvalue=[]))
        return [fit for fits in by_task for fit in fits]


@quiet_blas()
def _fit_each(
    series: Sequence[SeriesRows], settings: Settings, member_count: int, seed: int
) -> list[SeriesFit]:
    return [fit_one(rows, settings, member_count, seed) for rows in series]
