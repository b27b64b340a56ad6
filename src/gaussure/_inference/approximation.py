"""Training and conditioning under a likelihood that is no additive noise, through its sites."""

import math
from typing import NamedTuple

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from gaussure._core.data import Data, Marginals, Rows, join, stacked
from gaussure._core.errors import warn
from gaussure._core.parameters import any_free, at_start, moved_to, parameter, parameters_of
from gaussure._core.run import Run
from gaussure._inference import minibatches
from gaussure._inference.hyperparameters import (
    choose_start,
    evidence,
    has_useful_part,
    lengths_to_try,
    maximise_score,
    start_on_part,
)
from gaussure._inference.optimisation import Goal, optimise
from gaussure._inference.state import Fit
from gaussure._models.sites import Approximation, Posteriors, Problem, iterate
from gaussure.likelihoods._base import Likelihood, hermite_mean, hermite_nodes
from gaussure.methods import Exact
from gaussure.methods._base import Posterior, Prior
from gaussure.methods._finite import FiniteMethod

_TURNS = 8  # of training. In each,
_STEPS = 5  # the hyperparameters take so many steps,
_ROUNDS = 4  # and the sites so many.
_MINIBATCH_TURNS = 2
_TURN_TOLERANCE = 1e-3  # nats a row, of both a round and a turn
_LEAST_TURN_GAIN = 0.3  # nats

# Conditioning: the most rounds, and the nats a row at which they end.
_FINAL_ROUNDS = 60
_FINAL_TOLERANCE = 5e-4
_TEXTBOOK_ROUNDS = 200  # With no training, the answer should agree with others to many digits.
_TEXTBOOK_TOLERANCE = 1e-11
_NETWORK_ROUNDS = 30  # on the rows that it trained on, before the held ones join
_NETWORK_TOLERANCE = 1e-2
_UNCONVERGED = 0.02

_VALIDATED = 4000  # rows
_ROWS_AT_ONCE = 4096
_TEMPERATURE_STD = 0.25  # of the prior on its log


# Training.


def train(fit: Fit, run: Run) -> Fit:
    """Returns the fit once its hyperparameters and its sites have taken steps in turn.

    Its objective is the ELBO.
    """
    which = fit.training_places
    sites = Rows(fit.training_sites.all())
    prior = fit.method._with_own_parameters(fit.prior, sites.outputs()[0], fit.spec.seed, False)
    if not any_free((prior, fit.likelihood)):
        return fit._with(prior=prior)
    if fit.method._traits.collapsed and fit.is_untrained:
        if _has_unknown_noise(fit):
            prior, sites = _start_with_noise(fit, prior, sites, run)
        else:
            prior = _choose_start(fit, prior, sites, run)

    turns = _turn_count(fit)
    score = -math.inf
    for turn in range(turns):
        if turn and run.left_to_train <= 0:
            break
        run.show("Training", turn / turns)
        prior = _step_hyperparameters(fit, prior, sites, run)
        fit = fit._with(prior=prior)
        fit, result = _converge(fit, which, sites, _ROUNDS, _TURN_TOLERANCE, refits=True)
        sites = sites.relabelled(result.sites)
        last_score = score
        score = result.evidence + _log_hyperprior(fit)
        if score - last_score < max(_LEAST_TURN_GAIN, _TURN_TOLERANCE * len(sites)):
            break
    if which is None:
        fit = fit._with(sites=fit.sites.relabelled(sites.labels()))
    return fit if fit.learned else fit._with(objective=score)  # A readout has its own objective.


def _choose_start(fit: Fit, prior: Prior, sites: Rows, run: Run) -> Prior:
    if fit.spec.search.rough and isinstance(fit.method, Exact) and has_useful_part(prior, sites):
        return start_on_part(prior, sites, run, fit.spec.seed)
    _, columns = prior.without_effects(sites)
    return choose_start(_goal(fit, prior, sites), prior, lengths_to_try(columns), run)


def _has_unknown_noise(fit: Fit) -> bool:
    """Whether the sites hold a noise in y's units, whose size is only a guess so far."""
    is_guessed = any(own.free and own.guessed for own in parameters_of(fit.likelihood))
    return is_guessed and not fit.likelihood._traits.linked


def _start_with_noise(fit: Fit, prior: Prior, sites: Rows, run: Run) -> tuple[Prior, Rows]:
    """Returns the prior after a turn in which more noise competes with it, and sites with that.

    Beside too little noise a kernel turns rough to explain the scatter, and later turns keep it so.
    """
    labels = sites.labels()
    weighted = labels._replace(weight=fit.problem(fit.training_places).data.weight)
    rows = sites.relabelled(weighted)
    noisy = prior._with(variance=parameter(None, "noise", fit.start.scales, None))
    noisy = _step_hyperparameters(fit, _choose_start(fit, noisy, rows, run), rows, run)
    labels = labels._replace(noise=weighted.total_noise(noisy.variance.start))
    return noisy._with(variance=prior.variance), sites.relabelled(labels)


