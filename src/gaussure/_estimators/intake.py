"""From what a user passes with known targets to rows that a model can take."""

from typing import Any, NamedTuple

import numpy as np
import torch

from gaussure._core.data import Array, Data, Rows, as_tensor
from gaussure._core.errors import GaussureError
from gaussure._core.parameters import duration_in, map_parameters
from gaussure._estimators.records import hashed
from gaussure._estimators.state import State
from gaussure._inference.specification import Specification
from gaussure._tables.encode import encoding
from gaussure._tables.encode.arrays import (
    Inputs,
    check_paired,
    read_inputs,
    read_row_values,
    read_targets,
)
from gaussure._tables.encode.labels import LabelSet, read_labels
from gaussure._tables.encode.schema import Encoded, Schema
from gaussure.kernels import Kernel
from gaussure.likelihoods._base import Traits

_CYCLIC = ("period", "frequency")


class NoTargetsError(GaussureError):
    pass


class Measured(NamedTuple):
    """How rows were measured, as the user gave it."""

    sample_weight: Any = None
    noise_variance: Any = None
    exposure: Any = None

    def read(self, rows: int, traits: Traits) -> list[Array | None]:
        if self.noise_variance is not None and traits.linked:
            raise GaussureError(
                "A likelihood with a link, such as Poisson, has its own noise and takes no "
                "noise_variance."
            )
        if self.exposure is not None and not traits.exposure:
            raise GaussureError(
                "An exposure is for counts; fit with likelihood='Poisson' or 'Binomial'."
            )
        return [read_row_values(name, given, rows) for name, given in self._asdict().items()]


class Labelled(NamedTuple):
    """Encoded rows that have a target and a weight above zero."""

    X: Array
    y: Array  # (rows, targets)
    weight: Array | None
    known: Array | None  # the user's known noise, (rows,)
    imputation: Array | None  # (rows, targets), what missing inputs add to it
    skipped: int  # rows with no target
    exposure: Array | None = None
    hashes: Any = None  # one for each row as it was given

    def noise(self, target: int) -> Array | None:
        """All of a target's known noise."""
        if self.imputation is None:
            return self.known
        return self.imputation[:, target] + (0.0 if self.known is None else self.known)

    def filled(self) -> list[Array]:
        """X, y, the weights, the known noise, the imputation variance and the exposure."""
        ones = np.ones(len(self.X))
        given = self.weight, self.known, self.imputation, self.exposure
        pairs = zip(given, (ones, 0 * ones, 0 * self.y, ones), strict=True)
        return [self.X, self.y, *(usual if part is None else part for part, usual in pairs)]

    def targets(self, device: torch.device, classes: bool = False) -> list[Rows]:
        """The rows under each target. The outputs of `classes` are together one."""

        def placed(array: Array | None) -> Any:
            return None if array is None else as_tensor(array, device)

        X, y, weight, exposure = map(placed, (self.X, self.y, self.weight, self.exposure))
        return [
            Rows(Data(X, column.contiguous(), weight, placed(self.noise(j)), exposure))
            for j, column in enumerate([y] if classes else y.mT)
        ]


def first(
    X: Any, y: Any, measured: Measured, types: Any, spec: Specification
) -> tuple[Schema, Labelled]:
    """A fit's rows, and the encoding that is learned from them."""
    check_paired(X, y, *measured)
    given, names, rows = _kept(read_inputs(X), y, measured, spec.traits)
    guide = rows.y
    if linked := spec.traits.linked:
        rate = rows.y.clip(0) / (1.0 if rows.exposure is None else rows.exposure[:, None])
        guide = np.sqrt(rate)  # whose noise is about the same at every rate
    learned = encoding.learn(given, guide, names, types, not _keeps_time(spec.kernel), spec.seed)
    hashes = hashed(learned.schema.unfilled(given), rows.y)
    imputation = None if linked else learned.imputation_variance(rows.y, spec.seed)
    return learned.schema, rows._replace(X=learned.X, imputation=imputation, hashes=hashes)


