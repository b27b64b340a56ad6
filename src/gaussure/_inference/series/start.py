"""What a series' rows show before any fit: its closed days, its limits and its units."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaussure._core.data import Array
from gaussure._core.errors import GaussureError
from gaussure._models.series.form import LOG_SCALE, MOST_CYCLES, MOST_STEPS, Form, Sites
from gaussure._models.series.layout import HOLIDAYS, Flags, History, SeriesLayout, SeriesRows
from gaussure._models.series.structure import Series

FEWEST_ROWS = 4  # that show how much a series changes from step to step
SHORT_SHARE = 0.5  # of the length of the series that a typical row is in, below which one is short
KNEE = 1.2  # times the largest y; growth beyond it is linear
_SMALLEST = 1e-145  # A variance is a square, and must stay well above the smallest float.
_BY_CHANCE = 0.003  # A slot is closed if its zeros are less likely than this among the others.
_FLAT_STD = 1e-3  # of a constant series, as a share of its size
_LEAST_CHANGE = 1e-4  # as a share of the std
_LARGEST_CHANGE = 5  # times the median one, beyond which a change is an outlier's
_SURELY_POSITIVE = 30  # rows
_HOLIDAY_RATE = 5.0  # one over the std of a flag for all the holidays of a usual year
_ALL_HOLIDAYS = 3  # times that for the first mark, since holidays are more alike than not

_MOST_PEERS = 1000
_CHANGE_VARIANCE = 0.75  # of the log of the change of white noise, times the number of steps
_USUAL_VARIANCE = 0.25  # of that log between series
_POWER_WORTH = 4  # the precision of the prior for its slope in the log of the size
_FAR = 2.5  # standard errors


class Units(NamedTuple):
    """The sizes of a series on one scale, as `Form` describes them."""

    level: float
    change: float
    spread: float
    std: float

    @classmethod
    def of(cls, z: Array, times: Array, layout: SeriesLayout, least_std: float = 0.0) -> "Units":
        std = z.std() if np.ptp(z) else _FLAT_STD * abs(z[0])
        std = max(std, least_std) or _FLAT_STD

        change = std
        if len(z) >= FEWEST_ROWS:
            lags = {1, *(round(season._length / layout.step) for season in layout.seasons)}
            lags = {lag for lag in lags if 0 < lag <= (len(z) - 2) / 2}
            change = min(_typical_change(z, lag) for lag in lags)
            # A change from the last row holds the season, and one from the last season the trend.
            for lag in lags - {1}:
                change = min(change, _typical_change(np.diff(z), lag))
        change = max(change, _LEAST_CHANGE * std)

        centred = times - times.mean()
        line = centred * (centred @ z) / (centred @ centred or 1)
        return cls(z.mean(), change, spread=max((z - line).std(), change), std=max(std, change))

    def with_change(self, change: float, spread_ratio: float) -> "Units":
        """Returns them with this change, and a spread of at least so many changes."""
        spread = max(self.spread, change, spread_ratio * change)
        return Units(self.level, change, spread, std=max(self.std, spread))


class Peers(NamedTuple):
    """How much a table's series change in a step, as a prior for the change of each one.

    The log of a change is a line in the log of the series' size, plus a normal deviation.
    """

    intercept: float
    power: float
    variance: float
    least: float  # the change of the steadiest series, in y's units
    spread_ratio: float  # of the spread to the change, for the median series
    length: float  # of the series that a typical row is in
    is_positive: bool  # whether y is seldom or never below zero

    @classmethod
    def of(cls, history: History) -> "Peers | None":
        """Returns None for a lone series, and if no series moves."""
        if history.series_count == 1:
            return None
        layout = history.layout
        rows = history.rows
        moving = [own for own in history.by_series if np.ptp(rows.y[own]) > _SMALLEST]
        moving = [own for own in moving if len(own) >= FEWEST_ROWS] or moving
        if not moving:
            return None
        sample = moving[:: len(moving) // _MOST_PEERS + 1]
        units = [Units.of(rows.y[own], rows.X[own, layout.time], layout) for own in sample]
        _, changes, spreads, _ = np.transpose(units)
        lengths = np.array([*map(len, sample)])
        sizes = np.log([np.abs(rows.y[own]).mean() for own in sample])
        errors = _sampling_variance(lengths)
        weights = 1 / (errors + _USUAL_VARIANCE)

        # A positive y tends to change in proportion to its size.
        usual_power = float(history.is_positive)
        x, z = (part - np.average(part, weights=weights) for part in (sizes, np.log(changes)))
        power = (weights * x @ z + usual_power * _POWER_WORTH) / (weights * x @ x + _POWER_WORTH)
        power = float(np.clip(power, 0, 1))
        squares = max(np.sum((z - power * x) ** 2 - errors), 0)
        return cls(
            intercept=float(np.average(np.log(changes) - power * sizes, weights=weights)),
            power=power,
            variance=(squares + _USUAL_VARIANCE) / len(sample),
            least=float(changes.min()),
            spread_ratio=float(np.median(spreads / changes)),
            length=float(np.median(lengths.repeat(lengths))),
            is_positive=history.is_positive,
        )

    def expected_change(self, y: Array) -> float:
        return max(np.exp(self.intercept) * np.abs(y).mean() ** self.power, self.least)

    def shrink(self, change: float, y: Array) -> float:
        """Returns the posterior median of a series' change. One far from the line keeps its own."""
        expected = self.expected_change(y)
        if len(y) < FEWEST_ROWS:
            # So few rows may well agree by chance, but cannot differ much by chance.
            change = max(np.abs(np.diff(y)).max(initial=0), expected)
        if not np.ptp(y):
            return change
        error = _sampling_variance(len(y))
        gap = np.log(change / expected)
        variance = max(self.variance, gap**2 - _FAR**2 * error)
        return change * np.exp(-gap * error / (error + variance))

    def doubt(self, row_count: int) -> float:
        """Returns the posterior std of the log of the change, for a series of so many rows."""
        return (1 / self.variance + (row_count - 1) / _CHANGE_VARIANCE) ** -0.5


