"""Any latent function, projected onto the functions that rise or fall with some of its columns.

A row's other columns stay as they are, and the monotone ones run over a lattice. The function is
tabulated there, the table is made to rise, and the row's answer is read from it. This is the
projection of Lin and Dunson (2014), in which well-known points move least.

Under a warp, a link or a limit, the mean of y follows the function's variance as well as its mean.
So what is projected is the *level*: that mean of y, on the function's own scale.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self, cast

import torch
from torch import Tensor

from gaussure._core.answers import Draws, Gap
from gaussure._core.data import Marginals, Rows, numpy_generator
from gaussure._core.linalg import root
from gaussure._models.latent import Latent
from gaussure._models.lattice import Axis, Lattice, Resolution, draw_rising, make_rising
from gaussure._models.wrapper import Wrapper
from gaussure.likelihoods._base import PLAIN, Moments
from gaussure.likelihoods._classes import Classes
from gaussure.likelihoods._mixtures import crossing
from gaussure.likelihoods._observations.base import Observation, Terms
from gaussure.methods._certificate import Certificate

CORRECTION = "monotone correction"  # the name of its term
_OF_A_CURVE = Resolution(128, (0.03, 0.1, 0.3, 1.0, 3.0, 10.0))  # One table serves all its rows.
# By the number of columns in a lattice. With more, each column has a lattice of its own.
_RESOLUTIONS = {
    1: Resolution(24, (0.2, 1.0, 10.0)),
    2: Resolution(12, (1.0,)),
    3: Resolution(6, (1.0,)),
}
_POINTS_AT_ONCE = 2048
_PILOT_DRAWS = 16  # that show what the projection does to the others
_LEAST_CHANCE = 1e-13
_LEAST_WEIGHT = 1e-12  # of a point, beside the best known one
_REACH = 10  # stds, within which the mean that gives a level is sought,
_MOST_SHIFT = 100  # and further by the variance up to this, as a logarithm needs


def place_axes(X: Tensor, signs: Mapping[int, int]) -> tuple[Axis, ...]:
    """Returns an axis over the rows for each of these encoded columns."""
    resolution = _OF_A_CURVE if X.shape[1] == 1 else _RESOLUTIONS.get(len(signs), _RESOLUTIONS[1])
    return tuple(Axis.of(X, column, sign, resolution) for column, sign in signs.items())


class _Projection(NamedTuple):
    free: Marginals  # of the function as it was fitted
    level: Tensor  # once it is monotone
    move: Tensor  # from the free level to that


class Monotone(Wrapper, tag="Monotone"):
    """Its mean of y is monotone along each axis, and so is each of its draws.

    With d the distance that the projection has moved a row, its covariance is that of `base` plus
    d dᵀ. So rows that contradict the constraint widen its error bars.

    Its left-out marginals are those of `base`, since leaving a row out would change a whole table.
    """

    axes: tuple[Axis, ...]
    seen_through: Observation  # of this function alone

    @property
    def certificate(self) -> Certificate:
        return self._qualify_certificate("before it is made monotone")

    @property
    def description(self) -> list[str]:
        return [*self.base.description, "It is monotone in the columns for which that was asked."]

    # The posterior.

    def marginals(self, x: Tensor) -> Marginals:
        return self._constrain(self._project(x))

    def covariance(self, x: Tensor) -> Tensor:
        move = self._project(x).move.flatten()
        return self.base.covariance(x) + move.outer(move)

    def draws(self, count: int, seed: int) -> Draws:
        """Each draw of `base` is moved as the level was, and is then projected itself."""
        free = self.base.draws(count + _PILOT_DRAWS, seed)
        scores = numpy_generator(seed).standard_normal(count + _PILOT_DRAWS)

        def tabulate(lattice: Lattice, x: Tensor) -> Tensor:
            levels, weights = self._tabulate_levels(lattice, x)
            move = make_rising(levels, weights) - levels
            points = lattice.points(x)
            mean = self.base.mean(points).view_as(levels)
            errors = free.at(points).view(len(x), *lattice.shape, -1) - mean
            errors = errors + move * x.new_tensor(scores)
            return draw_rising(mean + move, errors[..., :count], errors[..., count:], weights)

        def untouched(x: Tensor) -> Tensor:
            return free.at(x)[:, :count]

        return Draws(lambda x: self._read_tables(x, tabulate, untouched), free.rank)

    def terms(self, x: Tensor) -> Terms:
        if not self.is_sum:
            return super().terms(x)
        projection = self._project(x)
        shift = self._constrain(projection).mean - projection.free.mean
        return self.base.terms(x) | {CORRECTION: Moments(shift, projection.move.abs())}

    def exact_gap(self, x: Tensor) -> Gap:
        gap = self.base.exact_gap(x)
        projection = self._project(x)
        shift = self._constrain(projection).mean - projection.free.mean
        return gap._replace(shift=gap.shift + shift.abs())

    # The projection.

    def _project(self, x: Tensor) -> _Projection:
        def tabulate(lattice: Lattice, rows: Tensor) -> Tensor:
            return make_rising(*self._tabulate_levels(lattice, rows))

        def free_level(rows: Tensor) -> Tensor:
            return self._level(self.base.marginals(rows)).view(-1, 1)

        free = self.base.marginals(x)
        level = self._read_tables(x, tabulate, free_level).view_as(free.mean)
        return _Projection(free, level, move=level - self._level(free))

    def _tabulate_levels(self, lattice: Lattice, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns two tables for these rows: the levels of `base`, and their weights.

        A weight is the square of a precision, since doubtful points that lie together err together.
        """
        fs = [self.base.marginals(points) for points in lattice.points(x).split(_POINTS_AT_ONCE)]
        levels = torch.cat([self._level(f) for f in fs])
        variances = torch.cat([f.variance for f in fs]).view(len(x), -1).clamp_min(1e-300)
        weights = (variances.amin(1, keepdim=True) / variances).square().clamp_min(_LEAST_WEIGHT)
        shape = (len(x), *lattice.shape, 1)
        return levels.view(shape), weights.view(shape)

    def _read_tables(
        self,
        x: Tensor,
        tabulate: Callable[[Lattice, Tensor], Tensor],
        free: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """Returns (n, functions): the monotone form of `free`, whose tables `tabulate` gives.

        Several lattices each add their own change from the middle of all the axes.
        """
        centres, owners = self._find_centres(x)
        is_joint = len(self.axes) in _RESOLUTIONS
        lattices = [Lattice(self.axes)] if is_joint else [Lattice([axis]) for axis in self.axes]
        size = _POINTS_AT_ONCE // torch.Size(lattices[0].shape).numel()
        places = []
        answers = []
        for start in range(0, len(centres), size):
            block = centres[start : start + size]
            rows = ((start <= owners) & (owners < start + size)).nonzero()[:, 0]
            own = owners[rows] - start
            reads = [each.interpolate(tabulate(each, block), own, x[rows]) for each in lattices]
            surplus = 0.0 if is_joint else (len(lattices) - 1) * free(block)[own]
            places.append(rows)
            answers.append(torch.stack(reads).sum(0) - surplus)
        return torch.cat(answers)[torch.cat(places).argsort()]

    def _find_centres(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the distinct rows once each axis is at its middle, and which each row became."""
        centres = x.clone()
        for axis in self.axes:
            centres[:, axis.column] = axis.middle
        if x.requires_grad:  # Each row needs a gradient of its own.
            return centres, torch.arange(len(x), device=x.device)
        return cast(tuple[Tensor, Tensor], centres.unique(dim=0, return_inverse=True))

    # Between the function and its level.

    def _level(self, f: Marginals) -> Tensor:
        """Returns the mean of y, through the warp or the link."""
        observation = self.seen_through
        if observation.is_additive:
            return f.mean
        likelihood = observation.likelihood
        if isinstance(likelihood, Classes):  # It takes a column for each class.
            columns = Marginals(f.mean.view(-1, 1), f.variance.view(-1, 1))
            mean = likelihood._probabilities(columns).view_as(f.mean)
        else:
            mean = observation.moments([f], PLAIN).mean
        scale = observation.warp.kind if observation.warp else likelihood._traits.link
        if scale == "logit":
            return mean.logit(_LEAST_CHANCE)
        if observation.warp:
            return observation.warp.forward(mean.clamp_min(1e-300))
        return mean.clamp_min(1e-300).log() if scale == "log" else mean

    def _constrain(self, projection: _Projection) -> Marginals:
        """Returns the widened marginals, with the mean at which they have the monotone level."""
        free, level, move = projection
        f = free._replace(mean=free.mean + move, variance=free.variance + move.square())
        if self.seen_through.is_additive:
            return f._replace(mean=level)

        def level_at(mean: Tensor) -> Tensor:
            return self._level(f._replace(mean=mean))

        with torch.no_grad():
            variance = f.variance + f.noise
            reach = _REACH * root(variance) + variance.clamp_max(_MOST_SHIFT)
            mean = crossing(level_at, level, f.mean - reach, f.mean + reach)
        if not level.requires_grad:
            return f._replace(mean=mean)
        # A step of Newton's method that has no length gives the root its gradient.
        step = 1e-5 * reach
        slope = ((level_at(mean + step) - level_at(mean - step)) / (2 * step)).detach()
        shortfall = level - level_at(mean)
        return f._replace(mean=mean + (shortfall - shortfall.detach()) / slope.clamp_min(1e-100))

    # More rows, and other changes.

    def update(self, rows: Rows, seed: int) -> Self:
        X = rows.all().X
        axes = tuple(axis.extend(X) for axis in self.axes)
        return self._with(base=self.base.update(rows, seed), axes=axes)

    def with_observation(self, observation: Observation) -> Self:
        return self._with(seen_through=observation)

    def with_column(self, place: int, widen: Callable[[Latent], Latent]) -> Self:
        axes = tuple(axis._with(column=axis.column + (axis.column >= place)) for axis in self.axes)
        return self._with(base=widen(self.base), axes=axes)
