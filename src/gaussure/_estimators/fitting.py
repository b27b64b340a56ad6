"""The way from an estimator's settings and a table, or files, to its state."""

from typing import Any

from gaussure._auto.search import is_spatial, search
from gaussure._core.devices import CPU, moved, resolve
from gaussure._core.errors import GaussureError
from gaussure._core.processes import ProcessGroup
from gaussure._estimators import intake, memory, settings, streaming
from gaussure._estimators.base import Estimator
from gaussure._estimators.baseline import Baseline, Logistic
from gaussure._estimators.intake import Labelled, Measured
from gaussure._estimators.sketch import Sketch
from gaussure._estimators.state import State
from gaussure._inference.specification import Specification
from gaussure._tables.encode import encoding
from gaussure._tables.encode.labels import LabelSet
from gaussure._tables.encode.schema import Schema
from gaussure._tables.read.roles import Roles, Sample
from gaussure._tables.read.source import Source
from gaussure.likelihoods import Poisson


def for_regression(gp: Estimator, exposure: Any) -> Specification:
    spec = settings.specification(gp.get_params(deep=False))
    if spec.traits.classes:
        raise GaussureError(f"{spec.likelihood!r} is for classes; use GPClassifier.")
    if exposure is not None and spec.likelihood is None:
        return settings.checked(spec._replace(likelihood=Poisson()))
    return spec


def from_files(gp: Estimator, source: Source, roles: Roles, checkpoint: Any) -> State:
    spec, processes = for_regression(gp, roles.measures.get("exposure")), source.processes
    spec, stream = spec._replace(seed=processes.leaders(spec.seed)), None

    def encoded(rows: Sample) -> tuple[Schema, Labelled]:
        return intake.first(rows.X, rows.y, Measured(**rows.noise), roles.types, spec)

    if source.streams and (spec.method is None or spec.method._traits.streams):
        if names := encoding.discrete(roles.sample(source.sheet).X, roles.inputs):
            source.draw_levels(names)
        # Categories and dates can make more columns than the file has.
        if is_spatial(spec, len(roles.inputs)) and is_spatial(
            spec, encoded(roles.sample(source.sheet))[0].width
        ):
            source.widen()
        rows = roles.sample(sheet := source.sheet)
        if source.share < 1:
            notations = {notation.name: notation for notation in rows.notations}
            stream = streaming.Stream(source, roles._replace(notations=notations), spec.traits)
    else:
        rows = roles.sample(sheet := source.whole())
    state = fitted(gp, spec, *encoded(rows), checkpoint, processes=processes, stream=stream)
    return state._with(schema=state.schema._with(notations=rows.notations, notes=sheet.notes))


def fitted(
    gp: Estimator,
    spec: Specification,
    schema: Schema,
    rows: Labelled,
    checkpoint: Any,
    labels: LabelSet | None = None,
    processes: ProcessGroup = ProcessGroup(),
    stream: streaming.Stream | None = None,
) -> State:
    """`stream` has the other rows, if these are a sample."""
    spec, device = spec._replace(streams=bool(stream), metadata=schema.metadata), resolve(gp.device)
    if rows.known is not None and spec.transform == "auto":
        spec = spec._replace(transform="none")  # Known errors are in the target's units.
    with gp._training(processes) as run:
        files = stream.source.checksum() if stream and checkpoint else None
        run.checkpoint = gp._checkpoint(checkpoint, processes, spec.seed, files, *rows)
        targets = rows.targets(device, classes=labels is not None)
        learns = spec.optimize and (spec.kernel is None or spec.kernel._trains)
        if stream and learns and not is_spatial(spec, schema.width):
            targets = stream.fed(schema, targets, run)
        models = tuple(search(spec, targets, run))
        del targets
        if processes.size > 1:  # The others' models need not equal the first's bit for bit.
            processes.sharing("done")
            leaders = processes.leaders(processes.leads and moved(models, CPU))
            models = models if processes.leads else moved(leaders, device)
        sketch = Sketch().joined_by(rows.hashes, stream.source.rows if stream else 0)
        state = State(models, schema, tuple(run.history), tuple(run.tried), None, rows.skipped)
        state = state._with(
            baseline=_baseline(rows, labels, spec.seed), sketch=sketch, labels=labels
        )
        if stream:
            return stream.completed(state, run)
        return state if labels else memory.fitted_to(state, rows)


def _baseline(rows: Labelled, labels: LabelSet | None, seed: int) -> Baseline | Logistic | None:
    if labels:
        return Logistic.of(rows.X, rows.y, rows.weight, labels.several, seed)
    rates = rows.y if rows.exposure is None else rows.y / rows.exposure[:, None]
    return Baseline.of(rows.X, rates, rows.exposure if rows.weight is None else rows.weight, seed)
