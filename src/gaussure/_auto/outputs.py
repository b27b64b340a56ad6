"""`find_outputs`: whether a table's targets are fitted apart, jointly or through components."""

from collections.abc import Sequence

from gaussure._auto import tasks
from gaussure._auto.floors import stop_at_zero
from gaussure._auto.principal import components_if_as_good, suits_components
from gaussure._auto.search import find_models
from gaussure._core.data import Rows, drop_missing_targets
from gaussure._core.run import Run
from gaussure._inference.dependence import fit_copula
from gaussure._inference.settings import Request
from gaussure._models.model import Model
from gaussure._models.outputs.base import Outputs
from gaussure._models.outputs.kinds import outputs_of
from gaussure.kernels._tasks import OverOutputs

_PROBES = 3  # outputs that are fitted alone, to judge the components by
_PROBES_SHARE = 0.2  # of the time


def find_outputs(request: Request, targets: Sequence[Rows], run: Run) -> Outputs:
    """Returns the models of the targets, which have the same rows with NaN in their gaps."""
    if isinstance(request.kernel, OverOutputs):
        return outputs_of(tasks.fit_coupled(request, targets, run))

    by_place: dict[int, Model] = {}
    if suits_components(request, targets):
        places = [(2 * i + 1) * len(targets) // (2 * _PROBES) for i in range(_PROBES)]
        by_place = _fit_apart(request, targets, places, run.part(_PROBES_SHARE))
        if principal := components_if_as_good(request, targets, by_place, run):
            floored = _stop_each_at_zero(request, principal.remembering(), targets)
            return outputs_of(principal.with_floors(model.observation for model in floored))

    others = [place for place in range(len(targets)) if place not in by_place]
    by_place |= _fit_apart(request, targets, others, run)
    apart = tuple(by_place[place] for place in range(len(targets)))
    are_related = len(targets) > 1 and request.options.optimize
    if are_related and (coupled := tasks.couple_if_better(request, targets, apart, run)):
        return outputs_of(_stop_each_at_zero(request, coupled, targets))
    copula = fit_copula(apart, targets, request.seed) if are_related else None
    return Outputs(_stop_each_at_zero(request, apart, targets), copula)


def _stop_each_at_zero(
    request: Request, models: Sequence[Model], targets: Sequence[Rows]
) -> tuple[Model, ...]:
    pairs = zip(models, targets, strict=True)
    return tuple(stop_at_zero(request, model, rows) for model, rows in pairs)


def _fit_apart(
    request: Request, targets: Sequence[Rows], places: Sequence[int], run: Run
) -> dict[int, Model]:
    """Returns the best model at each of these places. Targets with the same gaps share a search."""
    places_by_gaps: dict[bytes, list[int]] = {}
    for place in places:
        gaps = targets[place].stored.y.isnan().cpu().numpy().tobytes()
        places_by_gaps.setdefault(gaps, []).append(place)

    by_place: dict[int, Model] = {}
    for alike, budget in run.shared(list(places_by_gaps.values())):
        rows = [drop_missing_targets(targets[place]) for place in alike]
        by_place.update(zip(alike, find_models(request, rows, budget), strict=True))
    return by_place
