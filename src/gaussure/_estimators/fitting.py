"""The way from a regressor's settings and a table, or files, to its state."""

from typing import Any, NamedTuple

import torch

from gaussure._auto import search, spatial
from gaussure._core.devices import CPU, moved
from gaussure._core.processes import ProcessGroup
from gaussure._estimators import intake, memory, settings, streaming
from gaussure._estimators.base import Estimator
from gaussure._estimators.baseline import Baseline
from gaussure._estimators.intake import Measured
from gaussure._estimators.sketch import Sketch
from gaussure._estimators.state import State
from gaussure._fitted.base import Fitted
from gaussure._tables.encode import encoding
from gaussure._tables.read.roles import Roles, Sample
from gaussure._tables.read.source import Source
from gaussure.likelihoods import Poisson
from gaussure.likelihoods._links import Linked


class Given(NamedTuple):
    X: Any
    y: Any
    measured: Measured
    types: Any
    processes: ProcessGroup = ProcessGroup()
    stream: streaming.Stream | None = None  # the other rows, if X and y are a sample


def from_files(gp: Estimator[State], source: Source, roles: Roles, checkpoint: Any) -> State:
    def given(rows: Sample) -> Given:
        return Given(rows.X, rows.y, Measured(**rows.noise), roles.types, source.processes)

    plan, stream = settings.recipe(gp.get_params()), None
    if source.streams and streaming.serves(plan, roles):
        if names := encoding.discrete(roles.sample(source.sheet).X, roles.inputs):
            source.draw_levels(names)
        # Categories and dates can make more columns than the file has.
        if spatial.serves(plan, len(roles.inputs)):
            schema = intake.first(*given(roles.sample(source.sheet))[:4], plan._replace(seed=0))[0]
            if spatial.serves(plan, schema.width):
                source.widen()
        rows = roles.sample(sheet := source.sheet)
        if source.share < 1:
            notations = {notation.name: notation for notation in rows.notations}
            stream = streaming.Stream(source, roles._replace(notations=notations))
    else:
        rows = roles.sample(sheet := source.whole())
    state = fitted(gp, given(rows)._replace(stream=stream), checkpoint)
    return state._with(schema=state.schema._with(notations=rows.notations, notes=sheet.notes))


def fitted(gp: Estimator[State], given: Given, checkpoint: Any) -> State:
    X, y, measured, types, processes, stream = given
    plan, device = settings.recipe(gp.get_params(deep=False)), settings.device(gp.device)
    plan = plan._replace(seed=processes.leaders(plan.seed), streams=stream is not None)
    if measured.exposure is not None and plan.likelihood is None:
        plan = plan._replace(likelihood=Poisson())
    with gp._training(processes) as run:
        schema, rows = intake.first(X, y, measured, types, plan)
        files = stream.source.checksum() if stream and checkpoint else None
        run.journal = gp._journal(checkpoint, processes, plan.seed, files, *rows)
        if rows.known is not None and plan.transform == "auto":
            plan = plan._replace(transform="none")  # Known errors are in the target's units.
        targets = rows.targets(device, isinstance(plan.likelihood, Linked))
        learns = plan.optimize and (plan.kernel is None or plan.kernel._trains)
        if stream and learns and not spatial.serves(plan, schema.width):
            targets = stream.fed(schema, targets, run)
        fits = search.fit(plan._replace(metadata=schema.metadata), targets, run)
        del targets
        fits = _leaders(processes, fits, device)
        rates = rows.y if rows.exposure is None else rows.y / rows.exposure[:, None]
        weight = rows.exposure if rows.weight is None else rows.weight
        line = Baseline.of(rows.X, rates, weight, plan.seed)
        logs = tuple(run.history), tuple(run.tried)
        state = State(tuple(fits), schema, *logs, None, rows.skipped, line)
        sketch = Sketch().joined_by(rows.hashes, stream.source.rows if stream else 0)
        state = state._with(sketch=sketch)
        return stream.completed(state, run) if stream else memory.fitted_to(state, rows)


def _leaders(processes: ProcessGroup, fits: list[Fitted], device: torch.device) -> list[Fitted]:
    """The first process's models, since the others' need not be equal to them bit for bit."""
    if processes.size == 1:
        return fits
    processes.sharing("done")
    theirs = processes.leaders(processes.leads and moved(tuple(fits), CPU))
    return fits if processes.leads else list(moved(theirs, device))
