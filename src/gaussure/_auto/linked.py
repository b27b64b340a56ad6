"""The whole fit under classes or counts: the choices, the training and the final posterior."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gaussure._auto import choices, seasons, single
from gaussure._auto.recipe import Recipe
from gaussure._errors import GaussureError
from gaussure._fitted.fence import Fence
from gaussure._fitted.latents import Latents
from gaussure._kernels.base import Binding, Kernel
from gaussure._kernels.deep import Deep
from gaussure._kernels.scaled import Scaled
from gaussure._kernels.stationary import RBF, Matern
from gaussure._likelihoods import Gaussian
from gaussure._links import Linked
from gaussure._methods.base import Method
from gaussure._methods.exact import Exact
from gaussure._methods.families import Fourier, Inducing
from gaussure._methods.finite import FiniteMethod
from gaussure._methods.neighbors.method import SPATIAL
from gaussure._methods.stand_ins import Problem, Settled, StandIns, Together, settle
from gaussure._model import Model
from gaussure._rows import Batch, Rows, generator
from gaussure._threads import quiet_blas
from gaussure._training import full_batch, held_out, honest, minibatch, readout
from gaussure._training.parameters import Parameters
from gaussure._training.scales import scales_of
from gaussure._training.watch import Watch
from gaussure._values.hyper import Fixed, as_numbers, at_start

_EXACT_WORK = 1.2e11  # outputs × rows³ up to which the GP is a full one
_TUNING_WORK = 1e9  # the same, or outputs × rows × rank², for one step of the hyperparameters
_ROUNDS, _STEPS = 8, 5  # of the stand-ins, and of L-BFGS in each
_MAX_ARD = 48
_MAX_BINNED = 256
_RANK = 128


class _Start(NamedTuple):
    kernel: Kernel  # for its embedding
    method: Method
    model: Model  # of `Tunable`s
    problem: Problem  # with the rows as they came


@quiet_blas()
def fit(recipe: Recipe, batch: Batch, watch: Watch) -> Latents:
    """The recipe's likelihood is a `Linked` one, and `batch` is as those take it."""
    likelihood = recipe.likelihood
    assert isinstance(likelihood, Linked)
    _check(recipe, likelihood)
    level = likelihood._level(batch) * (recipe.mean == "constant")
    problem, (rows, outputs) = Problem(likelihood, batch, level), batch.y.shape
    small = rows <= choices.SMALL and outputs * rows**3 <= _EXACT_WORK
    columns = batch.X.shape[1]
    kernel, method, rivals = recipe.kernel, recipe.method, []
    adapts = recipe.optimize and (method is None or isinstance(method, Fourier))
    if kernel is None and adapts and not small and columns > SPATIAL:
        kernel = Deep(RBF(), dim=min(3 + outputs, 12), hidden=(256, 256, 128))
        if columns <= _MAX_BINNED and not recipe.heading.image:
            rivals.append(kernel._with(scaling="bins", hidden=(64, 64)))
    if kernel is None and method is not None and not isinstance(method, Exact | Inducing):
        kernel = choices.choose_kernel(method, rows, columns, recipe.optimize)
    if kernel is None and columns == 1 and recipe.heading.dates:
        kernel = seasons.calendar(problem.first().rows(batch.X, 0))
    if method is None:
        waves = kernel and kernel._trains and kernel._head._has_spectrum and recipe.optimize
        method = Exact() if small else Fourier(_RANK) if waves else Inducing(256)

    if kernel is None and recipe.optimize and columns > 1:
        start, stand_ins = _searched(recipe, method, problem, watch)
    else:
        start = _started(recipe, kernel or Matern(), method, problem)
        if kernel and recipe.optimize and minibatch.trainable(start.kernel):
            return _deep(recipe, [kernel, *rivals], method, problem, watch)
        start, stand_ins, _ = _tuned(recipe, start, None, watch)
    watch.show("Conditioning", 0.0)
    latents, found = _conditioned(recipe, start, _embedded(start), stand_ins, 5e-4)
    if recipe.kernel is None and recipe.optimize:
        latents = latents._with(sharpness=honest.sharpness(problem, *found.left_out()))
    return latents


def _check(recipe: Recipe, likelihood: Linked) -> None:
    name = type(likelihood).__name__
    if recipe.method is not None and not recipe.method._takes_stand_ins:
        raise GaussureError(
            f"{type(recipe.method).__name__} does not work with {name}; use Exact, or a finite "
            "basis such as Inducing or Fourier."
        )
    if recipe.tolerance is not None:
        raise GaussureError(
            f"The certificate is derived for normal noise, so {name} cannot meet a tolerance; "
            "leave one of them out."
        )
    if recipe.mean == "linear" or recipe.transform == "log":
        raise GaussureError(
            f"{name} has its own link, and takes neither a log target nor a linear mean; for a "
            "slope, add Linear() to the kernel."
        )