def _sampling_variance(row_count: Array | int) -> Array:
    """Returns that of the log of a change that is estimated from so many rows."""
    return np.divide(_CHANGE_VARIANCE, row_count - 1)


def _typical_change(z: Array, lag: int) -> float:
    """Returns the root mean square of the changes over `lag` rows, with outliers clipped."""
    changes = np.abs(z[lag:] - z[:-lag])
    largest = _LARGEST_CHANGE * np.median(changes) or np.inf
    return np.sqrt(np.mean(changes.clip(max=largest) ** 2))


def refuse_underflow(y: Array, what: str) -> None:
    """Refuses values whose variance no float can hold."""
    largest = max(y.max(), -y.min())
    if 0 < largest < _SMALLEST:
        raise GaussureError(
            f"{what} has no value larger than {largest:.2g}, which is too small for its variance "
            "to be computed; multiply it by a power of ten, or round it to zero."
        )


def find_closed_slots(layout: SeriesLayout, rows: SeriesRows) -> tuple[Flags, Flags]:
    """Returns whether each slot of the calendar is closed, and whether each row is open.

    A slot is closed if it is always zero, more often than the other zeros explain.
    """
    slots = layout.slots(rows.X[:, layout.time])
    is_zero = rows.y == 0
    counts = np.bincount(slots, minlength=layout.slot_count)
    always_zero = (np.bincount(slots, is_zero, layout.slot_count) == counts) & (counts > 1)
    others = is_zero[~always_zero[slots]]
    chance_of_zero = (others.sum() + 1) / (len(others) + 2)
    closed = always_zero & (chance_of_zero**counts < _BY_CHANCE) & ~is_zero.all()
    return closed, ~closed[slots]


def start_in_own_units(
    layout: SeriesLayout, rows: SeriesRows, scales: Sequence[int], peers: Peers | None
) -> Series:
    """Returns a series of these open rows with no members yet, whose function is in y's units.

    It has a log scale as well if that is among the `scales`, and every y is positive.
    """
    y = rows.y
    times = rows.X[:, layout.time]
    knee = KNEE * y.max() if LOG_SCALE in scales and y.min() > 0 else 0.0
    sites = Sites.of_rows(rows, knee)
    on_own_scale = on_log_scale = Units.of(y, times, layout)
    if knee:
        on_log_scale = Units.of(sites.y[:, LOG_SCALE], times, layout)
    if peers is not None:
        change = peers.shrink(on_own_scale.change, y)
        # Rows that are all the same show nothing of how the two scales compare.
        slope = on_log_scale.change / on_own_scale.change if np.ptp(y) or not knee else 1 / y[0]
        # A short series has yet to show the seasons and the swings that the others have.
        spread_ratio = peers.spread_ratio * (1 - len(y) / peers.length)
        on_own_scale = on_own_scale.with_change(change, spread_ratio)
        on_log_scale = on_log_scale.with_change(change * slope, spread_ratio)
    form = blank_form(layout, rows.X, on_own_scale, on_log_scale)._replace(knee=knee)
    return Series.of(layout, form, rows.X, sites)


def find_growth(series: Series) -> Array:
    """Returns `Form.growth` for a series whose first member is its best.

    A log scale is chosen for the way in which seasons and noise follow the level. That is no proof
    that growth compounds, and forecasts which assume so overshoot (Hyndman and Athanasopoulos,
    2021, leave such trends out). So it goes on linearly, at its last pace.
    """
    if series.scales[0] != LOG_SCALE or series.layout.keys:  # Series share slopes that are lines.
        return np.zeros(2)
    centred = series.times - series.times.mean()
    rate = centred @ series.sites.y[:, LOG_SCALE] / (centred @ centred or 1)
    return np.array([series.times[-1], max(rate, 0.0)])


def find_floor(y: Array, peers: Peers | None) -> float:
    """Returns 0 for values that are never negative, and otherwise −∞.

    Among peers that are often negative, a few rows may be positive by chance.
    """
    is_chance = peers is not None and not peers.is_positive and len(y) < _SURELY_POSITIVE
    return -np.inf if is_chance or y.min() < 0 else 0.0


def blank_form(layout: SeriesLayout, X: Array, on_own_scale: Units, on_log_scale: Units) -> Form:
    """Returns a form for these rows that has no limits, no steps, no cycles and no members."""
    effects = X[:, [*layout.effects]]
    stds = effects.std(0)
    rates = np.divide(1, stds, out=np.zeros_like(stds), where=np.ptp(effects, axis=0) > 0)
    # A holiday is no larger for being rare, and one that is yet to come is in doubt.
    marks = np.flatnonzero([owner == HOLIDAYS for owner in layout.owners])
    rates[marks] = _HOLIDAY_RATE
    rates[marks[:1]] *= _ALL_HOLIDAYS
    level, change, spread, std = np.transpose([on_own_scale, on_log_scale])
    no_members = np.zeros(0)
    return Form(
        origin=X[0, layout.time],
        knee=0.0,
        floor=-np.inf,
        closed=np.zeros(layout.slot_count),
        level=level,
        change=change,
        spread=spread,
        std=std,
        effect_means=effects.mean(0),
        effect_rates=rates,
        step_times=np.full(MOST_STEPS, np.inf),
        periods=np.zeros(MOST_CYCLES),
        values=no_members,
        scales=no_members,
        factors=no_members,
        row_count=len(X),
    )
