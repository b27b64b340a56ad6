"""Rows with targets that come after a fit, in the encoding that it learned."""

import numpy as np

from gaussure._core.errors import GaussureError, brief
from gaussure._estimators.labelled_rows import LabelledRows
from gaussure._estimators.measures import Measured
from gaussure._estimators.outcomes import (
    Outcomes,
    class_codes,
    class_outcomes,
    find_usable,
    read_usable_rows,
)
from gaussure._estimators.sketch import RowKeys
from gaussure._estimators.state import State
from gaussure._tables.encode.arrays import (
    Inputs,
    UserData,
    check_paired,
    read_row_values,
)
from gaussure._tables.encode.groups import row_codes
from gaussure._tables.encode.labels import LabelCells, Labels, LabelSet, read_labels
from gaussure._tables.encode.schema import Schema
from gaussure.likelihoods._base import Traits


def read_update_rows(
    state: State, X: UserData, y: UserData, measured: Measured, groups: UserData = None
) -> tuple[Schema, LabelledRows]:
    """Returns a fitted regression's schema if these rows were to join it, and the rows."""
    schema = state.schema
    inputs, outcomes = _match_rows(schema, X, y, measured, state.traits, groups)
    schema = schema.extend(inputs)
    cells = schema.encode_with_gaps(inputs)
    encoded = schema.complete(cells)
    rows = outcomes.with_inputs(encoded.X, outcomes.keys(schema.as_fitted(cells)))
    if schema.grouped:
        codes = outcomes.groups
        if codes is None:  # A row with no label is a group of its own, which no other joins.
            codes = row_codes(rows.X, rows.y, state.rows + np.arange(len(rows.y), dtype=float))
        rows = rows._replace(X=np.column_stack([rows.X[:, :-1], codes]))
    if encoded.gappy is not None:
        models = state.outputs.models()
        variances = [encoded.imputation_variance(model.guide_mean) for model in models]
        rows = rows._replace(imputation=np.stack(variances, 1))
    return schema, rows


def read_update_classes(
    state: State, X: UserData, y: UserData, weight: UserData
) -> tuple[Schema, LabelledRows]:
    """Returns a fitted classifier's schema if these rows were to join it, and the rows."""
    check_paired(X, y, weight)
    schema = state.schema
    inputs, labels = _match_labels(schema, X, y)
    weight = read_row_values("sample_weight", weight, len(labels.cells))
    _refuse_new_classes(state.label_set, labels.cells[find_usable(labels.present, weight)])
    outcomes, usable = class_outcomes(state.label_set, labels, weight)
    inputs = inputs.take(usable)
    cells = schema.encode_with_gaps(inputs)
    rows = outcomes.with_inputs(schema.complete(cells).X, outcomes.keys(schema.as_fitted(cells)))
    return schema.extend(inputs), rows


def encode_rows(
    schema: Schema, X: UserData, y: UserData, measured: Measured, traits: Traits
) -> LabelledRows:
    """Returns the usable rows in a known encoding, with no variance for their gaps."""
    inputs, outcomes = _match_rows(schema, X, y, measured, traits, groups=None)
    cells = schema.encode_with_gaps(inputs)
    return outcomes.with_inputs(schema.complete(cells).X, outcomes.keys(schema.as_fitted(cells)))


def class_keys(state: State, X: UserData, y: UserData) -> RowKeys:
    """Returns the keys of the rows that have a label, whether or not the fit saw their class."""
    inputs, labels = _match_labels(state.schema, X, y)
    usable = find_usable(labels.present, weight=None)
    cells = state.schema.as_fitted(state.schema.encode_with_gaps(inputs))[usable]
    return RowKeys.of(cells, class_codes(state.label_set, labels.cells[usable]))


def _match_rows(
    schema: Schema, X: UserData, y: UserData, measured: Measured, traits: Traits, groups: UserData
) -> tuple[Inputs, Outcomes]:
    """Returns the usable rows, with their columns and targets matched to the schema's."""
    check_paired(X, y, *measured, groups)
    verbatim = schema.verbatim_groups or not schema.grouped
    inputs = schema.match_columns(X)
    inputs, outcomes, targets = read_usable_rows(inputs, y, measured, traits, groups, verbatim)
    y = schema.order_targets(outcomes.y, targets)
    return inputs, outcomes._replace(y=y, identities=y)


def _match_labels(schema: Schema, X: UserData, y: UserData) -> tuple[Inputs, Labels]:
    """Returns a classifier's rows, with their columns and targets matched to the schema's."""
    inputs = schema.match_columns(X, "GPClassifier")
    labels = read_labels(y, len(inputs.cells))
    return inputs, labels._replace(cells=schema.order_targets(labels.cells, labels.names))


def _refuse_new_classes(label_set: LabelSet, cells: LabelCells) -> None:
    is_new = (class_codes(label_set, cells) < 0).any(1)
    if is_new.any():
        raise GaussureError(
            f"{brief(cells.tolist()[is_new.argmax()][0])} is a class that the fit never saw; fit "
            "again on all the rows."
        )
