"""Heavy or varying noise, fitted around any method by reweighting its rows.

Each round predicts every row from the others, fits the noise to those errors, and gives each row
the normal noise that has the same pull on the function. Methods only ever see that normal noise.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from gaussure._auto import single
from gaussure._auto.left_out import Errors, blurred
from gaussure._auto.single import Trained
from gaussure._core.data import Array
from gaussure._core.parameters import Parameter, ParameterVector, at_start
from gaussure._core.run import Run
from gaussure._fitted import stand_in
from gaussure._fitted.committee import KFoldEnsemble
from gaussure._fitted.single import noise_inputs
from gaussure._training import committee, full_batch
from gaussure.likelihoods import Gaussian, StudentT, VaryingNoise
from gaussure.likelihoods._base import Likelihood
from gaussure.methods._base import Posterior, Prior

_JUDGES = 4000
_SHAPE_ROWS = 50_000
_SHAPE_DF = 8.0  # A pattern is learned better when single large errors do not dominate it.
# The least noise, as a share of the mean. A network was trained on even weights, and a few very
# precise rows can bend its small basis, so behind one held-out rows choose among these.
_FLOORS = (0.3, 0.03, 1e-3)


class Weighed(NamedTuple):
    gp: Trained  # with the stand-in noise, and its rows' weights to match
    likelihood: Likelihood
    committee: KFoldEnsemble | None = None
    pilot: Posterior | None = None
    shape: Tensor | None = None  # each training row's factor, from a network that did not see it
    evidence: float = 0.0  # what the true noise adds to the stand-in's log evidence


def weigh(gp: Trained, run: Run) -> Weighed:
    wanted, seed = gp.recipe.likelihood, gp.recipe.seed
    if wanted is None or isinstance(wanted, Gaussian):
        return Weighed(gp, at_start(gp.model).likelihood)
    noise = wanted._typical._started(gp.scales)
    heavy, labels = isinstance(noise, StudentT), gp.latent.labels()
    retrains = gp.recipe.optimize and not gp.learned
    rounds = 8 if heavy else 1 + retrains
    everyone, judges = (
        torch.arange(len(labels.y), device=labels.y.device),
        gp.judges(_JUDGES).cpu().numpy(),
    )
    voters, pilot, shape, reported, given = None, None, None, None, gp.latent
    before = torch.zeros_like(labels.y)
    first = float(gp.model.likelihood.variance.start)
    if noise.variance.guessed:
        noise = noise._with(variance=noise.variance.at(gp.model.likelihood.variance.start))
    for turn in range(rounds):
        run.show("Fitting the noise", turn / rounds)
        with torch.no_grad():
            posterior = gp.method._condition(at_start(gp.model), gp.latent, seed)
            clues = posterior.left_out(gp.latent, everyone)
        moved, before = (clues[:, 0] - before).square() / clues[:, 1].clamp_min(1e-300), clues[:, 0]
        settled = turn > 2 and moved.median() < 0.003
        last = settled or turn == rounds - 1 or run.left_to_train <= 0
        if isinstance(wanted, VaryingNoise) and (last or not turn):
            pilot = None if gp.learned else posterior  # An embedding tells as much as its mean.
            voters, shape, reported = _shape(gp, pilot, clues, at_start(noise), run.part(0.4))
        errors = Errors.of(labels, clues, 1.0 if shape is None else shape)
        if gp.recipe.optimize and len(judges) > 2:
            noise = _levels(noise, errors.take(judges))
        variance = noise.variance.start
        used = errors if reported is None else Errors.of(labels, clues, reported)
        factor = stand_in.equivalent(*used, at_start(noise)) if heavy else used.factor
        held = Parameter(variance, variance, variance, "noise", False, torch.ones_like(variance))
        gp = gp._replace(
            model=gp.model._with(likelihood=Gaussian()._with(variance=held)),
            latent=given.reweighed(1 / labels.y.new_tensor(factor)),
        )
        if last:
            break
        if not turn:
            astray = heavy and bool(np.median(factor) * float(variance) < 0.1 * first)
        if retrains and (turn in (0, 2) if astray else not turn):
            gp = gp._replace(model=_retrained(gp, astray and not turn, run.part(0.5)))
    fitted = at_start(noise)
    evidence = stand_in.evidence(*errors, factor, fitted) if heavy else 0.0
    return Weighed(gp, wanted._with_typical(fitted), voters, pilot, shape, evidence)


def _retrained(gp: Trained, anew: bool, run: Run) -> Prior:
    """Outliers can lead the first fit far astray, so that one is begun anew."""
    model, rows, recipe = gp.model, gp.fitting, gp.recipe
    if not len(ParameterVector(model, rows.device)):
        return model
    if anew and model.basis is None and gp.method._warms:
        start = model._with(kernel=gp.start.kernel)
        model = full_batch.warm_start(start, gp.method, rows, run, recipe.seed)
    elif not (recipe.training.epochs or gp.method._epochs):
        recipe = recipe._replace(training=recipe.training._with(epochs=6))
    return single.improved(model, gp.method, rows, recipe.training, run, recipe.seed)


def _shape(
    gp: Trained, pilot: Posterior | None, clues: Tensor, noise: Likelihood, run: Run
) -> tuple[KFoldEnsemble, Tensor, Tensor]:
    """A committee for the log of the noise's factor, which has a mean of 1 over the rows.

    Also each row's factor: from a network that did not see the row, and as it will be reported.
    """
    means = blurred(clues[:, 0], clues[:, 1], noise._typical.variance, gp.recipe.seed)
    labels = gp.rows.labels()

    def inputs(which: Tensor, left_out: bool) -> Tensor:
        x, z = (rows.subset(which).all().X for rows in (gp.rows, gp.latent))
        if pilot is None:
            return noise_inputs(gp.kernel, x, z, torch.zeros_like(means[which]))
        with torch.no_grad():
            return noise_inputs(gp.kernel, x, z, means[which] if left_out else pilot.mean(z))

    everyone = torch.arange(len(clues), device=clues.device)
    taught = gp.split.rest if gp.split and gp.learned else everyone
    taught = taught[:: math.ceil(len(taught) / _SHAPE_ROWS)]
    residual, normal, factor = map(
        clues.new_tensor, Errors.of(labels.take(taught), clues[taught], 1.0)
    )
    df = getattr(noise, "df", clues.new_tensor(_SHAPE_DF)).clamp(3, _SHAPE_DF)

    def loss(outputs: Tensor, rows: Tensor) -> Tensor:
        own = noise._typical.variance * factor[rows] * outputs[..., 0].clamp(-20, 20).exp()
        return committee.t_loss(residual[rows], normal[rows] + own, df)

    voters, unseen = committee.train(inputs(taught, True), 1, loss, run, gp.recipe.seed)
    factors = torch.cat([voters(inputs(part, False))[:, 0] for part in everyone.split(4096)]).exp()
    floor = _floor(gp, factors, noise) * factors.mean()
    factors = factors.maximum(floor)
    level = factors.mean()
    weights = (*voters.weights[:-1], voters.weights[-1] - level.log())
    voters = voters._with(weights=weights, span=voters.span.maximum(floor.log()) - level.log())
    honest = factors.index_copy(0, taught, unseen[:, 0].exp().maximum(floor))
    return voters, honest / level, factors / level


@torch.no_grad()
def _floor(gp: Trained, factors: Tensor, noise: Likelihood) -> float:
    """The one of `_FLOORS` under which held-out rows have the best density and squared error."""
    if not gp.learned or gp.recipe.gated:  # A gate gives the noise its range, and needs the mean.
        return _FLOORS[0 if gp.learned else -1]
    which, weight, losses, first = gp.judges(_JUDGES), gp.rows.labels().weight, {}, 0.0
    for floor in _FLOORS:
        shape = factors.clamp_min(floor * factors.mean())
        rows = gp.latent.reweighed((1 if weight is None else weight) / shape)
        clues = gp.method._condition(at_start(gp.model), rows, gp.recipe.seed).left_out(rows, which)
        errors = Errors.of(gp.rows.subset(which).labels(), clues, shape[which])
        square = float(np.mean(errors.residual**2))
        first = first or square + 1e-300
        losses[floor] = square / first - errors.scores(noise).clip(-20).mean()
    return min(losses, key=losses.__getitem__)


def _levels(noise: Likelihood, errors: Errors) -> Likelihood:
    """The variance, and any degrees of freedom, under which these errors are likeliest."""
    parameters = ParameterVector(noise, noise._typical.variance.start.device)
    if not len(parameters):
        return noise

    def loss(position: Array) -> float:
        parameters.move(parameters.position.new_tensor(position))
        return -float(errors.scores(at_start(parameters.reached())).clip(-1e6).mean())

    ends = list(zip(parameters.low.tolist(), parameters.high.tolist(), strict=True))
    options = {"ftol": 1e-6, "eps": 1e-6, "maxiter": 30}
    loss(minimize(loss, np.zeros(len(ends)), method="L-BFGS-B", bounds=ends, options=options).x)
    return parameters.reached()
