"""From what a user passes to `fit` to the rows that it begins with, and their encoding."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussure._auto.freedom import left_open
from gaussure._auto.groups import keeps_copies
from gaussure._core.data import Array, Positions, UnitsOfRows
from gaussure._core.errors import GaussureError, brief
from gaussure._estimators import absent, calendars, censoring, copies, design, grouping
from gaussure._estimators.labelled_rows import LabelledRows
from gaussure._estimators.measures import Measured
from gaussure._estimators.outcomes import (
    NoTargetsError,
    Outcomes,
    read_usable_rows,
)
from gaussure._estimators.sketch import RowKeys
from gaussure._estimators.station_design import design_dated
from gaussure._inference.settings import Request
from gaussure._tables.encode.arrays import (
    Inputs,
    UserData,
    check_paired,
    detach,
    read_inputs,
)
from gaussure._tables.encode.encoding import Encoding, TableEncoder
from gaussure._tables.encode.groups import number_codes, row_codes
from gaussure._tables.encode.labels import LabelSet
from gaussure._tables.encode.schema import Schema
from gaussure.kernels import RBF
from gaussure.likelihoods._base import Traits
from gaussure.likelihoods._distribution import as_floats


class Intake(NamedTuple):
    """What a fit begins with."""

    request: Request
    schema: Schema
    rows: LabelledRows  # with no copies, if those are beyond chance
    blocks: Positions | None = None  # Rows of the same number stay on one side of any split.
    origins: Positions | None = None  # each given row's position in `rows`, if copies were left out
    groups: int = 0  # how many the user named
    labels: LabelSet | None = None  # a classifier's
    gradients: Array | None = None  # shaped like X
    units: UnitsOfRows | None = None
    cells: pa.Table | Array | None = None  # the rows' inputs as they were typed


def read_fit_rows(
    X: UserData,
    y: UserData,
    measured: Measured,
    column_types: UserData,
    request: Request,
    groups: UserData = None,
) -> Intake:
    """Returns a regression's rows, and the encoding that is learned from them."""
    check_paired(X, y, *measured, groups)
    inputs = read_inputs(X)
    if groups is not None:
        if request.table.absent == "zero":
            raise GaussureError("A date with no row has no group; give groups or absent, not both.")
        return _encode_fit_rows(inputs, y, measured, column_types, request, groups)
    if left_open(request).series and (dated := calendars.join_dates(inputs, column_types)):
        intake = _fill_and_encode(dated.inputs, y, measured, dated.column_types, request)
        if intake.request.table.series is not None:
            return intake._replace(schema=dated.record_in(intake.schema))
    return _fill_and_encode(inputs, y, measured, column_types, request)


def _fill_and_encode(
    inputs: Inputs, y: UserData, measured: Measured, column_types: UserData, request: Request
) -> Intake:
    """Returns the intake of the rows, with a zero for any date whose absence means that."""
    filled = absent.fill_fit(request, inputs, y, measured, column_types)
    if filled is None:
        return _encode_fit_rows(inputs, y, measured, column_types, request, groups=None)
    intake = _encode_fit_rows(
        filled.inputs, filled.y, filled.measured, filled.column_types, request, groups=None
    )
    return intake._replace(schema=filled.record_in(intake.schema))


def _encode_fit_rows(
    inputs: Inputs,
    y: UserData,
    measured: Measured,
    column_types: UserData,
    request: Request,
    groups: UserData,
) -> Intake:
    inputs, outcomes, targets = read_usable_rows(inputs, y, measured, request.traits, groups)
    _refuse_empty_targets(outcomes.y, targets)
    if outcomes.censored is not None:
        censoring.check_fit_rows(outcomes.y, outcomes.censored)
    guide = _guide_for_encoding(outcomes, request.traits)
    encoder = design.prepare_encoder(request, inputs, column_types, guide, targets)

    panel = design_dated(request, encoder, outcomes.y) if groups is None else None
    if panel is None:
        intake, encoding = design_table(request, encoder, outcomes)
        intake = intake._replace(schema=design.note_repeated_dates(encoding).schema)
    else:
        encoding = panel.encoding
        rows = outcomes.with_inputs(encoding.X, outcomes.keys(encoding.as_new))
        intake = Intake(
            panel.request,
            encoding.schema,
            rows,
            blocks=panel.blocks,
            units=panel.units,
            cells=encoding.cells,
        )

    if request.traits.linked:  # A link has no noise for the gaps to add to.
        return intake
    imputation = encoding.imputation_variance(intake.rows.y, request.seed)
    return intake._replace(rows=intake.rows._replace(imputation=imputation))


