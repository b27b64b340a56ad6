"""The fit of one GP, from rows and settings to a certified posterior."""

import warnings

import torch

from gaussure._auto import tolerance as search
from gaussure._auto.choices import choose_kernel, choose_method
from gaussure._auto.recipe import Recipe
from gaussure._errors import ApproximationWarning
from gaussure._fit import Fit
from gaussure._kernels.base import Binding, Heading, Kernel
from gaussure._kernels.dot import Linear
from gaussure._likelihoods import Gaussian
from gaussure._linalg import JITTERED
from gaussure._methods.base import Method
from gaussure._methods.finite import FiniteMethod
from gaussure._methods.linear import NetworkAlone
from gaussure._model import Model
from gaussure._rows import Rows
from gaussure._threads import quiet_blas
from gaussure._training import full_batch, held_out, minibatch
from gaussure._training.parameters import Parameters
from gaussure._training.scales import scales_of
from gaussure._training.settings import Training
from gaussure._training.watch import Watch
from gaussure._trend import fit_trend
from gaussure._values.hyper import at_start

_SAMPLE = 50_000
_MAX_TRAINING_RANK = 1024


@quiet_blas()
def fit(recipe: Recipe, rows: Rows, heading: Heading, watch: Watch) -> Fit:
    seed = recipe.seed
    trend = fit_trend(recipe.mean, rows)
    rows = rows.map(trend.remove)

    kernel = recipe.kernel or choose_kernel(recipe.method, len(rows), rows.columns, recipe.optimize)
    dim = (recipe.method or Method)._latent_columns
    sample = rows.sample(_SAMPLE, seed)
    kernel = kernel._bound(Binding(sample.all().X, heading, seed, recipe.optimize, dim))
    learns = recipe.optimize and bool(minibatch.trainable(kernel))
    joint = learns and kernel._joint
    method = recipe.method or choose_method(kernel, len(rows), joint, recipe.tolerance)
    open_rank = recipe.tolerance is not None and method._rank_is_open
    method = method._settled(held_out.embedded(kernel, sample).columns, joint)

    def seen(kernel: Kernel, rows: Rows) -> Rows:
        latent = held_out.embedded(kernel, rows)
        return (
            latent.map(lambda b: b._replace(X=method._expand(b.X))) if method._expands else latent
        )

    def started(kernel: Kernel, head: Kernel, moving: bool) -> Model:
        latent = seen(kernel, sample)
        learned = kernel._learned(latent.columns) if moving else None
        scales = scales_of(latent, trend.level, recipe.mean != "zero", learned)
        return Model(head._started(scales), (recipe.likelihood or Gaussian())._started(scales))

    model, latent = started(kernel, kernel._head, learns), seen(kernel, rows)
    method._check(at_start(model), latent)
    if recipe.tolerance is not None and (open_rank or recipe.method is None):
        watch.training_share = 0.6

    if learns:
        held, rest = held_out.split(rows, seed)
        if joint:
            model = method._with_own_parameters(model, latent, seed, learned=True)
            kernel, model = held_out.train(
                kernel, model, method, held, rest, recipe.training, watch, seed
            )
        else:
            head, stage = started(kernel, Linear(ard=False), True), watch.part(0.7)
            kernel, _ = held_out.train(
                kernel, head, NetworkAlone(), held, rest, recipe.training, stage, seed
            )
            model, frozen = (
                started(kernel, kernel._head, False),
                recipe._replace(training=Training()),
            )
            model = _train(frozen, model, method, open_rank, seen(kernel, rest), watch)
        model = held_out.refit_noise(
            model, method, seen(kernel, held), seen(kernel, rest), watch, seed
        )
        latent = seen(kernel, rows)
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


def _train(
    recipe: Recipe, model: Model, method: Method, open_rank: bool, rows: Rows, watch: Watch
) -> Model:
    """Fits the hyperparameters of a model whose embedding, if it has one, is frozen."""
    training, seed = recipe.training, recipe.seed
    free = len(Parameters(model, rows.device))
    if free and method._warms:
        model = full_batch.warm_start(model, method, rows, watch, seed)
    if free and open_rank:
        assert isinstance(method, FiniteMethod)
        assert recipe.tolerance is not None
        # A basis that only just meets the tolerance would hold the length scales up.
        start, sample, side = at_start(model), rows.sample(_SAMPLE, seed), watch.part(0.25)
        with torch.no_grad():
            found = search.smallest_rank(
                method, start, sample, recipe.tolerance, side, seed, _MAX_TRAINING_RANK
            )
        method = method._with(
            rank=min(2 * int(0.75 * found.certificate.rank + 8), _MAX_TRAINING_RANK)
        )

    def improved(model: Model) -> Model:
        if method._epochs or training.batch_size or training.learning_rate:
            return minibatch.train(model.kernel, model, method, rows, training, watch, seed)
        return full_batch.train(model, method, rows, training.epochs, watch, seed)

    # A basis that learns starts from the one that suits the trained kernel.
    model = improved(model) if free and not method._epochs else model
    own = method._with_own_parameters(model, rows, seed, learned=False)
    return improved(own) if own is not model or (free and method._epochs) else model
