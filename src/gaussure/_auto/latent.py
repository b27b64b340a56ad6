"""The training of the latent GPs of classes or counts, once kernel and method are chosen."""

import math
from typing import NamedTuple

import torch

from gaussure._auto import single
from gaussure._auto.recipe import Specification
from gaussure._core.data import Data, Rows, generator
from gaussure._core.parameters import Fixed, ParameterVector, at_start
from gaussure._core.run import Run
from gaussure._fitted.fence import Extrapolation
from gaussure._fitted.latents import Latents
from gaussure._fitted.stand_ins import Problem, Settled, StandIns
from gaussure._training import full_batch, held_out, honest, minibatch, readout
from gaussure._training.alternating import Pace, Reached, Tuner
from gaussure._training.scales import scales_of
from gaussure.kernels import Kernel
from gaussure.kernels._base import Binding
from gaussure.likelihoods import Gaussian
from gaussure.methods import Fourier
from gaussure.methods._base import Method, Prior
from gaussure.methods._finite import FiniteMethod

RANK = 128  # of the Fourier features behind a network
_TUNING_WORK = 1e9  # outputs × rows³, or outputs × rows × rank², for a step of the hyperparameters
_PACE = Pace(turns=8, steps=5, rounds=4, precision=1e-3, least=0.3)


class Start(NamedTuple):
    kernel: Kernel  # for its embedding
    method: Method
    model: Prior  # of `Parameter`s
    problem: Problem  # with the rows as they came


def started(recipe: Specification, kernel: Kernel, method: Method, problem: Problem) -> Start:
    seed, likelihood = recipe.seed, problem.likelihood
    sample = problem.first().rows(problem.batch.X, 0).sample(50_000, seed)
    binding = Binding(
        sample.all().X, recipe.metadata, seed, recipe.optimize, method._latent_columns
    )
    kernel = kernel._bound(binding)
    learns = recipe.optimize and bool(minibatch.trainable(kernel))
    method = method._resolved(held_out.embedded(kernel, sample.sample(2, seed)).columns, learns)
    sample = single.seen(kernel, method, sample)
    learned = kernel._learned(sample.columns) if learns else None
    scales = scales_of(sample, 0.0, recipe.mean != "zero", learned)
    scales = scales._replace(variance=likelihood._size, noise=0.02)
    extra = getattr(likelihood, "variance", Fixed(0))
    extra = Gaussian(Fixed(0) if extra is None and not recipe.optimize else extra)
    start = Start(
        kernel, method, Prior(kernel._head._started(scales), extra._started(scales)), problem
    )
    method._check(at_start(start.model), problem.first().rows(_embedded(start).batch.X, 0))
    return start


def _embedded(start: Start) -> Problem:
    seen = single.seen(start.kernel, start.method, Rows(start.problem.batch))
    return start.problem._replace(batch=seen.all())


def tuned(
    recipe: Specification, start: Start, stand_ins: StandIns | None, run: Run
) -> tuple[Start, StandIns | None, float]:
    """Fits the hyperparameters, on as many rows as are affordable. Also gives their evidence."""
    model, method, seed, epochs = start.model, start.method, recipe.seed, recipe.training.epochs
    if not recipe.optimize or not len(ParameterVector(model, start.problem.level.device)):
        return start, None, 0.0
    problem, tuner = _affordable(_embedded(start), method, seed), Tuner(method, run, seed)
    X, stand_ins = problem.batch.X, stand_ins or problem.first()
    model = method._with_own_parameters(model, stand_ins.rows(X, 0), seed, False)
    with torch.no_grad():
        now = Reached(model, stand_ins, tuner.basis(at_start(model), X))
    plain = Rows(Data(X, X[:, 0]))
    lengths = full_batch.lengths_to_try(plain)
    model = full_batch.best_of(model, tuner.together(now), plain, lengths, run, seed)
    pace = _PACE
    if epochs:
        pace = pace._replace(turns=math.ceil(epochs / pace.steps), steps=min(epochs, pace.steps))
    now = tuner.tuned(now._replace(model=model), problem, pace)
    return start._replace(model=now.model), now.stand_ins, now.merit


