"""From fits of the same rows to their average, with samples of each one's hyperparameters."""

from collections.abc import Sequence

import torch
from scipy import special

from gaussure._core.data import Rows
from gaussure._core.parameters import Parameter, Role, map_parameters
from gaussure._core.run import Run
from gaussure._core.values import Transient
from gaussure._core.vector import ParameterVector
from gaussure._inference.estimates import estimate_hyperparameters
from gaussure._inference.fit import finish
from gaussure._inference.hyperparameters import evidence
from gaussure._inference.laplace import Laplace
from gaussure._inference.samples import Samples, draw_samples
from gaussure._inference.sampling import MORE_VARIANCE
from gaussure._inference.start import SAMPLE
from gaussure._inference.state import Fit
from gaussure._models import certification
from gaussure._models.gp import GP
from gaussure._models.model import Model
from gaussure.kernels._effects import WithEffects, WithMean
from gaussure.likelihoods import _linked
from gaussure.likelihoods._base import Observed
from gaussure.methods._base import Prior
from gaussure.methods._certificate import Certificate
from gaussure.methods._universal import Universal

_MOST = 24  # members
_FEWEST = 3
_PRECISION = 300  # The predictive variance is about this many times the error of sampling.
_CHEAP_ROWS = 600  # With more, each member costs so much that there are fewer.
_SITE_WORTH = 0.3  # of a row that is measured with noise
_LEVEL_ROWS = 1000  # More fix the level of the mean function.


def average(fits: Sequence[Fit], run: Run, most_members: int = _MOST) -> Model:
    """Returns the mixture of the fits and of samples around each. The likeliest leads.

    Where `member_count` calls for no average, it is the model of the first fit alone.
    """
    count = min(member_count(fits[0]), most_members)
    models: list[Model] = []
    weights: list[float] = []
    for (fit, weight), share in run.shared(_weigh(fits, count)):
        if fit.latent is None:
            fit = finish(fit, share)
        samples = _sample(fit, round(weight * count) - 1, share)
        models += _models_of(fit, samples, leads=not models)
        total = 1 + samples.weights.sum()  # The mode counts as one sample.
        weights += [weight * turns / total for turns in (1, *samples.weights)]
    return Model.mixture(models, weights)


def member_count(fit: Fit) -> int:
    """Returns the number of members that the doubt about its hyperparameters calls for.

    Fitting p hyperparameters to N rows leaves about p / N of the predictive variance in doubt, and
    the mean of K samples misses by a Kth of that.
    """
    if not _can_average(fit):
        return 1
    doubt = fit.parameter_count / _rows_worth(fit)
    count = min(_MOST, _PRECISION * doubt) * min(1, _CHEAP_ROWS / len(fit.rows)) ** 3
    return int(count) if count >= _FEWEST else 1


def _can_average(fit: Fit) -> bool:
    options = fit.spec.options
    if fit.learned or fit.gate is not None or fit.spec.table.streams or options.tolerance:
        return False
    return options.average and fit.method._traits.collapsed and not fit.method._traits.epochs


def _rows_worth(fit: Fit) -> float:
    """Returns the number of rows with noise that would say as much as the fit's rows do."""
    count = len(fit.rows)
    if not fit.spec.traits.linked:
        return count
    weight = fit.rows.labels().weight
    return _SITE_WORTH * (count if weight is None else max(count, float(weight.sum())))


def _weigh(fits: Sequence[Fit], count: int) -> list[tuple[Fit, float]]:
    """Returns the fits that earn one of `count` members, with their posterior probabilities."""
    if count == 1 or len(fits) == 1:
        return [(fits[0], 1.0)]
    fits = sorted(fits, key=_evidence, reverse=True)
    weights = special.softmax([_evidence(fit) for fit in fits])
    pairs = zip(fits, weights, strict=True)
    return [(fit, weight) for fit, weight in pairs if weight * count > 0.5] or [(fits[0], 1.0)]


def chance_of_first_scale(fits: Sequence[Fit]) -> float:
    """Returns the posterior probability of the fits that have the first one's warp."""
    is_alike = [fit.spec.model.warp == fits[0].spec.model.warp for fit in fits]
    if all(is_alike):
        return 1.0
    return float(special.softmax([_evidence(fit) for fit in fits]) @ is_alike)


def _evidence(fit: Fit) -> float:
    return fit.integrated_evidence - fit.spec.search.penalty


def _sample(fit: Fit, count: int, run: Run) -> Samples:
    """Returns about `count` draws from the posterior of the fit's hyperparameters."""
    if count <= 0 or not fit.parameter_count:
        return Samples.none(fit.parameter_count)
    goal = evidence(fit.method, fit.sites, fit.spec.seed, fit.spec.options.hyperprior)
    return draw_samples(goal, _confine_variances(fit), count, run, fit.spec.seed)