def _turn_count(fit: Fit) -> int:
    if not fit.method._traits.collapsed:
        return _MINIBATCH_TURNS
    epochs = fit.spec.options.training.epochs
    return math.ceil(epochs / _STEPS) if epochs else _TURNS


def _step_hyperparameters(fit: Fit, prior: Prior, sites: Rows, run: Run) -> Prior:
    """Returns the prior after one turn on these sites."""
    if not fit.method._traits.collapsed:
        return _train_on_minibatches(fit, prior, sites, run.part(0.5))
    if not any_free(prior):
        return prior
    steps = min(fit.spec.options.training.epochs or _STEPS, _STEPS)
    goal = _goal(fit, prior, sites)
    return optimise(goal, prior, steps, len(sites), run, rough=fit.spec.search.rough).prior


def _train_on_minibatches(fit: Fit, prior: Prior, sites: Rows, run: Run) -> Prior:
    steps = [fit.method._stepping(sites, fit.spec.seed) for _ in sites.outputs()]

    def objective(prior: Prior, batch: Rows) -> Tensor:
        outputs = zip(steps, batch.outputs(), strict=True)
        return torch.stack([step(prior, output) for step, output in outputs]).sum()

    options = fit.spec.options
    traits = fit.method._traits
    return minibatches.train(
        prior.kernel, prior, objective, sites, run, options=options, traits=traits
    )


def _goal(fit: Fit, prior: Prior, sites: Rows) -> Goal:
    basis = _with_shared_basis(fit, prior, sites).basis
    return evidence(fit.method, sites, fit.spec.seed, fit.spec.options.hyperprior, basis)


def _log_hyperprior(fit: Fit) -> float:
    hyperprior = fit.spec.options.hyperprior
    return 0.0 if hyperprior is None else float(hyperprior(at_start(fit.prior)))


# Conditioning.


class Calibration(NamedTuple):
    """What rows that a model did not see say of how sure it may be."""

    inverse_temperature: float = 1.0  # a factor on the means of logits
    inflation: float = 1.0  # a factor on the function's variance


def find_sites(fit: Fit, run: Run) -> tuple[Fit, Approximation, Calibration]:
    """Returns the fit on the sites of all its rows, their result, and its calibration."""
    run.show("Conditioning", 0.0)
    sites = Rows(fit.sites.all())
    optimize = fit.spec.options.optimize
    rounds = _FINAL_ROUNDS if optimize else _TEXTBOOK_ROUNDS
    tolerance = _FINAL_TOLERANCE if optimize else _TEXTBOOK_TOLERANCE
    calibration = Calibration()
    if fit.learned:
        fit, sites, calibration = _calibrate_network(fit, sites)
        tolerance = _NETWORK_TOLERANCE
    fit, result = _converge(fit, None, sites, rounds, tolerance)
    if result.gain > _UNCONVERGED * len(sites):
        warn(f"The posterior had not converged after {rounds} steps.")
    fit = fit._with(sites=sites.relabelled(result.sites))
    if fit.spec.search.tempers and not fit.learned:
        calibration = Calibration(_temper_by_left_out_rows(fit, result))
    return fit, result, calibration


def _calibrate_network(fit: Fit, sites: Rows) -> tuple[Fit, Rows, Calibration]:
    """The rows that a network did not train on set how sure its predictions are.

    It returns the fit with their likelihood, sites for all rows, and their calibration.
    """
    held, rest = fit.holdout
    trained = Rows(sites.subset(rest).all())
    _, result = _converge(fit, rest, trained, _NETWORK_ROUNDS, _NETWORK_TOLERANCE)
    chunks = sites.subset(held).all().X.split(_ROWS_AT_ONCE)
    outputs = [join([posterior.marginals(X) for X in chunks]) for posterior in result.posteriors]
    f = stacked(outputs, result.sites.y.ndim)

    problem = fit.problem(held[:_VALIDATED])
    validated = f.take(slice(_VALIDATED))
    likelihood = fit.likelihood._with_noise(fit.prior.variance)
    inflation = _inflation(fit, likelihood, result.posteriors[0], trained, validated)
    validated = validated._replace(variance=inflation * validated.variance)
    # A few rows alone can say little, so the values stay near those that training reached.
    likelihood = _likeliest(likelihood, problem, validated, shrinkage=1 / len(problem.offset))
    if likelihood._noise is not None:
        fit = fit._with(prior=fit.prior._with(variance=likelihood._noise))
    fit = fit._with(likelihood=likelihood)

    labels = join([fit.problem(held).sites(f), result.sites])
    labels = labels.take(torch.cat([held, rest]).argsort())
    calibration = Calibration(_inverse_temperature(problem, validated), inflation)
    return fit, sites.relabelled(labels), calibration


