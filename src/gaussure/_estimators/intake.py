"""From what a user passes with known targets to rows that a model can take."""

from typing import Any, NamedTuple

import numpy as np
import torch

from gaussure._distributions.base import Array
from gaussure._errors import GaussureError
from gaussure._estimators.state import State
from gaussure._kernels.base import Kernel
from gaussure._rows import Batch, Rows, as_tensor
from gaussure._tables import encoding
from gaussure._tables.arrays import Inputs, read_inputs, read_row_values, read_targets
from gaussure._tables.schema import Schema
from gaussure._values.hyper import duration_in, map_hypers

_CYCLIC = ("period", "frequency")


class Labelled(NamedTuple):
    """Encoded rows that have a target and a weight above zero."""

    X: Array
    y: Array  # (rows, targets)
    weight: Array | None
    known: Array | None  # the user's known noise, (rows,)
    doubt: Array | None  # (rows, targets), what missing inputs add to it
    skipped: int  # rows with no target

    def noise(self, target: int) -> Array | None:
        """All of a target's known noise."""
        if self.doubt is None:
            return self.known
        return self.doubt[:, target] + (0.0 if self.known is None else self.known)

    def targets(self, device: torch.device) -> list[Rows]:
        def tensor(array: Array | None) -> Any:
            return None if array is None else as_tensor(array, device)

        X, weight = tensor(self.X), tensor(self.weight)
        columns = enumerate(self.y.T)
        return [Rows(Batch(X, tensor(y), weight, tensor(self.noise(j)))) for j, y in columns]


def first(
    X: Any, y: Any, weight: Any, known: Any, types: Any, kernel: Kernel | None, seed: int
) -> tuple[Schema, Labelled]:
    """A fit's rows, and the encoding that is learned from them."""
    given, names, rows = _kept(read_inputs(X), y, weight, known)
    schema, X, doubt = encoding.learn(given, rows.y, names, types, not _keeps_time(kernel), seed)
    return schema, rows._replace(X=X, doubt=doubt)


def more(state: State, X: Any, y: Any, weight: Any, known: Any) -> tuple[Schema, Labelled]:
    """Rows for a fitted model, and its schema if they were to join it."""
    given, names, rows = _kept(state.schema.matched(X), y, weight, known)
    if rows.y.shape[1] != len(state.fits):
        raise GaussureError(
            f"y has {rows.y.shape[1]} columns, and the model {len(state.fits)} targets."
        )
    if set(names) == set(state.schema.targets) and None not in names:
        rows = rows._replace(y=rows.y[:, list(map(names.index, state.schema.targets))])
    encoded = state.schema.encode(given)
    if encoded.gappy is not None:
        rows = rows._replace(doubt=np.stack([encoded.doubt(fit.mean) for fit in state.fits], 1))
    return state.schema.joined_by(given), rows._replace(X=encoded.X)


def _kept(
    given: Inputs, y: Any, weight: Any, known: Any
) -> tuple[Inputs, tuple[str | None, ...], Labelled]:
    y, names = read_targets(y, len(given.cells))
    weight = read_row_values("sample_weight", weight, len(given.cells))
    known = read_row_values("noise_variance", known, len(given.cells))
    labelled = ~np.isnan(y).any(1)
    if not labelled.any():
        raise GaussureError("Every row's target is missing (NaN), so no rows are left.")
    if not (keep := labelled if weight is None else labelled & (weight > 0)).any():
        raise GaussureError("Every sample_weight is zero, so no rows are left.")
    if not keep.all():
        given, y = given.rows(keep), y[keep]
        weight, known = (None if a is None else a[keep] for a in (weight, known))
    return given, names, Labelled(y[:, :0], y, weight, known, None, int((~labelled).sum()))


def _keeps_time(kernel: Kernel | None) -> bool:
    """Whether a kernel has cycles or durations of its own, and so wants dates as they are."""
    signs: list[object] = []
    if kernel is not None:
        map_hypers(kernel, lambda h, role: signs.append(role in _CYCLIC or duration_in(h)))
    return any(signs)
