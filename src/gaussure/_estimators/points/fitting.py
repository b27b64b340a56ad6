"""The fit of a Cox process, as Poisson counts in cells whose volumes are their exposures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor

from gaussure._auto.candidates import train_on
from gaussure._auto.judges import EVIDENCE
from gaussure._auto.select import Candidate, select
from gaussure._core.data import Array, Data, Positions, Rows, as_tensor
from gaussure._core.errors import GaussureError, brief, warn
from gaussure._core.parameters import Bounded, Fixed, at_start
from gaussure._core.run import Run
from gaussure._core.values import Transient
from gaussure._estimators.points.axes import Coordinates
from gaussure._estimators.points.covariates import Covariate, evaluate_covariates, read_covariates
from gaussure._estimators.points.cox import Cox, Design
from gaussure._estimators.points.mesh import Mesh
from gaussure._estimators.points.ties import spread_ties
from gaussure._estimators.points.window import DEGREE, Window
from gaussure._inference import averaging
from gaussure._inference.fit import finish, train
from gaussure._inference.settings import Request
from gaussure._inference.specification import ModelParts, Specification
from gaussure._inference.state import Fit
from gaussure._models.gp import GP
from gaussure._models.model import Model
from gaussure._tables.encode.arrays import UserData
from gaussure.kernels import RBF, Kernel, Linear, Matern, Sphere
from gaussure.kernels._combination import Product
from gaussure.kernels._effects import WithEffects
from gaussure.likelihoods import Poisson
from gaussure.methods import Basis, Exact, Mercer
from gaussure.methods._base import Method, Prior
from gaussure.methods._certificate import Certificate
from gaussure.methods._finite import FiniteMethod

_FEWEST_CELLS = 256
_PILOT_CELLS = 400
_MOST_CELLS = 2048  # for an exact GP; a finite basis may have four times as many
_CORRECTIONS = 4  # of the cells' exposures
_SPREAD = Bounded(1e-6, 25)  # More variance would put the mean intensity where no point is.
_INEXACT = (
    "the bound is derived for normal noise, and the posterior of a point process, from counts in "
    "cells, is approximate"
)


class Pattern(NamedTuple):
    """What a fit is given."""

    axes: Coordinates
    points: Array
    window: Window
    covariates: tuple[Covariate, ...]

    @classmethod
    def read(cls, points: UserData, window: UserData, covariates: UserData) -> Self:
        """Returns the arguments of `GPPointProcess.fit`, checked and as numbers."""
        axes = Coordinates.of(points)
        axes = axes.find_earth(axes.read(points))
        observed = (
            Window.around(axes.read(points), axes) if window is None else Window.read(window, axes)
        )
        if axes.degrees:
            east, _ = axes.degrees
            axes = axes.with_middle(east, observed.middle[east])
        X = axes.read(points)
        observed.check(X, axes)
        return cls(axes, X, observed, read_covariates(covariates, axes))


def fit_cox_process(
    request: Request, pattern: Pattern, cells: int | None, device: torch.device, run: Run
) -> Cox:
    """Returns the fitted process.

    A pilot on few cells chooses the kernel of "auto", and the final cells' shape and number.
    """
    window = pattern.window
    points = spread_ties(pattern.points, window, pattern.axes.dates, request.seed)
    method = _choose_method(request)
    has_pilot = (
        request.options.optimize and request.kernel is None and not isinstance(method, Basis)
    )
    size = cells or _count_cells(method, len(points), needed=0)

    first_size = min(size, _PILOT_CELLS) if has_pilot else size
    mesh, cell = Mesh.of(window, points, first_size, window.extent)
    design = _first_design(pattern, mesh, device)
    hyperprior = _Hyperprior.of(design, size) if has_pilot else None
    fit = _train_best_kernel(request, method, hyperprior, design, _count_points(design, cell), run)

    lengths = window.extent
    if has_pilot:
        lengths = _read_field(at_start(fit.prior), window).lengths.cpu().numpy()
        size = cells or _count_cells(method, len(points), window.volume / (lengths / 2).prod())
    if size > len(mesh):
        mesh, cell = Mesh.of(window, points, size, lengths)
        design = design._with(mesh=mesh, lengths=torch.tensor(lengths))
        (fit,) = train(fit.spec, [_count_points(design, cell)], run, start=[fit])

    fit = _condition_on_cells(fit, design, run)
    return _match_count(design.with_model(averaging.average([fit], run)))


def _choose_method(request: Request) -> Method:
    """Returns the method, and refuses one or a kernel that a point process cannot use."""
    method = request.method or Exact()
    if not isinstance(method, Exact | FiniteMethod) or getattr(method, "_learns", False):
        raise GaussureError(
            f"{brief(method)} does not work for a point process; use Exact, or a finite basis "
            "that does not learn, such as Inducing or Fourier."
        )
    if request.kernel is not None and request.kernel._trains:
        raise GaussureError("A point process trains no network; use a kernel such as Matern.")
    return method


# The cells.


def _count_cells(method: Method, points: int, needed: float) -> int:
    """Returns how many to use. More points show more detail, and a quick field has `needed`."""
    most = 4 * _MOST_CELLS if isinstance(method, FiniteMethod) else _MOST_CELLS
    for_points = most * math.sqrt(points / _MOST_CELLS)
    return int(np.clip(max(for_points, needed), _FEWEST_CELLS, most))


def _first_design(pattern: Pattern, mesh: Mesh, device: torch.device) -> Design:
    return Design(
        covariates=pattern.covariates,
        moments=as_tensor(_covariate_moments(pattern, mesh), device),
        mesh=mesh,
        lengths=torch.tensor(pattern.window.extent),
        points=len(pattern.points),
        axes=pattern.axes,
    )


def _covariate_moments(pattern: Pattern, mesh: Mesh) -> Array:
    """Returns the covariates' means and standard deviations over the window."""
    pieces = mesh.pieces(2)
    values = evaluate_covariates(pattern.covariates, pieces.X, pattern.axes)
    share = pieces.volume / pieces.volume.sum()
    mean = share @ values
    std = np.sqrt(share @ (values - mean) ** 2)
    is_constant = std <= 1e-12 * np.abs(mean)
    if is_constant.any():
        name = pattern.covariates[is_constant.argmax()].name
        raise GaussureError(
            f"Covariate {brief(name)} is the same all over the window, "
            "so its effect cannot show; leave it out."
        )
    return np.stack([mean, std])


