"""From the rows that a fit begins with to a model of each target, and to the first `State`."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from gaussure._auto import tasks
from gaussure._auto.drift import add_drifts
from gaussure._auto.freedom import left_open
from gaussure._auto.kinds import is_spatial
from gaussure._auto.outputs import find_outputs
from gaussure._auto.thresholds import SHARE_BEFORE_DRIFT
from gaussure._core.data import Rows
from gaussure._core.devices import CPU, moved
from gaussure._core.processes import ProcessGroup
from gaussure._core.run import Run
from gaussure._core.values import Transient
from gaussure._estimators import monotonic
from gaussure._estimators.baselines import Baseline, Logistic
from gaussure._estimators.censoring import find_follow_up
from gaussure._estimators.design import keeps_time
from gaussure._estimators.folds import Recipe
from gaussure._estimators.intake import Intake
from gaussure._estimators.measures import MeasureColumns
from gaussure._estimators.shares import Shares, measure_shares
from gaussure._estimators.sketch import Sketch, digest
from gaussure._estimators.state import State
from gaussure._estimators.streaming import Stream
from gaussure._models.model import Model
from gaussure._models.outputs.base import Outputs
from gaussure._models.outputs.kinds import outputs_of
from gaussure._tables.compare.cells import draw_rows, read_cells, sample_size
from gaussure._tables.compare.leaks import Target, describe_leaks
from gaussure._tables.compare.profile import Profile
from gaussure._tables.encode.clock import find_clock

_FEW_TARGETS = 8
_KEPT_CELLS = 10**6  # of a classifier's rows


def fit_models(intake: Intake, device: torch.device, run: Run, stream: Stream | None) -> Outputs:
    """Returns a model for each target. `stream` has the other rows, if these are a sample."""
    request = intake.request.with_table(known_errors=intake.rows.known is not None)
    targets = _rows_by_target(intake, device)
    may_train_network = request.options.optimize and (
        request.kernel is None or request.kernel._trains
    )
    if stream and may_train_network and not is_spatial(request, intake.schema.width):
        targets = stream.add_feeds(intake.schema, targets, run)

    if intake.gradients is not None:
        gradients = torch.tensor(intake.gradients, device=device)
        outputs = Outputs((tasks.fit_with_gradients(request, targets[0], gradients, run),))
    elif _may_drift(intake) and (clock := find_clock(intake.schema.columns, intake.rows.X)):
        outputs = find_outputs(request, targets, run.part(SHARE_BEFORE_DRIFT))
        run.show("Testing on later rows", 0.0)
        outputs = add_drifts(outputs, targets, clock, request)
    else:
        outputs = find_outputs(request, targets, run)
    outputs = monotonic.constrain(intake, outputs, targets[0].stored.X)
    return _take_leaders_outputs(outputs, run.processes, device)


def _may_drift(intake: Intake) -> bool:
    """A kernel with durations or cycles, or of a date alone, says itself what time will bring."""
    kernel = intake.request.kernel
    is_of_time = keeps_time(kernel) or (kernel is not None and len(intake.schema.used_columns) == 1)
    return left_open(intake.request).drift and not is_of_time


def _rows_by_target(intake: Intake, device: torch.device) -> list[Rows]:
    targets = intake.rows.targets(device, classes=intake.labels is not None)
    if intake.blocks is None:
        return targets
    blocks = torch.tensor(intake.blocks, device=device)
    return [replace(rows, blocks=blocks) for rows in targets]


def _take_leaders_outputs(
    outputs: Outputs, processes: ProcessGroup, device: torch.device
) -> Outputs:
    """Returns the first process's models, which the others' need not equal bit for bit."""
    if processes.size == 1:
        return outputs
    processes.sharing("done")
    if not processes.leads:
        return outputs_of(*moved(processes.leaders(None), device))
    certified = outputs.map_models(lambda model: model.certified)
    processes.leaders(moved((certified, outputs.copula), CPU))
    return outputs


def build_state(intake: Intake, outputs: Outputs, run: Run, stream: Stream | None) -> State:
    """Returns the state of a table's first fit. The rows of any `stream` have yet to join it."""
    rows = intake.rows
    given_rows = rows if intake.origins is None else rows.take(intake.origins)  # with their copies
    sketch = Sketch.of(rows.keys, total_rows=stream.source.rows if stream else 0)
    if not stream and all(model.holds_every_row for model in outputs.fits):
        sketch = sketch.keep_hashes(given_rows.keys)
    needs_exposure = rows.exposure is not None and bool((rows.exposure != 1).any())
    offers_left_out = not (stream or intake.labels)
    profile, leaks = _survey_columns(intake)
    state = State(
        fits=outputs.fits,
        copula=outputs.copula,
        schema=intake.schema,
        history=tuple(run.history),
        tried=tuple(run.tried),
        skipped=rows.skipped,
        baseline=_fit_baseline(intake),
        digest=digest(given_rows.full_arrays()) if offers_left_out else None,
        sketch=sketch,
        labels=intake.labels,
        copies=len(given_rows.y) - len(rows.y),
        trained_rows=len(rows.y),
        groups=intake.groups,
        measures=MeasureColumns(needs_exposure=needs_exposure),
        shares=_share_variance(intake, outputs.fits),
        profile=profile,
        leaks=leaks,
        censored_rows=None if rows.censored is None else int(np.count_nonzero(rows.censored)),
        follow_up=find_follow_up(rows.y, rows.censored),
    )
    units = intake.units
    if units is not None and intake.origins is not None:
        units = units._replace(numbers=units.numbers[intake.origins])
    state = state._with(units=Transient(units))
    if intake.labels and not stream and rows.X.size <= _KEPT_CELLS:  # for `own_error`
        return state._with(pieces=Transient((copy.deepcopy(rows.without_keys()),)))
    if not offers_left_out:
        return state
    # Many rows are shared with the caller and not copied. The digest shows if they change.
    piece = given_rows.without_keys()
    return state._with(
        pieces=Transient((copy.deepcopy(piece) if state.grows else piece,)),
        recipe=Transient(Recipe(intake.request, intake.blocks)),
    )