def _confine_variances(fit: Fit) -> Laplace:
    """Returns the approximation with bounds where the sites' evidence cannot be trusted.

    Left-out rows set the variance of a t, and on its sites a kernel could take a part of that over.
    Under an exponential link the mean grows as exp(variance / 2), which no prior outweighs.
    """
    traits = fit.likelihood._traits
    prior = fit.laplace.prior
    if traits.additive and not traits.normal:
        noise = prior.variance._replace(low=prior.variance.start)
        return fit.laplace._replace(prior=prior._with(variance=noise))
    if not traits.linked or traits.classes:
        return fit.laplace

    def confine(parameter: Parameter, role: Role) -> Parameter:
        if role not in ("variance", "noise"):
            return parameter
        return parameter._replace(high=parameter.high.minimum(MORE_VARIANCE * parameter.start))

    return fit.laplace._replace(prior=map_parameters(prior, confine))


# The members.


def _models_of(fit: Fit, samples: Samples, leads: bool) -> list[Model]:
    """Returns the model at the mode, and one at each sample. A leader gets the estimates."""
    mode = fit.gp._with(estimates=estimate_hyperparameters(fit, samples)) if leads else fit.gp
    if fit.gate is not None:
        return [fit.observe(fit.function.with_lead(mode))]
    gps = [mode, *(_condition_at(fit, prior) for prior in _priors_at(fit, samples))]
    return [fit.observe(_match_total(fit, _integrate_mean(fit, gp))) for gp in gps]


def _priors_at(fit: Fit, samples: Samples) -> list[Prior]:
    if not len(samples.positions):
        return []
    vector = ParameterVector(fit.laplace.prior, fit.rows.device)
    return [vector.at(position) for position in samples.positions]


@torch.no_grad()
def _condition_at(fit: Fit, prior: Prior) -> GP:
    """Returns the fit's GP at other hyperparameters, on the same sites."""
    seed = fit.spec.seed
    posteriors = tuple(fit.method._condition(prior, sites, seed) for sites in fit.sites.outputs())
    gp = fit.gp._with(
        kernel=fit.kernel._with_head(prior.kernel),
        likelihood=fit.gp.likelihood._with_noise(prior.variance),
        posteriors=posteriors,
        certificate=Certificate("none", "", len(fit.rows), posteriors[0].width),
        pending=Transient(),
    )
    waits = fit.method._traits.streams and not fit.likelihood._traits.normal
    return certification.defer(gp, fit.rows, seed, fit.sites, waits=waits)


@torch.no_grad()
def _integrate_mean(fit: Fit, gp: GP) -> GP:
    """Returns the GP with the mean's coefficients integrated out, unless its kernel holds them.

    Each term costs as much again, so a level is left out where the rows are many enough to fix it.
    """
    design = fit.start.design
    if design is None or isinstance(fit.kernel, WithEffects):
        return gp
    if fit.learned or fit.spec.table.streams or not fit.method._traits.collapsed:
        return gp
    if design.terms == 1 and len(fit.rows) > _LEVEL_ROWS:
        return gp
    sites = fit.sites.all()
    if sites.y.ndim > 1 or gp.noise_scale or not (gp.posterior.prior.noise(sites) > 0).all():
        return gp
    with_terms = Rows(sites._replace(X=torch.cat([sites.X, design(fit.rows.all().X)], 1)))
    gp = certification.find_witness(gp)
    posterior = Universal.of(gp.posterior, design.terms, with_terms, fit.spec.seed)
    return gp._with(kernel=WithMean(gp.kernel, design.terms, design), posteriors=(posterior,))


@torch.no_grad()
def _match_total(fit: Fit, gp: GP) -> GP:
    """Returns the GP at the level where its expected counts add up to those that were seen.

    The posterior of a log rate is skewed, and a normal one overstates its mean for lumpy counts.
    """
    traits = fit.likelihood._traits
    if traits.classes or not (traits.discrete and fit.spec.options.optimize):
        return gp
    data = fit.rows.sample(SAMPLE, fit.spec.seed).all()
    expected = data.y.new_tensor(Model.of(gp).mean(data.X.numpy(force=True), Observed.of(data)))
    weight = _linked.weights(data)
    total = (weight @ data.y).clamp_min(weight.min() / 2)
    # Only an excess is taken off, since a shortfall may be the chance of a few large counts.
    change = min(float((total / (weight @ expected)).log()), 0.0)
    mean_function = gp.mean_function._with(level=gp.mean_function.level + change)
    return gp._with(mean_function=mean_function)
