"""What a state remembers of its training rows, so that it knows them when they come again."""

import copy

import numpy as np

from gaussure._core.values import Transient
from gaussure._estimators import later_rows
from gaussure._estimators.labelled_rows import LabelledRows
from gaussure._estimators.measures import Measured
from gaussure._estimators.sketch import Repeat, digest
from gaussure._estimators.state import State
from gaussure._tables.compare.cells import read_cells
from gaussure._tables.encode.arrays import UserData

_FEWEST_ROWS = 20  # whose targets are not the same by chance
_OF_TARGETS = 1  # the place of their checksum in a digest


def remember_rows(state: State, rows: LabelledRows) -> State:
    """Returns the state with an update's rows in its digest and its sketch.

    Only a model that grows with its rows in any case goes on keeping the rows themselves.
    """
    pieces = None
    if state.pieces.content and state.grows:
        pieces = (*state.pieces.content, copy.deepcopy(rows))
    as_fitted = rows._replace(X=state.schema.as_fitted(rows.X))
    return state._with(
        digest=state.digest and digest(as_fitted.full_arrays(), state.digest),
        sketch=state.sketch.add(rows.keys),
        pieces=Transient(pieces),
    )


def remember_columns(state: State, X: UserData) -> State:
    """Returns the state whose profile takes the ranges and the gaps of X for ordinary."""
    if state.profile is None:
        return state
    schema = state.schema
    inputs = schema.match_columns(X)
    is_plain = schema.encoders is None
    cells = (
        schema.encode_with_gaps(inputs) if is_plain else read_cells(schema, schema.table(inputs))
    )
    return state._with(profile=state.profile.extend(schema, cells))


def find_repeat(state: State, rows: LabelledRows) -> Repeat | None:
    """Returns any sign that these rows have already joined the model."""
    if state.sketch.filters:
        return state.sketch.find_repeat(rows.keys)
    # A file of format 1 has no sketch, and knows only the checksum of all its targets.
    if not state.digest or len(rows.y) != state.rows or state.rows < _FEWEST_ROWS:
        return None
    if digest(rows.full_arrays())[_OF_TARGETS] != state.digest[_OF_TARGETS]:
        return None
    return Repeat("The model was fitted to these very targets", np.ones(len(rows.y), bool))


def describe_training_rows(
    state: State, X: UserData, y: UserData, measured: Measured
) -> str | None:
    """Returns a warning for whoever would judge the model on these rows, if it has seen them."""
    if state.labels:
        repeat = state.sketch.find_repeat(later_rows.class_keys(state, X, y))
    else:
        repeat = find_repeat(
            state, later_rows.encode_rows(state.schema, X, y, measured, state.traits)
        )
    return None if repeat is None else repeat.warning
