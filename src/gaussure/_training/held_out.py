"""Training of a deep kernel, with rows held out to keep its error bars honest.

A network fits its training rows too well, so their residuals understate the noise.
"""

import copy
import math
from typing import NamedTuple

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from gaussure._errors import GaussureError
from gaussure._kernels.base import Binding, Heading, Kernel
from gaussure._methods.base import Method, Posterior
from gaussure._model import Model
from gaussure._rows import Batch, Rows
from gaussure._training import minibatch
from gaussure._training.settings import Training
from gaussure._training.watch import Watch
from gaussure._values.hyper import at_start

MIN_ROWS = 10
_CHECK_ROWS = 1024


class _Checkpoint(NamedTuple):
    """A state of training, and how it does on the held-out rows."""

    kernel: Kernel
    model: Model
    noise: Tensor  # the variance that predicts them best
    losses: Tensor  # each row's, under that noise
    explained: float  # the share of their variance


def embedded(kernel: Kernel, rows: Rows) -> Rows:
    if kernel._head is kernel:
        return rows
    return rows.map(torch.no_grad()(lambda batch: batch._replace(X=kernel._embed(batch.X))))


def split(rows: Rows, seed: int) -> tuple[Rows, Rows]:
    """The rows to hold out, and the rest."""
    if len(rows) < MIN_ROWS:
        raise GaussureError(
            f"This model needs at least {MIN_ROWS} rows, since it holds some out, and there are "
            f"{len(rows)}; use a kernel with no network, and method Exact."
        )
    return rows.split(int(min(max(0.06 * len(rows), min(0.2 * len(rows), 300)), 10_000)), seed)


def train(
    kernel: Kernel,
    model: Model,
    method: Method,
    held: Rows,
    rest: Rows,
    training: Training,
    watch: Watch,
    seed: int,
) -> tuple[Kernel, Model]:
    """Trains the embedding and the model on `rest`, and lets `held` pick a checkpoint."""
    sample = rest.sample(_CHECK_ROWS, seed)

    @torch.no_grad()
    def held_out(kernel: Kernel, model: Model, given: Rows) -> _Checkpoint:
        posterior = method._condition(at_start(model), embedded(kernel, given), seed)
        return _Checkpoint(kernel, model, *_score(model, posterior, embedded(kernel, held).all()))

    def attempt(training: Training) -> _Checkpoint:
        moving, checkpoints = copy.deepcopy(kernel), []

        def check(model: Model) -> None:
            # Copied after a pass without gradients: modules such as spectral_norm keep their
            # last result, which cannot be copied while it has a graph.
            scored = held_out(moving, model, sample)
            checkpoints.append(scored._replace(kernel=copy.deepcopy(moving)))

        minibatch.train(moving, model, method, rest, training, watch, seed, check)
        return _best(checkpoints)

    best = attempt(training)
    if best.explained < 0.05 and not training.learning_rate and watch.left_to_train > watch.elapsed:
        # At a high rate the embedding can collapse before it finds a well-hidden signal.
        slower = attempt(training._with(learning_rate=minibatch.LEARNING_RATE / 4))
        best = _best([slower, best])
    return best.kernel._bound(Binding(sample.all().X, Heading(), seed, False)), best.model


@torch.no_grad()
def refit_noise(
    model: Model, method: Method, held: Rows, rest: Rows, watch: Watch, seed: int
) -> Model:
    """The model with the noise that best predicts the embedded rows `held` from `rest`."""
    noise = model.likelihood.variance
    if not noise.free:
        return model
    watch.show("Refitting the noise", 0.0)
    best = _score(model, method._condition(at_start(model), rest, seed), held.all())[0]
    return model._with(likelihood=model.likelihood._with(variance=noise.at(best)))


def _best(checkpoints: list[_Checkpoint]) -> _Checkpoint:
    """The last checkpoint, unless the best one beats it by two standard errors."""
    best = min(checkpoints, key=lambda checkpoint: float(checkpoint.losses.mean()))
    gain = checkpoints[-1].losses - best.losses
    return best if gain.mean() > 2 * gain.std() / len(gain) ** 0.5 else checkpoints[-1]


def _score(model: Model, posterior: Posterior, held: Batch) -> tuple[Tensor, Tensor, float]:
    mean, latent = map(torch.cat, zip(*map(posterior.moments, held.X.split(1024)), strict=True))
    squares, tunable = (held.y - mean).square(), model.likelihood.variance

    def losses(variance: Tensor | float) -> Tensor:
        likelihood = model.likelihood._with(variance=variance)
        total = (latent + likelihood._noise(held.weight, held.known)).clamp_min(1e-300)
        return 0.5 * (squares / total + total.log())

    best = tunable.start
    if tunable.free:
        found = minimize_scalar(
            lambda log: float(losses(math.exp(log)).mean()),
            bounds=(math.log(tunable.low), math.log(tunable.high)),
            options={"xatol": 1e-3},
        )
        best = best.new_tensor(math.exp(found.x))
    return best, losses(best), float(1 - squares.mean() / held.y.var())
