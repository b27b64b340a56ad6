"""A fitted Cox process: its intensity, the integrals of that, and patterns drawn from it."""

import math
from typing import Self

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gaussure._core.data import Array, as_tensor
from gaussure._core.errors import GaussureError
from gaussure._core.values import Value, fields_of, items_of
from gaussure._estimators.points.axes import Coordinates
from gaussure._estimators.points.covariates import Covariate, evaluate_covariates
from gaussure._estimators.points.mesh import Mesh, Pieces
from gaussure._estimators.points.window import Window
from gaussure._models.model import Model
from gaussure._models.questions import function_joint, function_marginals
from gaussure._tables.encode.schema import Schema

_LEVEL = 2.0  # the prior std of the mean log intensity, about that of a uniform pattern
_REGION_CELLS = 1024  # over which the posterior is taken jointly
_FEWEST_GUIDES = 16  # within a region; with no more, those outside it guide its cells too
_MOST_SCORED = 16_384  # places at which a score needs the intensity
_MOST_POINTS = 1e8  # in a simulated pattern


class Domain(Value, tag="Domain"):
    """Where a pattern was observed, and what is known there."""

    covariates: tuple[Covariate, ...]
    moments: Tensor  # (2, covariates): their means and standard deviations over the window
    mesh: Mesh
    lengths: Tensor  # (d,), the shape of its cells
    points: int  # which is also the integral of the mean intensity over the window

    @property
    def window(self) -> Window:
        return self.mesh.window

    @property
    def mean_intensity(self) -> float:
        return self.points / float(self.mesh.pieces(self.mesh.cuts).volume.sum())


class Design(Domain):
    """A domain with its coordinates, which turns places into a model's rows.

    A row is a place, then a constant for the level, then the standardised covariates.
    """

    axes: Coordinates

    @property
    def domain(self) -> Domain:
        """All but the coordinates, as a model file holds it."""
        return Domain(**{field.name: getattr(self, field.name) for field in fields_of(Domain)})

    @property
    def schema(self) -> Schema:
        """The coordinates, as a model file holds them."""
        return Schema(
            count=len(self.axes.columns),
            names=self.axes.names if self.axes.named else None,
            targets=(),
            encoders=self.axes.columns,
            notations=self.axes.notations,
        )

    def rows_at(self, X: Array) -> Array:
        """Returns the rows of places (n, d)."""
        return self._rows(X, evaluate_covariates(self.covariates, X, self.axes))

    def rows_of_cells(self, pieces: Pieces) -> Tensor:
        """Returns a row for each cell, from the mean place and covariates of its pieces."""
        values = evaluate_covariates(self.covariates, pieces.X, self.axes)
        X, values = np.hsplit(pieces.average(np.c_[pieces.X, values]), [pieces.X.shape[1]])
        return as_tensor(self._rows(X, values), self.moments.device)

    def _rows(self, X: Array, values: Array) -> Array:
        mean, std = self.moments.cpu().numpy()
        return np.c_[X, np.full(len(X), _LEVEL), (values - mean) / std]

    def with_model(self, model: Model) -> "Cox":
        """Returns the process whose log intensity is this model's function."""
        return Cox(**dict(items_of(self)), model=model)