def _inflation(
    fit: Fit, likelihood: Likelihood, posterior: Posterior, trained: Rows, validated: Marginals
) -> float:
    """Returns the factor that takes the posterior's variance to the function's squared error.

    The posterior takes the network as known. But an error of variance v makes the rows that it was
    fitted to seem less noisy by v, and held rows noisier by v (Efron, 2004). A bias shows in both
    alike, and is taken to be as large again. Under a link, y has no noise that could show either.
    """
    if likelihood._traits.linked or not any_free(likelihood):
        return 1.0
    held, rest = (places[:_VALIDATED] for places in fit.holdout)

    def apparent_noise(which: Tensor, mean: Tensor) -> float:
        exact = Marginals(mean, torch.zeros_like(mean))
        (noise,) = parameters_of(_likeliest(likelihood, fit.problem(which), exact))
        return float(noise.start)

    fitted = posterior.mean(trained.all().X[:_VALIDATED])
    error = apparent_noise(held, validated.mean) - apparent_noise(rest, fitted)
    # Each row counts by how much it says of the function, which far past a limit is nothing.
    problem = fit.problem(held)
    precision = 1 / problem.sites(validated).total_noise(problem.noise)
    claimed = float(precision @ validated.variance / precision.sum())
    return max(error / max(claimed, 1e-300), 1.0)


def _temper_by_left_out_rows(fit: Fit, result: Approximation) -> float:
    which = fit.validation_places(_VALIDATED)
    outputs = zip(result.posteriors, fit.sites.outputs(), strict=True)
    cavities = [posterior.left_out(sites, which) for posterior, sites in outputs]
    return _inverse_temperature(fit.problem(which), stacked(cavities, result.sites.y.ndim))


def _inverse_temperature(problem: Problem, f: Marginals) -> float:
    """Returns the best factor on the logits' means, under a prior that keeps it finite."""
    if not problem.likelihood._traits.classes:
        return 1.0

    def loss(log_factor: float) -> float:
        tempered = f._replace(mean=math.exp(log_factor) * f.mean)
        return (log_factor / _TEMPERATURE_STD) ** 2 / 2 - _score(problem, tempered)

    return math.exp(minimize_scalar(loss, bounds=(-2, 1), options={"xatol": 0.02}).x)


# What both share.


def _converge(
    fit: Fit, which: Tensor | None, sites: Rows, rounds: int, tolerance: float, refits: bool = False
) -> tuple[Fit, Approximation]:
    """Returns the result of `iterate`, from these sites of the rows `which`.

    If it `refits`, the fit gets those values of the likelihood that the sites' evidence lacks.
    """
    prior = _with_shared_basis(fit, fit.prior, sites)
    likelihood = fit.likelihood._with_noise(fit.prior.variance.held())

    def refit(problem: Problem, f: Marginals, _: Posteriors) -> Problem:
        start = moved_to(likelihood, problem.likelihood)
        improve = _raise_bound if likelihood._traits.by_bound else _likeliest
        return problem._replace(likelihood=at_start(improve(start, problem, f)))

    result = iterate(
        condition=lambda _, output: fit.method._condition(prior, output, fit.spec.seed),
        rows=sites,
        problem=fit.problem(which),
        sites=sites.labels(),
        rounds=rounds,
        tolerance=tolerance,
        refit=refit if refits and any_free(likelihood) else None,
    )
    return fit._with(likelihood=moved_to(fit.likelihood, result.problem.likelihood)), result


@torch.no_grad()
def _with_shared_basis(fit: Fit, prior: Prior, sites: Rows) -> Prior:
    """Returns the prior's current values, with one basis for every output and round.

    It is placed under even noise, so that it does not follow that of the sites.
    """
    prior = at_start(prior)
    if not isinstance(fit.method, FiniteMethod):
        return prior
    X = sites.all().X
    even = Rows(Data(X, X[:, 0], noise=torch.ones_like(X[:, 0])))
    return prior._with(basis=fit.method._placed(prior, even, fit.spec.seed))


def _score(problem: Problem, f: Marginals) -> float:
    """Returns the log predictive density of the rows, with weights scaled to a mean of 1."""
    terms = problem.log_predictive(f).clamp_min(-1e6)
    weights = problem.likelihood._counted(problem.data, torch.ones_like(terms))
    return float(terms @ weights / weights.mean())


def _likeliest(
    likelihood: Likelihood, problem: Problem, f: Marginals, shrinkage: float = 0.0
) -> Likelihood:
    """Returns the likelihood under which these marginals predict their rows best."""

    def mean_score(values: Likelihood) -> float:
        return _score(problem._replace(likelihood=values), f) / len(f.mean)

    return maximise_score(likelihood, mean_score, f.mean.device, len(f.mean), shrinkage)


def _raise_bound(likelihood: Likelihood, problem: Problem, f: Marginals) -> Likelihood:
    """Returns the likelihood that maximises E log p(y | f) under these marginals.

    Where its values share their scale with the kernel's, cavities would let both grow without end.
    """
    nodes = hermite_nodes(f.mean + problem.offset, f.variance)
    weights = likelihood._counted(problem.data, nodes.new_ones(len(f.mean)))

    def mean_score(values: Likelihood) -> float:
        terms = hermite_mean(values._log_prob(problem.data, nodes)).flatten()
        return float(terms @ weights / weights.sum())

    return maximise_score(likelihood, mean_score, f.mean.device, len(f.mean))
