"""The whole of a fit, from rows and settings to a certified posterior."""

import warnings
from typing import NamedTuple

import torch

from gaussure._auto import tolerance as search
from gaussure._auto.choices import choose_kernel, choose_method
from gaussure._errors import ApproximationWarning, GaussureError
from gaussure._fit import Fit
from gaussure._kernels.base import Kernel
from gaussure._likelihoods import Gaussian
from gaussure._methods.base import Method
from gaussure._methods.finite import FiniteMethod
from gaussure._model import Model
from gaussure._rows import Rows, spreads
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
def fit(recipe: Recipe, rows: Rows, watch: Watch) -> Fit:
    seed = recipe.seed
    trend = fit_trend(recipe.mean, rows)
    rows = rows.map(trend.remove)

    kernel = recipe.kernel or choose_kernel(recipe.method, len(rows), recipe.optimize)
    kernel = kernel._with_networks(rows.sample(_SAMPLE, seed).all(), seed, recipe.optimize)
    learns = recipe.optimize and bool(minibatch.trainable(kernel))
    latent = held_out.embedded(kernel, rows)
    scales = _scales(latent.sample(_SAMPLE, seed), trend.level, learns)
    likelihood = recipe.likelihood or Gaussian()
    model = Model(kernel._head._started(scales), likelihood._started(scales))

    method = recipe.method or choose_method(kernel, len(rows), learns, recipe.tolerance)
    open_rank = recipe.tolerance is not None and getattr(method, "rank", 0) is None
    method = method._settled(latent.columns, learns)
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
    elif recipe.optimize and len(rows) > 1 and len(Parameters(model, rows.device)):
        model = _train(recipe, model, method, open_rank, latent, watch)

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
    if result.certificate.met is False:
        cure = "raise time_limit or the tolerance, or try another method"
        if recipe.method is not None and not open_rank:
            cure = "leave the rank unset to have it chosen"
        message = f"{str(result.certificate).removesuffix('.')}; {cure}."
        warnings.warn(message, ApproximationWarning, stacklevel=4)
    return Fit(kernel._with_head(model.kernel), trend, *result, tuple(watch.history))


def _scales(sample: Rows, level: float, learns: bool) -> Scales:
    length = spreads(sample)[1] * sample.columns**0.5
    if learns:
        # A new network's outputs are small, and grow to suit a length scale of 1.
        length = length.clamp_min(1)
    mean, variance = target_moments(by_precision(sample))
    if variance <= (1e-15 * (abs(level) + abs(mean))) ** 2:
        variance = level**2 + mean**2 or 1.0
    weight = sample.all().weight
    typical_weight = 1.0 if weight is None else float(weight.median())
    return Scales(length, variance + mean**2, 0.1 * variance * typical_weight)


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
    model = full_batch.warm_start(model, rows, watch, seed)
    if open_rank:
        assert isinstance(method, FiniteMethod)
        assert recipe.tolerance is not None
        # A basis that only just meets the tolerance would hold the length scales up.
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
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
    if training.batch_size or training.learning_rate:
        return minibatch.train(model.kernel, model, method, rows, training, watch, seed)
    return full_batch.train(model, method, rows, training.epochs, watch, seed)