class Cox(Design):
    """A process of intensity λ = exp f, where f is the model's function."""

    model: Model

    @classmethod
    def of(cls, domain: Domain, schema: Schema, model: Model) -> Self:
        """Returns the process of a fitted state's parts."""
        axes = Coordinates(schema.columns, schema.names is not None, schema.notations)
        return cls(**dict(items_of(domain)), axes=axes, model=model)

    # At places (n, d).

    def log_moments(self, X: Array) -> tuple[Array, Array]:
        """Returns the mean m and the variance v of the log intensity."""
        if not len(X):
            return np.empty(0), np.empty(0)
        f = function_marginals(self.model, self.rows_at(X))
        return f.mean.numpy(), f.variance.numpy()

    def intensity(self, X: Array) -> Array:
        """Returns its posterior mean, exp(m + v / 2)."""
        log_mean, variance = self.log_moments(X)
        return np.exp(log_mean + variance / 2)

    def summaries(self, X: Array, level: float) -> dict[str, Array]:
        """Returns the intensity's mean and std, and the ends of its credible interval."""
        log_mean, variance = self.log_moments(X)
        mean = np.exp(log_mean + variance / 2)
        half_width = special.ndtri((1 + level) / 2) * variance**0.5
        return {
            "mean": mean,
            "std": mean * np.expm1(variance) ** 0.5,
            "lower": np.exp(log_mean - half_width),
            "upper": np.exp(log_mean + half_width),
        }

    @property
    @torch.no_grad()
    def effects(self) -> tuple[Array, Array]:
        """The means and stds of the slopes, from rows that differ in one covariate."""
        centre, spread = self.moments.cpu().numpy()
        steps = np.eye(len(centre) + 1)[:, 1:]  # The first row has every covariate at its mean.
        middle = self.window.from_unit(np.full((len(steps), len(self.lengths)), 0.5))
        rows = as_tensor(self._rows(middle, centre + spread * steps), self.moments.device)
        mean, covariance = (part.cpu().numpy() for part in function_joint(self.model, rows))
        variance = covariance.diagonal()[1:] + covariance[0, 0] - 2 * covariance[0, 1:]
        return (mean[1:] - mean[0]) / spread, np.sqrt(variance.clip(0)) / spread

    def cell_totals(self) -> Array:
        """Returns the integral of the mean intensity over each cell of its mesh."""
        pieces = self._pieces(None)
        return pieces.total(self.intensity(pieces.X))

    # Over a region, or for None the window.

    def count(self, region: Window | None) -> tuple[float, float]:
        """Returns the mean and the std of the intensity's integral.

        Its variance is Σ μᵢ μⱼ (exp Cᵢⱼ − 1), for the cells' means μ and the covariance C of f.
        """
        pieces = self._pieces(region)
        means = pieces.total(self.intensity(pieces.X))
        variance = means @ self._covariance_of_cells(pieces).expm1().numpy() @ means
        return float(means.sum()), math.sqrt(max(variance, 0))

    def simulate(self, region: Window | None, random: np.random.Generator) -> Array:
        """Returns a pattern from the mean intensity, times a random factor for each cell."""
        window = region or self.window
        pieces = self._pieces(region)
        factors = self._draw_factors(pieces, random)
        sides = pieces.high - pieces.low
        volumes = window.measure(pieces.low, pieces.high)
        means = self.intensity(pieces.X) * factors[pieces.cell] * volumes
        if not means.sum() <= _MOST_POINTS:
            raise GaussureError(
                f"That is about {means.sum():.2g} points; ask for a smaller region."
            )
        # Points fall all over each piece's box, and those outside the window are dropped.
        piece = np.arange(len(means)).repeat(random.poisson(means))
        unit = pieces.low[piece] + sides[piece] * random.random((len(piece), sides.shape[1]))
        return window.from_unit(random.permutation(unit[window.holds(unit)]))

    def _draw_factors(self, pieces: Pieces, random: np.random.Generator) -> Array:
        """Returns one draw of λ / E λ in each cell."""
        covariance = self._covariance_of_cells(pieces)
        jitter = 1e-9 * (1 + covariance.diagonal().max()) * torch.eye(len(covariance))
        factor = torch.linalg.cholesky(covariance + jitter).numpy()
        errors = factor @ random.standard_normal(len(covariance))
        return np.exp(errors - covariance.diagonal().numpy() / 2)

    def _pieces(self, region: Window | None) -> Pieces:
        if region is None:
            return self.mesh.pieces(self.mesh.cuts)
        # The fit's cells crowd where the intensity changes fastest, so they guide these.
        guides = self.window.from_unit(self.mesh.boxes.mean(0).cpu().numpy())
        is_inside = region.holds(region.to_unit(guides))
        if is_inside.sum() > _FEWEST_GUIDES:
            guides = guides[is_inside]
        mesh, _ = Mesh.of(region, guides, _REGION_CELLS, self.lengths.cpu().numpy())
        return mesh.pieces(mesh.cuts)

    @torch.no_grad()
    def _covariance_of_cells(self, pieces: Pieces) -> Tensor:
        _, covariance = function_joint(self.model, self.rows_of_cells(pieces))
        covariance = covariance.cpu()
        return (covariance + covariance.mT) / 2

    # Of another pattern in the window.

    def log_likelihood(self, points: Array) -> float:
        """Returns Σ log λ(point) − ∫ λ, for the mean intensity λ."""
        self.window.check(points, self.axes)
        counts = np.ones(len(points))
        if len(points) > _MOST_SCORED:
            points, counts = self._pool(points)
        log_mean, variance = self.log_moments(points)
        return float(counts @ (log_mean + variance / 2)) - self.points

    def _pool(self, points: Array) -> tuple[Array, Array]:
        """Returns the mean place and the number of the points in each cell of a fine mesh."""
        window = self.window
        _, cell = Mesh.of(window, points, _MOST_SCORED, self.lengths.cpu().numpy())
        _, cell, counts = np.unique(cell, return_inverse=True, return_counts=True)
        sums = np.column_stack([np.bincount(cell, along) for along in window.to_unit(points).T])
        return window.from_unit(window.nearest(sums / counts[:, None])), counts.astype(float)

    def compare_with_uniform(self, points: Array) -> dict[str, float]:
        """Returns a pattern's score, beside that of an even intensity with the same total."""
        score = self.log_likelihood(points)
        uniform = len(points) * math.log(self.mean_intensity) - self.points
        count, count_std = self.count(None)
        return {
            "log_likelihood": score,
            "uniform_log_likelihood": uniform,
            "gain_per_point": (score - uniform) / max(len(points), 1),
            "points": len(points),
            "expected_points": count,
            "expected_points_std": count_std,
        }
