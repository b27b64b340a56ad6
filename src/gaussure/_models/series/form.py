"""The numbers that are fitted to one series, and the rows that its members condition on."""

from typing import NamedTuple, cast

import numpy as np
import torch

from gaussure._core.data import Array, Data, Positions
from gaussure._core.parameters import map_parameters
from gaussure._models.series.layout import Flags, SeriesRows
from gaussure._models.series.odd_end import OddEnd
from gaussure.likelihoods import NegativeBinomial
from gaussure.likelihoods._base import Likelihood
from gaussure.likelihoods._kneed_counts import KneedCounts
from gaussure.likelihoods._observations.small_counts import SmallCounts
from gaussure.likelihoods._warps import Warp

# The places of the hyperparameters. Each season has three more, and then so has each cycle.
NOISE, WALK, SLOPE, DAMPED, DAMPING, SHORT, MEMORY, EFFECTS, FIRST_SEASON = range(9)
PER_SEASON = 3
MOST_STEPS, MOST_CYCLES = 8, 3

# The scales that a member may be on. On the second, z is this warp of y / knee.
OWN_SCALE, LOG_SCALE = 0, 1
LOG = Warp("log", knee=1.0)
NO_KNEE = 1e15  # a rate that no count reaches


class Form(NamedTuple):
    """What was fitted to one series. Its shapes are the same for all the series of a table."""

    origin: float  # the first time
    knee: float  # of the log scale, or 0 if it has none
    floor: float  # 0 if it stops at zero, and otherwise −∞
    closed: Array  # 1 for each slot of the calendar in which it is always zero

    # The units of its hyperparameters, on each of the two scales.
    level: Array
    change: Array  # the typical one from a row to the next
    spread: Array  # the std around a line
    std: Array

    # What its kernel is made of.
    effect_means: Array
    effect_rates: Array  # one over the std of each effect's column, or 0 if that is constant
    step_times: Array  # and then ∞
    periods: Array  # of cycles outside the calendar, and then 0

    # Its members, each of which is a GP.
    values: Array  # (members, hyperparameters), as logs in those units
    scales: Array  # OWN_SCALE or LOG_SCALE for each
    factors: Array  # on all of each one's variances

    # Its likelihood, unless that is normal noise of a variance that the members differ in.
    noise: float = np.nan  # what the method adds to each site
    likelihood_values: Array = np.zeros(0)  # as `parameters_of` lists them
    correction: float = 0.0  # what it adds to the log evidence of the sites

    row_count: float = np.inf  # when it was fitted
    odd_end: Array = np.array(OddEnd())  # its fields
    dispersion: float = 0.0  # above 0 for small counts, whose function is the log of their rate
    growth: Array = np.zeros(2)  # the end and the rate of a slope that bends, as `Growth` has them

    @property
    def has_sites(self) -> bool:
        """Whether other sites than its rows stand for those."""
        return not np.isnan(self.noise)

    def with_effects(self, count: int) -> "Form":
        """Returns the form for so many effects, of which the series has never had the new ones."""
        more = (0, count - len(self.effect_means))
        return self._replace(
            effect_means=np.pad(self.effect_means, more),
            effect_rates=np.pad(self.effect_rates, more),
        )


def with_values(likelihood: Likelihood, values: Array, device: torch.device) -> Likelihood:
    """Returns the likelihood with these as its hyperparameters, or as it is if there are none."""
    if not len(values):
        return likelihood
    tensors = iter(torch.tensor(values, device=device))
    return map_parameters(likelihood, lambda *_: next(tensors))


def likelihood_of_counts(dispersion: float, device: torch.device) -> NegativeBinomial:
    """Returns the likelihood that the default gives to a series of small counts."""
    return cast(NegativeBinomial, with_values(NegativeBinomial(), np.array([dispersion]), device))


def observe_counts(dispersion: float, knee: float, device: torch.device) -> SmallCounts:
    """Returns how such a series is predicted, with a rate that grows linearly past the `knee`."""
    return SmallCounts(KneedCounts(likelihood_of_counts(dispersion, device), float(knee)))


class Sites(NamedTuple):
    """A normal observation for each row. Under normal noise it is the row itself."""

    y: Array  # (n, scales)
    weight: Array  # (n,), which divides the members' noise
    noise: Array  # (n, scales), which is known

    @classmethod
    def of_rows(cls, rows: SeriesRows, knee: float) -> "Sites":
        """Returns the rows on both scales. With no knee, the second is the same as the first."""
        if not knee:
            return cls.on_one_scale(rows.y, rows.weight, rows.noise)
        z = LOG.forward(torch.from_numpy(rows.y / knee))
        noise = rows.noise
        if noise.any():
            noise = LOG.variance(torch.from_numpy(noise / knee**2), z).numpy()
        return cls(
            y=np.column_stack([rows.y, z.numpy()]),
            weight=rows.weight,
            noise=np.column_stack([rows.noise, noise]),
        )

    @classmethod
    def on_one_scale(cls, y: Array, weight: Array, noise: Array) -> "Sites":
        """Returns sites for members that are all on the same scale, whichever that is."""
        return cls(np.column_stack([y, y]), weight, np.column_stack([noise, noise]))

    @classmethod
    def of_data(cls, sites: Data, level: float) -> "Sites":
        """Returns the sites that a method was given, whose y lack the prior mean `level`."""
        rows = SeriesRows.of(sites)
        return cls.on_one_scale(rows.y + level, rows.weight, rows.noise)

    def as_data(self, X: Array, scale: int, level: float) -> Data:
        """Returns them as a method takes them, on that scale and less the prior mean `level`."""
        return Data(
            X=torch.tensor(X),
            y=torch.tensor(self.y[:, scale] - level),
            weight=torch.tensor(self.weight),
            noise=torch.tensor(self.noise[:, scale]),
        )

    def as_table(self) -> Array:
        """Returns y, the weight and the noise as columns, on the log scale if they have one."""
        return np.column_stack([self.y[:, LOG_SCALE], self.weight, self.noise[:, LOG_SCALE]])

    def take(self, which: Positions | Flags | slice) -> "Sites":
        return Sites._make(part[which] for part in self)
