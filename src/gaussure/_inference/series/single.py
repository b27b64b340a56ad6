"""The fit of one series, step by step."""

from typing import NamedTuple

import numpy as np

from gaussure._core.data import Array
from gaussure._inference.series.counts import are_small_counts, estimate_counts, settle_sites
from gaussure._inference.series.cycles import add_cycles
from gaussure._inference.series.interventions import Estimated, add_interventions, doubt_the_end
from gaussure._inference.series.members import draw_members, heavy_tails
from gaussure._inference.series.modes import MOST_ROUNDS, Estimate, find_modes
from gaussure._inference.series.prior import SeriesPrior
from gaussure._inference.series.sites import SiteFit
from gaussure._inference.series.start import (
    FEWEST_ROWS,
    SHORT_SHARE,
    Peers,
    find_closed_slots,
    find_floor,
    find_growth,
    refuse_underflow,
    start_in_own_units,
)
from gaussure._models.series.fits import SeriesFit
from gaussure._models.series.form import OWN_SCALE, Sites
from gaussure._models.series.layout import Flags, SeriesLayout, SeriesRows
from gaussure.likelihoods import Gaussian
from gaussure.likelihoods._base import Likelihood

_BRIEF_ROUNDS, _BRIEF_TURNS = 4, 2


class Settings(NamedTuple):
    """What every series of a table is fitted with."""

    layout: SeriesLayout
    prior: SeriesPrior
    likelihood: Likelihood
    scales: tuple[int, ...]  # that a series may be on
    peers: Peers | None = None
    correlation: float = 0.0  # of two series' innovations on one date
    brief: bool = False  # The fit stops near the first mode, with no cycle, step or outlier.
    count_prior: SeriesPrior | None = None  # of small counts, if they get a likelihood of their own


def has_plain_noise(likelihood: Likelihood) -> bool:
    """Whether it is normal noise of an unset variance, which each member has a value of."""
    return likelihood == Gaussian()


def fit_one(rows: SeriesRows, settings: Settings, member_count: int, seed: int) -> SeriesFit:
    """Returns the fit of one series, whose rows are in the order of time."""
    closed, is_open = find_closed_slots(settings.layout, rows)
    estimated = estimate_series(rows.take(is_open), settings)
    estimate, outlying, _ = estimated
    if estimate.series.form.dispersion:
        if settings.peers is None:  # Otherwise they settle once the series share their terms.
            estimate = settle_sites(estimate, rows.y[is_open])
        return _fit_of_counts(estimate, rows, closed, is_open, member_count)
    traits = settings.likelihood._traits
    # Under a link the mean grows as exp(variance / 2), which no prior outweighs. And a short series
    # has no rows to rule out the prior's upper tail, as those of the others did.
    is_short = settings.peers is not None and len(rows.y) < SHORT_SHARE * settings.peers.length
    form = draw_members(estimate, member_count, traits.linked or is_short, seed)
    form = form._replace(closed=closed.astype(float), row_count=len(rows.y))
    if traits.additive:
        form = form._replace(growth=find_growth(estimate.best))
        form = form._replace(floor=find_floor(rows.y[is_open], settings.peers))

    sites = estimate.series.sites
    if has_plain_noise(settings.likelihood):
        weight = rows.weight.copy()
        odd_end, weight[is_open] = doubt_the_end(estimated, weight[is_open])
        form = form._replace(odd_end=np.array(odd_end))
        factors = _find_factors(settings, member_count, len(estimate.series), outlying)
        return SeriesFit(form._replace(factors=factors), weight, sites=None)
    return SeriesFit(form, rows.weight, _table_of_sites(sites, is_open))


def _fit_of_counts(
    estimate: Estimate, rows: SeriesRows, closed: Flags, is_open: Flags, member_count: int
) -> SeriesFit:
    """Every member is the mode, since a count's own scatter dwarfs the doubt about that."""
    form = draw_members(estimate, count=1, is_capped=True, seed=0)
    form = form._replace(
        values=form.values.repeat(member_count, 0),
        scales=form.scales.repeat(member_count),
        factors=form.factors.repeat(member_count),
        closed=closed.astype(float),
        row_count=len(rows.y),
    )
    return SeriesFit(form, rows.weight, _table_of_sites(estimate.series.sites, is_open))


def _table_of_sites(sites: Sites, is_open: Flags) -> Array:
    """Returns the sites of the open rows among zeros for the others."""
    table = np.zeros((len(is_open), len(sites)))
    table[is_open] = sites.as_table()
    return table


def _find_factors(settings: Settings, count: int, row_count: int, outlying: float) -> Array:
    """Returns the factors on the members' variances. Peers that move together count as one."""
    if settings.peers is None:
        return heavy_tails(count, row_count, outlying)
    doubt = settings.peers.doubt(row_count)
    # With hardly a row of its own, nothing shows that a series is like its peers.
    support = 1 - settings.correlation if row_count >= FEWEST_ROWS else 0.0
    return heavy_tails(count, row_count, outlying, doubt, support)


def estimate_series(rows: SeriesRows, settings: Settings) -> Estimated:
    """Returns the modes, cycles, steps and sites of a series, from its open rows."""
    refuse_underflow(rows.y, "One of the series")
    layout = settings.layout
    if settings.count_prior is not None and are_small_counts(layout, rows):
        return Estimated(estimate_counts(layout, rows, settings.count_prior, settings.brief))
    if has_plain_noise(settings.likelihood):
        return _under_plain_noise(rows, settings)
    return _through_sites(rows, settings)


def _under_plain_noise(rows: SeriesRows, settings: Settings) -> Estimated:
    series = start_in_own_units(settings.layout, rows, settings.scales, settings.peers)
    scales = settings.scales if series.form.knee else (OWN_SCALE,)
    estimate = Estimate.at_prior(series, settings.prior, scales)
    if settings.brief:
        return Estimated(find_modes(estimate, _BRIEF_ROUNDS))
    estimate = add_cycles(find_modes(estimate, MOST_ROUNDS))
    return add_interventions(estimate, discounts=True)


def _through_sites(rows: SeriesRows, settings: Settings) -> Estimated:
    """The likelihood says how rows scatter, so none is discounted as an outlier."""
    fit = SiteFit(settings.likelihood, settings.layout, rows, settings.scales, settings.peers)
    estimate = Estimate.at_prior(fit.start, settings.prior, settings.scales)
    if settings.brief:
        return Estimated(fit.finish(fit.alternate(estimate, _BRIEF_TURNS)))
    simple = fit.alternate(estimate)
    estimate = add_interventions(add_cycles(simple), discounts=False).estimate
    if estimate is not simple:
        estimate = fit.alternate(estimate)
    return Estimated(fit.finish(estimate))
