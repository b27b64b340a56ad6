"""A model's memory of its training rows, and the left-out predictions that need it."""

import copy
import zlib

import numpy as np
from torch import Tensor

from gaussure._core.data import Array, each
from gaussure._core.errors import GaussureError
from gaussure._core.values import Transient
from gaussure._estimators.intake import Labelled
from gaussure._estimators.state import State
from gaussure._tables.encode.columns import Category, Column
from gaussure.likelihoods._base import Observed
from gaussure.likelihoods._distribution import Distribution, Several

_BLOCK = 2**16
_FEWEST = 20  # rows whose targets are not the same by chance


def fitted_to(state: State, rows: Labelled) -> State:
    """Many rows are shared with the caller and not copied. The digest shows if they change."""
    rows = rows._replace(hashes=None)
    kept = copy.deepcopy(rows) if _grows(state) else rows
    return state._with(digest=_digest(rows), pieces=Transient((kept,)))


def joined_by(state: State, rows: Labelled) -> State:
    """Only a model that grows with its rows in any case goes on remembering them."""
    old = state.pieces.content
    pieces = (*old, copy.deepcopy(rows)) if old and _grows(state) else None
    digest = state.digest and _digest(rows, state.digest)
    sketch = state.sketch.joined_by(rows.hashes)
    return state._with(digest=digest, pieces=Transient(pieces), sketch=sketch)


def seen(state: State, rows: Labelled) -> str | None:
    """In words, any sign that these rows have already joined. Format 1 has no sketch."""
    as_many = len(rows.y) == state.rows >= _FEWEST
    if not state.sketch.filters and as_many and _digest(rows)[1:2] == (state.digest or ())[1:2]:
        return "The model was fitted to these very targets"
    return state.sketch.seen(rows.hashes)


def _grows(state: State) -> bool:
    return all(gp.posterior.grows for model in state.fits for gp in model.members)


def left_out(state: State, rows: Labelled | None) -> Distribution:
    """For the given training rows, or else the remembered ones."""
    if state.digest is None:
        raise GaussureError(
            "This model has no record of which rows it was fitted to; loo needs a fit in memory."
        )
    if rows is None:
        if state.pieces.content is None:
            raise GaussureError(
                "This model was loaded or updated, and does not hold its training rows; pass them "
                "all, in order, as loo(X, y)."
            )
        rows = _joined(state.pieces.content)
        cause = "The training arrays have been changed since the fit"
    elif rows.imputation is None and not any(map(_has_effects, state.schema.columns)):
        cause = "These are not the rows that the model was fitted to"
    else:
        raise GaussureError(
            "A fit encodes missing inputs and categories of many levels in a way that cannot be "
            "found again from X; call loo() with no arguments after fit."
        )
    if _digest(rows) != state.digest:
        raise GaussureError(
            f"{cause}; pass loo(X, y) all {state.rows:,} as they were, in order, "
            "with any weights, known noise and exposure."
        )
    targets = zip(state.fits, rows.targets(state.fits[0].lead.device), strict=True)
    return Several.of([m.loo(t, Observed.of(each(t.labels(), Tensor.cpu))) for m, t in targets])


def _has_effects(column: Column) -> bool:
    """Training rows got their level's effect from the other rows alone."""
    return isinstance(column, Category) and column.effects is not None


def _filled(rows: Labelled) -> list[Array]:
    ones = np.ones(len(rows.X))
    given = rows.weight, rows.known, rows.imputation, rows.exposure
    pairs = zip(given, (ones, 0 * ones, 0 * rows.y, ones), strict=True)
    return [rows.X, rows.y, *(usual if part is None else part for part, usual in pairs)]


def _joined(pieces: tuple[Labelled, ...]) -> Labelled:
    if len(pieces) == 1:
        return pieces[0]
    X, y, weight, known, imputation, exposure = map(
        np.concatenate, zip(*map(_filled, pieces), strict=True)
    )
    return Labelled(X, y, weight, known, imputation, 0, exposure)


def _digest(rows: Labelled, before: tuple[int, ...] = (0, 0, 0, 0)) -> tuple[int, ...]:
    """Checksums that are the same however the rows were divided among updates."""
    X, y, weight, known, _, exposure = _filled(rows)
    sums = []  # No likelihood takes both known noise and an exposure.
    for array, total in zip((X, y, weight, known + (exposure - 1)), before, strict=True):
        size = max(_BLOCK // array[0].size, 1)
        for i in range(0, len(array), size):
            total = zlib.crc32(array[i : i + size].tobytes(), total)
        sums.append(total)
    return tuple(sums)
