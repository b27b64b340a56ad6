"""The whole fit: it fills in what the user left open, by the size and shape of the table."""

import numpy as np

from gaussure._auto import (
    kernel_search,
    linked,
    noise_search,
    single,
    spatial,
    stack,
    transform,
)
from gaussure._auto.choices import SMALL
from gaussure._auto.finish import finish, report
from gaussure._auto.recipe import Specification
from gaussure._core.data import Rows
from gaussure._core.devices import quiet_blas
from gaussure._core.errors import GaussureError
from gaussure._core.run import Run
from gaussure._fitted.base import Fitted
from gaussure._fitted.counted import Counted
from gaussure._fitted.linked import as_batch
from gaussure._fitted.logged import Logged, logarithm
from gaussure._fitted.mixed import Mixed
from gaussure._training import held_out
from gaussure.likelihoods import Family, StudentT
from gaussure.likelihoods._links import Classes, Linked
from gaussure.methods import Stack
from gaussure.methods._neighbors.method import SPATIAL

_SEARCHED = 2000  # Up to here the best exact GP is as good as a stack with a network.
_STACKS = 200


@quiet_blas()
def fit(recipe: Specification, targets: list[Rows], run: Run) -> list[Fitted]:
    if isinstance(recipe.likelihood, Classes):
        raise GaussureError(f"{recipe.likelihood!r} is for classes; use GPClassifier.")
    if isinstance(recipe.likelihood, Linked):
        batches = [as_batch(recipe.likelihood, rows) for rows in targets]
        kind = Mixed if isinstance(recipe.likelihood, Family) else Counted
        return [kind.of(linked.fit(recipe, *pair)) for pair in run.shared(batches)]
    if recipe.tolerance and recipe.likelihood and isinstance(recipe.likelihood._typical, StudentT):
        raise GaussureError(
            "The certificate is derived for normal noise, so StudentT cannot meet a tolerance; "
            "leave one of them out."
        )
    if recipe.streams and recipe.transform == "auto":
        recipe = recipe._replace(transform="none")  # A row outside the sample may be zero or less.
    logs = [transform.wants_log(recipe, *pair) for pair in run.part(0.1).shared(targets)]
    targets = [r.map(logarithm) if log else r for r, log in zip(targets, logs, strict=True)]
    fits = _fit(recipe._replace(transform="log" if all(logs) else "none"), targets, run)
    open_rank = recipe.method is None or recipe.method._rank_is_open
    for member in (member for fit in fits for member in fit.members):
        report(member.lead, open_rank)
    return [Logged(fit) if log else fit for fit, log in zip(fits, logs, strict=True)]


def _fit(recipe: Specification, targets: list[Rows], run: Run) -> list[Fitted]:
    if isinstance(recipe.method, Stack):
        return [*stack.fit(recipe, targets, run)]
    if recipe.method is not None or not recipe.optimize:
        return [finish(*pair).fit for pair in run.shared(single.train(recipe, targets, run))]
    rows, kernel = targets[0], recipe.kernel
    few, free = rows.columns <= SPATIAL, recipe.tolerance is None
    if len(rows) > SMALL and spatial.serves(recipe, rows.columns):
        return [spatial.fit(recipe, *pair) for pair in run.shared(targets)]
    if recipe.streams:
        trained = single.train(recipe, targets, run.part(0.8))
        return [noise_search.best(*pair).fit for pair in run.shared(trained)]
    if kernel is None and len(rows) <= (_SEARCHED if free and not few else SMALL):
        return [_small(recipe, *pair) for pair in run.shared(targets)]
    if free and kernel is None:
        return _large(recipe, targets, run)
    trained = single.train(recipe, targets, run.part(0.8) if free else run)
    return [noise_search.best(*pair).fit for pair in run.shared(trained)]


def _small(recipe: Specification, rows: Rows, run: Run) -> Fitted:
    """The exact GP with the best kernel and noise; a stack of two kernels if clearly better."""
    whole = len(rows) <= kernel_search.SAMPLE
    found = kernel_search.ranked(recipe, rows, run.part(0.75 if whole else 0.4))

    def on_all_rows(candidate: kernel_search.Candidate, optimize: bool) -> single.Trained:
        gp = candidate.gp
        if not whole:
            gp = single.train(
                gp.recipe._replace(optimize=optimize), [rows], run.part(0.5), start=gp.model
            )[0]
        return gp._replace(recipe=recipe._replace(kernel=candidate.gp.recipe.kernel))

    stacks = (
        not (recipe.likelihood or recipe.tolerance) and len(rows) >= _STACKS and rows.columns > 1
    )
    lead = noise_search.best(on_all_rows(found[0], True), run.part(0.7), only_outliers=stacks)
    if not stacks or run.left_to_train <= 0:
        return lead.fit
    errors = lead.errors(lead.gp.judges(len(rows)))
    standard = errors.standard(lead.fit.likelihood)
    if noise_search.tail_gain(standard) < 0.03 or isinstance(lead.fit.likelihood, StudentT):
        return lead.fit
    others = [finish(on_all_rows(candidate, False), run) for candidate in found[1:2]]
    return stack.or_leader((lead, *others), None, run, 0.03)


def _large(recipe: Specification, targets: list[Rows], run: Run) -> list[Fitted]:
    """A deep GP and a nearest-neighbour GP, stacked if that is clearly better than the first."""
    split = held_out.split(targets[0], recipe.seed, stack.SHARE)
    (kernel, method, likelihood), *others = stack.usual_members(recipe, targets[0], len(targets))
    run.effort = len(targets) ** 0.3  # Targets spend their steps on the network that they share.
    first = (kernel, method, recipe.likelihood or likelihood)
    fits = stack.fit_members(recipe, [first], targets, split, run.part(0.55 if others else 0.9))
    if recipe.likelihood is not None:  # A stack would replace it by a t of its own.
        return [leader.fit for leader in fits[0]]
    usual = [leader.errors(split.held) for leader in fits[0]]
    if run.left_to_train > 0 and any(
        noise_search.has_outliers(errors, leader.fit.likelihood)
        for errors, leader in zip(usual, fits[0], strict=True)
    ):
        robust = stack.fit_members(
            recipe, [(kernel, method, StudentT())], targets, split, run.part(0.5)
        )
        ratios = [
            np.abs(new.errors(split.held).residual) / np.abs(old.residual).mean()
            for new, old in zip(robust[0], usual, strict=True)
        ]
        if np.mean(ratios) < 0.9:
            fits, others = robust, []
    run.effort = len(targets) ** -0.7
    fits += stack.fit_members(recipe, others, targets, split, run.part(0.75))
    run.effort = 1.0
    members = list(zip(*fits, strict=True))
    return [stack.or_leader(own, split, side, 0.01) for own, side in run.shared(members)]
