"""The fit of a Cox process, as Poisson counts in cells whose volumes are their exposures."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from gaussure._auto import single
from gaussure._auto.recipe import Specification
from gaussure._core.data import Array, Data, Rows, as_tensor
from gaussure._core.devices import quiet_blas
from gaussure._core.errors import GaussureError, brief
from gaussure._core.parameters import Fixed, at_start
from gaussure._core.run import Run
from gaussure._estimators.points import choices, covariates
from gaussure._estimators.points.axes import Coordinates
from gaussure._estimators.points.cox import Cox, Design
from gaussure._estimators.points.mesh import Mesh
from gaussure._estimators.points.prior import WithEffects
from gaussure._estimators.points.tuning import Belief, FieldTuner, field_of
from gaussure._estimators.points.window import Window
from gaussure._fitted.stand_ins import Problem
from gaussure._training.alternating import even_rows
from gaussure._training.scales import scales_of
from gaussure.kernels import Kernel
from gaussure.kernels._base import Binding
from gaussure.likelihoods import Gaussian, Poisson
from gaussure.methods._base import Method, Prior

_PILOT = 400
_CORRECTIONS = 4


class Pattern(NamedTuple):
    axes: Coordinates
    points: Array
    window: Window
    covariates: tuple[covariates.Covariate, ...]


@quiet_blas()
def fit(
    recipe: Specification, pattern: Pattern, cells: int | None, device: torch.device, run: Run
) -> Cox:
    """A pilot on few cells chooses the kernel of "auto", and the final cells' shape and number."""
    points, window, seed = _unrounded(pattern, recipe.seed), pattern.window, recipe.seed
    method, lengths = choices.method(recipe), window.extent
    kernels = choices.kernels(recipe.kernel, method)
    piloted = choices.needs_pilot(recipe)
    size = cells or choices.size(method, len(points), 0)
    mesh, cell = Mesh.of(window, points, min(size, _PILOT) if piloted else size, lengths)
    designs = [_design(pattern, mesh, kernel, method, device, seed) for kernel in kernels]
    design, problem = designs[0], _problem(designs[0], mesh, cell)
    finest = window.volume / max(size, choices.MOST_CELLS) / 2 ** len(lengths)
    belief = Belief(window.extent, finest, len(points))
    tuner = FieldTuner(design.method, run, seed, belief if piloted else None)
    models = [_started(own, problem) for own in designs]
    model, stand_ins = models[0], None
    if recipe.optimize:
        model, stand_ins = tuner.searched(models, problem)[:2]
    if piloted:
        lengths = field_of(model).lengthscale.start.cpu().numpy()
        size = cells or choices.size(method, len(points), window.volume / (lengths / 2).prod())
    if size > len(mesh):
        pilot = tuner.settled(model, problem, stand_ins, 1, 0).posteriors[0]
        mesh, cell = Mesh.of(window, points, size, lengths)
        problem = _problem(design, mesh, cell)
        guess = problem.stand_ins(*(part[:, None] for part in pilot.moments(problem.batch.X)))[1]
        model, stand_ins = tuner.improved(model, problem, guess)[:2]
    run.show("Conditioning", 0.0)
    pieces, count = mesh.pieces(mesh.cuts), len(points)
    batch = problem.batch
    for _ in range(_CORRECTIONS):
        found = tuner.settled(model, problem, stand_ins, 25, 0.02 / len(mesh))
        posterior, stand_ins = found.posteriors[0], found.stand_ins
        cox = Cox(design, mesh, torch.tensor(lengths), posterior, float(problem.level), count)
        totals = pieces.total(cox.intensity(pieces.X))
        if abs(totals.sum() - count) < math.sqrt(count) / 2:
            break
        # The centres do not stand for their cells, so each exposure takes up the difference.
        mean, variance = posterior.moments(batch.X)
        exposure = batch.X.new_tensor(totals).log() - problem.level - mean - variance / 2
        problem = problem._replace(batch=batch._replace(known=exposure))
    if found.gain > 1 or not 0.8 < totals.sum() / count < 1.25:
        single.warn("The intensity changes faster than the cells can follow; raise cells.")
    method = choices.reported(design.method, posterior.model)
    design = design._with(kernel=design.kernel._with_head(field_of(posterior.model)), method=method)
    # The likeliest level makes the intensity add up to the count.
    return cox._with(design=design, level=cox.level + math.log(count / totals.sum()))


def _unrounded(pattern: Pattern, seed: int) -> Array:
    """Points that were rounded, as to whole days, spread over their step: ties are no peaks."""
    points, window = pattern.points.copy(), pattern.window
    random = np.random.default_rng(seed)
    for axis, along in enumerate(points.T):
        ticks = np.unique(along)
        if not 4 < len(ticks) < 0.9 * len(along):
            continue
        # A date is rounded down, and a number to the nearest.
        noise = random.random(len(along)) - 0.5 * (axis not in pattern.axes.dates)
        shift = noise * np.diff(ticks).min()
        left = np.ones(len(along), bool)
        for sign in (1, -1):
            moved = points.copy()
            moved[:, axis] += sign * shift
            fits = left & window.holds(window.unit(moved))
            points[fits], left = moved[fits], left & ~fits
    return points


def _design(
    pattern: Pattern, mesh: Mesh, kernel: Kernel, method: Method, device: torch.device, seed: int
) -> Design:
    pieces = mesh.pieces(2)
    values = covariates.values(pattern.covariates, pieces.X, pattern.axes)
    share = pieces.volume / pieces.volume.sum()
    mean = share @ values
    std = np.sqrt(share @ (values - mean) ** 2)
    for flat in np.flatnonzero(std <= 1e-12 * np.abs(mean)):
        raise GaussureError(
            f"Covariate {brief(pattern.covariates[flat].name)} is the same all over the window, "
            "so its effect cannot show; leave it out."
        )
    x = as_tensor(pieces.X, device)
    kernel = kernel._bound(Binding(x, pattern.axes.metadata, seed, False))
    method = method._resolved(kernel._embed(x[:2]).shape[1], False)
    moments = as_tensor(np.stack([mean, std]), device)
    return Design(pattern.axes, kernel, method, pattern.covariates, moments)


def _problem(design: Design, mesh: Mesh, cell: Any) -> Problem:
    pieces = mesh.pieces(4 if design.covariates else 2)
    X, likelihood = design.of_cells(pieces), Poisson(Fixed(0))
    counts = X.new_tensor(np.bincount(cell, minlength=len(mesh)))
    batch = Data(X, counts[:, None], None, X.new_tensor(pieces.total()).log())
    return Problem(likelihood, batch, likelihood._level(batch))


def _started(design: Design, problem: Problem) -> Prior:
    effects = 1 + len(design.covariates)
    rows = even_rows(problem.batch.X[:, :-effects])
    excess = (problem.batch.y / problem.prior.exp())[:, 0] - 1  # in which to look for periods
    scales = scales_of(Rows(Data(rows.all().X, excess)), 0.0, True, None)
    scales = scales._replace(variance=1.0, noise=1.0)
    model = Prior(design.kernel._head._started(scales), Gaussian(Fixed(0))._started(scales))
    design.method._check(at_start(model), rows)
    return model._with(kernel=WithEffects(model.kernel, effects))
