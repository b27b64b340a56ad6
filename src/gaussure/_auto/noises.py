"""The likelihoods that "auto" considers, and what left-out errors must show to call for each."""

import numpy as np
import torch
from scipy import stats

from gaussure._auto import thresholds as at
from gaussure._auto.select import Candidate, Judged
from gaussure._inference.noise import mimics
from gaussure._inference.start import Fit
from gaussure._inference.validation import Validation
from gaussure.kernels._scaling import Ranker
from gaussure.likelihoods import StudentT, VaryingNoise

_VARYING, _HEAVY, _BOTH = VaryingNoise(), StudentT(), VaryingNoise(StudentT())


def noises(base: Fit, only_outliers: bool) -> list[Candidate]:
    """`only_outliers` leaves milder tails to a stack, which describes them and keeps the mean."""

    def varies(best: Judged) -> bool:
        return _noisy(best) and _follows_an_input(best.scores[0].validation, base)

    def heavy(best: Judged) -> bool:
        rows = best.scores[0].validation
        noisy = _noisy(best) or mimics(rows.f.variance, rows.f.noise, base)
        gross = noisy and (not only_outliers or has_outliers(rows))
        return gross and rows.tail_gain > max(6 / len(rows.data.y), at.TAIL_GAIN)

    def both(best: Judged) -> bool:
        traits = best.spec.traits
        return heavy(best) if traits.varies else not traits.normal and varies(best)

    listed = [
        (_VARYING, varies),
        (_HEAVY, lambda best: best.spec is base.spec and heavy(best)),
        (_BOTH, both),
    ]
    specs = ((base.spec._replace(likelihood=noise, retrain=False), when) for noise, when in listed)
    rivals = [
        Candidate(spec, when, share=0.6, margin=at.NOISE, start=[base]) for spec, when in specs
    ]
    # Where many rows share one y, either noise would take that value for the whole function.
    y = base.rows.labels().y
    tied = y.unique(return_counts=True)[1].max() > at.TIED_SHARE * len(y)
    return [Candidate(base.spec, fitted=[base]), *([] if tied else rivals)]


def _noisy(best: Judged) -> bool:
    data, f, likelihood = best.scores[0].validation
    known = f.variance + (0.0 if data.noise is None else data.noise)
    share = data._replace(noise=None).total_noise(f.noise) / known.clamp_min(1e-300)
    return not likelihood._traits.conjugate or bool(share.median() >= at.NOISE_SHARE)


def is_noisy(fit: Fit) -> bool:
    """Whether so much is left unexplained, for the number of rows, that more capacity is idle."""
    unexplained = np.mean(fit.out_of_fold.residual**2) / fit.scales.variance
    return bool(unexplained > at.NARROW_NOISE and len(fit.rows) < at.NARROW_ROWS)


def has_outliers(rows: Validation) -> bool:
    """Whether most of the squared error is in rows that the noise did not foresee."""
    squares, far = rows.residual**2, np.abs(rows.standardised) > at.OUTLIER
    return bool(squares[far].sum() > at.OUTLIER_SHARE * squares.sum())


@torch.no_grad()
def _follows_an_input(rows: Validation, base: Fit) -> bool:
    """Whether the errors' size follows a smooth function of any one input, past chance."""
    z, size = base.model.embed(x := rows.data.X), stats.rankdata(np.abs(rows.standardised).round(6))
    inputs = torch.column_stack([base.model.posterior.mean(z), x, *[z] * base.learned])
    ranked = Ranker.of(inputs)(inputs).cpu().numpy()
    terms = np.concatenate([ranked, ranked**2, np.sin(2 * ranked), np.cos(3 * ranked)], 1)
    terms, size = terms - terms.mean(0), size - size.mean()
    strength = np.abs(size @ terms) / (size.std() * np.linalg.norm(terms, axis=0) + 1e-9)
    return bool(strength.max() > stats.norm.isf(at.VARYING_CHANCE / terms.shape[1]))
