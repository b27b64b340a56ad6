"""Each training row's prediction from the others, which needs those very rows."""

import numpy as np

from gaussure._core.data import Positions
from gaussure._core.errors import GaussureError
from gaussure._estimators.copies import first_rows
from gaussure._estimators.folds import Refitter
from gaussure._estimators.labelled_rows import LabelledRows
from gaussure._estimators.sketch import digest
from gaussure._estimators.state import State
from gaussure._tables.encode.groups import number_codes, row_codes
from gaussure.likelihoods._distribution import Distribution, Several
from gaussure.likelihoods._gathered import Gathered


def predict_left_out(state: State, given: LabelledRows | None, refitter: Refitter) -> Distribution:
    """Returns the distributions of the `given` training rows, or else of the remembered ones."""
    rows, places = find_distinct_rows(state, given)
    if state.outputs.can_leave_out:
        by_target = state.outputs.left_out(rows.targets(state.device))
    else:
        by_target = refitter.cross_validate(state, rows)
    return Several.of([Gathered.of([predicted], places) for predicted in by_target])


def find_distinct_rows(state: State, given: LabelledRows | None) -> tuple[LabelledRows, Positions]:
    """Returns the training rows less any copies, and the place among those of each that came."""
    rows = _training_rows(state, given)
    places = _places_in_model(rows, state.copies)
    return (rows.take(first_rows(places)) if state.copies else rows), places


def _training_rows(state: State, given: LabelledRows | None) -> LabelledRows:
    """Returns the given or the remembered rows, once the digest shows them to be the model's."""
    if state.digest is None:
        raise GaussureError(
            "This model has no record of which rows it was fitted to; loo needs a fit in memory."
        )
    if given is None:
        rows = recall_rows(state)
        cause = "The training arrays have been changed since the fit"
    else:
        _need_same_encoding(state, given)
        rows = given
        cause = "These are not the rows that the model was fitted to"
    if digest(rows._replace(X=state.schema.as_fitted(rows.X)).full_arrays()) != state.digest:
        raise GaussureError(
            f"{cause}; pass loo(X, y) all {state.rows + state.copies:,} as they were, in order, "
            "with any weights, known noise, exposure and censoring."
        )
    return rows


def recall_rows(state: State) -> LabelledRows:
    """Returns the rows of the fit and of every update, end to end."""
    pieces = state.pieces.content
    if pieces is None:
        raise GaussureError(
            "This model was loaded or updated, and does not hold its training rows; pass them "
            "all, in order, as loo(X, y)."
        )
    if len(pieces) == 1:
        return pieces[0]
    by_field = zip(*(piece.full_arrays() for piece in pieces), strict=True)
    X, y, weight, known, imputation, exposure, censored = map(np.concatenate, by_field)
    return LabelledRows(X, y, weight, known, imputation, exposure=exposure, censored=censored)


def _need_same_encoding(state: State, rows: LabelledRows) -> None:
    """Refuses rows that the fit encoded in another way than new rows are."""
    if state.schema.grouped:
        raise GaussureError(
            "The groups of a fit cannot be found again from X; call loo() with no arguments after "
            "fit."
        )
    if rows.imputation is not None or state.schema.has_effects:
        raise GaussureError(
            "A fit encodes missing inputs and categories of many levels in a way that cannot be "
            "found again from X; call loo() with no arguments after fit."
        )


def _places_in_model(rows: LabelledRows, copies: int) -> Positions:
    """Returns each row's place among the model's, which for a copy is that of its original.

    The fit left out the first `copies` of them, and updates leave out none.
    """
    places = np.arange(len(rows.y))
    if not copies:
        return places
    numbers = number_codes(row_codes(*rows.full_arrays()))  # the same for equal rows
    originals = first_rows(numbers)
    left_out = np.setdiff1d(places, originals)[:copies]
    places[left_out] = originals[numbers[left_out]]
    return np.unique(places, return_inverse=True)[1]
