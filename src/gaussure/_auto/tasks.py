"""Fits of correlated targets and of observed derivatives, as rows that each name their task."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from gaussure._auto import judges as by
from gaussure._auto import thresholds as at
from gaussure._auto.candidates import fit_to, reuse
from gaussure._auto.defaults import specify
from gaussure._auto.freedom import left_open
from gaussure._auto.scales import warps_like
from gaussure._auto.select import Candidate, Judge, Score, select
from gaussure._core.data import Data, Rows, drop_missing_targets, generator, join, spreads
from gaussure._core.devices import quiet_blas
from gaussure._core.errors import GaussureError, brief
from gaussure._core.run import Run
from gaussure._inference import averaging
from gaussure._inference.conditioning import warn_if_inexact
from gaussure._inference.fit import fit
from gaussure._inference.settings import Request
from gaussure._inference.splits import Split
from gaussure._models.model import Model
from gaussure._models.outputs.base import Outputs
from gaussure._models.outputs.coupled import of_task
from gaussure.kernels import RBF, Coregional, Fidelities, Kernel, Matern
from gaussure.kernels._tasks import Differentiated
from gaussure.likelihoods._warps import Warp
from gaussure.methods import Exact, Inducing

_LEVEL_VARIANCE = 25  # the prior variance of the mean's level, over the target's own
# A derivative's noise is a multiple of a value's. Exact derivatives would pull both down without
# end, so they have at least this share of the values' variance.
_LEAST_NOISE = 1e-6

Models = tuple[Model, ...]  # one for each target


def fit_coupled(request: Request, targets: Sequence[Rows], run: Run) -> Models:
    """Returns a model for each target under the kernel that the user named."""
    assert request.kernel is not None
    if len(targets) < 2:
        name = type(request.kernel).__name__
        raise GaussureError(f"{name} needs y with a column for each output, and it has one.")
    warps = (request.warp,) * len(targets) if request.warp else ()
    return _couple(request, [request.kernel], targets, warps, run)


def couple_if_better(
    request: Request, targets: Sequence[Rows], apart: Models, run: Run
) -> Models | None:
    """Returns coupled models if they predict left-out values clearly better than those `apart`.

    Only where one target is missing can another tell much of it, so others are not tried.
    """
    is_known = torch.stack([~rows.stored.y.isnan() for rows in targets]).cpu()
    is_open = left_open(request).coupling and not request.table.metadata.codes
    if (is_known == is_known[0]).all() or not (is_open and all(map(_is_plain, apart))):
        return None
    counts = is_known.sum(1).tolist()
    kernels = _coupling_kernels(counts, targets[0].columns)
    if not kernels:
        return None

    def candidate(warps: tuple[Warp, ...]) -> Candidate[Models]:
        return Candidate(
            lambda trial: [_couple(request, kernels, targets, warps, trial.run)], margin=at.COUPLED
        )

    # The target with most rows knows its scale best, and outputs of one simulator share that.
    warps = warps_like(apart[counts.index(max(counts))].warp, targets)
    scales = [(request.warp,) * len(targets)] if request.warp else dict.fromkeys([warps, ()])
    candidates = [Candidate(reuse(apart)), *map(candidate, scales)]
    judge = Judge("left-out rows", functools.partial(_score_left_out, targets))
    best = select(candidates, judge, run)[0].fit
    return None if best is apart else best


def _coupling_kernels(counts: Sequence[int], columns: int) -> list[Kernel]:
    """Returns the kernels for targets with so many values each, or none if they are too many."""
    if columns > at.COUPLED_COLUMNS:
        return []
    if any(_are_costly(counts)) and len(counts) <= at.FIDELITIES:
        # A few costly runs cannot show that a correction is smoother than this.
        corrections = (Matern(),) * (len(counts) - 1)
        kernels: list[Kernel] = [Fidelities(base, corrections) for base in (Matern(), RBF())]
        return kernels if sum(counts) <= at.EXACT_MEMBER else []
    return [Coregional(Matern()), Coregional(RBF())] if sum(counts) <= at.COUPLED_ROWS else []


def _score_left_out(targets: Sequence[Rows], models: Models) -> Score:
    """Returns the log density of each value of the costly targets, or of all if none is costly.

    A cheap target may gain by a better kernel alone, which is no sign of a relation. It counts in
    the error, which is the geometric mean of all the targets' squared errors.
    """
    log_densities = []
    errors = []
    for predicted, rows in zip(Outputs(models).left_out(targets), targets, strict=True):
        y = rows.stored.y.numpy(force=True)
        is_known = ~np.isnan(y)
        log_densities.append(predicted.log_prob(np.where(is_known, y, predicted.mean))[is_known])
        errors.append(np.nanmean(np.square(y - predicted.mean)))
    is_costly = _are_costly([len(own) for own in log_densities])
    judged = itertools.compress(log_densities, is_costly) if any(is_costly) else log_densities
    return Score(np.concatenate(list(judged)), error=float(stats.gmean(errors)))


def _are_costly(counts: Sequence[int]) -> list[bool]:
    return [count < at.COSTLY_SHARE * max(counts) for count in counts]


def _couple(
    request: Request,
    kernels: Sequence[Kernel],
    targets: Sequence[Rows],
    warps: Sequence[Warp],
    run: Run,
) -> Models:
    """Returns a model for each target, on any `warps`, all of which share one posterior."""
    outputs = [drop_missing_targets(rows).all() for rows in targets]
    if warps:
        outputs = [warp.rows(data) for warp, data in zip(warps, outputs, strict=True)]
    levels = [_level(request, data) for data in outputs]
    tasks = [data._replace(y=data.y - level) for data, level in zip(outputs, levels, strict=True)]
    split = None
    if isinstance(kernels[0], Fidelities):
        request = request._replace(method=request.method or Exact())
        split = _thin(targets, request.seed)
    joint = _fit_tasks(request._replace(scale="none"), kernels, tasks, run, split)
    return tuple(
        of_task(joint, task, level, warp=warps[task] if warps else None)
        for task, level in enumerate(levels)
    )


def _thin(targets: Sequence[Rows], seed: int) -> Split | None:
    """Returns which of the stacked values train the hyperparameters, or None if all do.

    Each target gives at most `FIDELITY_ROWS`, first from the rows that have most targets.
    """
    is_known = torch.stack([~rows.stored.y.isnan() for rows in targets]).cpu()
    priority = is_known.sum(0) + torch.rand(is_known.shape[1], generator=generator(seed))
    turns = torch.cat([priority[own].argsort(descending=True).argsort() for own in is_known])
    trains = turns < at.FIDELITY_ROWS
    if trains.all():
        return None
    places = torch.arange(len(turns))
    device = targets[0].device
    return Split(held=places[~trains].to(device), rest=places[trains].to(device))


def fit_with_gradients(request: Request, rows: Rows, gradients: Tensor, run: Run) -> Model:
    """Returns the model of the values. `gradients` is (n, columns), with NaN for the unknown.

    Each column's derivatives are one more task, as changes over the column's spread.
    """
    data = rows.all()
    level = _level(request, data)
    values = data._replace(y=data.y - level)
    _, steps = spreads(Rows.of(data.X))
    optimize = request.options.optimize
    least_noise = _LEAST_NOISE * values.y.var(correction=0) if optimize else 0.0
    floors = torch.full_like(data.y, float(least_noise))
    derivatives = [
        data._replace(y=changes, noise=floors).take(~changes.isnan())
        for changes in (gradients * steps).mT
    ]
    level_variance = 0.0
    if optimize and request.mean == "constant":
        level_variance = _LEVEL_VARIANCE * float(values.y.square().mean())
    kernels = [
        Differentiated(base, level_variance, exact_noise=not optimize, steps=tuple(steps.tolist()))
        for base in ([request.kernel] if request.kernel else [Matern(), RBF()])
    ]
    model = _fit_tasks(request, kernels, [values, *derivatives], run)
    log_jacobian = float((~gradients.isnan() * steps.log()).sum())
    return of_task(model, 0, level, log_jacobian)


def _is_plain(model: Model) -> bool:
    """Whether it is a function plus noise on some scale, with no limits, hurdle or dates."""
    has_limits = model.observation.limits != (None, None)
    is_additive = len(model.factors) == 1 and model.likelihood._traits.additive
    return model.history is None and not has_limits and is_additive


def _level(request: Request, data: Data) -> float:
    return float(data.y.mean()) if request.mean == "constant" else 0.0


@quiet_blas()
def _fit_tasks(
    request: Request,
    kernels: Sequence[Kernel],
    tasks: list[Data],
    run: Run,
    split: Split | None = None,
) -> Model:
    """Returns the average over the kernels, for tasks whose levels have been taken off."""
    _refuse_unsuitable(request)
    rows = _stack_tasks(tasks)
    request = request._replace(mean="zero", scale="none")
    specs = [specify(request, rows, kernel) for kernel in kernels]
    training_rows = len(rows) if split is None else len(split.rest)
    if len(specs) > 1 and request.options.optimize and training_rows <= at.COUPLED_ROWS:
        candidates = [Candidate(fit_to(rows, spec)) for spec in specs]
        ranking = select(candidates, by.INTEGRATED_EVIDENCE, run.part(0.6), split)
        fits = [judged.fit for judged in ranking]
    else:
        fits = fit(specs[0], [rows], run, split)
    model = averaging.average(fits, run)
    method = request.method
    warn_if_inexact(model.lead, rank_was_open=method is None or method._traits.open_rank)
    return model


def _refuse_unsuitable(request: Request) -> None:
    if request.mean == "linear" or request.warp or not request.traits.conjugate:
        raise GaussureError(
            "Correlated outputs and gradients need normal noise and a constant or zero mean, and "
            "gradients need y's own scale; leave those settings at their defaults."
        )
    method = request.method
    has_fixed_points = isinstance(method, Inducing) and not method.learn
    if not (has_fixed_points or isinstance(method, Exact | None)):
        raise GaussureError(
            f"{brief(method)} cannot take correlated outputs or gradients; use method Exact, "
            "or Inducing with points that are not learned."
        )


def _stack_tasks(tasks: list[Data]) -> Rows:
    """Returns the rows of all the tasks, with a last column that numbers them."""
    labelled = [
        data._replace(
            X=torch.nn.functional.pad(data.X, (0, 1), value=task),
            noise=torch.zeros_like(data.y) if data.noise is None else data.noise,
        )
        for task, data in enumerate(tasks)
    ]
    data = join(labelled)
    has_known_errors = data.noise is not None and data.noise.any()
    return Rows(data if has_known_errors else data._replace(noise=None))