def _survey_columns(intake: Intake) -> tuple[Profile, tuple[str, ...]]:
    """Returns the profile of a sample of the rows, and a sentence on each likely leak."""
    schema = intake.schema
    assert intake.cells is not None
    rows = draw_rows(len(intake.cells), sample_size(len(schema.used_columns)))
    is_array = isinstance(intake.cells, np.ndarray)
    cells = intake.cells[rows] if is_array else read_cells(schema, intake.cells.take(rows))
    y = intake.rows.y[rows]
    if intake.labels and not intake.labels.several and y.shape[1] > 1:
        y = y.argmax(1, keepdims=True) + 0.0
    targets = [
        Target(name, values, has_classes=intake.labels is not None)
        for name, values in zip(schema.targets[:_FEW_TARGETS], y.T, strict=False)
    ]
    return Profile.of(schema, cells), describe_leaks(schema, cells, targets)


def _share_variance(intake: Intake, models: Sequence[Model]) -> tuple[Shares, ...]:
    """Returns each target's shares, if the default gave terms to a few targets' units or places."""
    roles = intake.schema.metadata.roles
    is_default = intake.request.kernel is None and intake.request.method is None
    if (
        not (is_default and (roles.units or roles.places))
        or intake.labels
        or len(models) > _FEW_TARGETS
    ):
        return ()
    return tuple(measure_shares(model, intake.schema, intake.rows.X) for model in models)


def _fit_baseline(intake: Intake) -> Baseline | Logistic | None:
    """Returns the linear model of the same rows. For counts it is one of their rates."""
    rows = intake.rows
    seed = intake.request.seed
    if rows.censored is not None:  # Least squares would take each bound for the value.
        return None
    if intake.labels:
        y = rows.y
        if intake.labels.ordered:  # The linear model takes the grades for unrelated classes.
            y = (y == np.arange(len(intake.labels.values))).astype(float)
        return Logistic.of(rows.X, y, rows.weight, intake.labels.several, seed)
    rates = rows.y if rows.exposure is None else rows.y / rows.exposure[:, None]
    return Baseline.of(rows.X, rates, rows.exposure if rows.weight is None else rows.weight, seed)
