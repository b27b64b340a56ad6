"""Chooses a likelihood from the errors that rows get when each is left out."""

import numpy as np
import torch
from scipy import stats

from gaussure._auto import trials
from gaussure._auto.finish import Finished, finish
from gaussure._auto.left_out import Errors
from gaussure._auto.single import Trained
from gaussure._core.data import Array
from gaussure._core.run import Run
from gaussure._fitted.single import noise_inputs
from gaussure.kernels._wrappers import Ranker
from gaussure.likelihoods import StudentT, VaryingNoise
from gaussure.likelihoods._base import Likelihood

JUDGES = 2000
_MIN_ROWS = 20


def best(gp: Trained, run: Run, only_outliers: bool = False) -> Finished:
    """The GP as asked; or under "auto" with normal noise, unless another is clearly better.

    `only_outliers` leaves milder tails to a stack, which describes them and keeps the mean.
    """
    kept = finish(gp, run)
    if gp.recipe.likelihood is not None or gp.recipe.tolerance or len(gp.rows) < _MIN_ROWS:
        return kept
    which = gp.judges(JUDGES)
    errors = kept.errors(which)
    noise = kept.fit.likelihood
    scores = errors.scores(noise)
    # Where errors come from the function, no change to the noise can describe them.
    if np.median(float(noise._typical.variance) * errors.factor / errors.normal.clip(1e-300)) < 0.3:
        return kept

    def attempt(likelihood: Likelihood) -> bool:
        nonlocal kept, scores, errors
        if run.left_to_train <= 0:
            return False
        if kept.gp is gp and not any(entry["by"] == "left-out rows" for entry in run.tried[-1:]):
            trials.note(run, gp, -float(scores.mean()), "left-out rows")
        new = finish(gp._replace(recipe=gp.recipe._replace(likelihood=likelihood)), run.part(0.6))
        own = new.errors(which)
        theirs = own.scores(new.fit.likelihood)
        trials.note(run, new.gp, -float(theirs.mean()), "left-out rows")
        # A t can also gain by giving up rows that are hard to fit, and are no outliers.
        accurate = np.mean(own.residual**2) < 1.08 * np.mean(errors.residual**2)
        if wins := bool(accurate and trials.clearly_better(theirs, scores)):
            kept, scores, errors = new, theirs, own
        return wins

    def standard() -> Array:
        return errors.standard(kept.fit.likelihood)

    x, z = (rows.subset(which).all().X for rows in (gp.rows, gp.latent))
    with torch.no_grad():
        inputs = noise_inputs(gp.kernel, x, z, kept.fit.posterior.mean(z))
    varies = _varies(standard(), inputs) and attempt(VaryingNoise())
    gross = not only_outliers or has_outliers(errors, kept.fit.likelihood)
    if gross and tail_gain(standard()) > max(6 / len(which), 0.01):
        heavy = attempt(VaryingNoise(StudentT()) if varies else StudentT())
        if heavy and not varies and _varies(standard(), inputs):
            attempt(VaryingNoise(StudentT()))
    return kept


def has_outliers(errors: Errors, noise: Likelihood) -> bool:
    """Whether most of the squared error is in rows that the noise did not foresee."""
    squares, far = errors.residual**2, np.abs(errors.standard(noise)) > 2.5
    return bool(squares[far].sum() > 0.7 * squares.sum())


def tail_gain(z: Array) -> float:
    """The nats a row by which a t describes these errors better than a normal does."""
    if (typical := np.median(np.abs(z))) == 0:
        return 0.0
    z = (z / typical).clip(-1e50, 1e50)
    heavy = stats.t.logpdf(z, np.array([2.1, 4, 8])[:, None, None], scale=np.c_[[1, 1.2, 1.4, 1.6]])
    return float(heavy.mean(-1).max() - stats.norm.logpdf(z, scale=np.sqrt(np.mean(z**2))).mean())


def _varies(z: Array, inputs: torch.Tensor) -> bool:
    """Whether the errors' size follows a smooth function of any one input, past chance."""
    size = stats.rankdata(np.abs(z).round(6))
    ranked = Ranker.of(inputs)(inputs).cpu().numpy()
    terms = np.concatenate([ranked, ranked**2, np.sin(2 * ranked), np.cos(3 * ranked)], 1)
    terms, size = terms - terms.mean(0), size - size.mean()
    strength = np.abs(size @ terms) / (size.std() * np.linalg.norm(terms, axis=0) + 1e-9)
    return bool(strength.max() > stats.norm.isf(0.002 / terms.shape[1]))
