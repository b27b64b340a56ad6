"""The third step of a fit: the way that its hyperparameters and networks are trained."""

import torch

from gaussure._core.errors import warn
from gaussure._core.parameters import any_free, at_start
from gaussure._core.run import Run
from gaussure._inference import approximation, minibatches, networks, readout, tolerance
from gaussure._inference.hyperparameters import has_useful_part, maximise_evidence, start_on_part
from gaussure._inference.specification import Training
from gaussure._inference.start import SAMPLE, Bound, start_fit
from gaussure._inference.state import Fit
from gaussure._inference.warm_start import warm_start
from gaussure.methods._base import Method, Prior
from gaussure.methods._finite import FiniteMethod

# Shares of the time that is left.
_SHARE_BEFORE_RANK = 0.6  # for training, if the search for a rank comes after it
_SHARE_OF_NETWORK = 0.7  # for a network that trains before its GP does
_SHARE_OF_TRAINING_RANK = 0.25

_MAX_TRAINING_RANK = 1024


def train_parameters(fits: list[Fit], run: Run) -> list[Fit]:
    """Returns the fits of all the targets, trained. They share any network."""
    first = fits[0]
    if tolerance.chooses_size(first.spec):
        run.training_share = _SHARE_BEFORE_RANK
    if not first.spec.options.optimize or len(first.rows) == 1:
        return fits
    if not first.spec.traits.additive:
        return _train_under_sites(fits, run)
    if first.learned:
        return _train_network(fits, run)
    return [_train_kernel(fit, share) for fit, share in run.shared(fits)]


def improve_prior(fit: Fit, prior: Prior, run: Run, iterations: int | None = None) -> Prior:
    """Returns the prior trained on the fit's sites, by about so many iterations on all of them.

    It trains on minibatches instead if the method or the user asks for those.
    """
    method = fit.method
    sites = fit.training_sites
    seed = fit.spec.seed
    training = fit.spec.options.training
    if not method._traits.epochs:
        training = training._with(epochs=training.epochs or iterations)
        if not (training.batch_size or training.learning_rate):
            rough = fit.spec.search.rough
            return maximise_evidence(prior, method, sites, training.epochs, run, seed, rough)
    step = method._stepping(sites, seed)
    options = fit.spec.options._replace(training=training)
    return minibatches.train(
        prior.kernel, prior, step, sites, run, options=options, traits=method._traits
    )


def _train_under_sites(fits: list[Fit], run: Run) -> list[Fit]:
    """For a likelihood that is no additive noise."""
    if fits[0].learned:
        if fits[0].kernel._joint:
            return [readout.train(fit, share) for fit, share in run.shared(fits)]
        shares = run.part(_SHARE_OF_NETWORK).shared(fits)
        fits = [readout.train(fit, share) for fit, share in shares]
    return [approximation.train(fit, share) for fit, share in run.shared(fits)]


def _train_network(fits: list[Fit], run: Run) -> list[Fit]:
    """For a kernel with a network, under additive noise."""
    if fits[0].kernel._joint:
        fits = networks.train_jointly(fits, run)
    else:
        kernel = networks.train_alone(
            fits, fits[0].spec.options.training, run.part(_SHARE_OF_NETWORK)
        )
        frozen = Bound(kernel, fits[0].method, learns=False)
        fits = [_train_behind(frozen, fit, share) for fit, share in run.shared(fits)]
    return [networks.refit_noise(fit, share) for fit, share in run.shared(fits)]


def _train_behind(frozen: Bound, fit: Fit, run: Run) -> Fit:
    """Returns the fit begun anew and trained on the outputs of a network that has finished."""
    spec = fit.spec.with_options(training=Training())  # The user's settings were for the network.
    trained = _train_kernel(start_fit(spec, frozen, fit.rows, fit.split), run)
    return trained._with(spec=fit.spec, learned=True)


def _train_kernel(fit: Fit, run: Run) -> Fit:
    """Returns the fit with its hyperparameters trained under normal noise."""
    prior = fit.prior
    sites = fit.training_sites
    traits = fit.method._traits
    is_free = any_free(prior)
    if is_free and traits.warm_start and fit.is_untrained:
        if fit.spec.search.rough and has_useful_part(prior, sites):
            prior = start_on_part(prior, sites, run, fit.spec.seed)
        else:
            prior = warm_start(prior, fit.method, sites, run, fit.spec.seed)
    if is_free and tolerance.chooses_size(fit.spec) and traits.streams:
        fit = fit._with(method=_with_spare_rank(fit, prior, run.part(_SHARE_OF_TRAINING_RANK)))

    # A basis that learns starts from the one that suits the trained kernel.
    kernel_comes_first = traits.warm_start and not traits.epochs
    if is_free and kernel_comes_first:
        prior = improve_prior(fit, prior, run)
    with_basis = fit.method._with_own_parameters(prior, sites, fit.spec.seed, learned=False)
    if with_basis is not prior or (is_free and not kernel_comes_first):
        prior = improve_prior(fit, with_basis, run)
    if is_free and not run.history and run.left_to_train <= 0:
        warn("time_limit ran out before any training, so the hyperparameters are guesses.")
    fit = fit._with(prior=prior)
    return _refit_level(fit) if is_free else fit


def _refit_level(fit: Fit) -> Fit:
    """Returns the fit with the level that its method finds. Far rows are predicted to be at it."""
    if fit.spec.model.mean == "zero":
        return fit
    change = fit.method._level(at_start(fit.prior), fit.training_sites, fit.spec.seed)
    if not change:
        return fit
    mean_function = fit.mean_function._with(level=fit.mean_function.level + change)
    sites = fit.sites.map(lambda data: data._replace(y=data.y - change))
    return fit._with(mean_function=mean_function, sites=sites)


@torch.no_grad()
def _with_spare_rank(fit: Fit, prior: Prior, run: Run) -> Method:
    """Returns the method with half as much rank again as the tolerance needs at this prior.

    A basis that only just meets the tolerance would hold the length scales up.
    """
    sample = fit.training_sites.sample(SAMPLE, fit.spec.seed)
    goal = tolerance.Goal.of(fit.spec, at_start(prior), sample)
    assert isinstance(fit.method, FiniteMethod)
    least = tolerance.smallest_rank(fit.method, goal, run, most=_MAX_TRAINING_RANK)
    even_rank = 2 * int(0.75 * least.certificate.rank + 8)
    return fit.method._with(rank=min(even_rank, _MAX_TRAINING_RANK))