def _affordable(problem: Problem, method: Method, seed: int) -> Problem:
    rows, outputs = problem.batch.y.shape
    work = _TUNING_WORK / outputs
    if isinstance(method, FiniteMethod):
        most = max(work / (method.rank or problem.batch.X.shape[1]) ** 2, 1000)
    else:
        most = max(work ** (1 / 3), 300)
    if rows <= most:
        return problem
    order = torch.randperm(rows, generator=generator(seed))
    return problem.take(order[: int(most)].to(problem.level.device))


def finished(
    recipe: Specification, start: Start, stand_ins: StandIns | None, run: Run
) -> tuple[Latents, Settled]:
    """The posteriors on all the rows."""
    run.show("Conditioning", 0.0)
    return _conditioned(recipe, start, _embedded(start), stand_ins, 5e-4, run)


def _conditioned(
    recipe: Specification,
    start: Start,
    problem: Problem,
    stand_ins: StandIns | None,
    precision: float,
    run: Run,
) -> tuple[Latents, Settled]:
    """`problem` is embedded."""
    if stand_ins is not None and len(stand_ins.pull) != len(problem.batch.y):
        stand_ins = None
    rounds, precision = (30, precision) if recipe.optimize else (200, 1e-11)
    tuner = Tuner(start.method, run, recipe.seed)
    found = tuner.settled(start.model, problem, stand_ins, rounds, precision)
    if found.gain > 0.02 * len(problem.batch.y):
        single.warn(f"The posterior had not settled after {rounds} steps.")
    model, likelihood = at_start(start.model), problem.likelihood
    if hasattr(likelihood, "variance"):
        likelihood = likelihood._with(variance=model.likelihood.variance)
    kernel, rows = start.kernel._with_head(model.kernel), len(problem.batch.y)
    return Latents(kernel, likelihood, problem.level, found.posteriors, found.evidence, rows), found


def deep(
    recipe: Specification, kernels: list[Kernel], method: Method, problem: Problem, run: Run
) -> Latents:
    """A network trains on most rows. The others then set how sure the predictions are."""
    seed, starts = recipe.seed, [started(recipe, kernel, method, problem) for kernel in kernels]
    split, start = held_out.split(Rows(problem.batch), seed, 0.05), starts[0]
    rank = (start.method.rank if isinstance(start.method, Fourier) else None) or RANK
    kernel, trained, _ = readout.train(
        [own.kernel for own in starts],
        start.model.kernel,
        rank,
        problem,
        split,
        recipe.training,
        run,
        seed,
    )
    run.show("Conditioning", 0.0)
    start = start._replace(kernel=kernel, model=start.model._with(kernel=trained.head))
    with torch.no_grad():
        seen = _embedded(start)
        rest, held = seen.take(split.rest), seen.take(split.held)
        mode = torch.cat([*map(at_start(trained), rest.batch.X.split(4096))])
        first = rest.stand_ins(mode, torch.zeros_like(mode))[1]
        found = _conditioned(recipe, start, rest, first, 1e-2, run)[1]
        mean, variance = torch.stack([p.clues(held.batch.X) for p in found.posteriors], 1).unbind(2)
        sharpness, extra = honest.sharpness(held, mean, variance), start.model.likelihood.variance
        if extra.free:
            extra = honest.dispersion(held, mean, variance, extra)
            start = start._replace(
                model=start.model._with(likelihood=Gaussian()._with(variance=extra))
            )
        both = zip(found.stand_ins, held.stand_ins(mean, variance)[1], strict=True)
        whole, everyone = StandIns(*map(torch.cat, both)), seen.take(torch.cat(split[::-1]))
        latents = _conditioned(recipe, start, everyone, whole, 1e-2, run)[0]
        rows = Rows(Data(problem.batch.X, problem.batch.y[:, 0]))
        fence = Extrapolation.of(rows, lambda x: latents.moments(x)[..., 0], seed)
    return latents._with(sharpness=sharpness, fence=fence)
