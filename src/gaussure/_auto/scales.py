"""The scale of the target: its own, its logarithm or its logit."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gaussure._auto import thresholds as at
from gaussure._auto.candidates import fit_to
from gaussure._auto.defaults import shorten_training, specify
from gaussure._auto.kernels import first_kernel
from gaussure._auto.select import Candidate, Judged
from gaussure._auto.state import Contest, Search, part
from gaussure._core.data import Rows, drop_missing_targets
from gaussure._core.run import Run
from gaussure._inference.fit import fit
from gaussure._inference.settings import Request, Scale
from gaussure._inference.specification import TableFacts, TrainingOptions
from gaussure._inference.state import Fit
from gaussure.kernels import _cycles
from gaussure.likelihoods._warps import Warp
from gaussure.methods import Exact


def _propose_pilots(search: Search, _: Run) -> list[Candidate[Fit]]:
    """Returns an exact GP on a sample for each scale, if the target allows any but its own."""
    warps = _possible_warps(search) if search.freedom.scale else []
    if not warps:
        return []
    sample = search.target.sample(at.LOG_ROWS, search.request.seed)
    margin = margin_of_scale(sample)
    request = search.request.with_options(tolerance=None, training=shorten_training(search.request))

    def candidate(scale: Scale) -> Candidate[Fit]:
        own = request._replace(scale=scale)
        rows = sample.map(own.warp.rows) if own.warp else sample
        # A season that grows with the level shows only to a kernel that has the season.
        seasons = _cycles.calendar(rows) if search.is_timeline else None
        kernel = seasons or first_kernel(rows, logs=own.transform == "log")
        spec = specify(own, rows, kernel, Exact())
        return Candidate(fit_to(rows, spec), margin=margin, vital=True)

    return [candidate("none"), *map(candidate, warps)]


def margin_of_scale(sample: Rows) -> at.Margin:
    """Returns what a pilot on another scale must gain, over one on the target's own."""
    return at.LOG._replace(error_ratio=at.LOG.error_ratio + at.ERROR_DOUBT / len(sample))


def _keep_scale(search: Search, ranking: list[Judged[Fit]], run: Run) -> Search:
    """Returns the search on the best scale, with each other that the evidence leaves plausible."""
    least = ranking[0].log_density.sum() - at.PLAUSIBLE
    plausible = tuple(judged.fit for judged in ranking if judged.log_density.sum() > least)
    return put_on_scale(search._replace(scales=plausible), scale_of(ranking[0].fit), run)


def scale_of(pilot: Fit) -> Scale:
    return pilot.spec.model.warp or "none"


def put_on_scale(search: Search, scale: Scale, run: Run) -> Search:
    """Returns the search with its request and its rows on this scale."""
    request = search.request._replace(scale=scale)
    rows = search.target.map(request.warp.rows) if request.warp else search.target
    if request.warp and request.options.optimize and rows.stored.noise is not None:
        rows = _with_unbiased_errors(request, search.target, rows, run.part(0.3))
    return search._replace(request=request, rows=rows)


def _possible_warps(search: Search) -> list[Warp]:
    """Returns the log for a positive target with a wide range, and the logit for a share."""
    y = search.target.labels().y
    if len(y) < at.WARP_ROWS or not 0 < at.LOG_RANGE * y.min() <= y.max():
        return []
    warps = []
    if search.is_timeline:
        warps.append(Warp("log", knee=float(y.max()) * at.SERIES_KNEE))
    elif _may_be_skewed(y):
        warps.append(Warp("log", knee=float(y.max()) * at.KNEE))
    if at.SHARE_REACH <= y.max() < 1:
        warps.append(Warp("logit"))
    return warps


def warps_like(warp: Warp | None, targets: Sequence[Rows]) -> tuple[Warp, ...]:
    """Returns a warp like this one for each target, or none at all unless one suits them all.

    A log may stand in for a logit, since small shares are alike on both scales.
    """
    known = [drop_missing_targets(rows).labels().y for rows in targets]
    if warp is None or not all((y > 0).all() for y in known):
        return ()
    if warp.kind == "logit" and all(warp.holds(y).all() for y in known):
        return (warp,) * len(known)
    return tuple(Warp("log", knee=float(y.max()) * at.KNEE) for y in known)


def _may_be_skewed(y: Tensor) -> bool:
    """Whether its skewness is within two standard errors of what calls for a log."""
    centred = (y - y.mean()) / y.max()
    skewness = centred.pow(3).mean() / centred.square().mean() ** 1.5
    standard_error = (6 / len(y)) ** 0.5
    return bool(skewness >= at.LOG_SKEW - 2 * standard_error)


def _with_unbiased_errors(request: Request, target: Rows, warped: Rows, run: Run) -> Rows:
    """Returns the warped rows, with their known errors measured against a pilot's predictions.

    Measured against its own y, a row that happens to be low would count for less.
    """
    sample = warped.sample(at.LOG_ROWS, request.seed)
    plain = Request(
        scale=request.scale,
        options=TrainingOptions(seed=request.seed),
        table=TableFacts(request.table.metadata),
    )
    (pilot,) = fit(specify(plain, sample, first_kernel(sample), Exact()), [sample], run)
    with torch.no_grad():
        unbiased = pilot.observe(pilot.function).leading_rows(Rows(target.stored))
    return replace(warped, stored=unbiased.stored)


WARPS = Contest(_propose_pilots, keep=_keep_scale, budget=part(0.1))