def _started(recipe: Recipe, kernel: Kernel, method: Method, problem: Problem) -> _Start:
    seed, likelihood = recipe.seed, problem.likelihood
    sample = problem.first().rows(problem.batch.X, 0).sample(50_000, seed)
    binding = Binding(sample.all().X, recipe.heading, seed, recipe.optimize, method._latent_columns)
    kernel = kernel._bound(binding)
    learns = recipe.optimize and bool(minibatch.trainable(kernel))
    method = method._settled(held_out.embedded(kernel, sample.sample(2, seed)).columns, learns)
    sample = single.seen(kernel, method, sample)
    learned = kernel._learned(sample.columns) if learns else None
    scales = scales_of(sample, 0.0, recipe.mean != "zero", learned)
    scales = scales._replace(variance=likelihood._size, noise=0.02)
    extra = getattr(likelihood, "variance", Fixed(0))
    extra = Gaussian(Fixed(0) if extra is None and not recipe.optimize else extra)
    start = _Start(
        kernel, method, Model(kernel._head._started(scales), extra._started(scales)), problem
    )
    method._check(at_start(start.model), problem.first().rows(_embedded(start).batch.X, 0))
    return start


def _embedded(start: _Start) -> Problem:
    seen = single.seen(start.kernel, start.method, Rows(start.problem.batch))
    return start.problem._replace(batch=seen.all())


def _basis(model: Model, method: Method, X: Tensor, seed: int) -> Any:
    """One basis for every output and step, so that it does not follow the stand-ins' noise."""
    if model.basis is not None or not isinstance(method, FiniteMethod):
        return model.basis
    even = Rows(Batch(X, X[:, 0], None, torch.ones_like(X[:, 0])))
    return method._basis(model, even, method._size(even), seed)


def _settled(
    model: Model, method: Method, problem: Problem, start: StandIns | None, seed: int, *limits: Any
) -> Settled:
    with torch.no_grad():
        model = at_start(model)
        model = model._with(basis=_basis(model, method, problem.batch.X, seed))
    start = start or problem.first()
    return settle(lambda rows: method._condition(model, rows, seed), problem, start, *limits)


def _searched(
    recipe: Recipe, method: Method, problem: Problem, watch: Watch
) -> tuple[_Start, StandIns | None]:
    """One length scale for all columns, unless one for each gains 2 nats of evidence a column."""
    start = _started(recipe, Scaled(Matern(ard=False), "standard"), method, problem)
    tried = [_tuned(recipe, start, None, watch.part(0.4))]
    if (columns := problem.batch.X.shape[1]) <= _MAX_ARD and watch.left_to_train > 0:
        shared = as_numbers(at_start(tried[0][0].model.kernel))._with(ard=True)
        own = _started(recipe, Scaled(shared, "standard"), method, problem)
        own = own._replace(model=own.model._with(likelihood=tried[0][0].model.likelihood))
        own, stand_ins, evidence = _tuned(recipe, own, tried[0][1], watch.part(0.7))
        tried.append((own, stand_ins, evidence - 2 * (columns - 1)))
    for (own, _, evidence), ard in zip(tried, (False, None), strict=False):
        kernel, score = repr(Scaled(Matern(ard=ard), "standard")), -evidence / len(problem.batch.y)
        names = {"method": repr(own.method), "likelihood": repr(problem.likelihood)}
        entry = {"kernel": kernel, **names, "target_transform": "none", "score": score}
        watch.tried.append(entry | {"by": "evidence"})
    return max(tried, key=lambda result: result[2])[:2]


