"""`find_models`: it takes each target through the table of stages, and averages what is left."""

import functools
from collections.abc import Sequence
from typing import TypeVar

from gaussure._auto import judges as by
from gaussure._auto import levels, limits, scales, stages
from gaussure._auto import thresholds as at
from gaussure._auto.groups import fits_levels_apart
from gaussure._auto.kernels import exact_candidates
from gaussure._auto.kinds import Kind
from gaussure._auto.select import Judged, select
from gaussure._auto.state import OwnStage, Search, Stage
from gaussure._core.data import Rows
from gaussure._core.devices import quiet_blas
from gaussure._core.errors import GaussureError
from gaussure._core.run import Run
from gaussure._inference import averaging
from gaussure._inference.conditioning import warn_if_inexact
from gaussure._inference.settings import Request
from gaussure._inference.state import Fit
from gaussure._models.model import Model

_SHARE_BEFORE_AVERAGE = 0.85  # of the time, where the rows are few enough for one

Subject = TypeVar("Subject")
T = TypeVar("T")


@quiet_blas()
def find_models(request: Request, targets: Sequence[Rows], run: Run) -> list[Model]:
    """Returns a model for each target. They all have the same rows."""
    return _search(stages.OBSERVATIONS, request, targets, run)


def _search(
    observations: Sequence[OwnStage], request: Request, targets: Sequence[Rows], run: Run
) -> list[Model]:
    """Returns the same, with only these of the stages that choose the observation."""
    searches = [
        _choose_observation(observations, _begin(request, rows, share), share)
        for rows, share in run.shared(targets)
    ]
    unfinished = [search for search in searches if search.model is None]
    if unfinished and fits_levels_apart(unfinished[0].request, unfinished[0].rows):
        averages = levels.fit_in_turn(unfinished, _choose_models, run)
    else:
        averages = _choose_models(unfinished, run)
    return [averages.pop(0) if search.model is None else search.model for search in searches]


def _choose_models(searches: list[Search], run: Run) -> list[Model]:
    """Returns the model of each search, whose observation is chosen."""
    is_small = bool(searches) and len(searches[0].rows) <= at.SEARCH_ROWS
    searches = _choose_latents(searches, run.part(_SHARE_BEFORE_AVERAGE) if is_small else run)
    return [_average(search, share) for search, share in run.shared(searches)]


def _begin(request: Request, target: Rows, run: Run) -> Search:
    search = Search(request, target, rows=target, limits=limits.infer(request, target))
    if search.kind is Kind.SERIES:  # The structural model warps each series itself.
        return search
    return scales.put_on_scale(search, request.scale, run)


def _choose_observation(observations: Sequence[OwnStage], search: Search, run: Run) -> Search:
    """A candidate here is a whole model, which the later stages fit for a narrower request."""
    for i, stage in enumerate(observations):
        if search.model is None:
            resume = functools.partial(_search_one, observations[i + 1 :])
            search = _advance(stage, search._replace(resume=resume), run)
    return search


def _search_one(
    observations: Sequence[OwnStage], request: Request, target: Rows, run: Run
) -> Model:
    return _search(observations, request, [target], run)[0]


def _choose_latents(searches: list[Search], run: Run) -> list[Search]:
    """Returns the searches, each with the leader that has met all its challengers."""
    for stage in stages.SHARED_LEADERS:
        if searches and searches[0].leading_fit is None:
            searches = _advance_together(stage, searches, run)
    return [_choose_latent(search, share) for search, share in run.shared(searches)]


def _choose_latent(search: Search, run: Run) -> Search:
    for stage in stages.LEADERS:
        if search.leading_fit is None:
            search = _advance(stage, search, run)
    for stage in stages.CHALLENGERS:
        search = _advance(stage, search, run)
    return search


# One stage.


def _advance(stage: Stage[Search, T], search: Search, run: Run) -> Search:
    """Returns the search with what the stage has found for it."""
    ranking = _compare(stage, search, search, run)
    return stage.contest.keep(search, ranking, run) if ranking else search


def _advance_together(
    stage: Stage[Sequence[Search], T], searches: Sequence[Search], run: Run
) -> list[Search]:
    """Returns the same for several targets, to all of which each candidate is fitted."""
    ranking = _compare(stage, searches, searches[0], run)
    if not ranking:
        return list(searches)
    return [
        stage.contest.keep(search, [judged.of_target(j) for judged in ranking], run)
        for j, search in enumerate(searches)
    ]


def _compare(
    stage: Stage[Subject, T], subject: Subject, search: Search, run: Run
) -> list[Judged[T]]:
    """Returns the stage's candidates, best first, or none if it does not apply to this search."""
    if search.kind not in stage.kinds:
        return []
    candidates = stage.contest.propose(subject, run)
    if not candidates:
        return []
    split = stage.held_out(search) if stage.held_out else None
    try:
        return select(candidates, stage.judge, stage.contest.budget(subject, run), split)
    except GaussureError:
        if stage.contest.optional:
            return []
        raise


# The end.


def _average(search: Search, run: Run) -> Model:
    """Returns the leader's model, averaged with its rivals and kept within the target's limits."""
    fits = [search.leader]
    if search.rivals is not None and averaging.member_count(search.leader) > 1:
        fits += [*search.rivals, *_rivals_on_other_scales(search, run)]
    model = _mix_with_partner(search, fits, run)
    method = search.request.method
    for gp in model.gps:
        warn_if_inexact(gp, rank_was_open=method is None or method._traits.open_rank)
    return model.clip(*search.limits)


def _mix_with_partner(search: Search, fits: list[Fit], run: Run) -> Model:
    """Returns the average of these fits and of any partner. The heavier side leads.

    The partner was weighed on the leader's scale, and so takes its share only from that scale's.
    """
    has_partner = search.partner_share and search.request.options.average
    if not has_partner or search.leader.gate is not None:
        return averaging.average(fits, run)
    share = search.partner_share * averaging.chance_of_first_scale(fits)
    if share < at.PARTNER_SHARE:
        return averaging.average(fits, run)
    sides = [(1 - share, fits), (share, [search.members[0]])]
    sides.sort(key=lambda side: -side[0])
    count = averaging.member_count(search.leader)
    models = [
        averaging.average(side, budget, max(round(weight * count), 1))
        for (weight, side), budget in run.shared(sides)
    ]
    return Model.mixture(models, [weight for weight, _ in sides])


def _rivals_on_other_scales(search: Search, run: Run) -> list[Fit]:
    """Returns the kernels of a small table again, on each other scale that is plausible."""
    if run.left_to_train <= 0:
        return []
    rivals: list[Fit] = []
    for pilot in search.scales[1:]:
        rescaled = scales.put_on_scale(search, scales.scale_of(pilot), run)
        candidates = exact_candidates(rescaled.request, rescaled.rows, pilots=[pilot])
        ranking = select(candidates, by.INTEGRATED_EVIDENCE, run.part(0.5))
        rivals += [judged.fit for judged in ranking]
    return rivals
