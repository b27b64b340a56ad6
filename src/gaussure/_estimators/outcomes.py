"""What is known of rows besides their inputs, and which rows are usable."""

from typing import NamedTuple

import numpy as np

from gaussure._core.data import Array, Mask
from gaussure._core.errors import GaussureError
from gaussure._estimators.labelled_rows import LabelledRows, take_values
from gaussure._estimators.measures import Measured
from gaussure._estimators.sketch import RowKeys
from gaussure._tables.encode.arrays import (
    Inputs,
    UserData,
    read_targets,
)
from gaussure._tables.encode.groups import read_groups
from gaussure._tables.encode.labels import LabelCells, Labels, LabelSet
from gaussure.likelihoods._base import Traits


class NoTargetsError(GaussureError):
    """Every row lacks its target."""


class Outcomes(NamedTuple):
    """All that is known of the usable rows besides their inputs."""

    y: Array  # (rows, targets); for classes, 0 or 1 for each latent function
    identities: LabelCells  # y as the rows' keys hold it; for classes, their positions
    skipped: int  # rows with no target
    weight: Array | None = None
    known: Array | None = None
    exposure: Array | None = None
    censored: Array | None = None
    groups: Array | None = None  # the code of each row's group

    def take(self, keep: Mask) -> "Outcomes":
        return self._replace(
            y=self.y[keep],
            identities=self.identities[keep],
            weight=take_values(self.weight, keep),
            known=take_values(self.known, keep),
            exposure=take_values(self.exposure, keep),
            censored=take_values(self.censored, keep),
            groups=take_values(self.groups, keep),
        )

    def keys(self, cells: Array) -> RowKeys:
        """Returns the keys of the rows whose inputs are encoded as `cells`, with NaN for gaps."""
        return RowKeys.of(cells, self.identities)

    def with_inputs(self, X: Array, keys: RowKeys) -> LabelledRows:
        return LabelledRows(
            X,
            self.y,
            keys=keys,
            weight=self.weight,
            known=self.known,
            exposure=self.exposure,
            censored=self.censored,
            skipped=self.skipped,
        )


def read_usable_rows(
    inputs: Inputs,
    y: UserData,
    measured: Measured,
    traits: Traits,
    groups: UserData,
    verbatim_groups: bool = True,
) -> tuple[Inputs, Outcomes, tuple[str | None, ...]]:
    """Returns the rows that have a target, a weight and an exposure, and the targets' names."""
    y, targets = read_targets(y, len(inputs.cells))
    weight, known, exposure, censored = measured.read(len(y), traits)
    present = ~np.isnan(y).all(1)
    usable = find_usable(present, weight)
    if exposure is not None:
        usable = _find_exposed(usable, y, exposure)
    outcomes = Outcomes(
        y,
        identities=y,
        skipped=int((~present).sum()),
        weight=weight,
        known=known,
        exposure=exposure,
        censored=censored,
        groups=None if groups is None else read_groups(groups, len(y), verbatim_groups),
    )
    if usable.all():
        return inputs, outcomes, targets
    return inputs.take(usable), outcomes.take(usable), targets


def class_outcomes(
    label_set: LabelSet, labels: Labels, weight: Array | None
) -> tuple[Outcomes, Mask]:
    """Returns the outcomes of the usable rows, weighted by their classes, and which those are."""
    if label_set.repeats is not None:
        factors = np.array(label_set.repeats)[label_set.codes(labels.cells)]
        weight = factors if weight is None else factors * weight
    usable = find_usable(labels.present, weight)
    outcomes = Outcomes(
        y=label_set.outputs(labels.cells[usable]),
        identities=class_codes(label_set, labels.cells[usable]),
        skipped=int((~labels.present).sum()),
        weight=take_values(weight, usable),
    )
    return outcomes, usable


def class_codes(label_set: LabelSet, cells: LabelCells) -> LabelCells:
    """Returns (rows, targets): the position of each row's class or −1, or each of its labels."""
    return label_set.outputs(cells) if label_set.several else label_set.codes(cells)[:, None]


def find_usable(present: Mask, weight: Array | None) -> Mask:
    """Returns whether each row has a target and a weight above zero. Some row must."""
    if not present.any():
        raise NoTargetsError("Every row's target is missing (NaN), so no rows are left.")
    usable = present if weight is None else present & (weight > 0)
    if not usable.any():
        raise GaussureError("Every sample_weight is zero, so no rows are left.")
    return usable


def _find_exposed(usable: Mask, y: Array, exposure: Array) -> Mask:
    """Returns whether each row is usable and has an exposure. One that has none has no count."""
    impossible = usable & (exposure == 0) & np.nan_to_num(y).any(1)
    if impossible.any():
        raise GaussureError(
            f"Row index {impossible.argmax()} has a count and an exposure of zero; fix or drop it."
        )
    exposed = usable & (exposure > 0)
    if not exposed.any():
        raise GaussureError("Every exposure is zero, so no rows are left.")
    return exposed