def _tuned(
    recipe: Recipe, start: _Start, stand_ins: StandIns | None, watch: Watch
) -> tuple[_Start, StandIns | None, float]:
    """Steps the hyperparameters and the stand-ins in turn, on as many rows as are affordable."""
    model, method, seed = start.model, start.method, recipe.seed
    if not recipe.optimize or not len(Parameters(model, start.problem.level.device)):
        return start, None, 0.0
    problem = _embedded(start)
    rows, outputs = problem.batch.y.shape
    rank = getattr(method, "rank", None) or problem.batch.X.shape[1]
    most = _TUNING_WORK / outputs
    most = (
        max(most / rank**2, 1000) if isinstance(method, FiniteMethod) else max(most ** (1 / 3), 300)
    )
    if rows > most:
        order = torch.randperm(rows, generator=generator(seed))
        problem = problem.take(order[: int(most)].to(problem.level.device))
    X, evidence = problem.batch.X, -math.inf
    plain, stand_ins = Rows(Batch(X, X[:, 0])), stand_ins or problem.first()
    model = method._with_own_parameters(model, stand_ins.rows(X, 0), seed, False)
    for turn in range(
        math.ceil(recipe.training.epochs / _STEPS) if recipe.training.epochs else _ROUNDS
    ):
        watch.show("Training", min(turn / _ROUNDS, 1))
        with torch.no_grad():
            together = Together(method, stand_ins, _basis(at_start(model), method, X, seed))
        if not turn:
            lengths = full_batch.lengths_to_try(plain)
            model = full_batch.best_of(model, together, plain, lengths, watch, seed)
        steps = min(recipe.training.epochs or _STEPS, _STEPS)
        model = full_batch.ascend(model, together, plain, steps, watch, seed, "Training")[0]
        found = _settled(model, method, problem, stand_ins, seed, 4, 1e-3)
        gain, evidence, stand_ins = found.evidence - evidence, found.evidence, found.stand_ins
        if gain < max(0.3, 1e-3 * len(X)) or watch.left_to_train <= 0:
            break
    return start._replace(model=model), stand_ins, evidence


def _conditioned(
    recipe: Recipe, start: _Start, problem: Problem, stand_ins: StandIns | None, precision: float
) -> tuple[Latents, Settled]:
    """`problem` is embedded."""
    if stand_ins is not None and len(stand_ins.pull) != len(problem.batch.y):
        stand_ins = None
    rounds, precision = (30, precision) if recipe.optimize else (200, 1e-11)
    found = _settled(start.model, start.method, problem, stand_ins, recipe.seed, rounds, precision)
    if found.gain > 0.02 * len(problem.batch.y):
        single.warn(f"The posterior had not settled after {rounds} steps.")
    model, likelihood = at_start(start.model), problem.likelihood
    if hasattr(likelihood, "variance"):
        likelihood = likelihood._with(variance=model.likelihood.variance)
    kernel, rows = start.kernel._with_head(model.kernel), len(problem.batch.y)
    return Latents(kernel, likelihood, problem.level, found.posteriors, found.evidence, rows), found


def _deep(
    recipe: Recipe, kernels: list[Kernel], method: Method, problem: Problem, watch: Watch
) -> Latents:
    """A network trains on most rows. The others then set how sure the predictions are."""
    seed, starts = recipe.seed, [_started(recipe, kernel, method, problem) for kernel in kernels]
    split, start = held_out.split(Rows(problem.batch), seed, 0.05), starts[0]
    rank = (start.method.rank if isinstance(start.method, Fourier) else None) or _RANK
    kernel, trained, _ = readout.train(
        [own.kernel for own in starts],
        start.model.kernel,
        rank,
        problem,
        split,
        recipe.training,
        watch,
        seed,
    )
    watch.show("Conditioning", 0.0)
    start = start._replace(kernel=kernel, model=start.model._with(kernel=trained.head))
    with torch.no_grad():
        seen = _embedded(start)
        rest, held = seen.take(split.rest), seen.take(split.held)
        mode = torch.cat([*map(at_start(trained), rest.batch.X.split(4096))])
        first = rest.stand_ins(mode, torch.zeros_like(mode))[1]
        found = _conditioned(recipe, start, rest, first, 1e-2)[1]
        mean, variance = torch.stack([p.clues(held.batch.X) for p in found.posteriors], 1).unbind(2)
        sharpness, extra = honest.sharpness(held, mean, variance), start.model.likelihood.variance
        if extra.free:
            extra = honest.dispersion(held, mean, variance, extra)
            start = start._replace(
                model=start.model._with(likelihood=Gaussian()._with(variance=extra))
            )
        both = zip(found.stand_ins, held.stand_ins(mean, variance)[1], strict=True)
        whole, everyone = StandIns(*map(torch.cat, both)), seen.take(torch.cat(split[::-1]))
        latents = _conditioned(recipe, start, everyone, whole, 1e-2)[0]
        rows = Rows(Batch(problem.batch.X, problem.batch.y[:, 0]))
        fence = Fence.of(rows, lambda x: latents.moments(x)[..., 0], seed)
    return latents._with(sharpness=sharpness, fence=fence)
