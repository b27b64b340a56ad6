"""Fits the members of a `Stack`, and the gate between them."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaussure._auto import single, trials
from gaussure._auto.finish import Finished, finish
from gaussure._auto.kernel_search import SAMPLE
from gaussure._auto.left_out import Errors, blurred
from gaussure._auto.recipe import Specification
from gaussure._core.data import Array, Data, Rows, generator
from gaussure._core.errors import GaussureError
from gaussure._core.run import Run
from gaussure._fitted.base import Fitted
from gaussure._fitted.fence import Extrapolation
from gaussure._fitted.stacked import Stacked, blend, gate_inputs
from gaussure._training import committee, held_out
from gaussure._training.held_out import Split
from gaussure.kernels import RBF, Deep, Kernel, Matern, Scaled
from gaussure.likelihoods import Gaussian, VaryingNoise
from gaussure.likelihoods._base import Likelihood
from gaussure.likelihoods._distributions.student import Parts, Student
from gaussure.methods import Exact, Fourier, Neighbors, Stack
from gaussure.methods._base import Method
from gaussure.methods._draws import normal

SHARE = 0.1
_CHANCE = 0.01  # It costs at most as many nats a row, and keeps a std above RMSE / 10.
_SPARES_ROWS = 2000
_MAX_EXACT = 6000
_MAX_SEARCHED = 512

Member = tuple[Kernel | None, Method | None, Likelihood | None]


class Gated(NamedTuple):
    model: Stacked
    scores: Array  # the log density of each gate row, from a gate that did not see it
    alone: Errors  # the leader's, at the same rows


def usual_members(recipe: Specification, rows: Rows, targets: int) -> list[Member]:
    """Smooth structure favours a network, and rough, local structure the neighbours."""
    deep = Deep(RBF(), dim=min(3 + targets, 12))
    members: list[Member] = [(deep, Fourier(rank=40), VaryingNoise())]
    if rows.columns <= _MAX_SEARCHED and not recipe.metadata.image:
        members.append((Scaled(Matern(0.5)), Neighbors(objective="loo"), None))
        if len(rows) <= _MAX_EXACT:
            members.append((Matern(), Exact(), None))
    return members


def fit(recipe: Specification, targets: list[Rows], run: Run) -> list[Stacked]:
    """A stack that the user asked for."""
    assert isinstance(recipe.method, Stack)
    if recipe.tolerance is not None:
        raise GaussureError("A Stack has no one exact GP to certify, so it takes no tolerance.")
    members = recipe.method.members or usual_members(recipe, targets[0], len(targets))
    kernel, method, likelihood = members[0]
    members = [(recipe.kernel or kernel, method, recipe.likelihood or likelihood), *members[1:]]
    split: Split | None = held_out.split(targets[0], recipe.seed, SHARE)
    if len(targets[0]) <= _SPARES_ROWS and not any(k and k._trains for k, *_ in members):
        split = None
    fits = fit_members(recipe, members, targets, split, run.part(0.9))
    return [
        combine(own, split, side).model for own, side in run.shared(list(zip(*fits, strict=True)))
    ]


def fit_members(
    recipe: Specification, members: list[Member], targets: list[Rows], split: Split | None, run: Run
) -> list[list[Finished]]:
    """For each member, its GP for each target: trained on the split, conditioned on all rows."""
    fits = []
    for (kernel, method, likelihood), own in run.shared(members):
        asked = recipe._replace(kernel=kernel, method=method, likelihood=likelihood or Gaussian())
        asked = asked._replace(gated=recipe.likelihood is None or recipe.method is not None)
        parts = split
        if split and isinstance(method, Exact) and not (kernel and kernel._trains):
            parts = split._replace(rest=split.rest[:SAMPLE])
        trained = single.train(asked, targets, own.part(0.85), parts)
        fits.append([finish(gp, side) for gp, side in own.shared(trained)])
    return fits


def or_leader(members: tuple[Finished, ...], split: Split | None, run: Run, least: float) -> Fitted:
    """The stack, if it is clearly better or the leader's intervals clearly miss their level."""
    lead, (model, scores, errors) = members[0], combine(members, split, run)
    noise, by = lead.fit.likelihood, "left-out rows" if split is None else "held-out rows"
    alone = errors.scores(noise)
    trials.note(run, lead.gp, -float(alone.mean()), by)
    trials.note(run, lead.gp, -float(scores.mean()), by, model.method)
    covered = np.mean(np.abs(errors.distribution(noise).cdf(errors.residual) - 0.5) < 0.475)
    misses = abs(covered - 0.95) > max(0.005, 2 * (0.05 * 0.95 / len(alone)) ** 0.5)
    return model if misses or trials.clearly_better(scores, alone, least) else lead.fit


