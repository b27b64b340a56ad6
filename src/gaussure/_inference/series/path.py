"""The fit of the course in time that a table's series share."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from gaussure._core.data import Array, Data, Positions
from gaussure._inference.series.prior import SeriesPrior
from gaussure._inference.series.single import Settings, fit_one
from gaussure._inference.series.start import FEWEST_ROWS
from gaussure._models.series.fits import REFIT_GROWTH
from gaussure._models.series.form import OWN_SCALE
from gaussure._models.series.layout import History
from gaussure._models.series.shared import Path
from gaussure.likelihoods import Gaussian

_LONE = 0.9  # With a mean over dates of 1 / series beyond this, dates seldom coincide.
_BY_CHANCE = 0.01  # how often independent series seem to have a path


def fit_path(
    history: History, times: Sequence[Array], departures: Sequence[Array], old: Path | None
) -> Path | None:
    """Returns the path through the mean of some series' departures, if they have one in common.

    An `old` one keeps its hyperparameters, until it has been outgrown.
    """
    values = np.concatenate(departures)
    dates, places, counts = np.unique(
        np.concatenate(times), return_inverse=True, return_counts=True
    )
    means = np.bincount(places, values) / counts
    if len(dates) < FEWEST_ROWS or not np.ptp(means):
        return None
    share, unexplained = _analyse_variance(values, means, counts)
    if not share:
        return None

    layout = history.layout._with(
        time=0, keys=(), effects=(), owners=(), descriptors=(), spares=(), spare_owners=()
    )
    layout = layout._with(drivers=(), curves=None)
    as_tensor = history.y.new_tensor
    data = Data(as_tensor(dates[:, None]), as_tensor(means), as_tensor(counts / counts.max()))
    rows = History.of(layout._with(length=len(dates)), data)
    if old is not None and len(dates) < REFIT_GROWTH * old.series.form.row_count:
        return Path(rows, old.form, share, unexplained)
    normal = Gaussian()
    settings = Settings(rows.layout, SeriesPrior.of(rows.layout, normal), normal, (OWN_SCALE,))
    fit = fit_one(rows.rows, settings, member_count=1, seed=0)
    # A spike that all the series have is part of their path, so no row loses weight.
    return Path.of(rows, fit.form, share, unexplained)


def _analyse_variance(values: Array, means: Array, counts: Positions) -> tuple[float, float]:
    """Returns the common share of the means' variance, and the series' own share of the values'.

    The first is 0 unless an F test shows that the dates differ. Where dates seldom coincide both
    are 1, and it is for the path's own noise to tell what is common.
    """
    lone = len(counts) / counts.sum()
    if lone > _LONE:
        return 1.0, 1.0
    between = np.average((means - values.mean()) ** 2, weights=counts)
    within = max(values.var() - between, 0) / (1 - lone)
    by_chance = lone * within  # what the means' variance would be with no path
    freedom = len(counts) - 1, len(values) - len(counts)
    if by_chance and special.fdtrc(*freedom, between / by_chance) > _BY_CHANCE:
        return 0.0, 1.0
    return float(1 - by_chance / between), float(within / values.var())
