"""The state after more rows have joined a fitted model."""

import warnings
from collections.abc import Sequence

import numpy as np

from gaussure._core.data import Array
from gaussure._core.errors import ApproximationWarning, GaussureError
from gaussure._core.linalg import JITTERED
from gaussure._estimators import memory
from gaussure._estimators.labelled_rows import LabelledRows
from gaussure._estimators.sketch import Repeat
from gaussure._estimators.state import State
from gaussure._models.gp import GP
from gaussure._models.model import Model
from gaussure._models.outputs.base import Fits
from gaussure._tables.encode.groups import row_codes
from gaussure._tables.encode.schema import Schema


def drop_repeats(state: State, rows: LabelledRows) -> LabelledRows:
    """Returns a batch less the rows of the first fit. Those of an earlier update are refused."""
    repeat = _find_sure_repeat(state, rows)
    if repeat is None:
        return rows
    if repeat.of_first_fit is None:
        raise _refusal(repeat)
    warnings.warn(
        f"{repeat.sentence}, in its first fit. Those were skipped; force=True adds them again.",
        stacklevel=4,
    )
    return rows.take(~repeat.of_first_fit)


def need_new(state: State, rows: LabelledRows) -> None:
    """Refuses a batch that holds old rows, wherever those came from."""
    if repeat := _find_sure_repeat(state, rows):
        raise _refusal(repeat)


def _withdraw_zeros(state: State, rows: LabelledRows) -> State:
    """Returns the state without its zeros for absent dates whose rows have come after all."""
    if state.schema.absences is None or any(model.history is None for model in state.fits):
        return state
    models = tuple(_withdraw_from(model, rows.X) for model in state.fits)
    if all(new is old for new, old in zip(models, state.fits, strict=True)):
        return state
    return state._with(fits=models, digest=None)  # Its rows are no longer those that it was given.


def _withdraw_from(model: Model, X: Array) -> Model:
    history = model.history
    assert history is not None
    address = [*history.layout.keys, history.layout.time]
    is_superseded = np.isin(row_codes(history.rows.X[:, address]), row_codes(X[:, address]))
    is_superseded &= history.rows.y == 0
    # A series' first row was given, and says which place the series has.
    is_superseded[[own.min() for own in history.by_series]] = False
    if not is_superseded.any():
        return model
    (latent,) = model.latents
    return model._with(latents=(latent.keep_dated_rows(~is_superseded),))


def _find_sure_repeat(state: State, rows: LabelledRows) -> Repeat | None:
    repeat = memory.find_repeat(state, rows)
    return None if repeat is None or repeat.may_be_ties else repeat


def _refusal(repeat: Repeat) -> GaussureError:
    return GaussureError(
        f"{repeat.sentence}, and would count twice; give only new rows, or --force to add them "
        "(force=True in Python)."
    )


def add_rows(state: State, schema: Schema, rows: LabelledRows, seed: int) -> State:
    """Returns the state with these rows too, and uncalibrated. `schema` has taken them in."""
    if rows.censored is not None and rows.censored.any():
        _need_censoring(state)
    state = _withdraw_zeros(state, rows)
    models = _update_models(state, rows, seed)
    warn_of_lost_accuracy(state.fits, models)
    new = state._with(fits=models, schema=schema, scores=None, skipped=state.skipped + rows.skipped)
    return memory.remember_rows(new, rows)


def _need_censoring(state: State) -> None:
    """Refuses a model that would take a bound for the value."""
    takes_bounds = all(gp.likelihood._traits.censoring for gp in state.fits[0].gps)
    if len(state.fits) > 1 or state.fits[0].history is not None or not takes_bounds:
        raise GaussureError(
            "This model was fitted with no censoring, so it takes no censored rows; fit again on "
            "all the rows, with censored= (--censored or --event on the command line)."
        )


def _update_models(state: State, rows: LabelledRows, seed: int) -> Fits:
    if state.labels:
        (model,) = state.fits
        return (model.update(rows.targets(state.device, classes=True)[0], seed),)
    return state.outputs.update(rows.targets(state.device), seed)


def warn_of_lost_accuracy(olds: Sequence[Model], news: Sequence[Model]) -> None:
    """Warns of what the new rows have made less exact."""
    for old, new in zip(olds, news, strict=True):
        # The members of an average are alike in this, and some may have been dropped.
        for before, after in zip(old.gps, new.gps, strict=False):
            _warn_if_less_exact(before, after)


def _warn_if_less_exact(before: GP, after: GP) -> None:
    if after.posterior.jitter > before.posterior.jitter:
        message = f"{JITTERED.format(after.posterior.jitter)}; more noise would avoid it."
    elif after.certificate.met is False:
        cure = "" if after.certificate.kl is None else "; fit again on all rows for a new basis"
        message = f"{str(after.certificate).removesuffix('.')}{cure}."
    else:
        return
    warnings.warn(message, ApproximationWarning, stacklevel=4)