def read_fit_gradients(
    X: UserData,
    y: UserData,
    measured: Measured,
    column_types: UserData,
    request: Request,
    gradients: UserData,
) -> Intake:
    """Returns a regression's rows with their gradients. All rows stay, and all are numbers."""
    check_paired(X, y, *measured, gradients)
    inputs = read_inputs(X)
    slopes = _read_gradients(gradients, inputs)
    numbers = dict.fromkeys(inputs.names, "number") | dict(column_types or {})
    # With these settings nothing looks for series, copies or groups.
    plain = request._replace(kernel=RBF()).with_options(optimize=False)
    intake = read_fit_rows(X, y, measured, numbers, plain)
    if intake.rows.y.shape != (len(slopes), 1) or np.isinf(slopes).any():
        raise GaussureError(
            "Gradients must be finite, and need one target that every row has, with a weight "
            "above zero; leave the other rows out."
        )
    if not intake.schema.is_plain or intake.rows.imputation is not None:
        raise GaussureError("Gradients need every cell of X to be a number; leave the others out.")
    return intake._replace(
        request=request.with_table(metadata=intake.request.table.metadata), gradients=slopes
    )


def design_table(
    request: Request, encoder: TableEncoder, outcomes: Outcomes
) -> tuple[Intake, Encoding]:
    """Returns the intake of rows that are no series, and their encoding.

    Copies are left out, or else kept together. Then groups are sought among the rows that remain.
    """
    first = grouping.first_encoding(request, encoder, outcomes.groups)
    keys = outcomes.keys(first.as_new)
    origins = _find_copies(request, first.as_new, outcomes, keys)

    ties = None  # the copies that stay
    encoding = first
    if origins is not None and keeps_copies(request, np.bincount(origins), first.as_new.shape[1]):
        ties = copies.blocks_of_copies(first.as_new, origins)
        origins = None
    elif origins is not None:
        is_original = np.isin(np.arange(len(origins)), copies.first_rows(origins))
        encoder = encoder.take(is_original)
        outcomes = outcomes.take(is_original)
        encoding = grouping.first_encoding(request, encoder, outcomes.groups)

    request, encoding, blocks, units = grouping.design_groups(
        request, encoder, encoding, outcomes.groups
    )
    if ties is not None:  # Each copy goes with the block of its original.
        blocks = ties if blocks is None else blocks[copies.first_rows(ties)][ties]
    if encoding.as_new is not first.as_new:
        keys = outcomes.keys(encoding.as_new)
    intake = Intake(
        request,
        encoding.schema,
        outcomes.with_inputs(encoding.X, keys),
        blocks=blocks,
        units=units,
        origins=origins,
        cells=encoding.cells,
        groups=0 if outcomes.groups is None else len(np.unique(outcomes.groups)),
    )
    return intake, encoding


def _find_copies(
    request: Request, cells: Array, outcomes: Outcomes, keys: RowKeys
) -> Positions | None:
    """Returns each row's number among the distinct rows, if there are copies beyond chance."""
    if not request.options.optimize or len(np.unique(keys.hashes)) == len(cells):
        return None
    measures = outcomes.weight, outcomes.known, outcomes.exposure, outcomes.censored
    origins = number_codes(row_codes(cells, outcomes.y, *measures, outcomes.groups))
    # Bounds tie wherever rows were followed for as long, so only measured rows can show copies.
    telling = slice(None) if outcomes.censored is None else outcomes.censored == 0
    numbers = np.unique(origins[telling], return_inverse=True)[1]
    return origins if copies.beyond_chance(cells[telling], outcomes.y[telling], numbers) else None


def _refuse_empty_targets(y: Array, targets: tuple[str | None, ...]) -> None:
    for position, values in enumerate(y.T):
        if np.isnan(values).all():
            name = brief(targets[position] or position)
            raise NoTargetsError(f"The target {name} is missing (NaN) in every row; leave it out.")


def _guide_for_encoding(outcomes: Outcomes, traits: Traits) -> Array:
    """Returns the targets that an encoding learns from, with even noise and with no gaps."""
    guide = outcomes.y
    if outcomes.censored is not None:
        return censoring.expected_ranks(guide[:, 0], outcomes.censored)[:, None]
    if traits.linked:
        exposure = 1.0 if outcomes.exposure is None else outcomes.exposure[:, None]
        guide = np.sqrt(guide.clip(0) / exposure)  # whose noise is about the same at every rate
    if np.isnan(guide.min()):
        guide = np.where(np.isnan(guide), np.nanmean(guide, 0), guide)
    return guide


def _read_gradients(gradients: UserData, inputs: Inputs) -> Array:
    """Returns a derivative for each cell of the inputs, matched by name if they have the same."""
    slopes = as_floats("gradients", detach(gradients))
    if slopes.ndim == 1:
        slopes = slopes[:, None]
    if slopes.shape != tuple(inputs.cells.shape):
        raise GaussureError(
            f"gradients has shape {np.shape(gradients)} and X {tuple(inputs.cells.shape)}; give a "
            "derivative for each cell of X, with NaN where it is not known."
        )
    names = [str(label) for label in getattr(gradients, "columns", ())]
    if set(names) == set(inputs.names):
        return slopes[:, [names.index(name) for name in inputs.names]]
    return slopes
