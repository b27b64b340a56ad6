"""The training of one GP for each target, with normal noise."""

import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from gaussure._auto import tolerance as search
from gaussure._auto.choices import choose_kernel, choose_method
from gaussure._auto.recipe import Specification
from gaussure._core.data import Rows
from gaussure._core.errors import ApproximationWarning
from gaussure._core.parameters import ParameterVector, Scales, at_start
from gaussure._core.run import Run
from gaussure._fitted.trend import MeanFunction, fit_trend
from gaussure._training import full_batch, held_out, minibatch
from gaussure._training.heads import Heads
from gaussure._training.held_out import Split
from gaussure._training.scales import scales_of
from gaussure._training.settings import Training
from gaussure.kernels import Kernel, Linear
from gaussure.kernels._base import Binding
from gaussure.likelihoods import Gaussian, StudentT
from gaussure.methods._base import Method, Prior
from gaussure.methods._finite import FiniteMethod
from gaussure.methods._linear import NetworkAlone

_SAMPLE = 50_000
_MAX_TRAINING_RANK = 1024


class Trained(NamedTuple):
    """A GP that is ready to condition. Its models hold `Parameter`s."""

    recipe: Specification
    kernel: Kernel  # for its embedding
    start: Prior
    model: Prior
    method: Method
    scales: Scales
    trend: MeanFunction
    rows: Rows  # all of them, less the trend
    latent: Rows  # the same, as the method sees them
    split: Split | None
    learned: bool  # whether a network trained, and so fits `split.rest` too well

    @property
    def open_rank(self) -> bool:
        asked = self.recipe.method
        return self.recipe.tolerance is not None and (asked is None or asked._rank_is_open)

    @property
    def fitting(self) -> Rows:
        """The rows that may steer hyperparameters."""
        return self.latent if self.split is None else self.latent.subset(self.split.rest).kept()

    def judges(self, most: int) -> Tensor:
        """Rows whose left-out predictions are like those of new rows."""
        if self.split is not None and self.learned:
            return self.split.held[:most].sort().values
        count = len(self.rows)
        return torch.arange(min(count, most), device=self.rows.device) * count // min(count, most)


def train(
    recipe: Specification,
    targets: list[Rows],
    run: Run,
    split: Split | None = None,
    start: Prior | None = None,
) -> list[Trained]:
    """Trains on `split.rest`, or on all rows. The targets share any network.

    `start` is this recipe's model, already trained on some of the rows.
    """
    seed, first = recipe.seed, targets[0]
    noise = (recipe.likelihood or Gaussian())._typical
    robust = isinstance(noise, StudentT)
    kernel = recipe.kernel or choose_kernel(
        recipe.method, len(first), first.columns, recipe.optimize
    )
    dim = (recipe.method or Method)._latent_columns
    binding = Binding(
        first.sample(_SAMPLE, seed).all().X, recipe.metadata, seed, recipe.optimize, dim
    )
    kernel = kernel._bound(binding)
    learns = recipe.optimize and bool(minibatch.trainable(kernel))
    joint = learns and kernel._joint
    method = recipe.method or choose_method(kernel, len(first), joint, recipe.tolerance)
    method = method._resolved(held_out.embedded(kernel, first.sample(2, seed)).columns, joint)
    split = split or (held_out.split(first, seed) if learns else None)
    stand_in = Gaussian(None if robust and recipe.optimize else noise.variance)

    def started(
        kernel: Kernel, head: Kernel, trend: MeanFunction, rows: Rows, moving: bool
    ) -> Trained:
        sample = seen(kernel, method, rows.sample(_SAMPLE, seed))
        learned = kernel._learned(sample.columns) if moving else None
        scales = scales_of(sample, trend.level, recipe.mean != "zero", learned)
        model = Prior(head._started(scales), stand_in._started(scales))
        latent = seen(kernel, method, rows)
        return Trained(
            recipe, kernel, model, model, method, scales, trend, rows, latent, split, learns
        )

    trends = [fit_trend(recipe.mean, rows) for rows in targets]
    gps = [
        started(kernel, kernel._head, trend, rows.map(trend.remove), learns)
        for trend, rows in zip(trends, targets, strict=True)
    ]
    method._check(at_start(gps[0].model), gps[0].latent)
    if gps[0].open_rank:
        run.training_share = 0.6
    if not learns:
        return [_shallow(gp._replace(model=start or gp.model), own) for gp, own in run.shared(gps)]

    assert split is not None
    every, heads = [gp.rows for gp in gps], Heads(method, len(gps), robust)

    def alone(training: Training, share: float = 0.4) -> Kernel:
        """The network after training with no GP behind it."""
        assert split is not None
        lines = [started(kernel, Linear(ard=False), gp.trend, gp.rows, True).model for gp in gps]
        plain, own = heads._with(inner=NetworkAlone()), run.part(share)
        return held_out.train(kernel, lines, plain, every, split, training, own, seed)[0]

    models = [gp.model for gp in gps]
    if joint:
        models = [method._with_own_parameters(gp.model, gp.latent, seed, True) for gp in gps]
        kernel, models = held_out.train(
            kernel,
            models,
            heads,
            every,
            split,
            recipe.training,
            run,
            seed,
            lambda training: alone(training)._bound(binding),
        )
    else:
        kernel = alone(recipe.training, 0.7)
    done = []
    for (gp, own), model in zip(run.shared(gps), models, strict=True):
        if joint:
            gp = gp._replace(kernel=kernel, model=model, latent=seen(kernel, method, gp.rows))
        else:
            gp = started(kernel, kernel._head, gp.trend, gp.rows, False)
            gp = _shallow(gp._replace(recipe=recipe._replace(training=Training())), own)
        held = gp.latent.subset(split.held)
        model = held_out.refit_noise(gp.model, method, held, gp.fitting, own, seed)
        done.append(gp._replace(recipe=recipe, model=model))
    return done


