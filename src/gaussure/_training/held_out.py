"""Training of a deep kernel, with rows held out to keep its error bars honest.

A network fits its training rows too well, so their residuals understate the noise.
"""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from gaussure._core.data import ColumnMetadata, Data, Rows, generator
from gaussure._core.errors import GaussureError
from gaussure._core.parameters import at_start
from gaussure._core.run import Run
from gaussure._training import minibatch
from gaussure._training.heads import Heads, Models, joined
from gaussure._training.settings import Training
from gaussure.kernels import Kernel
from gaussure.kernels._base import Binding
from gaussure.methods._base import Method, Posterior, Prior

MIN_ROWS = 10
_CHECK_ROWS = 1024


class Split(NamedTuple):
    """The places of rows that a model is judged on, and of those that it trains on."""

    held: Tensor
    rest: Tensor


class _Checkpoint(NamedTuple):
    """A state of training, and how it does on the held-out rows."""

    kernel: Kernel
    models: Models
    losses: Tensor  # each row's, under the noise that predicts them best
    explained: float  # the share of their variance


def embedded(kernel: Kernel, rows: Rows) -> Rows:
    if kernel._head is kernel:
        return rows
    return rows.map(torch.no_grad()(lambda batch: batch._replace(X=kernel._embed(batch.X))))


def split(rows: Rows, seed: int, share: float = 0.06) -> Split:
    if len(rows) < MIN_ROWS:
        raise GaussureError(
            f"This model needs at least {MIN_ROWS} rows, since it holds some out, and there are "
            f"{len(rows)}; use a kernel with no network, and method Exact."
        )
    count = int(min(max(share * len(rows), min(0.2 * len(rows), 300)), 10_000))
    order = torch.randperm(len(rows), generator=generator(seed)).to(rows.device)
    return Split(order[:count], order[count:])


def train(
    kernel: Kernel,
    models: list[Prior],
    heads: Heads,
    targets: list[Rows],
    parts: Split,
    training: Training,
    run: Run,
    seed: int,
    primed: Callable[[Training], Kernel] | None = None,
) -> tuple[Kernel, list[Prior]]:
    """Trains the embedding and a model for each target. Held rows pick the checkpoint.

    If it finds no signal it tries again more slowly, from the kernel that `primed` gives.
    """
    samples = [rows.subset(parts.rest).sample(_CHECK_ROWS, seed) for rows in targets]
    rest = joined(targets).subset(parts.rest)

    @torch.no_grad()
    def held_out(kernel: Kernel, model: Prior, given: Rows, rows: Rows) -> tuple[Tensor, float]:
        posterior = heads.inner._condition(at_start(model), embedded(kernel, given), seed)
        return _score(model, posterior, embedded(kernel, rows.subset(parts.held)).all())[1:]

    def attempt(kernel: Kernel, training: Training) -> _Checkpoint:
        moving, checkpoints = copy.deepcopy(kernel), []

        def check(now: Models) -> None:
            scores = [
                held_out(moving, *own) for own in zip(now.each, samples, targets, strict=True)
            ]
            losses, explained = zip(*scores, strict=True)
            # Copied after a pass without gradients: modules such as spectral_norm keep their
            # last result, which cannot be copied while it has a graph.
            twin = copy.deepcopy(moving)
            checkpoints.append(_Checkpoint(twin, now, torch.stack(losses).sum(0), max(explained)))

        minibatch.train(moving, Models(tuple(models)), heads, rest, training, run, seed, check)
        return _best(checkpoints)

    best = attempt(kernel, training)
    if best.explained < 0.05 and not training.learning_rate and run.left_to_train > run.elapsed:
        # At a high rate the embedding can collapse before it finds a well-hidden signal.
        gentle = training._with(learning_rate=minibatch.LEARNING_RATE / 4)
        slower = attempt(primed(gentle) if primed else kernel, gentle)
        best = _best([slower, best])
    binding = Binding(samples[0].all().X, ColumnMetadata(), seed, False)
    return best.kernel._bound(binding), list(best.models.each)


@torch.no_grad()
def refit_noise(model: Prior, method: Method, held: Rows, rest: Rows, run: Run, seed: int) -> Prior:
    """The model with the noise that best predicts the embedded rows `held` from `rest`."""
    noise = model.likelihood.variance
    if not noise.free:
        return model
    run.show("Refitting the noise", 0.0)
    best = _score(model, method._condition(at_start(model), rest, seed), held.all())[0]
    return model._with(likelihood=model.likelihood._with(variance=noise.at(best)))


def _best(checkpoints: list[_Checkpoint]) -> _Checkpoint:
    """The last checkpoint, unless the best one beats it by two standard errors."""
    best = min(checkpoints, key=lambda checkpoint: float(checkpoint.losses.mean()))
    gain = checkpoints[-1].losses - best.losses
    return best if gain.mean() > 2 * gain.std() / len(gain) ** 0.5 else checkpoints[-1]


def _score(model: Prior, posterior: Posterior, held: Data) -> tuple[Tensor, Tensor, float]:
    mean, latent = map(torch.cat, zip(*map(posterior.moments, held.X.split(1024)), strict=True))
    squares, parameter = (held.y - mean).square(), model.likelihood.variance

    def losses(variance: Tensor | float) -> Tensor:
        likelihood = model.likelihood._with(variance=variance)
        total = (latent + likelihood._noise(held.weight, held.known)).clamp_min(1e-300)
        return 0.5 * (squares / total + total.log())

    best = parameter.start
    if parameter.free:
        found = minimize_scalar(
            lambda log: float(losses(math.exp(log)).mean()),
            bounds=(math.log(parameter.low), math.log(parameter.high)),
            options={"xatol": 1e-3},
        )
        best = best.new_tensor(math.exp(found.x))
    return best, losses(best), float(1 - squares.mean() / held.y.var())