def classed(
    X: Any, y: Any, weight: Any, class_weight: Any, types: Any, spec: Specification
) -> tuple[Schema, LabelSet, Labelled]:
    """The same for classes, which become 0/1 columns."""
    check_paired(X, y, weight)
    given = read_inputs(X)
    cells, present, names = read_labels(y, len(given.cells))
    weight = read_row_values("sample_weight", weight, len(cells))
    keep = _counted(present, weight)
    labels = LabelSet.of(cells[keep])
    if class_weight is not None:
        weight = np.ones(len(cells)) if weight is None else weight.copy()
        weight[keep] *= labels.weights(cells[keep], class_weight, weight[keep])
        keep = _counted(present, weight)
    given, outputs = given if keep.all() else given.rows(keep), labels.outputs(cells[keep])
    learned = encoding.learn(given, outputs, names, types, not _keeps_time(spec.kernel), spec.seed)
    weight, skipped = None if weight is None else weight[keep], int((~present).sum())
    codes = outputs if labels.several else labels.codes(cells[keep])[:, None]
    hashes = hashed(learned.schema.unfilled(given), codes)
    rows = Labelled(learned.X, outputs, weight, None, None, skipped, hashes=hashes)
    return learned.schema, labels, rows


def more(state: State, X: Any, y: Any, measured: Measured) -> tuple[Schema, Labelled]:
    """Rows for a fitted model, and its schema if they were to join it."""
    given, inputs, rows = encoded(state.schema, X, y, measured, state.traits)
    if inputs.gappy is not None:
        rows = rows._replace(
            imputation=np.stack([inputs.imputation_variance(m.function) for m in state.fits], 1)
        )
    return state.schema.joined_by(given), rows


def encoded(
    schema: Schema, X: Any, y: Any, measured: Measured, traits: Traits
) -> tuple[Inputs, Encoded, Labelled]:
    """The rows that count: as given, in a known encoding, and with no variance for their gaps."""
    check_paired(X, y, *measured)
    given, names, rows = _kept(schema.matched(X), y, measured, traits)
    y, inputs = schema.in_order(rows.y, names), schema.completed(cells := schema.unfilled(given))
    return given, inputs, rows._replace(X=inputs.X, y=y, hashes=hashed(cells, y))


def _kept(
    given: Inputs, y: Any, measured: Measured, traits: Traits
) -> tuple[Inputs, tuple[str | None, ...], Labelled]:
    y, names = read_targets(y, len(given.cells))
    weight, known, exposure = measured.read(len(y), traits)
    present = ~np.isnan(y).any(1)
    keep = _counted(present, weight)
    if exposure is not None:
        if (impossible := keep & (exposure == 0) & y.any(1)).any():
            raise GaussureError(
                f"Row index {impossible.argmax()} has a count and an exposure of zero; fix or "
                "drop it."
            )
        if not (keep := keep & (exposure > 0)).any():
            raise GaussureError("Every exposure is zero, so no rows are left.")
    if not keep.all():
        given, y = given.rows(keep), y[keep]
        weight, known, exposure = (a if a is None else a[keep] for a in (weight, known, exposure))
    return given, names, Labelled(y[:, :0], y, weight, known, None, int((~present).sum()), exposure)


def _counted(present: Any, weight: Array | None) -> Any:
    if not present.any():
        raise NoTargetsError("Every row's target is missing (NaN), so no rows are left.")
    if not (keep := present if weight is None else present & (weight > 0)).any():
        raise GaussureError("Every sample_weight is zero, so no rows are left.")
    return keep


def _keeps_time(kernel: Kernel | None) -> bool:
    """Whether a kernel has cycles or durations of its own, and so wants dates as they are."""
    signs: list[object] = []
    if kernel is not None:
        map_parameters(kernel, lambda h, role: signs.append(role in _CYCLIC or duration_in(h)))
    return any(signs)
