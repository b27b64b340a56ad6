"""The state after calibration: the conformal scores of rows that the fit never saw."""

import torch

from gaussure._core.data import Array
from gaussure._core.devices import CPU
from gaussure._core.errors import GaussureError, brief, positive_number
from gaussure._estimators import answers, classes, conformal, later_rows, memory
from gaussure._estimators.labelled_rows import LabelledRows
from gaussure._estimators.measures import Measured
from gaussure._estimators.sketch import Repeat
from gaussure._estimators.state import State
from gaussure._tables.encode.arrays import UserData, check_paired
from gaussure._tables.encode.labels import read_labels
from gaussure.likelihoods._base import Observed
from gaussure.likelihoods._distribution import Distribution, Several


def calibrate_regression(
    state: State, X: UserData, y: UserData, measured: Measured, level: float | None, force: bool
) -> State:
    """Returns the state with these rows' scores, and with no inferred limit that they go past."""
    _, rows = later_rows.read_update_rows(state, X, y, measured)
    if rows.censored is not None and rows.censored.any():
        raise GaussureError(
            "A censored row has no known error to calibrate by, and the others alone are no fair "
            "sample; give rows that were all followed to their end."
        )
    state = state._with(fits=state.outputs.admit(torch.tensor(rows.y)))
    answers.check_targets(state, rows.y, rows.exposure)
    if not force:
        _refuse_training_rows(memory.find_repeat(state, rows))
    targets = rows.y if len(state.fits) > 1 else rows.y[:, 0]
    return _with_scores(state, conformal.scores(targets, _predict(state, rows)), level)


def _predict(state: State, rows: LabelledRows) -> Distribution:
    """Returns the distribution of the rows' targets, as those were measured."""
    as_measured = Observed.of(rows._replace(imputation=None).targets(CPU)[0].labels())
    predicted = []
    for place, model in enumerate(state.outputs.models()):
        added = 0.0 if rows.imputation is None else torch.from_numpy(rows.imputation[:, place])
        predicted.append(model.predict(rows.X, as_measured._replace(imputation=added)))
    return Several.of(predicted)


def calibrate_classes(
    state: State, X: UserData, y: UserData, level: float | None, force: bool
) -> State:
    """Returns a classifier's state with these rows' scores."""
    check_paired(X, y)
    classes.need_one_class_a_row(state)
    chances = classes.probabilities(state, X)
    labels = read_labels(y, len(chances))
    codes = state.label_set.codes(labels.cells[labels.present])
    if labels.cells.shape[1] > 1 or not (codes >= 0).any():
        raise GaussureError(
            f"No row of y has one of the classes {brief(list(state.label_set.values))}."
        )
    if not force:
        _refuse_training_rows(state.sketch.find_repeat(later_rows.class_keys(state, X, y)))
    return _with_scores(state, conformal.class_scores(chances[labels.present], codes), level)


def _with_scores(state: State, scores: Array, level: float | None) -> State:
    """Returns the calibrated state, unless the scores are too few for a `level` that is given."""
    if level is not None:
        conformal.multiplier(scores, positive_number("level", level, below=1))
    return state._with(scores=torch.from_numpy(scores))


def _refuse_training_rows(repeat: Repeat | None) -> None:
    if repeat:
        raise GaussureError(
            f"{repeat.sentence}, so calibrating on them would make it too sure; give rows that it "
            "has not seen, or --force (force=True in Python)."
        )