def _count_points(design: Design, cell: Positions) -> Rows:
    """Returns a row for each cell, with its count and its volume. `cell` is each point's."""
    pieces = design.mesh.pieces(4 if design.covariates else 2)
    X = design.rows_of_cells(pieces)
    counts = X.new_tensor(np.bincount(cell, minlength=len(design.mesh)))
    return Rows(Data(X, counts, exposure=X.new_tensor(pieces.total())))


# The kernel.


@dataclass(frozen=True)
class _Hyperprior:
    """A weak one for the kernel of "auto", since few points say little of it."""

    window: Window
    finest: float  # the product of the length scales, below which no mesh could follow the field
    points: int

    @classmethod
    def of(cls, design: Design, cells: int) -> Self:
        window = design.window
        finest = window.volume / max(cells, _MOST_CELLS) / 2 ** len(window.extent)
        return cls(window, finest, design.points)

    def __call__(self, prior: Prior) -> Tensor:
        """Returns its log density, which favours length scales near a fifth of the window."""
        field = _read_field(prior, self.window)
        logs = (field.lengths / field.lengths.new_tensor(self.window.extent / 5)).log()
        size = logs.mean() / 1.5
        shape = (logs - logs.mean()) / 0.5
        # Points at one place gain a nat each for every step down, which this has to outweigh.
        shortfall = (math.log(self.finest) - field.lengths.log().sum()).clamp_min(0)
        shortfall = shortfall * math.sqrt(100 + 4 * self.points)
        squares = size**2 + shortfall**2 + (field.variance.log() / 3) ** 2
        return -squares / 2 - (shape @ shape).log1p()