def warn(message: str) -> None:
    warnings.warn(message, ApproximationWarning, stacklevel=2)


def seen(kernel: Kernel, method: Method, rows: Rows) -> Rows:
    """The rows as the method gets them."""
    latent = held_out.embedded(kernel, rows)
    return latent.map(lambda b: b._replace(X=method._expand(b.X))) if method._expands else latent


def _shallow(gp: Trained, run: Run) -> Trained:
    """Fits the hyperparameters of a model whose embedding, if it has one, is frozen."""
    if not gp.recipe.optimize or len(gp.rows) == 1:
        return gp
    model, method, rows, seed = gp.model, gp.method, gp.fitting, gp.recipe.seed
    free = len(ParameterVector(model, rows.device))
    if free and method._warms and model is gp.start:
        model = full_batch.warm_start(model, method, rows, run, seed)
    if free and gp.open_rank and isinstance(method, FiniteMethod):
        assert gp.recipe.tolerance is not None
        # A basis that only just meets the tolerance would hold the length scales up.
        start, sample, side = at_start(model), rows.sample(_SAMPLE, seed), run.part(0.25)
        with torch.no_grad():
            found = search.smallest_rank(
                method, start, sample, gp.recipe.tolerance, side, seed, _MAX_TRAINING_RANK
            )
        rank = min(2 * int(0.75 * found.certificate.rank + 8), _MAX_TRAINING_RANK)
        method = method._with(rank=rank)

    # A basis that learns starts from the one that suits the trained kernel.
    if free and method._warms and not method._epochs:
        model = improved(model, method, rows, gp.recipe.training, run, seed)
    own = method._with_own_parameters(model, rows, seed, learned=False)
    if own is not model or (free and method._epochs):
        model = improved(own, method, rows, gp.recipe.training, run, seed)
    if free and not run.history and run.left_to_train <= 0:
        warn("time_limit ran out before any training, so the hyperparameters are guesses.")
    return gp._replace(model=model)


def improved(
    model: Prior, method: Method, rows: Rows, training: Training, run: Run, seed: int
) -> Prior:
    if method._epochs or training.batch_size or training.learning_rate:
        return minibatch.train(model.kernel, model, method, rows, training, run, seed)
    return full_batch.train(model, method, rows, training.epochs, run, seed)
