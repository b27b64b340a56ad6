"""The fit of a Cox process, as Poisson counts in cells whose volumes are their exposures."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaussure._auto import single
from gaussure._auto.recipe import Recipe
from gaussure._distributions.base import Array
from gaussure._errors import GaussureError, brief
from gaussure._kernels.base import Binding, Kernel
from gaussure._kernels.dot import Linear
from gaussure._kernels.stationary import RBF, Matern
from gaussure._likelihoods import Gaussian
from gaussure._links import Poisson
from gaussure._methods.base import Method, Objective, push
from gaussure._methods.exact import Exact
from gaussure._methods.families import Mercer
from gaussure._methods.finite import FiniteMethod
from gaussure._methods.linear import Basis
from gaussure._methods.stand_ins import Problem, Settled, StandIns, Together, settle
from gaussure._model import Model
from gaussure._points import covariates
from gaussure._points.axes import Coordinates
from gaussure._points.cox import Cox, Design
from gaussure._points.mesh import Mesh
from gaussure._points.prior import EffectsMap, WithEffects
from gaussure._points.window import Window
from gaussure._rows import Batch, Rows, as_tensor
from gaussure._threads import quiet_blas
from gaussure._training import full_batch
from gaussure._training.parameters import Parameters
from gaussure._training.scales import scales_of
from gaussure._training.watch import Watch
from gaussure._values.hyper import Fixed, at_start, map_hypers

_PILOT = 400
_MOST_CELLS = 2048
_ROUNDS = 6


class Pattern(NamedTuple):
    axes: Coordinates
    points: Array
    window: Window
    covariates: tuple[covariates.Covariate, ...]


@quiet_blas()
def fit(
    recipe: Recipe, pattern: Pattern, cells: int | None, device: torch.device, watch: Watch
) -> Cox:
    """A pilot on few cells chooses the kernel of "auto", and the shape of the final cells."""
    points, window, seed = _unrounded(pattern, recipe.seed), pattern.window, recipe.seed
    method = _method(recipe)
    most = _MOST_CELLS * (4 if isinstance(method, FiniteMethod) else 1)
    cells = cells or int(np.clip(most * math.sqrt(len(points) / _MOST_CELLS), 256, most))
    kernels, lengths = _kernels(recipe.kernel, method), window.extent
    piloted = recipe.optimize and isinstance(kernels[0], Matern | RBF) and recipe.kernel is None
    mesh, cell = Mesh.of(window, points, min(cells, _PILOT) if piloted else cells, lengths)
    designs = [_design(pattern, mesh, kernel, method, device, seed) for kernel in kernels]
    design, problem = designs[0], _problem(designs[0], mesh, cell)
    trainer = _Trainer(design.method, watch, seed, window.extent if piloted else None)
    models = [_started(own, problem) for own in designs]
    model, stand_ins = models[0], None
    if recipe.optimize:
        model, stand_ins = trainer.searched(models, problem)
    if piloted and cells > len(mesh):
        lengths = _field(model).lengthscale.start.cpu().numpy()
        pilot = trainer.settled(model, problem, stand_ins, 1).posteriors[0]
        mesh, cell = Mesh.of(window, points, cells, lengths)
        problem = _problem(design, mesh, cell)
        guess = problem.stand_ins(*(part[:, None] for part in pilot.moments(problem.batch.X)))[1]
        model, stand_ins = trainer.tuned(model, problem, trainer.settled(model, problem, guess))[:2]
    watch.show("Conditioning", 0.0)
    found = trainer.settled(model, problem, stand_ins, 60, 0.01)
    if found.gain > 1:
        single.warn("The posterior had not settled after 60 steps.")
    posterior, method = found.posteriors[0], design.method
    if isinstance(method, FiniteMethod):
        method = method._reported(posterior.model.basis.field)
    design = design._with(kernel=design.kernel._with_head(_field(posterior.model)), method=method)
    cox = Cox(design, mesh, torch.tensor(lengths), posterior, float(problem.level), len(points))
    # The likeliest level makes the intensity add up to the count, which cells only nearly do.
    pieces = cox.pieces()
    total = pieces.volume @ cox.intensity(pieces.X)
    return cox._with(level=cox.level + math.log(len(points) / total))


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


def _method(recipe: Recipe) -> Method:
    method = recipe.method or Exact()
    if not method._takes_stand_ins or getattr(method, "learn", False):
        raise GaussureError(
            f"{brief(method)} does not work for a point process; use Exact, or a finite basis "
            "that does not learn, such as Inducing or Fourier."
        )
    if recipe.kernel is not None and recipe.kernel._trains:
        raise GaussureError("A point process trains no network; use a kernel such as Matern.")
    return method


def _kernels(given: Kernel | None, method: Method) -> list[Kernel]:
    if given is not None:
        return [given]
    if isinstance(method, Mercer | Basis):
        return [RBF() if isinstance(method, Mercer) else Linear()]
    # A basis of few functions cannot follow a rough field.
    return [Matern(1.5), Matern(0.5), Matern(2.5)] if isinstance(method, Exact) else [Matern()]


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
    kernel = kernel._bound(Binding(x, pattern.axes.heading, seed, False))
    method = method._settled(kernel._embed(x[:2]).shape[1], False)
    moments = as_tensor(np.stack([mean, std]), device)
    return Design(pattern.axes, kernel, method, pattern.covariates, moments)


def _problem(design: Design, mesh: Mesh, cell: Any) -> Problem:
    pieces = mesh.pieces(4 if design.covariates else 2)
    X, likelihood = design.of_cells(pieces), Poisson(Fixed(0))
    counts = X.new_tensor(np.bincount(cell, minlength=len(mesh)))
    batch = Batch(X, counts[:, None], None, X.new_tensor(pieces.total()).log())
    return Problem(likelihood, batch, likelihood._level(batch))


def _even(X: Tensor, effects: int) -> Rows:
    """The cells as the field sees them, all with the same noise."""
    return Rows(Batch(X[:, :-effects], X[:, 0], None, torch.ones_like(X[:, 0])))


def _started(design: Design, problem: Problem) -> Model:
    effects = 1 + len(design.covariates)
    rows = _even(problem.batch.X, effects)
    scales = scales_of(rows, 0.0, True, None)._replace(variance=1.0, noise=1.0)
    model = Model(design.kernel._head._started(scales), Gaussian(Fixed(0))._started(scales))
    design.method._check(at_start(model), rows)
    return model._with(kernel=WithEffects(model.kernel, effects))


def _field(model: Model) -> Any:
    assert isinstance(model.kernel, WithEffects)
    return model.kernel.field


def _belief(model: Model, extent: Array | None) -> Tensor:
    """A weak log prior on the kernel of "auto". Few points say little of each axis."""
    if extent is None:
        return torch.zeros(())
    field = _field(model)
    logs = (field.lengthscale / field.lengthscale.new_tensor(extent / 5)).log()
    size, shape = logs.mean() / 1.5, (logs - logs.mean()) / 0.5
    return -(size**2 + (field.variance.log() / 3) ** 2) / 2 - (shape @ shape).log1p()


class _Believed(Together):
    extent: Array | None

    def _objective(self, model: Model, rows: Rows, seed: int) -> Objective:
        evidence = super()._objective(model, rows, seed)

        def objective() -> Tensor:
            belief = _belief(model, self.extent)
            push((belief, torch.ones_like(belief)))
            return evidence() + belief.detach()

        return objective


class _Trainer(NamedTuple):
    method: Method
    watch: Watch
    seed: int
    extent: Array | None  # of the window, if the kernel has a prior

    def _basis(self, model: Model, X: Tensor) -> EffectsMap | None:
        if not isinstance(self.method, FiniteMethod):
            return None
        assert isinstance(model.kernel, WithEffects)
        rows, field = _even(X, model.kernel.effects), model._with(kernel=model.kernel.field)
        basis = self.method._basis(field, rows, self.method._size(rows), self.seed)
        return EffectsMap(basis, model.kernel.effects)

    @torch.no_grad()
    def settled(
        self,
        model: Model,
        problem: Problem,
        start: StandIns | None,
        rounds: int = 8,
        nats: float = 0.5,
    ) -> Settled:
        model, X = at_start(model), problem.batch.X
        model = model._with(basis=self._basis(model, X))
        return settle(
            lambda rows: self.method._condition(model, rows, self.seed),
            problem,
            start or problem.first(),
            rounds,
            nats / len(X),
        )

    def _merit(self, model: Model, found: Settled) -> float:
        return found.evidence + float(_belief(at_start(model), self.extent))

    def searched(self, models: list[Model], problem: Problem) -> tuple[Model, StandIns]:
        """The best of the models, each tuned from the best of several length scales."""

        def shortened(model: Model, factor: float) -> Model:
            return map_hypers(
                model,
                lambda t, role: t.at(t.start * factor) if t.guessed and role == "length" else t,
            )

        factors = full_batch.lengths_to_try(_even(problem.batch.X, models[0].kernel.effects))  # type: ignore[attr-defined]
        starts = {f: self.settled(shortened(models[0], f), problem, None) for f in factors}
        best = max(factors, key=lambda f: self._merit(shortened(models[0], f), starts[f]))
        tried = []
        for model in (shortened(model, best) for model in models):
            tried.append(
                self.tuned(model, problem, self.settled(model, problem, starts[best].stand_ins))
            )
        return max(tried, key=lambda result: result[2])[:2]

    def tuned(
        self, model: Model, problem: Problem, found: Settled
    ) -> tuple[Model, StandIns, float]:
        """Steps the hyperparameters and the stand-ins in turn."""
        X, merit = problem.batch.X, self._merit(model, found)
        for _ in range(_ROUNDS if len(Parameters(model, X.device)) else 0):
            if self.watch.left_to_train <= 0:
                break
            basis = found.posteriors[0].model.basis
            method = _Believed(self.method, found.stand_ins, basis, self.extent)
            rows = Rows(Batch(X, X[:, 0]))
            model = full_batch.ascend(model, method, rows, 4, self.watch, self.seed, "Training")[0]
            found, before = self.settled(model, problem, found.stand_ins), merit
            if (merit := self._merit(model, found)) < before + max(0.1, 1e-3 * len(X)):
                break
        return model, found.stand_ins, merit
