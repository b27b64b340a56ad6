"""Kernels for a series: a trend, slowly changing seasons, and what is left."""

from collections.abc import Sequence

from gaussure._core.data import Data, Rows
from gaussure._core.duration import Duration
from gaussure._core.parameters import Bounded, Fixed
from gaussure.kernels import _peaks as peaks
from gaussure.kernels._base import Kernel
from gaussure.kernels._periodic import Periodic
from gaussure.kernels._stationary import RBF, Matern

_SAMPLE = 1000
_CYCLES = 3
_CALENDAR = tuple(map(Duration, ("1y", "1w", "1d")))


def kernels(rows: Rows, dated: bool, seed: int) -> list[Kernel]:
    """For one column: the calendar's seasons if it is a date, then those that the data show."""
    sample = rows.sample(_SAMPLE, seed)
    cyclic = _from_periodogram(sample) or (
        _from_periodogram(rows.patch(_SAMPLE)) if len(rows) > 3 * _SAMPLE else None
    )
    return [k for k in (calendar(rows) if dated else None, cyclic) if k]


def calendar(rows: Rows) -> Kernel | None:
    """A season for each calendar cycle that the rows sample finely and cover nearly twice."""
    batch = rows.all()
    times, variance = batch.X[:, 0].unique(), float(batch.y.var())
    if len(times) < 8 or not variance:
        return None
    span, step = float(times[-1] - times[0]), float(times.diff().kthvalue(len(times) // 4).values)
    periods = [p for p in _CALENDAR if 2.5 * step < p < span / 1.5]
    if not periods:
        return None
    seasons = [Periodic(Fixed(p), variance=Fixed(1)) for p in periods]
    terms: list[tuple[Kernel, float]] = list(zip(seasons, periods, strict=True))
    if periods[-2:] == list(_CALENDAR[-2:]):  # A day's shape differs over the week.
        terms[-2] = seasons[-2] * seasons[-1], periods[-2]
    return _whole(batch, terms, variance / 4, periods[-1], variance / 20)


def _from_periodogram(sample: Rows) -> Kernel | None:
    """The kernel with a season for each clear cycle in the periodogram."""
    batch = sample.all()
    span = float(batch.X.max() - batch.X.min())
    cycles = peaks.strongest(batch, 8)
    rest = peaks.unexplained_variance(batch, cycles)
    # Noise alone gives a peak about 2 log(frequencies) / rows of its variance.
    clear = [p.frequency for p in cycles if p.power * len(sample) > 30 * rest]
    bases: list[float] = []
    for frequency in (f for f in clear if f * span >= _CYCLES):
        for i, base in enumerate(bases):
            low, high = sorted((base, frequency))
            if round(high / low) <= 4 and abs(high - round(high / low) * low) * span < 1:
                bases[i] = low if high > 1.5 * low else base
                break
        else:
            bases.append(frequency)
    if not bases:
        return None
    power = sum(p.power for p in cycles if p.frequency * span >= _CYCLES)
    terms = [(Periodic(1 / base, variance=Fixed(1)), 1 / base) for base in bases[:2]]
    return _whole(batch, terms, power, 1 / bases[0], rest / 2 + 1e-6 * power)


def _whole(
    batch: Data, seasons: Sequence[tuple[Kernel, float]], power: float, short: float, rest: float
) -> Kernel:
    """From seasons with their periods and `power`, and the length and variance of the rest."""
    span = float(batch.X.max() - batch.X.min())
    # A trend that is less smooth than RBF's admits more uncertainty about the far future.
    kernel: Kernel = Matern(2.5, Bounded(span / 2, 100 * span, 2 * span), float(batch.y.var()) * 4)
    for season, period in seasons:
        kernel += RBF(Bounded(2 * period, 1000 * span, 2 * span), power) * season
    return kernel + Matern(0.5, short, rest)
