"""The whole of a fit, from rows and settings to a certified posterior."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch

from gaussure._auto import tolerance as search
from gaussure._auto.choices import choose_kernel, choose_method
from gaussure._errors import ApproximationWarning, GaussureError
from gaussure._fit import Fit
from gaussure._kernels.base import Binding, Kernel
from gaussure._likelihoods import Gaussian
from gaussure._linalg import JITTERED
from gaussure._methods.base import Method
from gaussure._methods.finite import FiniteMethod
from gaussure._model import Model
from gaussure._rows import Batch, Rows, spreads
from gaussure._threads import quiet_blas
from gaussure._training import full_batch, held_out, minibatch
from gaussure._training.parameters import Parameters
from gaussure._training.settings import Training
from gaussure._training.watch import Watch
from gaussure._trend import by_precision, fit_trend, target_moments
from gaussure._values.hyper import Scales, at_start

_SAMPLE = 50_000
_MAX_TRAINING_RANK = 1024


class Recipe(NamedTuple):
    """The user's settings, checked. None stands for "auto"."""

    kernel: Kernel | None
    method: Method | None
    likelihood: Gaussian | None
    mean: str
    tolerance: float | None
    optimize: bool
    training: Training
    seed: int


@quiet_blas()
def fit(recipe: Recipe, rows: Rows, names: Sequence[str] | None, watch: Watch) -> Fit:
    seed = recipe.seed
    trend = fit_trend(recipe.mean, rows)
    rows = rows.map(trend.remove)

    kernel = recipe.kernel or choose_kernel(recipe.method, len(rows), recipe.optimize)
    kernel = kernel._bound(
        Binding(rows.sample(_SAMPLE, seed).all().X, names, seed, recipe.optimize)
    )
    learns = recipe.optimize and bool(minibatch.trainable(kernel))
    method = recipe.method or choose_method(kernel, len(rows), learns, recipe.tolerance)
    latent = held_out.embedded(kernel, rows)
    open_rank = recipe.tolerance is not None and method._rank_is_open
    method = method._settled(latent.columns, learns)
    if method._expands:
        latent = latent.map(lambda batch: batch._replace(X=method._expand(batch.X)))
    learned = kernel._learned(latent.columns) if learns else None
    scales = _scales(latent.sample(_SAMPLE, seed), trend.level, recipe.mean != "zero", learned)
    likelihood = recipe.likelihood or Gaussian()
    model = Model(kernel._head._started(scales), likelihood._started(scales))

    method._check(at_start(model), latent)
    if recipe.tolerance is not None and (open_rank or recipe.method is None):
        watch.training_share = 0.6

    if learns:
        if len(rows) < held_out.MIN_ROWS:
            raise GaussureError(
                f"A deep kernel needs at least {held_out.MIN_ROWS} rows, since it holds "
                f"some out, and there are {len(rows)}; use a kernel with no network."
            )
        kernel, model = held_out.train(kernel, model, method, rows, recipe.training, watch, seed)
        latent = held_out.embedded(kernel, rows)
    elif recipe.optimize and len(rows) > 1:
        model = _train(recipe, model, method, open_rank, latent, watch)
        if not watch.history and watch.left_to_train <= 0:
            _warn("time_limit ran out before any training, so the hyperparameters are guesses.")

    model = at_start(model)
    watch.show("Conditioning and certifying", 0.0)
    with torch.no_grad():
        if recipe.tolerance is not None and recipe.method is None:
            result = search.cheapest(model, latent, recipe.tolerance, watch, seed)
        elif recipe.tolerance is not None and open_rank:
            assert isinstance(method, FiniteMethod)
            result = search.smallest_rank(method, model, latent, recipe.tolerance, watch, seed)
        else:
            result = search.certified(method, model, latent, recipe.tolerance, seed)
    if result.posterior.jitter:
        _warn(f"{JITTERED.format(result.posterior.jitter)}; more noise would avoid it.")
    elif result.certificate.met is False:
        cure = "raise time_limit or the tolerance, or try another method"
        if recipe.method is not None and not open_rank:
            cure = "leave the rank unset to have it chosen"
        _warn(f"{str(result.certificate).removesuffix('.')}; {cure}.")
    return Fit(kernel._with_head(model.kernel), trend, *result, tuple(watch.history))


def _warn(message: str) -> None:
    warnings.warn(message, ApproximationWarning, stacklevel=5)


def _scales(sample: Rows, level: float, centred: bool, learned: list[bool] | None) -> Scales:
    batch = sample.all()
    origin, spread = spreads(Rows(Batch(batch.X, batch.y)))
    typical_weight = 1.0
    if batch.weight is not None:
        # A few huge weights, as when a point is pinned, must not set the scale for all.
        batch = batch._replace(
            weight=batch.weight.clamp_max(batch.weight.quantile(0.9, interpolation="lower"))
        )
        typical_weight = float(batch.weight.mean())  # type: ignore[union-attr]
    mean, variance = target_moments(by_precision(Rows(batch)))
    if variance <= (1e-15 * (abs(level) + abs(mean))) ** 2:
        variance = level**2 + mean**2 or 1.0
    return Scales(
        length=spread * sample.columns**0.5,
        variance=variance + mean**2,
        noise=0.1 * variance * typical_weight,
        origin=origin if centred else None,
        sample=batch,
        learned=None if learned is None else torch.tensor(learned, device=sample.device),
    ).of_columns(None)


def _train(
    recipe: Recipe,
    model: Model,
    method: Method,
    open_rank: bool,
    rows: Rows,
    watch: Watch,
) -> Model:
    """Fits the hyperparameters of a model whose embedding, if it has one, is frozen."""
    training, seed = recipe.training, recipe.seed
    if free := len(Parameters(model, rows.device)):
        model = full_batch.warm_start(model, rows, watch, seed)
    if free and open_rank:
        assert isinstance(method, FiniteMethod)
        assert recipe.tolerance is not None
        # A basis that only just meets the tolerance would hold the length scales up.
        with torch.no_grad():
            needed = search.smallest_rank(
                *(
                    method,
                    at_start(model),
                    rows.sample(_SAMPLE, seed),
                    recipe.tolerance,
                ),
                *(watch.part(0.25), seed, _MAX_TRAINING_RANK),
            ).certificate.rank
        method = method._with(rank=min(2 * int(0.75 * needed + 8), _MAX_TRAINING_RANK))

    def improved(model: Model) -> Model:
        if training.batch_size or training.learning_rate:
            return minibatch.train(model.kernel, model, method, rows, training, watch, seed)
        return full_batch.train(model, method, rows, training.epochs, watch, seed)

    # A basis that learns starts from the one that suits the trained kernel.
    model = improved(model) if free else model
    own = method._with_own_parameters(model, rows, seed)
    return model if own is model else improved(own)