class _Field(NamedTuple):
    variance: Tensor
    lengths: Tensor  # along each axis, in its own units


def _read_field(prior: Prior, window: Window) -> _Field:
    """Returns the hyperparameters of the kernel that "auto" gave the field."""
    assert isinstance(prior.kernel, WithEffects)
    field = prior.kernel.field
    first, *others = cast(Sequence[Matern], field.parts if isinstance(field, Product) else [field])
    if window.is_flat:
        return _Field(first.variance, first.lengthscale)
    assert window.degrees is not None
    lengths = [
        first.lengthscale / DEGREE if axis in window.degrees else others[0].lengthscale
        for axis in range(len(window.extent))
    ]
    return _Field(first.variance, torch.cat([length.view(1) for length in lengths]))


def _train_best_kernel(
    request: Request,
    method: Method,
    hyperprior: _Hyperprior | None,
    design: Design,
    rows: Rows,
    run: Run,
) -> Fit:
    """Returns the trained fit of the kernel with the highest evidence."""
    fields = _list_fields(request.kernel, method, design.window)
    if not request.options.optimize:
        fields = fields[:1]
    options = request.options._replace(hyperprior=hyperprior)
    table = request.table._replace(metadata=design.axes.metadata)
    candidates = []
    for field in fields:
        kernel = WithEffects(field, effects=1 + len(design.covariates))
        model = ModelParts(kernel, method, Poisson(Fixed(0)))
        candidates.append(Candidate(train_on(rows, Specification(model, options, table))))
    return select(candidates, EVIDENCE, run)[0].fits[0]


def _list_fields(given: Kernel | None, method: Method, window: Window) -> list[Kernel]:
    """Returns the kernels to try for the field, the usual one first."""
    if given is not None:
        return [given]
    if isinstance(method, Mercer):
        return [_over(window, RBF(variance=_SPREAD))]
    if isinstance(method, Basis):
        return [Linear()]
    # A basis of few functions cannot follow a rough field.
    orders = (1.5, 0.5, 2.5) if isinstance(method, Exact) else (2.5,)
    return [_over(window, Matern(nu, variance=_SPREAD)) for nu in orders]


def _over(window: Window, kernel: Matern | RBF) -> Kernel:
    """Returns the kernel, on the sphere if the window is too much of the Earth to be flat."""
    if window.is_flat:
        return kernel
    assert window.degrees is not None
    field: Kernel = Sphere(kernel, columns=list(window.degrees))
    for axis in {*range(len(window.extent))} - {*window.degrees}:
        field *= replace(kernel, variance=Fixed(1), columns=axis)
    return field


# The posterior.


def _condition_on_cells(fit: Fit, design: Design, run: Run) -> Fit:
    """Returns the finished fit, with exposures under which the intensity adds up to the count."""
    rows = fit.rows
    tolerance = math.sqrt(design.points) / 2
    for _ in range(_CORRECTIONS):
        fit = finish(fit._with(rows=rows), run)
        totals = design.with_model(Model.of(fit.gp)).cell_totals()
        error = abs(totals.sum() - design.points)
        if error < tolerance:
            break
        # The centres do not stand for their cells, so each exposure takes up the difference.
        f = fit.gp.marginals(rows.stored.X)
        exposure = f.mean.new_tensor(totals) * (-f.mean - f.variance / 2).exp()
        rows = Rows(rows.stored._replace(exposure=exposure))
    if error > max(design.points / 5, tolerance):
        warn("The intensity changes faster than the cells can follow; raise cells.")
    return fit


def _match_count(cox: Cox) -> Cox:
    """Returns the process at its likeliest level, where the intensity adds up to the count."""
    shift = math.log(cox.points / cox.cell_totals().sum())
    certificate = Certificate("none", _INEXACT, cox.points, cox.model.lead.posterior.width)

    def shift_level(gp: GP) -> GP:
        return gp._with(
            mean_function=gp.mean_function._with(level=gp.mean_function.level + shift),
            certificate=certificate,
            pending=Transient(),
        )

    return cox._with(model=cox.model.map_gps(shift_level))
