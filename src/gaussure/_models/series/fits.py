"""The fit of one series, and whether it still serves once the series has more rows."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gaussure._core.data import Array
from gaussure._models.series.form import Form, Sites
from gaussure._models.series.layout import Flags, History, SeriesRows
from gaussure._models.series.odd_end import ODD, OddEnd
from gaussure._models.series.sites import find_new_sites

if TYPE_CHECKING:
    from gaussure._models.series.batch import Batch

REFIT_GROWTH = 1.5  # A series among others is fitted again once it has so many times its rows.


class SeriesFit(NamedTuple):
    """What a fit finds for one series. Its rows are in the order of time."""

    form: Form
    weight: Array  # of each row, which is less than it was given for an outlier
    sites: Array | None  # as `Sites.as_table` gives them, unless the rows are their own

    @property
    def site_table(self) -> Array:
        """The sites, or zeros in their place."""
        return (
            np.zeros((len(self.weight), len(Sites._fields))) if self.sites is None else self.sites
        )


def extend_fit(batch: "Batch", place: int, history: History) -> SeriesFit | None:
    """Returns a series' fit to its rows in a longer history, or None if it needs a new one.

    It does if it rules a row out, meets a new level of a category, has been outgrown, or has
    moved far from its forecast. Small counts always do, since they may have stopped, or be
    small counts no longer.
    """
    layout = history.layout
    form = batch.form(place).with_effects(len(layout.effects))
    rows = history.by_series[place]
    is_new = rows >= len(batch.history.y)
    weight = history.rows.weight[rows]
    sites = None
    if batch._sites is not None and form.has_sites:
        sites = np.zeros((len(rows), batch._sites.shape[1]))
        sites[~is_new] = batch._sites[rows[~is_new]]
    if not is_new.any():
        return SeriesFit(form, weight, sites)

    if form.dispersion:
        return None

    added = history.rows.take(rows[is_new])
    is_open = ~batch._is_closed(np.full(len(added.y), place), added.X)
    new_levels = layout.effects[len(batch.history.layout.effects) :]
    is_outgrown = layout.keys and len(rows) >= REFIT_GROWTH * form.row_count
    if is_outgrown or added.X[:, [*new_levels]].any() or _rules_out(form, added.y, is_open):
        return None
    if sites is not None and is_open.any():
        series = batch.series(place)
        new_sites, correction = find_new_sites(series, batch.fitter.likelihood, added.take(is_open))
        sites[np.flatnonzero(is_new)[is_open]] = new_sites.as_table()
        form = form._replace(correction=form.correction + correction)
    elif is_open.any():
        odd_end = _find_odd_end(batch, place, added.take(is_open), weight)
        if odd_end is None:
            return None
        form = form._replace(odd_end=np.array(odd_end))
    return SeriesFit(form, weight, sites)


def _find_odd_end(batch: "Batch", place: int, added: SeriesRows, weight: Array) -> OddEnd | None:
    """Returns that of a series with these rows too, or None if only a new fit can tell.

    That is so if more than its last row is odd, or if it has had an odd end before.
    """
    series = batch.series(place)
    last = added.take(slice(-2, None))
    times = last.X[:, series.layout.time]
    if times[-1] <= series.times[-1]:
        return series.odd_end
    scale = series.scales[0]
    sites = Sites.of_rows(last, series.form.knee)
    mean, variance, noise = batch.source(place, False).at(last.X)[..., 0]
    errors = sites.y[:, scale] - mean
    is_odd = errors**2 > ODD**2 * (variance + noise / sites.weight + sites.noise[:, scale])
    if not is_odd[-1]:
        return series.odd_end
    if is_odd[:-1].any() or series.odd_end.exists:
        return None
    size = errors[-1] / series.form.change[scale]
    return OddEnd.of(times[-1:], size, len(series.step_times), weight)


def _rules_out(form: Form, y: Array, is_open: Flags) -> bool:
    """Whether a target is not zero on a closed day, or is below the floor or off the log scale."""
    is_off_scale = form.scales.any() and (y[is_open] <= 0).any()
    return bool(y[~is_open].any() or (y < form.floor).any() or is_off_scale)