def combine(members: tuple[Finished, ...], split: Split | None, run: Run) -> Gated:
    """Fits the gate on the held rows, or on all rows, each left out in turn."""
    run.show("Stacking", 0.0)
    lead = members[0].gp
    which = lead.judges(len(lead.rows)) if split is None else split.held.sort().values
    x, y, weight, known = lead.rows.subset(which).all()
    y, clues = y + lead.trend(x), [m.unseen(which, split.rest if split else None) for m in members]
    moments = torch.stack([own[:, :3] for own in clues], 1)
    unit = lead.scales.variance
    squares = (y[:, None] - moments[..., 0]).square().mean(0).clamp_min(1e-20 * unit)
    offset = torch.cat([-2 * (squares / squares.min()).log(), y.new_zeros(2)])

    # However sure the gate is, its rows cannot rule out a rare error of ordinary size.
    chance, added = _CHANCE, float(squares.min())

    def predicted(outputs: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, latent, noise, df = blend(moments[rows], outputs + offset)
        noise = noise if weight is None else noise / weight[rows]
        variance = latent + (noise if known is None else noise + known[rows])
        return y[rows] - mean, variance + 1e-20 * unit, df

    def losses(outputs: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        residual, variance, df = predicted(outputs, rows)
        usual = math.log1p(-chance) - committee.t_loss(residual, variance, df)
        wide = variance + added
        stray = math.log(chance) - (residual.square() / wide + (2 * math.pi * wide).log()) / 2
        # The t's 97.5% point, by the Cornish–Fisher series.
        point = 1.96 + (2.372 + (2.823 + 2.556 / df) / df) / df
        beyond = (residual.abs() / (point * (variance * (1 - 2 / df)).sqrt()) + 1e-9).log()
        pinball = beyond.clamp(0, 3) - 0.05 * beyond
        return -usual.logaddexp(stray), residual.square() / added + 6 * pinball

    def loss(outputs: Tensor, rows: Tensor) -> Tensor:
        """A t alone cares little for large errors, or for what its 95% intervals cover."""
        return torch.add(*losses(outputs, rows))

    seed = lead.recipe.seed
    random = generator(seed + 1)
    for i, own in enumerate(clues):
        # Differences finer than this do not carry over from left-out rows to new ones.
        own[:, 0] = blurred(own[:, 0], own[:, 1], own[:, 2], seed + 2 + i)
        own[:, 1:] *= (0.1 * normal(len(own), own.shape[1] - 1, random, own)).exp()
    inputs = gate_inputs(x, clues, unit)
    gate, unseen = committee.train(inputs, len(offset), loss, run, seed)
    everyone = torch.arange(len(y), device=y.device)
    offset[-2] += _calibration((chance, added), *predicted(unseen, everyone))
    asked = [
        (m.gp.recipe.kernel or m.gp.kernel, m.gp.method, m.gp.recipe.likelihood or Gaussian())
        for m in members
    ]
    fence = members[0].fit.fence or Extrapolation.of(lead.rows, members[0].fit._mean, seed)
    model = Stacked(
        tuple(m.fit for m in members), Stack(asked), gate, offset, unit, fence, (chance, added)
    )
    shape = moments[:, 0, 2] / members[0].fit.likelihood._typical.variance.clamp_min(1e-300)
    alone = Errors.of(Data(x, y, weight, known), moments[:, 0], shape)
    return Gated(model, -losses(unseen, everyone)[0].cpu().numpy(), alone)


def _calibration(stray: tuple[float, float], *predictions: Tensor) -> float:
    """The least change in log variance that brings 95% intervals within an error of their level."""
    residual, variance, df = (t.cpu().numpy() for t in predictions)
    predicted = Student.of(0 * residual, Parts(0 * variance, variance, df), stray)
    reach = np.abs(residual) / predicted.quantile(0.975)
    error = min((0.05 * 0.95 / len(reach)) ** 0.5, 0.05)
    low, high = np.quantile(reach, [0.95 - error, 0.95 + error]).clip(1e-2, 1e2)
    return 2 * math.log(np.clip(1, low, high))
